"""The guard against values that are read as logits only because `input` was left out.

It runs once, when an input is described. The first few values of nearly all logits show what they
are (`rust/first_look.rs`), which keeps small calls fast. Otherwise a sample of rows decides.
"""

import functools
import sys
from collections.abc import Callable, Iterator

import numpy as np

from bregma import _core
from bregma._support.arithmetic import standard_arithmetic
from bregma._support.options import option
from bregma._support.shapes import Index, block_shape

from .description import Ensemble
from .device import finish_fetching, refuse_under_capture, start_fetching
from .libraries import unwrap
from .masks import unmasked_runs
from .native import Array, Native, is_lazy, on_device, to_numpy
from .piecewise import Piecewise

_MEMBERS = 16  # that are sampled together, and again so many that are sampled alone
_ROWS, _RUN_VALUES = 64, 1 << 17  # in each of a sample's three runs of instances
_LONGEST_ROW = 1 << 20  # that is sampled whole
_LONGEST_OTHER_AXIS = 1 << 12  # that is suspected of holding the classes

_SLACK = 0.1  # wider than what input="probs" allows, so that no such row passes for logits
_PERCENT_SLACK = 5
_ZERO, _ONE = -1e-4, 1.01  # rounding may take a probability this far
_MANY_VALUES = 64  # so many logits do not all lie in [0, 1] by chance
_FEW_VALUES = 8  # fewer sum to about 1 by chance, in one member of many
_LEAST_TOP = 5  # several rows of this length are not all sorted by chance

_PROBABILITIES = (
    "the rows look like probabilities, and read as logits they would give a wrong result: pass "
    "{probs}"
)
_ONE_MEMBER = (
    "some members look like probabilities and others like logits: take the logarithm of the "
    "probabilities, or the softmax of the logits and pass {probs}"
)
_PERCENTAGES = "the rows look like percentages: divide them by 100 and pass {probs}"
_OTHER_AXIS = (
    "the values look like probabilities or percentages whose classes are on another axis: move "
    "them last or set {axis}, divide percentages by 100, and pass {probs}"
)
_UNIT_VALUES = (
    "the values look like probabilities, but the rows do not sum to 1. If the classes are on "
    "another axis, move them last or set {axis}, and pass {probs}. For sigmoid outputs, "
    "pass {binary} and {probs}"
)
_TOP_K = (
    "the rows look like the top few log-probabilities, sorted, so that a column is not one class: "
    "pass the rows of all classes in their own order"
)


class LooksLikeProbabilities(ValueError):
    """The sampled rows are non-negative and sum to about 1."""


def check_not_probabilities(
    members: Ensemble, axis_name: str, alone: bool = True, labelled: bool = False
) -> None:
    """Raise if the values are probably no logits. If not `alone`, this is one member of many.

    Dask's are checked when they are computed, so their blocks are made to wait for the check. On a
    GPU the host waits once, so for `labelled` members the back end runs the check with its own.
    """
    stacks = members.given
    if members.weights is not None and members.members < sum([len(s.data) for s in stacks]):
        stacks = members.stacks  # those of weight 0 are not read
    firsts, mask = stacks, members.mask
    if mask is not None:
        _refuse_capture(members)
        mask = mask.compute() if is_lazy(mask) else mask
        if not (first := next(unmasked_runs(mask, 1), None)):
            return
        at = (slice(i, i + 1) for i in np.unravel_index(first[0], mask.shape))
        index = (slice(None), *at)
        firsts = [stack.holding(stack.data[index]) for stack in stacks]
    for data, bfloat16, _ in firsts:
        if type(data) is not np.ndarray or _core.suspects(data, bfloat16):
            break
    else:
        return
    if any(is_lazy(stack.data) for stack in stacks):
        return _check_later(members, _unmasked(members.stacks, mask), axis_name, alone)
    on_gpu = _refuse_capture(members)

    def look() -> None:
        heads = [_head(stack, start_fetching) for stack in firsts]
        finish_fetching([stack.data for stack in firsts])
        if any(map(_suspects, firsts, heads)):
            _judge(members.encoding.scalar, axis_name, alone, *_unmasked(stacks, mask))

    if not (on_gpu and labelled):
        return look()
    members.guard = look


def _refuse_capture(members: Ensemble) -> bool:
    """Raise if the values are on a GPU and cannot be seen. It returns whether they are on one."""
    if on_gpu := any(on_device(stack.data) for stack in members.stacks):
        refuse_under_capture("the check for probabilities", 'pass input="logits" or input="probs"')
    return on_gpu


def _unmasked(stacks: list[Native], mask: Array) -> list[Native]:
    """The stacks, or with a mask a copy of as many instances that count as a sample has."""
    if mask is None:
        return stacks
    values = sum(len(stack.data) * stack.data.shape[-1] for stack in stacks)
    runs = unmasked_runs(mask, min(max(_RUN_VALUES // values, 2), _ROWS))
    places = [(slice(None), *np.unravel_index(n, mask.shape)) for run in runs for n in run]
    return [s.holding(np.stack([s.data[at] for at in places], axis=1)) for s in stacks]


def _judge(scalar: bool, axis_name: str, alone: bool, *arrays: Array) -> np.ndarray:
    """Raise for the first resemblance. It returns an array so that Dask can wait for it."""
    with standard_arithmetic():
        reason = next(filter(None, _reasons(list(map(unwrap, arrays)), scalar, alone)), None)
    if reason is None:
        return np.array(True)
    error = LooksLikeProbabilities if reason == _PROBABILITIES else ValueError
    cures = {"probs": option("input", "probs"), "binary": option("binary", True)}
    raise error(
        f"{reason.format(axis=option(axis_name), **cures)}, or {option('input', 'logits')} if they "
        "are logits"
    )


def _check_later(members: Ensemble, sampled: list[Native], axis_name: str, alone: bool) -> None:
    da, stacks, operands = sys.modules["dask.array"], members.stacks, []
    if not stacks[0].data.size:
        return
    for i, stack in enumerate(sampled):
        corner = da.asarray(stack.values(next(_runs(stack, 4 * _MEMBERS))))
        operands += [corner.rechunk(-1), [(i, axis) for axis in range(corner.ndim)]]
    judge = functools.partial(_judge, members.encoding.scalar, axis_name, alone)
    verdict = da.blockwise(judge, (), *operands, concatenate=True, meta=np.array(True))
    members.stacks = [
        s.holding(da.map_blocks(_after, s.data, verdict, meta=da.utils.meta_from_array(s.data)))
        if is_lazy(s.data)
        else s
        for s in stacks
    ]


def _after(block: Array, verdict: Array) -> Array:
    return block


def _head(stack: Native, fetch: Callable[[Array], np.ndarray] = to_numpy) -> np.ndarray:
    """Each member's first values, on the host. A NumPy array is there whole."""
    if type(stack.data) is np.ndarray:
        return stack.data
    sizes = block_shape(stack.data.shape[1:], 32)
    head = fetch(stack.data[(slice(None), *map(slice, sizes))])
    if isinstance(stack.data, Piecewise) and np.isnan(head).any():  # a null row shows nothing
        last = (slice(-size, None) for size in sizes[:-1])
        return fetch(stack.data[(slice(None), *last, slice(sizes[-1]))])
    return head


def _suspects(stack: Native, head: np.ndarray) -> list[int]:
    """The members whose first values leave open that they are no logits."""
    suspects = _core.suspects(head, stack.bfloat16)
    if suspects or head.shape == stack.data.shape or not head.size:
        return suspects
    if stack.holding(head).values(0).min() < _ZERO:
        return []
    # So few values do not show whether rows add up to 100.
    sums = (float(rows[0].sum(dtype=np.float64)) for rows in _along_each_axis(stack))
    return [0] * any(not abs(total - 100) > _PERCENT_SLACK for total in sums)


def _reasons(stacks: list[Native], scalar: bool, alone: bool) -> Iterator[str | None]:
    """What the members resemble: all together, either argument of a pair, and each by itself."""
    samples = [_sample(stack) for stack in stacks[:_MEMBERS]]
    together = np.concatenate(samples)
    if alone:
        for rows in [together, *samples] if len(samples) == 2 else [together]:
            yield _resemblance(rows, scalar)
        if not scalar and together.size and together.min() >= 0:
            yield from (_OTHER_AXIS for r in _along_each_axis(stacks[0]) if _are_shares(r))
        if not together.size or (together.min() >= 0 and together.max() <= 2):
            return  # no member is plainly logits
    for stack in stacks:
        for i in _suspects(stack, _head(stack))[:_MEMBERS]:
            rows = _sample(stack.holding(stack.data[i : i + 1]))
            if _stands_out(rows, scalar, len(stack.data) == 1):
                yield _ONE_MEMBER


def _stands_out(rows: np.ndarray, scalar: bool, own_array: bool) -> bool:
    """Whether one member is no logits. Of many members, one may resemble anything by chance."""
    if not scalar and rows.size < _FEW_VALUES:
        return own_array and _sum_to(rows, 1, 1e-3)
    reason = _resemblance(rows, scalar)
    if reason and (scalar or reason == _UNIT_VALUES):
        return bool(rows.size >= _MANY_VALUES and np.ptp(rows) > 0.8)
    return reason is not None


def _resemblance(rows: np.ndarray, scalar: bool) -> str | None:
    """What these rows look like, if not logits."""
    if not rows.size:
        return None
    least, most = rows.min(), rows.max()
    in_unit, varying = least >= 0 and most <= _ONE, least < most
    if scalar:
        return _PROBABILITIES if in_unit and (varying or 0 < least < 1) else None
    if _sum_to(rows, 1, _SLACK):
        return _PROBABILITIES
    if in_unit or not varying or len(rows) < 2:
        return _UNIT_VALUES if in_unit and varying and rows.size >= _MANY_VALUES else None
    if _sum_to(rows, 100, _PERCENT_SLACK):
        return _PERCENTAGES if len(rows) > 2 or most < 100 else None  # not [100, 0] and [0, 100]
    left, right = rows[:, :-1], rows[:, 1:]
    if most > 0 or not ((left >= right).all() or ((left <= right).all() and (rows % 1).any())):
        return None
    long = np.isfinite(rows).sum(axis=1).min() >= _LEAST_TOP and (left != right).any(axis=1).all()
    mass = np.exp(rows).sum(axis=1)
    return _TOP_K if long and mass.max() <= 1 + _SLACK and mass.min() < 1 - 1e-4 else None


def _sum_to(rows: np.ndarray, total: float, slack: float) -> bool:
    return bool(rows.size and rows.min() >= _ZERO and (abs(rows.sum(-1) - total) <= slack).all())


def _are_shares(rows: Array) -> bool:
    """Whether rows are probabilities or percentages, and not logits near some constant."""
    rows = _finite_rows(rows)
    if len(rows) < 2 or not rows.min() < rows.max() / 2:
        return False
    percentages = rows.max() > 20 and (len(rows) > 2 or rows.max() < 100)
    fractions = (rows % 1).any() and _sum_to(rows, 1, _SLACK / 2)
    return fractions or (percentages and _sum_to(rows, 100, _PERCENT_SLACK))


def _along_each_axis(stack: Native) -> Iterator[Array]:
    """The first few rows, with each axis in turn taken for that of the classes."""
    shape = stack.data.shape
    for axis, length in enumerate(shape):
        if 1 < length <= (_LONGEST_ROW if axis == len(shape) - 1 else _LONGEST_OTHER_AXIS):
            index = [slice(n) for n in block_shape(shape[:axis] + shape[axis + 1 :], 8)]
            index.insert(axis, slice(None))
            yield stack.values(tuple(index)).swapaxes(axis, -1).reshape(-1, length)


def _runs(stack: Native, most_members: int = _MEMBERS) -> Iterator[Index]:
    """Runs of instances at the start, in the middle and at the end. A small stack is one run."""
    members, *instances, width = stack.data.shape
    width = min(width, _LONGEST_ROW)
    members = min(members, max(2, _RUN_VALUES // width), most_members)
    steps = block_shape(tuple(instances), min(max(_RUN_VALUES // (members * width), 2), _ROWS))
    spare = [size - step for size, step in zip(instances, steps, strict=True)]
    for starts in dict.fromkeys(tuple(n * halves // 2 for n in spare) for halves in range(3)):
        run = (slice(start, start + step) for start, step in zip(starts, steps, strict=True))
        yield (slice(members), *run, slice(width))


def _sample(stack: Native) -> np.ndarray:
    """Some rows. Constant ones may be padding, and are left out if enough others remain."""
    rows = np.concatenate([_finite_rows(stack.values(run)) for run in _runs(stack)])
    varying = (rows != rows[:, :1]).any(axis=1)
    return rows[varying] if varying.sum() * rows.shape[1] >= _MANY_VALUES else rows


def _finite_rows(values: Array) -> np.ndarray:
    """The rows that are not missing or broken, as float64 on the host."""
    rows = to_numpy(values).reshape(-1, values.shape[-1]).astype(np.float64, copy=False)
    return rows[np.isfinite(rows.max(axis=1))]
