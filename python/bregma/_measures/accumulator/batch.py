"""Copies of the latest members, which wait until the kernels can take several at once."""

import math
from typing import NamedTuple, Self

import numpy as np

from bregma import _core
from bregma._boundary.description import Encoding, Ensemble, describe
from bregma._boundary.ensemble import member_weights, tempered
from bregma._boundary.native import Array, Native, on_device, plain

_ROOM = 1 << 28  # bytes that are reserved at a time, unless a member is larger
_WORTH_SHARING = 1 << 20  # bytes, for a copy on several threads


class Batch(NamedTuple):
    """Members of one type and encoding, on one device. The next batch uses the same memory."""

    encoding: Encoding
    temperature: float
    rooms: tuple[Native, ...] = ()
    """Stacks in C order, which are added as they are needed. Few large ones fill the fastest."""
    weights: tuple[float, ...] = ()
    """One for each member. The places beyond these are free."""

    def suits(self, member: Ensemble) -> bool:
        """Whether this member is of the same kind as those held."""
        (ours, bfloat16, _), theirs = self.rooms[0], member.stacks[0]
        return (
            (self.encoding, bfloat16) == (member.encoding, theirs.bfloat16)
            and ours.dtype == theirs.data.dtype
            and (type(ours) is type(theirs.data) or not any(map(on_device, (ours, theirs.data))))
        )

    def plus(self, member: Ensemble, mask: Array, weight: float, most: int) -> Self:
        """This batch and a copy of the member, or of its unmasked instances in one row.

        It writes only to a free place.
        """
        (data, bfloat16, _), rooms, count = member.stacks[0], self.rooms, len(self.weights)
        shape = data.shape[1:] if mask is None else (int(mask.sum()), member.width)
        size = math.prod(shape) * data.dtype.itemsize
        room, place = divmod(count, places := max(1, _ROOM // max(size, 1)))
        if room == len(rooms):
            like = data if on_device(data) else np.empty(0)
            empty = np.empty_like(like, data.dtype, "C", shape=(min(places, most - count), *shape))
            rooms += (Native(empty, bfloat16, plain),)
        _copy(data, mask, rooms[room].data[place : place + 1])
        return self._replace(rooms=rooms, weights=(*self.weights, weight))

    def members(self) -> Ensemble:
        count, equal = len(self.weights), len(set(self.weights)) == 1
        starts = range(0, count, len(self.rooms[0].data))
        stacks = [r.holding(r.data[: count - s]) for r, s in zip(self.rooms, starts, strict=False)]
        shares = None if equal else member_weights(np.array(self.weights), count)
        return tempered(describe(stacks, self.encoding, shares), self.temperature)


def _copy(data: Array, mask: Array, target: Array) -> None:
    in_order = type(data) is np.ndarray and data.flags.c_contiguous
    if mask is not None and in_order:  # with the default mode, NumPy would copy twice
        np.take(data.reshape(-1, data.shape[-1]), np.flatnonzero(mask), 0, target[0], "clip")
    elif mask is not None:
        target[0] = (data if on_device(data) else np.asarray(data))[0][mask]
    elif in_order and data.nbytes >= _WORTH_SHARING:
        _core.copy(data.ravel().view(np.uint8), target.ravel().view(np.uint8))
    else:
        target[...] = data
