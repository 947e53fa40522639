"""Computing on a shard block by block, while the next block is being read."""

import concurrent.futures
import contextlib
import functools
import math
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from bregma._backends.contract import located
from bregma._backends.cuda.cards import upload
from bregma._boundary.description import Encoding, Ensemble, Input
from bregma._boundary.native import Array, to_numpy
from bregma._support.shapes import Index, Shape, block_shape, blocks
from bregma._support.threads import get_threads

from .errors import naming
from .layout import Shard
from .sources import COPIED_BYTES, MAPPED_BYTES, Chunked, Raw, Read, Source, Stream, unpacked

Columns: TypeAlias = dict[str, np.ndarray]
"""One value per instance in each. Text has the type `object`."""

Compute: TypeAlias = Callable[[Ensemble], Mapping[str, Array]]

# Results and ids take memory too, which matters where an instance is only a few bytes.
_MOST_INSTANCES, _MOST_IDS = 1 << 20, 1 << 16
_MOST_HELD_BYTES = 128 << 20
_STRETCH = 3  # how far a block may outgrow its budget in order to hold whole chunks


def results(shard: Shard, compute: Compute, overlap: bool = True) -> Generator[Columns, None, None]:
    """`compute` on each block in order, flattened, on the host and after the ids. At least one."""
    input: Input | Encoding = shard.reading.input
    for index, arrays, ids in _blocks(shard, overlap):
        instances = tuple(arrays[0].shape[axis] for axis in shard.instance_axes)
        columns = _id_column(shard, ids, index, instances)
        try:
            with located([part.start for part in index]):
                natives = shard.natives(arrays)
                if shard.reading.device == "cuda":
                    natives = [native.holding(upload(native.data)) for native in natives]
                members = shard.ensemble(natives, input)
                computed, input = compute(members), members.encoding
        except ValueError as error:
            raise ValueError(f"{shard.name}: {error}") from None
        del members, natives
        arrays.clear()  # so that at most two blocks are alive
        yield columns | {name: to_numpy(array).reshape(-1) for name, array in computed.items()}


def length(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def joined(blocks: Iterable[Columns]) -> Columns:
    """All blocks as one."""
    held = list(blocks)
    return {name: np.concatenate([block.pop(name) for block in held]) for name in list(held[0])}


def _plan(shard: Shard) -> tuple[Shape, Shape]:
    """The instance axes, endless where their length is a guess, and a block's steps along them."""
    shape = (sys.maxsize, *shard.instances[1:]) if shard.estimated else shard.instances
    sources = shard.sources
    size = shard.members * shard.classes * max(source.dtype.itemsize for source in sources)
    budget = MAPPED_BYTES if all(isinstance(source, Raw) for source in sources) else COPIED_BYTES
    most = min(budget // size, _MOST_IDS if shard.ids else _MOST_INSTANCES)
    steps = block_shape(shape, most)
    chunked = [source for source in sources if isinstance(source, Chunked)]
    if chunked and steps[1:] == shape[1:] and steps != shape:
        grain = [max(source.grain[shard.instance_axes[0]] for source in chunked), *shape[1:]]
        aligned = block_shape(shape, most, tuple(grain))
        if math.prod(aligned) <= _STRETCH * most:
            return shape, aligned
    return shape, steps


def _blocks(shard: Shard, overlap: bool) -> Iterator[tuple[Index, list, list[np.ndarray]]]:
    """Each block's place among the instances, its arrays and its ids."""
    axes, (shape, steps) = shard.instance_axes, _plan(shard)

    def on_all_axes(parts: tuple, whole: Callable[[int], object]) -> tuple:
        placed = dict(zip(axes, parts, strict=True))
        return tuple(placed.get(axis, whole(size)) for axis, size in enumerate(shard.shape))

    if not math.prod(shape):
        arrays = [np.empty(on_all_axes((0,) * len(axes), int), s.dtype) for s in shard.sources]
        yield (), arrays, [np.empty((0,) * len(s.shape), s.dtype) for s in shard.ids]
        return
    sources, count = [*shard.sources, *shard.ids], len(shard.sources)
    with contextlib.ExitStack() as stack:
        unpack = _too_large_together(shard.sources)
        reads = [_open(stack, s, on_all_axes(steps, int), unpack) for s in shard.sources]
        reads += [_open(stack, source, steps[: len(source.shape)]) for source in shard.ids]
        pool = concurrent.futures.ThreadPoolExecutor(get_threads())
        stack.callback(pool.shutdown, cancel_futures=True)

        def start(index: Index) -> list[Callable[[], np.ndarray]]:
            places = [on_all_axes(index, functools.partial(slice, 0))] * count
            places += [index[: len(source.shape)] for source in shard.ids]
            jobs = [functools.partial(read, at) for read, at in zip(reads, places, strict=True)]
            return [pool.submit(job).result for job in jobs] if overlap else list(jobs)

        places = blocks(shape, steps)
        index: Index | None = next(places)
        pending, first = start(index or ()), True
        while index is not None:
            arrays = [finish() for finish in pending]
            if shard.estimated and not _rows(sources, arrays, index) and not first:
                return
            following = next(places, None)
            pending, first = [] if following is None else start(following), False
            arrays, ids = arrays[:count], arrays[count:]
            yield index, arrays, ids
            index = following


def _too_large_together(sources: list[Source]) -> bool:
    """Whether large members are better unpacked one at a time than decoded side by side."""
    streams = [source for source in sources if isinstance(source, Stream)]
    size = sum(math.prod(stream.shape) * stream.dtype.itemsize for stream in streams)
    held = sum(stream.held_bytes for stream in streams)
    return len(streams) > 1 and held > _MOST_HELD_BYTES and size > 8 * _MOST_HELD_BYTES


def _open(stack: contextlib.ExitStack, source: Source, steps: Shape, unpack: bool = False) -> Read:
    with naming(source.path):
        if unpack and isinstance(source, Stream):
            read = stack.enter_context(unpacked(source.unpack))
        else:
            read = stack.enter_context(source.reader(steps))

    def named(index: Index) -> np.ndarray:
        with naming(source.path):
            block = read(index)
        if len(block) < len(range(source.shape[0])[index[0]]) and not source.estimated:
            raise ValueError(f"{source.path}: truncated: it has fewer rows than its header says")
        return block

    return named


def _rows(sources: list[Source], arrays: list[np.ndarray], index: Index) -> int:
    """The rows in a block of sources whose lengths could not be compared beforehand."""
    lengths = [len(array) for array in arrays]
    if min(lengths) < max(lengths):
        short, long = (sources[lengths.index(pick(lengths))].path for pick in (min, max))
        raise ValueError(
            f"expected members of one shape, but {short} ends after "
            f"{index[0].start + min(lengths):,} rows and {long} has more"
        )
    return lengths[0]


def _id_column(shard: Shard, ids: list[np.ndarray], index: Index, instances: Shape) -> Columns:
    if shard.reading.id_column is None:
        return {}
    first, *others = map(_as_ids, ids)
    for source, other in zip(shard.ids[1:], others, strict=True):
        ours, theirs = first.reshape(-1), other.reshape(-1)
        if ours.dtype != theirs.dtype:
            ours, theirs = as_text(ours), as_text(theirs)
        if ours.shape != theirs.shape or (ours != theirs).any():
            at = int(np.argmax(ours != theirs)) if ours.shape == theirs.shape else 0
            raise ValueError(
                f"expected the same ids in the same order in every member, got {ours.item(at)!r} "
                f"in {shard.ids[0].path} and {theirs.item(at)!r} in {source.path}, from row "
                f"{index[0].start + int(np.unravel_index(at, first.shape)[0]) + 1:,}: sort the "
                "files alike"
            )
    # One id may stand for a whole sequence or image.
    spread = first.reshape(first.shape + (1,) * (len(instances) - first.ndim))
    return {shard.reading.id_column: np.broadcast_to(spread, instances).flatten()}


def _as_ids(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "iu":
        return values.astype(values.dtype.newbyteorder("="))
    return as_text(values.reshape(-1)).reshape(values.shape)


def as_text(values: np.ndarray) -> np.ndarray:
    items = values.astype(str).tolist() if values.dtype.kind == "M" else values.tolist()
    return np.array([i.decode() if isinstance(i, bytes) else str(i) for i in items], object)
