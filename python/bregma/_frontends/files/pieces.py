"""Reading a shard: each input in pieces, and all of them side by side, one block ahead."""

import contextlib
import itertools
import math
import sys
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from bregma._support.shapes import Shape, block_shape, blocks
from bregma._support.threads import get_threads

from . import sources
from .errors import FileError, Refusal
from .formats import check_unchanged
from .formats.request import Part
from .formats.stores import Chunked
from .layout import Shard
from .places import thread_pool
from .sources import Raw, Scratch, Source

# Results and ids take memory too, which matters where an instance is only a few bytes.
_MOST_INSTANCES, _MOST_IDS = 1 << 20, 1 << 17
_MOST_HELD_BYTES = 128 << 20
_CACHED_BYTES = 1 << 20  # of each member. So much is still in the cache when it is computed.
_DOWNLOADS = 4  # at once, even on fewer cores
_STRETCH = 3  # how far a block may outgrow its budget in order to hold whole chunks


class Piece(NamedTuple):
    """What one input holds for some instances."""

    part: Part
    arrays: list[np.ndarray]
    ids: dict[str, Any]

    def cut(self, axis: int, rows: slice) -> "Piece":
        arrays = [array[(*[slice(None)] * axis, rows)] for array in self.arrays]
        return Piece(self.part, arrays, {name: ids[rows] for name, ids in self.ids.items()})


def read_blocks(shard: Shard, overlap: bool) -> Iterator[tuple[list[int], list[Piece]]]:
    """Where each block starts among the instances, and its piece of each input. At least one.

    A block ends where any input's piece does, so that nothing is copied to join two parts.
    """
    if not math.prod(shard.instances):
        yield [0] * len(shard.instances), [_nothing(parts[0]) for parts in shard.inputs]
        return
    steps, axis = _steps(shard), [*shard.instance_axes, None][0]
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(contextlib.closing(Scratch()))
        unpack = _too_large_together(shard)
        readers = [_pieces(parts, shard, steps, scratch, unpack) for parts in shard.inputs]
        for reader in readers:
            stack.callback(reader.close)
        waiting = any(part.place.remote for part in shard.parts)
        pool = stack.enter_context(thread_pool(max(get_threads(), _DOWNLOADS * waiting)))

        def ask(reader: Iterator[Piece]) -> Any:
            return pool.submit(next, reader, None).result if overlap else lambda: next(reader, None)

        pending = list(map(ask, readers))
        held: list[Any] = [None] * len(readers)
        row, inner = 0, itertools.cycle(blocks(shard.instances[1:], steps[1:]))
        for index in inner:
            for i in (i for i, piece in enumerate(held) if piece is None):
                held[i] = pending[i]()
                pending[i] = ask(readers[i])
            if not all(held):
                return _require_all_ended(shard, held, row)
            if axis is None:
                yield [], held
                held = [None] * len(readers)
                continue
            lengths = [piece.arrays[0].shape[axis] for piece in held]
            count = min(lengths)
            yield [row, *(at.start for at in index)], [p.cut(axis, slice(count)) for p in held]
            pairs = zip(held, lengths, strict=True)
            held = [p.cut(axis, slice(count, None)) if n > count else None for p, n in pairs]
            del pairs
            row += count * (tuple(at.stop for at in index) == shard.instances[1:])


def _require_all_ended(shard: Shard, held: list[Piece | None], row: int) -> None:
    if longer := next(filter(None, held), None):
        short = shard.inputs[held.index(None)][-1]
        raise FileError(
            f"expected members of one shape, but {short.place.name} ends after {row:,} rows and "
            f"{longer.part.place.name} has more"
        )
    doubted = [next(filter(_doubt, parts), None) for parts in shard.inputs]
    if all(doubted) and not shard.annotations and (part := doubted[0]):
        raise FileError(f"{part.place.name}: {_doubt(part)}")


def _doubt(part: Part) -> Refusal | None:
    return part.table and part.table.doubt


def _nothing(part: Part) -> Piece:
    arrays = [np.empty(source.shape, source.dtype) for source in part.sources]
    return Piece(part, arrays, {name: np.empty(0, ids.dtype) for name, ids in part.ids.items()})


def _steps(shard: Shard) -> Shape:
    """A block's size along the instance axes."""
    shape = (sys.maxsize, *shard.instances[1:]) if shard.estimated else shard.instances
    every = [source for part in shard.parts for source in part.sources]
    size = shard.members * shard.width * max(source.dtype.itemsize for source in every)
    budget = sources.BLOCK_BYTES
    if all(isinstance(source, Raw) and not source.place.remote for source in every):
        budget = min(budget, max(8, shard.members) * _CACHED_BYTES)
    most = min(budget // size, _MOST_IDS if any(p.ids for p in shard.parts) else _MOST_INSTANCES)
    if len(every[0].columns) > 1 and shard.instance_axes == [0]:
        most = max(most, min(shard.parts[0].table.least_rows(), _MOST_HELD_BYTES // size))
    steps = block_shape(shape, most)
    chunked = [source for source in every if isinstance(source, Chunked)]
    if chunked and steps[1:] == shape[1:] and steps != shape:
        grain = [max(source.grain[shard.instance_axes[0]] for source in chunked), *shape[1:]]
        aligned = block_shape(shape, most, tuple(grain))
        if math.prod(aligned) <= _STRETCH * most:
            return aligned
    return steps


def _too_large_together(shard: Shard) -> bool:
    """Whether large tables are better unpacked one at a time than decoded side by side."""
    tables: list[Any] = [source for source in shard.sources if source.columns]
    size = sum(math.prod(source.shape) * source.dtype.itemsize for source in tables)
    held = sum(source.table.held_bytes(len(source.columns)) for source in tables)
    return len(shard.inputs) > 1 and held > _MOST_HELD_BYTES and size > 8 * _MOST_HELD_BYTES


def _pieces(
    parts: list[Part], shard: Shard, steps: Shape, scratch: Scratch, unpack: bool
) -> Generator[Piece, None, None]:
    """One input's pieces. A file that changed meanwhile is the cause of whatever went wrong."""
    wants_ids = shard.reading.id_column is not None or (
        not shard.reading.by_position and (len(shard.inputs) > 1 or bool(shard.annotations))
    )
    for part in parts:
        try:
            with part.place.naming():
                yield from _of_part(
                    part, part.ids if wants_ids else {}, shard, steps, scratch, unpack
                )
        except (OSError, ValueError):
            check_unchanged(part)
            raise
        check_unchanged(part)


def _of_part(
    part: Part, ids: dict[str, Source], shard: Shard, steps: Shape, scratch: Scratch, unpack: bool
) -> Iterator[Piece]:
    first, count = part.sources[0], len(part.sources)
    for source in ids.values():
        source.verify()
    block = shard.block_of(first, steps)
    whole_rows = part.table and block[1:] == first.shape[1:]
    if whole_rows and not unpack:  # one pass gives values and ids
        for columns in part.table.blocks([*part.sources, *ids.values()], block[0]):
            yield Piece(part, columns[:count], dict(zip(ids, columns[count:], strict=True)))
            del columns
        return
    values = [source.blocks(block, scratch) for source in part.sources]
    if whole_rows and unpack:
        values = list(map(scratch.spilled, values))
    id_rows = zip(*(s.blocks((steps[0], *s.shape[1:]), scratch) for s in ids.values()), strict=True)
    rows: tuple[Any, ...] = ()
    inner = itertools.cycle(blocks(shard.instances[1:], steps[1:]))
    for index in inner:
        if (arrays := [next(each, None) for each in values])[0] is None:
            return
        if ids and not any(at.start for at in index):
            rows = next(id_rows)
        places = (slice(None), *index)
        cut = [r[places[: r.ndim]] if isinstance(r, np.ndarray) else r for r in rows]
        yield Piece(part, arrays, dict(zip(ids, cut, strict=True)))  # type: ignore[arg-type]
        del arrays
