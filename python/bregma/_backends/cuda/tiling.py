"""How rows are shared among threads. See source/tile.cuh."""

import functools
from typing import NamedTuple

WARP = 32
SHARED_BYTES = 22 << 10
"""The most that a warp takes, which leaves room for ten on an H100's multiprocessor."""
_WINDOW_BYTES = 12 << 10  # where the members do not all fit
_ROW_COST = 3  # the reductions over a row's threads, in slots


class Tiling(NamedTuple):
    slots: int
    """Classes to a thread."""
    lanes: int
    """Threads to a row, or to a chunk of one."""
    chunks: int

    @property
    def rows(self) -> int:
        """Rows to a warp."""
        return WARP // self.lanes


@functools.lru_cache(maxsize=1024)
def choose(choices: tuple[int, ...], classes: int, column_bytes: int) -> Tiling:
    """The tiling that does the least work, where all members take `column_bytes` for a class.

    It fixes the order of every sum, so nothing about the batch, the layout or the card may enter.
    """
    if classes == 2:
        return Tiling(2, 1, 1)

    def cost(tiling: Tiling) -> int:
        reads = 1 if WARP * tiling.slots * column_bytes < SHARED_BYTES else 2
        return reads * tiling.chunks * tiling.lanes * (tiling.slots + _ROW_COST)

    def fitted(slots: int) -> Tiling:
        threads = -(-classes // slots)
        return Tiling(slots, min(1 << (threads - 1).bit_length(), WARP), -(-threads // WARP))

    return min((fitted(slots) for slots in choices if slots > 2), key=cost)


def resident_members(members: int, strip: int) -> int:
    """How many members a warp keeps in shared memory at once. With fewer than all, it rereads."""
    return members if members * strip <= SHARED_BYTES else max(1, _WINDOW_BYTES // strip)
