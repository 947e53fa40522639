"""An array whose rows lie in several pieces of memory, such as a column of an Arrow table."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Piecewise:
    """Slices and transposes copy nothing, and a slice within one piece is a NumPy array.

    That is all that it can do. For anything else, `np.asarray` makes a copy.
    """

    load: Callable[[int, int], np.ndarray]
    """The rows from `start` to `stop`: within one piece, a view or a small copy."""
    breaks: list[int]
    """The rows at which pieces start, and last the number of rows."""
    shape: tuple[int, ...]
    dtype: np.dtype
    axis: int = 0
    """The axis of the rows."""
    beneath: tuple[np.ndarray, np.ndarray] | None = None
    """Where only a few null rows keep it from being a view: that view, and where the nulls are."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def transpose(self, axes: tuple[int, ...]) -> "Piecewise":
        return dataclasses.replace(
            self,
            load=lambda start, stop: self.load(start, stop).transpose(axes),
            shape=tuple(self.shape[axis] for axis in axes),
            axis=[axis % self.ndim for axis in axes].index(self.axis),
            beneath=self._beneath(lambda array: array.transpose(axes)),
        )

    def __getitem__(self, index: Any) -> Any:
        parts = list(index) if isinstance(index, tuple) else [index]
        if any(getattr(part, "step", None) not in (None, 1) or np.ndim(part) for part in parts):
            raise IndexError(f"a column in pieces takes only integers and slices, got {index}")
        shape = np.broadcast_to(0, self.shape)[index].shape  # NumPy checks the index
        dots = parts.index(...) if ... in parts else len(parts)
        unnamed = self.ndim - sum(part is not None and part is not ... for part in parts)
        parts[dots : dots + 1] = [slice(None)] * unnamed
        place = [i for i, part in enumerate(parts) if part is not None][self.axis]
        rows = range(self.shape[self.axis])[parts[place]]
        parts[place] = slice(None) if isinstance(rows, range) else 0
        first, count = (rows.start, len(rows)) if isinstance(rows, range) else (rows, 1)

        def load(start: int, stop: int) -> np.ndarray:
            return self.load(first + start, first + stop)[tuple(parts)]

        low = bisect.bisect(self.breaks, first)
        high = bisect.bisect_left(self.breaks, first + count)
        if low >= high:
            return load(0, count)
        breaks = [0, *(row - first for row in self.breaks[low:high]), count]
        axis = sum(part is None or isinstance(part, slice) for part in parts[:place])
        beneath = self._beneath(lambda array: array[index])
        return Piecewise(load, breaks, shape, self.dtype, axis, beneath)

    def _beneath(self, change: Callable[[np.ndarray], np.ndarray]) -> Any:
        return self.beneath and tuple(map(change, self.beneath))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        whole = np.empty(self.shape, dtype or self.dtype)
        for start, stop in itertools.pairwise(self.breaks):  # loaded together, they would be joined
            whole[(slice(None),) * self.axis + (slice(start, stop),)] = self.load(start, stop)
        return whole
