"""The measures of members that arrive one at a time."""

import math
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from bregma._backends.outputs import MEASURES, OUTPUTS, least_members, measure_names
from bregma._boundary.description import Input
from bregma._boundary.ensemble import encoding_of, prediction
from bregma._boundary.libraries import unwrap
from bregma._boundary.names import Names, agreed
from bregma._boundary.native import Array, is_lazy
from bregma._boundary.probabilities import check_not_probabilities
from bregma._measures.ensembles import Uncertainty

from .groups import Group, combined, measure_of

STREAMED = tuple(name for name in MEASURES if OUTPUTS[name].streaming)
"""The measures that do not need all members at once."""


class Accumulator:
    """`uncertainty` without holding the members, for instance of 5,000 dropout passes.

    It keeps the members' pools in extra precision, so the accuracy is that of `uncertainty` and
    memory does not grow with their number. It can be pickled. A call that fails changes nothing.

    Args:
        measures: Those that will be asked for, if not all. Only these take time and memory.

    Examples:
        >>> import bregma as bg
        >>> accumulator = bg.Accumulator()
        >>> for logits in ([[2, 0], [5, 0]], [[0, 2], [5, 0]]):
        ...     accumulator.add_member(logits)
        >>> accumulator.bregman_information().round(4)
        array([0.4338, 0.    ])
        >>> accumulator.uncertainty("confidence").confidence.round(4)
        array([0.5   , 0.9933])
    """

    def __init__(self, measures: str | Iterable[str] | None = None) -> None:
        self._measures = _among(measures, STREAMED, "pass all members at once to uncertainty")
        self._group: Group | None = None
        self._names: Names = None
        # An empty array of the first member's library, which pickles where a `wrap` would not.
        self._like: Array = None

    @property
    def members(self) -> int:
        """How many members of weight above 0 have been added."""
        return 0 if self._group is None else self._group.members

    def add_member(
        self,
        logits: Array,
        axis: int = -1,
        *,
        binary: bool = False,
        weight: float = 1.0,
        input: Input = None,
    ) -> None:
        """Add one member's predictions. `logits` is not kept, so its buffer may be used again.

        The other arguments are those of `entropy`.

        Args:
            logits: `(..., classes)`, for the same instances in the same order each time.
            weight: Non-negative, relative to the other members'. A member of weight 0 is not read.
        """
        if not 0 <= weight < math.inf:
            raise ValueError(f"expected a finite, non-negative weight, got {weight}")
        member = prediction(logits, axis, binary, encoding_of(input, binary))
        new = Group(1, float(weight), member.dtype, (*member.instances, member.classes), {})
        names = self._check(new, member.names)
        if not weight:
            return
        [stack] = member.stacks
        if is_lazy(stack.data):  # a graph would hold on to every member
            member.stacks = member.given = [stack.holding(stack.data.compute())]
        if input is None:
            check_not_probabilities(member, "axis", alone=self._group is None)
        group = combined([*filter(None, [self._group]), new], self._measures, member)
        if self._group is None:
            like = next(iter(group.state.values()))
            self._like = member.wrap(np.zeros_like(like, np.float32, shape=(0,)))
        self._group, self._names = group, names

    def merge(self, other: "Accumulator") -> Self:
        """Add the members of `other`, which is left as it was, and return this accumulator."""
        if not isinstance(other, Accumulator):
            raise TypeError(
                f"expected an Accumulator, got {type(other).__name__}: add logits with add_member"
            )
        if set(self._measures) != set(other._measures):
            raise ValueError(
                f"expected an Accumulator of {self._measures}, got one of {other._measures}: make "
                "both with the same measures"
            )
        if self._group is None:  # groups are never changed, so they can be shared
            self._like, self._group, self._names = other._like, other._group, other._names
        elif other._group is not None:
            names = self._check(other._group, other._names)
            self._group, self._names = combined([self._group, other._group], self._measures), names
        return self

    def uncertainty(self, measures: str | Iterable[str] | None = None) -> Uncertainty:
        """These measures, or all that are kept, of the members so far. More may be added later."""
        names = _among(measures, self._measures, "name the others when you make the Accumulator")
        if self._group is None or self.members < least_members(names):
            raise ValueError(
                f"expected at least {least_members(names)} members, got {self.members}: add more"
            )
        wrap = unwrap(self._like).wrap
        return Uncertainty(**{name: wrap(measure_of(self._group, name)) for name in names})

    def bregman_information(self) -> Array:
        """That one measure of `uncertainty`."""
        return self.uncertainty("bregman_information").bregman_information

    def _check(self, arriving: Group, names: Names) -> Names:
        if self._group is not None and arriving.shape != self._group.shape:
            raise ValueError(
                f"expected the earlier members' instances and classes, {self._group.shape}, got "
                f"{arriving.shape}: use one Accumulator for each batch of instances"
            )
        return agreed(self._names, names)


def _among(measures: str | Iterable[str] | None, offered: Sequence[str], cure: str) -> list[str]:
    names = measure_names(offered if measures is None else measures)
    if not set(names) <= set(offered):
        raise ValueError(f"expected measures among {', '.join(offered)}; got {names}: {cure}")
    return names
