"""How rows are shared among threads, and how they lie in shared memory. See source/tile.cuh."""

from .members import SIZES, Layout
from .variants import Kind, Route

WARP = 32
_BLOCK_BYTES = (48 << 10) - 16  # of shared memory, which every card grants, less the temperature
_WARP_BYTES = 22 << 10  # the most that a tile takes; more members take turns in a window
_WINDOW_BYTES = 8 << 10
_TILE_BYTES = 4 << 10  # a warp should load this much at once, to keep memory busy
_RECORD_REALS = 36  # for all the states of one member in one warp
_RECORD_BYTES = 6 << 10  # in shared memory; more go to scratch memory


class Tiling:
    """The kernel has each attribute as a constant in capitals."""

    def __init__(self, layout: Layout, classes: int, in_float32: bool, lean: bool) -> None:
        self._share_rows(layout.members, classes, in_float32, lean)
        self._stage(layout, Kind.F32 if in_float32 else Kind.F64, lean and not in_float32)

    def _share_rows(self, members: int, classes: int, in_float32: bool, lean: bool) -> None:
        """This fixes the order of every sum, so nothing about batch, layout or card may enter.

        More slots spread a row's fixed costs. A `lean` kernel has no registers to spare for them.
        """
        most, streamed = (32, 32 // members) if members <= 2 else (16 if members <= 10 else 8, 8)
        if lean or not in_float32:
            most, streamed = (2, 2) if lean and not in_float32 else (most // 2, streamed // 2)
        self.long = classes > WARP * most
        self.short_classes = 0 if self.long else classes
        self.lanes = min(_power_of_2_from(-(-classes // most)), WARP)
        self.slots = streamed if self.long else max(-(-classes // self.lanes), 1)
        most_warps = (8 if members <= 5 else 4) // (1 if in_float32 else 2)
        ranges = classes // (16 * WARP * streamed) + 1  # each of 8 chunks or more
        self.warps = min(_power_of_2_from(ranges), most_warps)
        # The number of members, if they are few enough to have code and registers of their own.
        self.held = members if members <= (10 if self.long else 4) else 0
        self.slot_room, self.held_room = self.slots, max(self.held, 1)  # the sizes of arrays

    def _stage(self, layout: Layout, real: int, retry: bool) -> None:
        """How tiles get into shared memory. No result depends on it."""
        self.kind = real if layout.kind is None else layout.kind  # the type there
        self.route = Route.VALUES if layout.kind is None else Route.ROWS
        rows, size, members = WARP // self.lanes, SIZES[self.kind], layout.members
        self.pitch = (self.slots * WARP if self.long else layout.width) * size  # from row to row
        self.rounds = 1  # the chunks, or the rows of a thread, in a tile
        # Rows that lie a multiple of 32 bytes apart would meet in the same banks of shared memory.
        packed = self.pitch == layout.pitch > 0 and (rows == 1 or self.pitch % 32 > 0)
        packed &= self.route == Route.ROWS and not self.long
        if self.route == Route.VALUES:
            self.pitch = (self.slots | (rows > 1)) * self.lanes * size
        elif self.long or packed:
            self.route = Route.ROWS if self.long else Route.PACKED
            self.rounds = 1 if retry else max(_TILE_BYTES // (members * rows * self.pitch), 1)
        else:
            self.pitch = ((self.pitch + 30) // 16 | 1) * 16
        pieces = -(-self.rounds * rows * self.pitch // 16)
        self.strip = 16 * (pieces + 1)  # from member to member; a run starts anywhere in 16 bytes
        # The threads that copy a run together.
        self.copiers = min(_power_of_2_from(pieces), WARP) if packed else self.lanes
        self.record_bytes = self.long * _RECORD_REALS * SIZES[real]
        records = self.warps * members * self.record_bytes
        self.scratch = records > _RECORD_BYTES and not self.held  # the records are in global memory
        room = min(_WARP_BYTES, (_BLOCK_BYTES - records * (not self.scratch)) // self.warps)
        # How many members are there at once, or 0 for all. Else each pass reads them again.
        fits = self.held or members * self.strip <= room
        self.window = 0 if fits else max(_WINDOW_BYTES // self.strip, 1)

    def shared_bytes(self, members: int) -> int:
        records = 0 if self.scratch else members * self.record_bytes
        return self.warps * ((self.window or members) * self.strip + records)


def _power_of_2_from(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
