"""What an `Accumulator` knows of its members apart from their logits."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from bregma._boundary.description import Ensemble
from bregma._boundary.ensemble import member_weights
from bregma._boundary.names import Names, agreed
from bregma._boundary.native import Array, is_lazy, on_device, side_by_side, to_numpy
from bregma._support.shapes import Shape


class Record(NamedTuple):
    """What all members must agree on."""

    shape: Shape
    """That of one member: `(*instances, classes)`."""
    names: Names
    mask: Array
    temperature: float

    @classmethod
    def of(cls, member: Ensemble) -> Self:
        mask = member.mask
        if mask is not None:
            mask = mask.compute() if is_lazy(mask) else mask.copy()
            data = member.stacks[0].data
            mask = side_by_side(mask, data)[0] if on_device(data) else to_numpy(mask)
        shape = (*member.instances, member.classes)
        return cls(shape, member.names, mask, member.temperature)

    def joined(self, other: "Record") -> Self:
        """That of the members of both, if they can be one ensemble."""
        if self.shape != other.shape:
            raise ValueError(
                f"expected the earlier members' instances and classes, {self.shape}, got "
                f"{other.shape}: use one Accumulator for each batch of instances"
            )
        if self.temperature != other.temperature:
            raise ValueError(
                f"expected the earlier members' temperature, {self.temperature}, got "
                f"{other.temperature}: pass the same each time, or divide the logits yourself"
            )
        masks = [mask for mask in (self.mask, other.mask) if mask is not None]
        if len(masks) == 1 or (masks and np.not_equal(*side_by_side(*masks)).any()):
            raise ValueError("expected the earlier members' mask: pass the same one each time")
        return self._replace(names=agreed(self.names, other.names))

    def spread(self, values: Array) -> Array:
        """The results of the unmasked instances in their places, with NaN or -1 between."""
        if self.mask is None:
            return values
        blank = math.nan if values.dtype.kind == "f" else -1
        whole = np.full_like(values, blank, shape=self.mask.shape)
        whole[self.mask] = values
        return whole


class Weights:
    """The members' weights in order. Equal ones in a row take the room of one."""

    def __init__(self, runs: Iterable[tuple[float, int]] = ()) -> None:
        self.runs = list(runs)

    def add(self, weight: float, count: int = 1) -> None:
        if self.runs and self.runs[-1][0] == weight:
            count += self.runs.pop()[1]
        self.runs.append((weight, count))

    def shares(self) -> tuple[float, ...] | None:
        """The weights as they sum to 1, or None if they are equal."""
        if len(self.runs) == 1:
            return None
        weights = [weight for weight, count in self.runs for _ in range(count)]
        return tuple(member_weights(weights, len(weights)).tolist())
