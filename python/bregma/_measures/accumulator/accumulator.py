"""Bregman Information of members that arrive one at a time."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from bregma._backends.dispatch import reduce
from bregma._boundary.ensemble import Input, single
from bregma._boundary.libraries import Array, is_lazy, unwrap
from bregma._boundary.probabilities import refuse_unnamed

from .groups import Group, Index, blockwise, from_member, merged


class Accumulator:
    """`bregman_information` without holding the members, for instance of 5,000 dropout passes.

    It keeps the members' mean logits in extra precision, so the accuracy is that of
    `bregman_information` and memory does not grow with their number. It can be pickled. A call that
    fails changes nothing.

    Examples:
        >>> import bregma as bg
        >>> accumulator = bg.Accumulator()
        >>> for logits in ([[2, 0], [5, 0]], [[0, 2], [5, 0]]):
        ...     accumulator.add_member(logits)
        >>> accumulator.bregman_information().round(4)
        array([0.4338, 0.    ])
    """

    def __init__(self) -> None:
        self._group: Group | None = None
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

        Args:
            logits: `(..., classes)`, for the same instances in the same order each time.
            axis: Where the classes are.
            binary: One logit per instance, and no class axis.
            weight: Non-negative, relative to the other members'. A member of weight 0 is not read.
            input: `"logits"` or `"probs"`. If left out, rows that look like probabilities are an
                error.
        """
        member = single(logits, axis=axis, binary=binary, input=input)
        shape = (*member.instances, member.classes)
        self._check_shape(shape)
        if not 0 <= weight < math.inf:
            raise ValueError(f"expected a finite, non-negative weight, got {weight}")
        if not weight:
            return
        [stack] = member.stacks
        if is_lazy(stack.data):  # a graph would hold on to every member
            member.stacks = [stack._replace(data=stack.data.compute())]
        refuse_unnamed(member)
        if input == "probs":
            reduce(member, ["prediction"])  # for the kernel's check of every row
        group = self._with(lambda index: from_member(member.part(index), float(weight)), shape)
        if self._group is None:
            self._like = member.wrap(np.zeros_like(group.mean, np.float32, shape=(0,)))
        self._group = group

    def merge(self, other: "Accumulator") -> Self:
        """Add the members of `other`, which is left as it was, and return this accumulator."""
        if not isinstance(other, Accumulator):
            raise TypeError(
                f"expected an Accumulator, got {type(other).__name__}: add logits with add_member"
            )
        if self._group is None:
            self._like, self._group = other._like, other._group  # groups are never changed
        elif other._group is not None:
            self._check_shape(other._group.mean.shape)
            self._group = self._with(other._group.part, other._group.mean.shape)
        return self

    def bregman_information(self) -> Array:
        """The value for each instance, of the members so far. More may be added afterwards."""
        if self._group is None or self.members < 2:
            raise ValueError(f"expected at least 2 members, got {self.members}: add more")
        dtype = np.float32 if self._group.single else np.float64
        with np.errstate(over="ignore"):
            return unwrap(self._like).wrap(self._group.information.astype(dtype))

    def _with(self, arriving: Callable[[Index], Group], shape: tuple[int, ...]) -> Group:
        group = self._group
        if group is None:
            return blockwise(arriving, shape)
        return blockwise(lambda index: merged(group.part(index), arriving(index)), shape)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if self._group is not None and shape != self._group.mean.shape:
            raise ValueError(
                f"expected the earlier members' instances and classes, {self._group.mean.shape}, "
                f"got {shape}: use one Accumulator for each batch of instances"
            )
