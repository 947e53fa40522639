"""The measures of members that arrive one at a time."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from bregma._backends.dispatch import reduce
from bregma._backends.outputs import MEASURES, OUTPUTS, least_members, measure_names
from bregma._boundary.description import Ensemble, Input
from bregma._boundary.ensemble import encoding_of, prediction
from bregma._boundary.libraries import unwrap
from bregma._boundary.names import column_names
from bregma._boundary.native import Array, is_lazy
from bregma._boundary.probabilities import check_not_probabilities
from bregma._measures.uncertainty import Uncertainty
from bregma._support.compiling import untraced

from .batch import Batch
from .groups import Group, combined, measures_of
from .record import Record, Weights
from .states import in_float64

STREAMED = tuple(name for name in MEASURES if OUTPUTS[name].streaming)
"""The measures that do not need all members at once."""
_HELD_MEMBERS, _HELD_BYTES = 16, 1 << 29


class Accumulator:
    """`uncertainty` without holding all members, for instance of 5,000 dropout passes.

    It copies a few members at a time and folds them into pools of extra precision. So the accuracy
    is that of `uncertainty`, and memory does not grow with the number of members. It can be
    pickled. A call that fails changes nothing.

    Args:
        measures: Those that will be asked for, if not all. Only these take time and memory.
        hold: The most members that are held at a time. Fewer take less memory and more time. By
            default it is 16, or as many as fit in 512 MB.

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

    def __init__(
        self, measures: str | Iterable[str] | None = None, *, hold: int | None = None
    ) -> None:
        self._measures = _among(measures, STREAMED, "pass all members at once to uncertainty")
        self._hold = hold
        if hold is not None and operator.index(hold) < 1:
            raise ValueError(f"expected to hold at least 1 member, got hold={hold}")
        self._group: Group | None = None
        self._batch: Batch | None = None  # the members that are not in the group yet
        self._record: Record | None = None
        self._weights = Weights()
        # An empty array of the first member's library, which pickles where a `wrap` would not.
        self._like: Array = None

    def __getstate__(self) -> dict[str, Any]:
        group, weights = self._folded(exactly=True), Weights(self._weights.runs)
        return vars(self) | {"_group": group, "_batch": None, "_weights": weights}

    @property
    def members(self) -> int:
        """How many members of weight above 0 have been added."""
        held = len(self._batch.weights) if self._batch else 0
        return held + (self._group.members if self._group else 0)

    @untraced
    def add_member(
        self,
        logits: Array,
        axis: int = -1,
        *,
        binary: bool = False,
        weight: float = 1.0,
        input: Input = None,
        mask: Array = None,
        temperature: float = 1.0,
    ) -> None:
        """Add one member's predictions. `logits` is not kept, so its buffer may be used again.

        The other arguments are those of `entropy`.

        Args:
            logits: `(..., classes)`, for the same instances in the same order each time.
            weight: Non-negative, relative to the other members'. A member of weight 0 is not read.
            mask: Whether each instance counts, the same for all members. The others take no room.
            temperature: What the logits are divided by, the same for all members.
        """
        if not 0 <= weight < math.inf:
            raise ValueError(f"expected a finite, non-negative weight, got {weight}")
        member = prediction(
            logits, axis, binary, encoding_of(input, binary), False, mask, temperature
        )
        record = self._joined(Record.of(member), float(weight))
        if not weight:
            self._weights.add(0.0)  # it keeps its place, so that a threshold can tell who counted
            return
        [stack] = member.stacks
        if is_lazy(stack.data):  # a graph would hold on to every member
            member.stacks = member.given = [stack.holding(stack.data.compute())]
        if input is None:
            check_not_probabilities(member, "axis", alone=self._record is None)
        if member.encoding.kind == "probs":
            reduce(member, ["logsumexp"])  # for the kernel's check of every row
        room = self._room(member)
        batch = self._batch_with_room(member).plus(member, record.mask, float(weight), room)
        if self._record is None:
            self._like = member.wrap(np.zeros_like(batch.rooms[0].data, np.float32, shape=(0,)))
        self._batch, self._record = batch, record
        self._weights.add(float(weight))

    @untraced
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
        if other._record is not None:
            record = self._joined(other._record, other._weight())
            groups = [*filter(None, [self._group, other._folded(exactly=True)])]
            # Groups are never changed, so they can be shared.
            self._group = groups[0] if len(groups) == 1 else combined(groups, self._measures)
            if self._record is None:
                self._like = other._like
            self._record = record
        for run in other._weights.runs.copy():  # `other` may be this very one
            self._weights.add(*run)
        return self

    @untraced
    def uncertainty(self, measures: str | Iterable[str] | None = None) -> Uncertainty:
        """These measures, or all that are kept, of the members so far. More may be added later."""
        names = _among(measures, self._measures, "name the others when you make the Accumulator")
        if (record := self._record) is None or self.members < least_members(names):
            raise ValueError(
                f"expected at least {least_members(names)} members, got {self.members}: add more"
            )
        if self._batch and not self._group:
            results = reduce(self._batch.members(), names)
        elif group := self._folded(exactly=False, measures=names):
            results = measures_of(group, names)
        wrap = unwrap(self._like).wrap
        return Uncertainty(
            **{name: wrap(record.spread(each)) for name, each in zip(names, results, strict=True)},
            mask=None if record.mask is None else wrap(record.mask.copy()),
            members=self.members,
            classes=record.shape[-1],
            class_names=column_names(record.names),
            weights=self._weights.shares(),
            temperature=record.temperature,
        )

    def bregman_information(self) -> Array:
        """That one measure of `uncertainty`."""
        return self.uncertainty("bregman_information").bregman_information

    def _weight(self) -> float:
        held = sum(self._batch.weights) if self._batch else 0
        return held + (self._group.weight if self._group else 0)

    def _joined(self, record: Record, weight: float) -> Record:
        """The record with more members, if they can join the earlier ones."""
        if self._weight() + weight == math.inf:
            raise ValueError("expected weights with a finite sum: scale them all down")
        return record if self._record is None else self._record.joined(record)

    def _room(self, member: Ensemble) -> int:
        """How many members like this one a batch holds."""
        data = member.stacks[0].data
        fitting = _HELD_BYTES // max(data.size * data.dtype.itemsize, 1)
        return self._hold or max(1, min(_HELD_MEMBERS, fitting))

    def _batch_with_room(self, member: Ensemble) -> Batch:
        """The batch, which first joins the group if it is full or of another kind."""
        if self._batch and not self._batch.suits(member):
            self._group, self._batch = self._folded(exactly=True), None
        if self._batch and len(self._batch.weights) == self._room(member):
            self._group, self._batch = self._folded(exactly=False), self._batch._replace(weights=())
        return self._batch or Batch(member.encoding, member.temperature)

    def _folded(self, exactly: bool, measures: list[str] | None = None) -> Group | None:
        """All members as one group. `exactly` makes it fit to be joined by float64 members."""
        if not (self._batch and self._batch.weights):
            return self._group
        weights, batch = self._batch.weights, self._batch.members()
        wide = exactly or np.float64 in (batch.dtype, self._group and self._group.dtype)
        new = Group(len(weights), sum(weights), batch.dtype, not wide, batch.temperature, {})
        batch = in_float64(batch) if wide else batch
        groups = [*filter(None, [self._group]), new]
        return combined(groups, measures or self._measures, batch, self._needs_fine_pool())

    def _needs_fine_pool(self) -> bool:
        """Whether the arithmetic pool must have more digits than float32, as `prediction` may."""
        return True


class PassAccumulator(Accumulator):
    """For a model's random passes, which are twice as fast if near ties need not be settled.

    Of two classes whose pooled probabilities agree to float32's rounding, either may be predicted.
    """

    def _needs_fine_pool(self) -> bool:
        terms = (term for name in self._measures for term in OUTPUTS[name].streaming)
        return any(term in ("arithmetic_variance", "pool_gap") for term in terms)


def _among(measures: str | Iterable[str] | None, offered: Sequence[str], cure: str) -> list[str]:
    names = measure_names(offered if measures is None else measures)
    if not set(names) <= set(offered):
        raise ValueError(f"expected measures among {', '.join(offered)}; got {names}: {cure}")
    return names
