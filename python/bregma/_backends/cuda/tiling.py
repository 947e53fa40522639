"""How rows are shared among threads, and how they lie in shared memory. See source/tile.cuh."""

from typing import NamedTuple

from .members import SIZES, Layout
from .variants import Kind, Route

WARP = 32
_BLOCK_BYTES = 48 << 10  # of shared memory, which every card grants
_WARP_BYTES = 22 << 10  # the most that a tile takes; more members take turns in a window
_WINDOW_BYTES = 8 << 10
_TILE_BYTES = 4 << 10  # a warp should load this much at once, to keep memory busy
_RECORD_REALS = 36  # for all the states of one member in one warp
_RECORD_BYTES = 6 << 10  # in shared memory; more go to scratch memory
_BUSY_BLOCKS = 4096


class Tiling(NamedTuple):
    """This fixes the order of every sum, so nothing about batch, layout or card may enter it."""

    long: bool
    """Whether a row has a block, whose warps stream through it."""
    slots: int
    """The classes that a thread holds at a time."""
    lanes: int
    """The threads of a warp that share a row."""
    warps: int
    held: int
    """The number of members, if they are few enough to have code and registers of their own."""


def choose_tiling(members: int, classes: int, in_float32: bool, lean: bool) -> Tiling:
    """More slots spread a row's fixed costs. A `lean` kernel has no registers to spare for them."""
    short, streamed = (32, 32 // members) if members <= 2 else (16 if members <= 10 else 8, 8)
    if lean or not in_float32:
        short, streamed = (2, 2) if lean and not in_float32 else (short // 2, streamed // 2)
    if classes <= WARP * short:
        lanes = 1 << (max(-(-classes // short), 1) - 1).bit_length()
        return Tiling(False, max(-(-classes // lanes), 1), lanes, 1, members * (members <= 4))
    chunks = classes // (WARP * streamed)
    warps = min(
        1 << max(chunks // 8, 1).bit_length() - 1, (8 if members <= 5 else 4) >> (not in_float32)
    )
    return Tiling(True, streamed, WARP, warps, members * (members <= 10))


class Staging(NamedTuple):
    """How tiles get into shared memory. No result depends on it."""

    route: int
    kind: int
    """The type in shared memory."""
    rounds: int
    """The chunks of a long row in a tile."""
    windowed: bool
    """Whether the members take turns there, and so are read again for each pass."""
    scratch: bool
    """Whether the records of a long row lie in global memory."""
    record_bytes: int
    shared_bytes: int
    batch: int
    """The rows in a tile."""
    pitch: int
    """The bytes there from one row to the next."""
    strip: int
    """The bytes there from one member to the next."""
    resident: int
    """The members that are there at once."""
    copiers: int
    """The threads that copy a run of bytes together."""


def choose_staging(tiling: Tiling, layout: Layout, in_float32: bool, retry: bool) -> Staging:
    real = Kind.F32 if in_float32 else Kind.F64
    route, kind = (Route.VALUES, real) if layout.kind is None else (Route.ROWS, layout.kind)
    rows, size, members = WARP // tiling.lanes, SIZES[kind], layout.members
    pitch = (tiling.slots * WARP if tiling.long else layout.width) * size
    # Rows that lie a multiple of 32 bytes apart would meet in the same banks of shared memory.
    if route == Route.ROWS and layout.pitch == pitch and not tiling.long:
        route = Route.PACKED if pitch and (rows == 1 or pitch % 32) else route
    rounds = 1
    if route == Route.VALUES:
        pitch = (tiling.slots | (rows > 1)) * tiling.lanes * size
    elif tiling.long or (route == Route.PACKED and not retry):
        rounds = max(_TILE_BYTES // (members * rows * pitch), 1)
    else:
        pitch = pitch if route == Route.PACKED else ((pitch + 30) // 16 | 1) * 16
    run = rounds * rows * pitch
    strip = run + -run % 16 + 16  # a run may start anywhere in 16 bytes
    record_bytes = _RECORD_REALS * SIZES[real]
    records = tiling.long * tiling.warps * members * record_bytes
    scratch = records > _RECORD_BYTES and not tiling.held
    records *= not scratch
    fits = tiling.held or members * strip <= min(
        _WARP_BYTES, (_BLOCK_BYTES - records) // tiling.warps
    )
    resident = members if fits else max(_WINDOW_BYTES // strip, 1)
    return Staging(
        route,
        kind,
        rounds if tiling.long else 1,
        not fits,
        scratch,
        record_bytes,
        tiling.warps * resident * strip + records,
        1 if tiling.long else rows * max(min(rounds, layout.instances // (rows * _BUSY_BLOCKS)), 1),
        pitch,
        strip,
        resident,
        min(1 << (-(-run // 16) - 1).bit_length(), WARP) if route == Route.PACKED else tiling.lanes,
    )
