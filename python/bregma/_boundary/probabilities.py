"""The guard against values that are read as logits only because `input` was left out.

It runs once, when an input is described. The first values of nearly all logits show what they are,
which keeps small calls fast. Otherwise a sample of rows decides.
"""

import math
import sys
from typing import Any

import numpy as np

from bregma._support.arithmetic import standard_arithmetic
from bregma._support.shapes import block_shape

from .native import Array, Native, is_lazy, to_numpy

_MEMBERS = 16  # of each array, that are looked at
_ROWS = 64  # in each of the sample's runs of instances, unless they are long
_RUN_VALUES = 1 << 17
_LONGEST_ROW = 1 << 18  # that is sampled whole

_SUM_SLACK = 0.1  # wider than what input="probs" allows, so that no such row passes for logits
_PERCENT_SLACK = 5
_VALUE_SLACK = 1e-2  # by which rounding may take a probability outside [0, 1]
_MANY_VALUES = 64  # so many logits do not all lie in [0, 1] by chance
_MANY_ROWS = 8  # nor do so many rows of one member all sum to 1
_LEAST_TOP = 5  # nor are several rows of this length all sorted
_MISSING_MASS = 1e-4

_PROBABILITIES = (
    "the rows look like probabilities, and read as logits they would give a wrong result: pass "
    'input="probs"'
)
_ONE_MEMBER = (
    "some members look like probabilities and others like logits: take the logarithm of the "
    'probabilities, or the softmax of the logits and pass input="probs"'
)
_PERCENTAGES = 'the rows look like percentages: divide them by 100 and pass input="probs"'
_UNIT_VALUES = (
    "the values look like probabilities, but the rows do not sum to 1. If the classes are on "
    'another axis, move them last or set {axis}=, and pass input="probs". For sigmoid outputs, '
    'pass binary=True and input="probs"'
)
_TOP_K = (
    "the rows look like the top few log-probabilities, sorted, so that a column is not one class: "
    "pass the rows of all classes in their own order"
)


class LooksLikeProbabilities(ValueError):
    """The sampled rows are non-negative and sum to about 1."""


def check_not_probabilities(stacks: list[Native], scalar: bool, axis_name: str) -> list[Native]:
    """Raise if the values are probably no logits. Returns the stacks to compute on.

    Dask's are checked when they are computed, so every block of one then waits for the check.
    """
    for stack in stacks:
        if type(stack.data) is not np.ndarray and is_lazy(stack.data):
            return _checked_later(stacks, scalar, axis_name)
    if stacks[0].data.size:
        for stack in stacks:
            if not _plainly_logits(stack, scalar):
                _judge([_sample(each, (0, 0.5, 1)) for each in stacks], scalar, axis_name)
                break
    return stacks


def _checked_later(stacks: list[Native], scalar: bool, axis_name: str) -> list[Native]:
    if not stacks[0].data.size:
        return stacks
    samples = [_sample(stack, (0,)) for stack in stacks]
    verdict = sys.modules["dask"].delayed(_judge, pure=True)(samples, scalar, axis_name)
    at = next(i for i, stack in enumerate(stacks) if is_lazy(stack.data))
    data = stacks[at].data
    waiting = data.map_blocks(_after, verdict, meta=data._meta)
    return [*stacks[:at], stacks[at].holding(waiting), *stacks[at + 1 :]]


def _after(block: Array, verdict: None) -> Array:
    return block


def _plainly_logits(stack: Native, scalar: bool) -> bool:
    """Whether the first values of the members rule out all that `_resemblance` looks for."""
    shape = stack.data.shape
    if scalar:
        run = (0,) * (len(shape) - 2) + (slice(_MEMBERS), 0)
        return not all(_near_unit(z) or z != z for z in stack.values(run).tolist())
    heads = stack.values((slice(_MEMBERS), *(0,) * (len(shape) - 2), slice(8))).tolist()
    head, whole = heads[0], shape[-1] <= 8
    total, ordered = sum(head), sorted(head)
    if total != total or total == math.inf:
        return False
    if ordered[0] < -_VALUE_SLACK:
        maybe_top = ordered[-1] <= 0 and shape[-1] >= _LEAST_TOP
        if maybe_top and ordered in (head, head[::-1]):
            return False
    else:
        maybe_percent = total <= 100 + _PERCENT_SLACK and (
            total >= 100 - _PERCENT_SLACK or not whole
        )
        if maybe_percent or ordered[-1] <= 1 + _SUM_SLACK:
            return False
    for head in heads:
        if 0 <= head[0] <= 1 and min(head) >= 0 and sum(head) <= 1 + _SUM_SLACK:
            return False
    return True


def _near_unit(values: Any) -> Any:
    return (values >= -_VALUE_SLACK) & (values <= 1 + _VALUE_SLACK)


def _sample(stack: Native, places: tuple[float, ...]) -> list[Array]:
    """Runs of instances at these places between the first and the last. A small stack is whole."""
    members, *instances, width = stack.data.shape
    width = min(width, _LONGEST_ROW)
    members = min(members, max(2, _RUN_VALUES // width), _MEMBERS)
    steps = block_shape(tuple(instances), min(max(_RUN_VALUES // (members * width), 2), _ROWS))
    starts = {
        tuple(int(place * (size - step)) for size, step in zip(instances, steps, strict=True))
        for place in places
    }
    runs = ([slice(a, a + step) for a, step in zip(at, steps, strict=True)] for at in starts)
    return [stack.values((slice(members), *run, slice(width))) for run in runs]


def _judge(samples: list[list[Array]], scalar: bool, axis_name: str) -> None:
    """Judge each array's sample, all of them together, and each member of a stack."""
    with standard_arithmetic():
        stacks = [
            np.concatenate([to_numpy(run) for run in runs], axis=min(1, runs[0].ndim - 2))
            for runs in samples
        ]
        stacks = [stack.astype(np.float64) for stack in stacks]
        whole = np.concatenate([stack.reshape(-1, stack.shape[-1]) for stack in stacks])
        reasons = [_resemblance(stack, scalar) for stack in stacks]
        if len(whole) > 2:
            reasons.append(_resemblance(whole, scalar))
        members = [_rows(member) for stack in stacks for member in stack]
        sums = [_sum_to(rows, 1, _SUM_SLACK) for rows in members if len(rows) >= _MANY_ROWS]
        if any(sums) and any(
            rows.min(initial=0) < 0 or rows.max(initial=0) > 2 for rows in members
        ):
            reasons.insert(0, None if scalar else _ONE_MEMBER)
    if reason := next(filter(None, reasons), None):
        error = LooksLikeProbabilities if reason == _PROBABILITIES else ValueError
        raise error(f'{reason.format(axis=axis_name)}, or input="logits" if they are logits')


def _rows(sample: np.ndarray) -> np.ndarray:
    """The rows that are not missing or broken."""
    rows = sample.reshape(-1, sample.shape[-1])
    return rows[np.isfinite(rows.max(axis=1))]


def _sum_to(values: np.ndarray, total: float, slack: float, axis: int = -1) -> bool:
    return bool(values.min() >= -_VALUE_SLACK and (abs(values.sum(axis) - total) <= slack).all())


def _resemblance(sample: np.ndarray, scalar: bool) -> str | None:
    """What the sample looks like, if not logits."""
    rows = _rows(sample)
    if not rows.size:
        return None
    varying, in_unit = rows.min() < rows.max(), _near_unit(rows).all()
    if scalar:
        return _PROBABILITIES if in_unit and (varying or 0 < rows[0, 0] < 1) else None
    if _sum_to(rows, 1, _SUM_SLACK):
        return _PROBABILITIES
    fractional = (rows % 1 > 0).any()
    if in_unit and varying:
        along = (_sum_to(sample, 1, _SUM_SLACK, axis) for axis in range(sample.ndim))
        return _UNIT_VALUES if rows.size >= _MANY_VALUES or (fractional and any(along)) else None
    if len(rows) < 2 or not varying:
        return None
    if _sum_to(rows, 100, _PERCENT_SLACK):
        return _PERCENTAGES
    left, right, mass = rows[:, :-1], rows[:, 1:], np.exp(rows).sum(axis=1)
    ordered = (left >= right).all() or (fractional and (left <= right).all())
    long = np.isfinite(rows).sum(axis=1).min() >= _LEAST_TOP and (left != right).any(axis=1).all()
    partial = mass.max() <= 1 + _VALUE_SLACK and mass.min() < 1 - _MISSING_MASS
    return _TOP_K if ordered and long and partial else None
