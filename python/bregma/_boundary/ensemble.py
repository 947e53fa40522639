"""Reading a caller's arguments as an ensemble: one array, a list of members, or a pair."""

import dataclasses
import math
import numbers
import operator
from collections.abc import Sequence

import numpy as np

from bregma._core import FloatModeContext
from bregma._support.options import option
from bregma._support.shapes import Shape

from .description import LOGITS, Encoding, Ensemble, Input, describe
from .libraries import unwrap
from .masks import masked
from .names import check_no_ids, common_names
from .native import Array, Native, to_numpy
from .probabilities import check_not_probabilities

_NESTED = (list, tuple, int, float, np.generic)
_COLDEST, _HOTTEST = 1e-12, 1e12  # the kernels' own limits stay in range when scaled by these


def encoding_of(input: Input | Encoding, binary: bool) -> Encoding:
    """What `input=` and `binary=` ask for.

    The functions here take the result as their `input`, and then ask no more what the values are.
    That serves the later batches of a run, of which a small one may look like anything by chance.
    """
    if not binary and (input is None or input == "logits"):
        return LOGITS
    if isinstance(input, Encoding):
        return input
    if input not in (None, "logits", "probs"):
        raise ValueError(f'expected input="logits" or input="probs", got {input!r}')
    return Encoding(input or "logits", bool(binary))


def ensemble(
    logits: Array,
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    weights: Array = None,
    input: Input | Encoding = None,
    least: int = 2,
    mask: Array = None,
    temperature: float = 1.0,
) -> Ensemble:
    """Describe an array or list of members. `least` is the fewest members that make sense."""
    encoding = encoding_of(input, binary)
    if type(logits) is not np.ndarray and is_member_list(logits):
        if member_axis not in (None, 0):
            raise ValueError(
                f"a list holds one array per member, so expected {option('member_axis', 0)}, got "
                f"{member_axis}: leave it out, or stack the list"
            )
        items = [unwrap(item) for item in logits]
        if class_axis == 1 and items and (axes := items[0].data.ndim) > 1:
            raise ValueError(
                "in a list, class_axis=1 could count in each member or with the members first: "
                f"pass class_axis={1 - axes} for a member's second axis, or {-axes} for its first"
            )
        stacks = [_arrange(i.holding(i.data[None]), 0, class_axis, encoding) for i in items]
        if len({item.data.shape for item in items}) > 1:
            shapes = ", ".join(map(str, dict.fromkeys(item.data.shape for item in items)))
            raise ValueError(f"expected members of one shape, got {shapes}")
        members, arrays = len(items), logits
    else:
        array = unwrap(logits)
        flat = array.data.ndim == 2 and not encoding.scalar and encoding.kind != "values"
        if flat and member_axis is None:
            raise ValueError(
                f"expected (members, ..., classes), got the 2-D shape {array.data.shape}, which is "
                "probably one model's output: pass all members, or member_axis=0 if this is one "
                "instance, or binary=True if it is (members, instances)"
            )
        stacks = [_arrange(array, member_axis or 0, class_axis, encoding)]
        members, arrays = len(stacks[0].data), (logits,)
    if members < least:
        raise ValueError(
            f"expected at least {least} member{'s' * (least > 1)}, got {members}: pass more, or "
            f"set {option('member_axis')} to the axis that holds them"
        )
    shares = None if weights is None else member_weights(weights, members)
    described = _checked(describe(stacks, encoding, shares), arrays, temperature)
    return _guarded(described, mask, input, "class_axis", False)


def prediction(
    logits: Array,
    axis: int = -1,
    binary: bool = False,
    input: Input | Encoding = None,
    labelled: bool = False,
    mask: Array = None,
    temperature: float = 1.0,
) -> Ensemble:
    """Describe one model's predictions. `labelled` promises that a `reduce` with labels is next."""
    encoding = encoding_of(input, binary)
    stack = as_stack(logits, axis, encoding.scalar)
    described = _checked(describe([stack], encoding), (logits,), temperature)
    return _guarded(described, mask, input, "axis", labelled)


def pair(
    p: Array,
    q: Array,
    axis: int = -1,
    binary: bool = False,
    input: Input | Encoding = None,
    broadcast: bool = True,
    labelled: bool = False,
    mask: Array = None,
    temperature: float = 1.0,
    weights: np.ndarray | None = None,
) -> Ensemble:
    """Describe two predictions, whose instance axes may broadcast. `weights` sum to 1."""
    encoding = encoding_of(input, binary)
    stacks = [as_stack(p, axis, encoding.scalar, "p"), as_stack(q, axis, encoding.scalar, "q")]
    first, second = stacks[0].data.shape[1:], stacks[1].data.shape[1:]
    if first[-1] != second[-1]:
        raise ValueError(
            f"expected rows of one length in both arguments, got {first[-1]} and {second[-1]}: if "
            "one vocabulary is padded, slice it to the other's length"
        )
    both = _checked(describe(stacks, encoding, weights), (p, q), temperature)
    if first == second:
        return _guarded(both, mask, input, "axis", labelled)
    shapes = f"got {first[:-1]} and {second[:-1]}"
    if not broadcast:
        raise ValueError(f"expected the same instances in both, {shapes}: pass logits of one shape")
    try:
        shape = np.broadcast_shapes(first, second)
    except ValueError:
        raise ValueError(f"expected instance axes that broadcast, {shapes}") from None
    if mask is None:  # the guard should not take one row that is repeated for several
        return broadcast_to(_guarded(both, None, input, "axis", labelled), shape[:-1])
    return _guarded(broadcast_to(both, shape[:-1]), mask, input, "axis", labelled)


def broadcast_to(members: Ensemble, instances: Shape) -> Ensemble:
    """One or two predictions, repeated over these instance axes."""
    shape = (1, *instances, members.width)
    stacks = [
        s if s.data.shape == shape else s.holding(np.broadcast_to(s.data[0], shape[1:])[None])
        for s in members.stacks
    ]
    return dataclasses.replace(members, stacks=stacks, given=stacks)


def as_stack(array: Array, axis: int = -1, scalar: bool = False, name: str = "logits") -> Native:
    """One prediction as a stack of one member, with its classes last."""
    data, bfloat16, wrap = unwrap(array, name)
    if scalar:
        return Native(data[None, ..., None], bfloat16, wrap)
    if axis != -1 or not data.ndim:
        last = _axis(axis, data.shape, "axis")
        data = data.transpose((*(i for i in range(data.ndim) if i != last), last))
    return Native(data[None], bfloat16, wrap)


def member_weights(weights: Array, members: int) -> np.ndarray:
    """`weights` checked and normalised, on the host."""
    given = to_numpy(unwrap(weights, "weights").values())
    if given.shape != (members,):
        raise ValueError(f"expected {members} weights, one per member, got shape {given.shape}")
    with FloatModeContext():  # a subnormal weight counts
        values = given.tolist()
        if not (min(values) >= 0 and 0 < (most := max(values)) < math.inf and sum(values) > 0):
            raise ValueError(f"expected finite, non-negative weights, not all 0, got {given}")
        values = [value / most for value in values]  # the plain sum may overflow
        total = math.fsum(values)
        return np.array([value / total for value in values])


def is_member_list(logits: Array) -> bool:
    """Whether this is a list of arrays. Nested lists of numbers are one array."""
    if not isinstance(logits, (list, tuple)) or isinstance(logits, Native):
        return False
    return any(type(item) is Native or not isinstance(item, _NESTED) for item in logits)


def tempered(members: Ensemble, temperature: float) -> Ensemble:
    """`members`, whose logits are now to be divided by `temperature`."""
    if type(temperature) is not float and not isinstance(temperature, numbers.Real):
        raise TypeError(
            f"expected a plain number as the temperature, got {type(temperature).__name__}: pass "
            "float(temperature), or divide the logits yourself to learn it or to vary it"
        )
    if temperature == 1:
        return members
    if not _COLDEST <= temperature <= _HOTTEST:
        raise ValueError(
            f"expected a temperature from {_COLDEST} to {_HOTTEST:g}, got {temperature}"
        )
    if members.encoding.kind != "logits":
        raise ValueError(
            "a temperature divides logits, which these are not: pass logits, or drop it"
        )
    members.temperature = float(temperature)
    return members


def _checked(members: Ensemble, arrays: Sequence[Array], temperature: float) -> Ensemble:
    """`members` with the names of the caller's `arrays`, if those can be classes."""
    kind, scalar = members.encoding
    width = members.stacks[0].data.shape[-1]
    if width < 2 and not scalar and (kind in ("logits", "probs") or not width):
        raise ValueError(
            f"expected at least 2 classes, got {width}: for one logit per instance, drop "
            f"the class axis and pass {option('binary', True)}"
            if kind in ("logits", "probs")
            else "expected vectors of length 1 or more, got an empty last axis"
        )
    members.names = common_names(arrays, scalar)
    if members.names and kind == "logits":
        check_no_ids(arrays)
    return tempered(members, temperature)


def _guarded(
    members: Ensemble, mask: Array, input: Input | Encoding, axis: str, labelled: bool
) -> Ensemble:
    """`members` with their mask, once the guard has passed the instances that count."""
    if mask is not None:
        members = masked(members, mask)
    if input is None:
        check_not_probabilities(members, axis, labelled=labelled)
    return members


def _arrange(array: Native, member_axis: int, class_axis: int, encoding: Encoding) -> Native:
    data = array.data
    if member_axis == 0 and class_axis == -1 and data.ndim > 1 and not encoding.scalar:
        return array
    first = _axis(member_axis, data.shape, "member_axis")
    if encoding.scalar:
        if class_axis != -1:
            raise ValueError(
                "expected one number per instance and no class axis, got "
                + option("class_axis", class_axis)
            )
        data = data[..., None]
    last = _axis(class_axis, data.shape, "class_axis")
    if first == last and encoding.kind == "values":
        raise ValueError(
            "expected (members, ..., values), with each member's parameters, densities or draws "
            f"along the last axis, got axis {first} of shape {data.shape} for both"
        )
    if first == last:
        raise ValueError(
            f"expected members and classes on different axes, got axis {first} of shape "
            f"{data.shape} for both: set {option('member_axis')} and {option('class_axis')}, or "
            f"pass {option('binary', True)} for one logit per instance"
        )
    between = (i for i in range(data.ndim) if i not in (first, last))
    return array.holding(data.transpose((first, *between, last)))


def _axis(axis: int, shape: Shape, name: str) -> int:
    if not -len(shape) <= operator.index(axis) < len(shape):
        raise ValueError(f"{option(name, axis)} is out of range for an array of shape {shape}")
    return axis % len(shape)
