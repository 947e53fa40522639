"""Reading a caller's arguments as an ensemble: one array, a list of members, or a pair."""

import dataclasses
import math
import numbers
from collections.abc import Sequence

import numpy as np

from bregma._core import FloatModeContext
from bregma._support.shapes import Shape

from .arrangement import as_stack, check_classes, member_stacks, pair_stacks
from .description import LOGITS, Encoding, Ensemble, Input, describe
from .libraries import unwrap
from .masks import masked
from .names import check_no_ids, common_names
from .native import Array, to_numpy
from .probabilities import check_not_probabilities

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
    stacks, arrays = member_stacks(logits, member_axis, class_axis, encoding, least)
    shares = None if weights is None else member_weights(weights, sum(len(s.data) for s in stacks))
    described = _checked(describe(stacks, encoding, shares), arrays, temperature)
    return guarded(described, mask, input, "class_axis", False)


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
    return guarded(described, mask, input, "axis", labelled)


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
    stacks, instances = pair_stacks(p, q, axis, encoding.scalar, broadcast)
    both = _checked(describe(stacks, encoding, weights), (p, q), temperature)
    if stacks[0].data.shape == stacks[1].data.shape:
        return guarded(both, mask, input, "axis", labelled)
    if mask is None:  # the guard should not take one row that is repeated for several
        return broadcast_to(guarded(both, None, input, "axis", labelled), instances)
    return guarded(broadcast_to(both, instances), mask, input, "axis", labelled)


def broadcast_to(members: Ensemble, instances: Shape) -> Ensemble:
    """One or two predictions, repeated over these instance axes."""
    shape = (1, *instances, members.width)
    stacks = [
        s if s.data.shape == shape else s.holding(np.broadcast_to(s.data[0], shape[1:])[None])
        for s in members.stacks
    ]
    return dataclasses.replace(members, stacks=stacks, given=stacks)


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


def tempered(members: Ensemble, temperature: float) -> Ensemble:
    """`members`, whose logits are now to be divided by `temperature`."""
    if type(temperature) is not float or temperature != members.temperature:
        members.temperature = checked_temperature(temperature, members.encoding)
    return members


def checked_temperature(temperature: float, encoding: Encoding) -> float:
    if type(temperature) is not float and not isinstance(temperature, numbers.Real):
        raise TypeError(
            f"expected a plain number as the temperature, got {type(temperature).__name__}: pass "
            "float(temperature), or divide the logits yourself to learn it or to vary it"
        )
    if temperature == 1:
        return 1.0
    if not _COLDEST <= temperature <= _HOTTEST:
        raise ValueError(
            f"expected a temperature from {_COLDEST} to {_HOTTEST:g}, got {temperature}"
        )
    if encoding.kind != "logits":
        raise ValueError(
            "a temperature divides logits, which these are not: pass logits, or drop it"
        )
    return float(temperature)


def _checked(members: Ensemble, arrays: Sequence[Array], temperature: float) -> Ensemble:
    """`members` with the names of the caller's `arrays`, if those can be classes."""
    kind, scalar = members.encoding
    check_classes(members.stacks[0], members.encoding)
    members.names = common_names(arrays, scalar)
    if members.names and kind == "logits":
        check_no_ids(arrays)
    return tempered(members, temperature)


def guarded(
    members: Ensemble, mask: Array, input: Input | Encoding, axis: str, labelled: bool
) -> Ensemble:
    """`members` with their mask, once the guard has passed the instances that count."""
    if mask is not None:
        members = masked(members, mask)
    if input is None:
        check_not_probabilities(members, axis, labelled=labelled)
    return members
