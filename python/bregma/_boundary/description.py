"""The finished description of an input. Back ends obey it, and decide nothing themselves."""

import bisect
import dataclasses
import itertools
import operator
from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from bregma._core import FloatModeContext
from bregma._support.shapes import Shape

from .names import Names
from .native import Array, Native, Wrap, common_wrap, plain

Input: TypeAlias = Literal["logits", "probs"] | None

SUM_TOLERANCE = 0.05 + 1e-6
"""How far a row of probabilities may miss a sum of 1. People round them, and widen 16-bit ones."""

# Beyond these limits float32 would lose digits in a sum over the members, fail to number the
# classes, or round a weight times a probability to 0.
_FLOAT32_MEMBERS, _FLOAT32_CLASSES, _FLOAT32_WEIGHT = 512, 1 << 24, 1e-30


class Encoding(NamedTuple):
    """What the stored numbers stand for."""

    kind: Literal["logits", "probs", "masses", "values"]
    """Masses are rows of classes that need not sum to 1. Values, such as parameters or draws, are
    taken as they are."""
    scalar: bool = False
    """Whether there is one number per instance, on a last axis of length 1. A logit z then stands
    for the row [0, z], and a probability p for [1 - p, p]."""


LOGITS, VALUES = Encoding("logits"), Encoding("values")


@dataclasses.dataclass(slots=True)
class Ensemble:
    """The members that count, with all that is known of them. `describe` makes one.

    One prediction is an ensemble of one member, and a pair is an ensemble of two.
    """

    stacks: list[Native]
    """Views `(members, *instances, width)`, whose members follow one another."""
    weights: np.ndarray | None
    """float64, positive and summing to 1. The heaviest member is first, since the kernels measure
    the others from it. None for equal members."""
    encoding: Encoding
    members: int
    dtype: type[np.floating]
    """The type of results."""
    in_float32: bool
    """Whether the fast kernels may compute in float32."""
    wrap: Wrap
    """Hands a result back in the caller's library."""
    given: list[Native]
    """The stacks in the caller's order, with the members of weight 0."""
    shares: list[float] | None
    """The weights of those, or None if none were given."""
    names: Names
    extras: dict[str, Native]
    """Arrays `(*instances, ...)` that are cut into blocks along with the members, such as the
    labels and the mask."""
    ignore_index: int | None = None
    temperature: float = 1.0
    """What logits are divided by."""
    blank: float = 0.0
    """The result of a masked instance. If it is NaN, a class is -1 there."""
    guard: Callable[[], None] | None = None
    """The guard, if it is left to the GPU back end. It waits for the current stream."""
    sum_tolerance: ClassVar[float] = SUM_TOLERANCE

    @property
    def instances(self) -> Shape:
        return self.stacks[0].data.shape[1:-1]

    @property
    def width(self) -> int:
        """The numbers that are stored for each member and instance."""
        return self.stacks[0].data.shape[-1]

    @property
    def classes(self) -> int:
        return 2 if self.encoding.scalar else self.width

    @property
    def labels(self) -> Array:
        """One integer per instance, or None."""
        return self.extras["labels"].data if "labels" in self.extras else None

    @property
    def mask(self) -> Array:
        """For each instance whether it counts, or None if all do."""
        return self.extras["mask"].data if "mask" in self.extras else None

    @property
    def arrays(self) -> list[Array]:
        return [native.data for native in (*self.stacks, *self.extras.values())]

    def with_extras(self, **extras: Native) -> "Ensemble":
        copy = Ensemble(*_fields(self))  # `dataclasses.replace` would take a fifth of a small call
        copy.extras = self.extras | extras
        return copy

    def member(self, position: int) -> "Ensemble":
        """The member at this position among those that the caller gave, alone."""
        alone = describe(_pick(self.given, [position]), self.encoding)
        alone.extras, alone.ignore_index = self.extras, self.ignore_index
        alone.temperature, alone.blank = self.temperature, self.blank
        return alone

    def holding(self, stacks: list[Native], extras: dict[str, Native]) -> "Ensemble":
        """The same description of other arrays, such as a block's."""
        arrays: dict[str, Array] = {"stacks": stacks, "given": stacks, "extras": extras}
        return dataclasses.replace(self, **arrays, names=None, wrap=plain)


_fields = operator.attrgetter(*(field.name for field in dataclasses.fields(Ensemble)))


def describe(
    stacks: list[Native],
    encoding: Encoding = LOGITS,
    weights: np.ndarray | None = None,
    names: Names = None,
) -> Ensemble:
    """Settle which members count, their order and the precision. `weights` sum to 1."""
    members, narrow, given, shares = 0, True, stacks, None
    for data, bfloat16, _ in stacks:
        members += len(data)
        narrow = narrow and (bfloat16 or data.dtype.char in "ef")
    in_float32 = narrow and data.shape[-1] <= _FLOAT32_CLASSES
    if weights is not None:
        shares = weights.tolist()
        order = counting_order(shares)
        in_float32 = in_float32 and min([shares[i] for i in order]) > _FLOAT32_WEIGHT
        if order[0] or len(order) < members:
            stacks, weights, members = _pick(stacks, order), weights.take(order), len(order)
    in_float32 = in_float32 and members <= _FLOAT32_MEMBERS
    dtype = np.float32 if narrow else np.float64
    wrap = given[0].wrap if len(given) == 1 else common_wrap(given)
    return Ensemble(
        stacks, weights, encoding, members, dtype, in_float32, wrap, given, shares, names, {}
    )


def counting_order(shares: list[float]) -> list[int]:
    """The positions of the members whose weight is not 0, with the heaviest first."""
    heaviest = shares.index(max(shares))
    with FloatModeContext():  # a subnormal weight counts
        return [heaviest] + [i for i, share in enumerate(shares) if share and i != heaviest]


def _pick(stacks: list[Native], positions: list[int]) -> list[Native]:
    """The members at these positions, with neighbours kept in one view."""
    starts = [0, *itertools.accumulate([len(stack.data) for stack in stacks])]
    cuts, picked, first = set(starts), [], positions[0]
    for last, following in zip(positions, [*positions[1:], 0], strict=True):
        if following != last + 1 or following in cuts:
            at = bisect.bisect(starts, first) - 1
            stack, start = stacks[at], starts[at]
            picked.append(stack.holding(stack.data[first - start : last + 1 - start]))
            first = following
    return picked
