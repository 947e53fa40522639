"""An array in a file, and the three ways to read one in pieces.

`Raw` bytes are mapped or read where they lie. `Chunked` arrays are sliced by their library.
`Stream`s give rows in order. Where a source cannot be cut as a job needs, it is first unpacked to
a temporary `Raw` file, which costs disk space but keeps memory bounded and time linear.
"""

import abc
import contextlib
import dataclasses
import functools
import itertools
import math
import mmap
import os
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import IO, Any, TypeAlias

import numpy as np

from bregma._support.shapes import Index, Shape, block_shape, blocks

from .errors import Refusal

Read: TypeAlias = Callable[[Index], np.ndarray]

MAX_ROW = 1 << 24
"""The most classes, and the most members, that a file may have."""

COPIED_BYTES = 32 << 20
"""The size of a block that is decoded into memory."""

MAPPED_BYTES = 128 << 20
"""The size of a block that is mapped."""

# Touching one byte of a map can make a whole 2 MB page resident, so shorter runs are copied.
_SHORTEST_MAPPED_RUN = 2 << 20


@dataclasses.dataclass(kw_only=True)
class Source(abc.ABC):
    """An array in a file. It holds nothing open, so it is cheap and can be sent to workers."""

    shape: Shape
    dtype: np.dtype
    bfloat16: bool = False
    """Whether the values are bfloat16 bits, as uint16."""
    estimated: bool = False
    """Whether `shape[0]` is a guess, because the format does not record its length."""
    path: str = ""

    @property
    def type_name(self) -> str:
        return "bfloat16" if self.bfloat16 else self.dtype.name

    def verify(self) -> None:  # noqa: B027
        """Refuse an array that the file does not hold in full."""

    @abc.abstractmethod
    def reader(self, steps: Shape) -> AbstractContextManager[Read]:
        """A function that returns blocks of at most `steps`, asked for in the order of `blocks`.

        A block that reaches past the end of the array is cut short.
        """


@dataclasses.dataclass(kw_only=True)
class Raw(Source):
    """Uncompressed values at known places in a file."""

    offset: int = 0
    strides: Shape | None = None
    """In bytes. None means C order."""
    end: int | None = None
    """Where the array's space ends, if before the end of the file."""

    def verify(self) -> None:
        needed = _span(self.shape, self._strides, self.dtype.itemsize)
        held = min(os.path.getsize(self.path), self.end or math.inf) - self.offset
        if needed > held or min(self.shape, default=0) < 0:
            raise Refusal(
                f"truncated: its header promises shape {self.shape} in {needed:,} bytes, but it "
                f"holds {max(held, 0):,}: copy or write the file again"
            )

    @contextlib.contextmanager
    def reader(self, steps: Shape) -> Iterator[Read]:
        def read(index: Index) -> np.ndarray:
            with open(self.path, "rb", buffering=0) as file:
                return self.read(file, index)

        yield read

    def read(self, file: IO[bytes], index: Index) -> np.ndarray:
        """A block. If it is mapped, its pages stay resident only as long as it lives."""
        start, shape = self._locate(index)
        if not math.prod(shape):
            return np.empty(shape, self.dtype)
        starts, length, packed = self._runs(start, shape, spread=2)
        if length >= _SHORTEST_MAPPED_RUN:
            base = start - start % mmap.ALLOCATIONGRANULARITY
            size = start - base + _span(shape, self._strides, self.dtype.itemsize)
            pages = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ, offset=base)
            if hasattr(os, "posix_fadvise"):  # the disk works ahead, and nothing becomes resident
                for run in starts:
                    os.posix_fadvise(file.fileno(), run, length, os.POSIX_FADV_WILLNEED)
            return np.ndarray(shape, self.dtype, pages, start - base, self._strides)
        runs = np.empty((len(starts), length), np.uint8)
        for run, into in zip(starts, runs, strict=True):
            file.seek(run)
            if file.readinto(into) != length:  # type: ignore[attr-defined]
                raise Refusal("truncated while it was being read")
        return np.ndarray(shape, self.dtype, runs, 0, packed)

    def write(self, file: IO[bytes], index: Index, block: np.ndarray) -> None:
        """The reverse of `read`, for an array in C order."""
        starts, length, _ = self._runs(*self._locate(index), spread=1)
        stored = np.ascontiguousarray(block, self.dtype).reshape(-1).view(np.uint8)
        for run, values in zip(starts, stored.reshape(-1, length), strict=True):
            file.seek(run)
            file.write(values.data)

    @property
    def _strides(self) -> Shape:
        if self.strides is not None:
            return self.strides
        return fortran_strides(self.shape[::-1], self.dtype.itemsize)[::-1]

    def _locate(self, index: Index) -> tuple[int, Shape]:
        ranges = [range(size)[part] for size, part in zip(self.shape, index, strict=True)]
        skipped = sum(r.start * stride for r, stride in zip(ranges, self._strides, strict=True))
        return self.offset + skipped, tuple(map(len, ranges))

    def _runs(self, start: int, shape: Shape, spread: int) -> tuple[np.ndarray, int, list[int]]:
        """Where a block's runs of bytes start, their length, and its strides once they are joined.

        A run takes in gaps, as those of a sliced tensor, while it stays within `spread` times the
        size of the values in it.
        """
        strides = list(self._strides)
        outer = sorted((a for a, size in enumerate(shape) if size > 1), key=lambda a: -strides[a])
        length = used = self.dtype.itemsize
        while outer and strides[outer[-1]] <= spread * used:
            axis = outer.pop()
            length, used = length + (shape[axis] - 1) * strides[axis], used * shape[axis]
        offsets = [np.arange(shape[axis]) * strides[axis] for axis in outer]
        step = length
        for axis in reversed(outer):
            strides[axis], step = step, step * shape[axis]
        return functools.reduce(np.add.outer, offsets, np.array(start)).reshape(-1), length, strides


def fortran_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itertools.accumulate(shape, int.__mul__, initial=itemsize))[:-1]


def _span(shape: Shape, strides: Sequence[int], itemsize: int) -> int:
    reach = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return reach + itemsize if math.prod(shape) else 0


@contextlib.contextmanager
def unpacked(fill: Callable[[IO[bytes]], Raw]) -> Iterator[Read]:
    """Read from a temporary file, which `fill` writes and describes. A kill leaves nothing."""
    with tempfile.TemporaryFile() as file:
        try:
            raw = fill(file)
            file.flush()
        except OSError as error:
            if error.strerror and error.filename is None:
                error.filename = f"a temporary file in {tempfile.gettempdir()} (set by TMPDIR)"
            raise
        yield functools.partial(raw.read, file)


@dataclasses.dataclass(kw_only=True)
class Chunked(Source):
    """An array that its library slices, decoding every chunk that a slice touches."""

    grain: Shape
    open: Callable[[], AbstractContextManager[Any]]

    @contextlib.contextmanager
    def reader(self, steps: Shape) -> Iterator[Read]:
        whole_chunks = all(map(int.__ge__, steps, map(min, self.grain, self.shape)))
        with self.open() as array:
            if whole_chunks or self.dtype.hasobject:
                yield lambda index: np.asarray(array[index])
            else:
                with unpacked(functools.partial(self._copy, array)) as read:
                    yield read

    def _copy(self, array: Any, file: IO[bytes]) -> Raw:
        raw = Raw(shape=self.shape, dtype=self.dtype)
        steps = block_shape(self.shape, COPIED_BYTES // self.dtype.itemsize, self.grain)
        for index in blocks(self.shape, steps):
            raw.write(file, index, array[index])
        return raw


@dataclasses.dataclass(kw_only=True)
class Stream(Source):
    """An array whose rows can only be read in order."""

    held_bytes: int = 0
    """About how much its library holds in memory while it reads, however few rows are asked for."""

    @abc.abstractmethod
    def batches(self, rows: int) -> Generator[np.ndarray, None, None]:
        """All rows, about `rows` at a time."""

    def scan_all(self) -> Iterator[np.ndarray]:
        """All rows, in batches of a sensible size."""
        return self.batches(max(1, COPIED_BYTES // max(1, math.prod(self.shape[1:]) * 8)))

    def unpack(self, file: IO[bytes]) -> Raw:
        """Write the whole array to `file`."""
        count = 0
        for batch in self.scan_all():
            file.write(np.ascontiguousarray(batch, self.dtype).reshape(-1).view(np.uint8).data)
            count += len(batch)
        return Raw(shape=(count, *self.shape[1:]), dtype=self.dtype)

    def reader(self, steps: Shape) -> AbstractContextManager[Read]:
        return self._in_order(steps[0]) if steps[1:] == self.shape[1:] else unpacked(self.unpack)

    @contextlib.contextmanager
    def _in_order(self, rows: int) -> Iterator[Read]:
        with contextlib.closing(self.batches(rows)) as batches:
            yield _Cursor(batches, np.empty((0, *self.shape[1:]), self.dtype)).read


class _Cursor:
    """Cuts batches of any length into the blocks asked for."""

    def __init__(self, batches: Iterator[np.ndarray], nothing: np.ndarray) -> None:
        self._batches = batches
        self._held = self._nothing = nothing
        self._start = 0

    def read(self, index: Index) -> np.ndarray:
        start, wanted = index[0].start, index[0].stop - index[0].start
        kept = self._held[start - self._start :]
        pieces, count = [kept] if len(kept) else [], len(kept)
        self._held = kept = self._nothing  # let go of the last batch before the next is decoded
        while count < wanted and (batch := next(self._batches, None)) is not None:
            pieces.append(batch)
            count += len(batch)
        if pieces:
            self._held = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        self._start = start
        return self._held[:wanted]


def read_all(source: Source) -> np.ndarray:
    """A small array, such as labels, in one piece."""
    nothing = np.empty((0, *source.shape[1:]), source.dtype)
    if isinstance(source, Stream) and (source.estimated or not source.shape[0]):
        return np.concatenate([nothing, *source.scan_all()])
    with source.reader(source.shape) as read:
        return np.array(read(tuple(slice(0, size) for size in source.shape)))
