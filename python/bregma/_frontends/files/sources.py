"""An array in a file, and the ways to read one in blocks.

`Raw` bytes are read where they lie, and a `Stream` gives rows in order. Where a source cannot be
cut as a job needs, it is first unpacked into a `Scratch` file, which costs disk space but keeps
memory bounded and time linear.
"""

import abc
import contextlib
import dataclasses
import functools
import itertools
import math
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from bregma._support.shapes import Index, Shape, blocks

from .errors import Refusal
from .places import Place, fill

MAX_ROW = 1 << 24
"""The most classes, and the most members, that a file may have."""

BLOCK_BYTES = 16 << 20
"""The size of a block of all members."""

_MOST_REQUESTS = 64  # for one block. If it takes more, it is quicker to download the array.


class Scratch:
    """One temporary file for all that is unpacked for a shard. A kill leaves nothing behind."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    @contextlib.contextmanager
    def appending(self) -> Iterator[IO[bytes]]:
        """The file at its end. Members take turns, so only one is being decoded at a time."""
        try:
            with self._lock:
                self._file.seek(0, os.SEEK_END)
                yield self._file
                self._file.flush()
        except OSError as error:
            if error.strerror and error.filename is None:
                error.filename = f"a temporary file in {tempfile.gettempdir()} (set by TMPDIR)"
            raise

    def spilled(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The same blocks, which are all made and written here before the first is handed on."""
        layouts = []
        with self.appending() as file:
            for block in blocks:
                order: Any = "F" if np.isfortran(block) else "C"
                layouts.append((file.tell(), block.shape, block.dtype, order))
                file.write(block.ravel(order).data)
        for start, shape, dtype, order in layouts:
            block = np.empty(shape, dtype, order)
            self.read([start], [block.ravel(order).view(np.uint8)])
            yield block

    def read(self, starts: Sequence[int], buffers: Sequence[Any]) -> None:
        with self._lock:
            fill(self._file, starts, buffers)

    def close(self) -> None:
        if "_file" in vars(self):
            with contextlib.suppress(OSError):  # what it failed to write has been reported
                self._file.close()


@dataclasses.dataclass(kw_only=True)
class Source(abc.ABC):
    """An array in a file. It holds nothing open, so it is cheap and can be sent to workers."""

    place: Place
    shape: Shape
    dtype: np.dtype
    bfloat16: bool = False
    """Whether the values are bfloat16 bits, as uint16."""
    estimated: bool = False
    """Whether `shape[0]` is a guess, because the format does not record its length."""
    dimensions: tuple[str, ...] = ()
    """The names of its axes, where the format has them."""
    columns: list[str] = dataclasses.field(default_factory=list)
    """The columns that hold it, in a table."""
    suspect_values: tuple[float, ...] = ()
    """What its library may read where nothing was written."""
    linked: tuple[Place, ...] = ()
    """Other files from which its values come."""

    @property
    def type_name(self) -> str:
        return "bfloat16" if self.bfloat16 else self.dtype.name

    def verify(self) -> None:  # noqa: B027
        """Refuse an array that cannot be read in full."""

    @abc.abstractmethod
    def blocks(self, steps: Shape, scratch: Scratch) -> Iterator[np.ndarray]:
        """Its blocks of shape `steps` in C order. Those at the ends are cut short."""

    def whole(self) -> np.ndarray:
        """A small array, such as labels, in one piece."""
        steps = (max(self.shape[0], 1 << 16), *(max(1, size) for size in self.shape[1:]))
        with self.place.naming(), contextlib.closing(Scratch()) as scratch:
            nothing = np.empty((0, *self.shape[1:]), self.dtype)
            return np.concatenate([nothing, *self.blocks(steps, scratch)])


@dataclasses.dataclass(kw_only=True)
class Unreadable(Source):
    """An entry that is refused only if it is asked for."""

    reason: str
    eligible: bool = True
    """Whether it may be the array that is wanted, so that no other is taken without a key."""
    shape: Shape = ()
    dtype: np.dtype = np.dtype("V1")  # noqa: RUF009

    def verify(self) -> None:
        raise Refusal(self.reason)

    def blocks(self, steps: Shape, scratch: Scratch) -> Iterator[np.ndarray]:
        raise Refusal(self.reason)


@dataclasses.dataclass(kw_only=True)
class Raw(Source):
    """Uncompressed values at known places in a file."""

    offset: int = 0
    strides: Shape | None = None
    """In bytes. None means C order."""

    @property
    def end(self) -> int:
        """Where its last value ends."""
        reach = sum(
            (n - 1) * stride for n, stride in zip(self.shape, self.byte_strides, strict=True)
        )
        return self.offset + (reach + self.dtype.itemsize if math.prod(self.shape) else 0)

    def verify(self) -> None:
        self.verify_within(self.place.status.size)

    def verify_within(self, size: int) -> None:
        if self.end > size or min(0, self.offset, *self.shape, *self.byte_strides) < 0:
            raise Refusal(
                f"truncated: its header promises shape {self.shape} in {self.end:,} bytes, but it "
                f"holds {size:,}: copy or write the file again"
            )

    def blocks(self, steps: Shape, scratch: Scratch) -> Iterator[np.ndarray]:
        if not self.place.remote or len(self._runs(0, steps, 2)[0]) <= _MOST_REQUESTS:
            return self.blocks_in(self.place, steps)
        with self.place.open() as stream:
            stream.seek(self.offset)
            return self.copied(stream, scratch).blocks_in(scratch, steps)

    def copied(self, stream: IO[bytes], scratch: Scratch) -> "Raw":
        """This array as it lies in `scratch`, once it is copied from where `stream` stands."""
        with scratch.appending() as file:
            copy = dataclasses.replace(self, offset=file.tell())
            for start in range(self.offset, self.end, BLOCK_BYTES // 4):
                file.write(stream.read(min(BLOCK_BYTES // 4, self.end - start)))
        return copy

    def blocks_in(self, file: Place | Scratch, steps: Shape) -> Iterator[np.ndarray]:
        for index in blocks(self.shape, steps):
            start, shape = self._locate(index)
            starts, length, strides = self._runs(start, shape, spread=2)
            runs = np.empty((len(starts), length), np.uint8)
            file.read(starts, list(runs))
            yield np.ndarray(shape, self.dtype, runs, 0, strides)

    def write(self, file: IO[bytes], index: Index, block: np.ndarray) -> None:
        """Put a block in its place, in an array in C order."""
        starts, length, _ = self._runs(*self._locate(index), spread=1)
        stored = np.ascontiguousarray(block, self.dtype).reshape(-1).view(np.uint8)
        for run, values in zip(starts, stored.reshape(-1, length), strict=True):
            file.seek(run)
            file.write(values.data)

    @property
    def byte_strides(self) -> Shape:
        if self.strides is not None:
            return self.strides
        return fortran_strides(self.shape[::-1], self.dtype.itemsize)[::-1]

    def _locate(self, index: Index) -> tuple[int, Shape]:
        skipped = sum(
            at.start * stride for at, stride in zip(index, self.byte_strides, strict=True)
        )
        return self.offset + skipped, tuple(at.stop - at.start for at in index)

    def _runs(self, start: int, shape: Shape, spread: int) -> tuple[list[int], int, list[int]]:
        """Where a block's runs of bytes start, their length, and its strides once they are joined.

        A run takes in gaps, as those of a sliced tensor, while it stays within `spread` times the
        size of the values in it.
        """
        strides = list(self.byte_strides)
        outer = sorted((a for a, size in enumerate(shape) if size > 1), key=lambda a: -strides[a])
        length = used = self.dtype.itemsize
        while outer and strides[outer[-1]] <= spread * used:
            axis = outer.pop()
            length, used = length + (shape[axis] - 1) * strides[axis], used * shape[axis]
        offsets = [np.arange(shape[axis]) * strides[axis] for axis in outer]
        step = length
        for axis in reversed(outer):
            strides[axis], step = step, step * shape[axis]
        starts = functools.reduce(np.add.outer, offsets, np.array(start))
        return starts.reshape(-1).tolist(), length, strides


def fortran_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itertools.accumulate(shape, int.__mul__, initial=itemsize))[:-1]


@dataclasses.dataclass(kw_only=True)
class Stream(Source):
    """An array whose rows can only be read in order."""

    @abc.abstractmethod
    def rows(self, count: int) -> Iterator[np.ndarray]:
        """All rows, `count` at a time until the last."""

    @property
    def rows_per_block(self) -> int:
        return max(1, BLOCK_BYTES // max(1, math.prod(self.shape[1:]) * 8))

    def blocks(self, steps: Shape, scratch: Scratch) -> Iterator[np.ndarray]:
        if steps[1:] == self.shape[1:]:
            return self.rows(steps[0])
        return self._unpacked(scratch).blocks_in(scratch, steps)

    def _unpacked(self, scratch: Scratch) -> Raw:
        """This array as it lies in `scratch`, once it is written there."""
        with scratch.appending() as file:
            offset, count = file.tell(), 0
            for rows in self.rows(self.rows_per_block):
                file.write(np.ascontiguousarray(rows, self.dtype).reshape(-1).view(np.uint8).data)
                count += len(rows)
        shape = (count, *self.shape[1:])
        return Raw(place=self.place, shape=shape, dtype=self.dtype, offset=offset)
