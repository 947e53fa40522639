"""Parquet and Arrow IPC (Feather)."""

import contextlib
import dataclasses
import io
import mmap
import os
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

from bregma._frontends.files.errors import Refusal
from bregma._frontends.files.places import Place
from bregma._support.extras import require

from .request import Part, Request
from .schemas import Typed
from .tables import pa, part_of

_PAGES_BYTES = 2 << 20  # a Parquet column's dictionary and one page of values
_LARGEST_HELD = 128 << 20  # of a row group or a record batch
_PAGE_ROWS, _GROUP_ROWS = 1 << 13, 1 << 18
_FETCHED = 16 << 20
_DESCRIPTORS = threading.Semaphore(64)
_END_OF_STREAM = (b"\xff\xff\xff\xff\0\0\0\0", b"ARROW1")


def open_parquet(place: Place, request: Request) -> Part:
    file = _parquet(place.open(1 << 12))
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    table = _Parquet(
        place=place,
        length=file.metadata.num_rows,
        largest_group=max((group.total_byte_size for group in groups), default=0),
        longest_group=max((group.num_rows for group in groups), default=0),
    )
    table.survey(file.schema_arrow)
    return part_of(table, request)


def _parquet(file: Any, **options: Any) -> Any:
    options = {"pre_buffer": False, "page_checksum_verification": True} | options
    return require("pyarrow.parquet", "arrow").ParquetFile(file, **options)


@contextlib.contextmanager
def _opened(place: Place) -> Iterator[Any]:
    """Arrow's own file is twice as fast as ours, but it holds one of the process's descriptors."""
    if place.remote or not _DESCRIPTORS.acquire(blocking=False):
        yield place.open(1 << 12)
        return
    try:
        with pa.OSFile(place.path) as file:
            yield file
    finally:
        _DESCRIPTORS.release()


@dataclasses.dataclass(kw_only=True)
class _Parquet(Typed):
    largest_group: int
    longest_group: int

    @property
    def _fetches_groups(self) -> bool:
        """Whether a row group comes in a few large requests, and not page by page."""
        return self.place.remote and self.largest_group <= _LARGEST_HELD

    def least_rows(self) -> int:
        return _PAGE_ROWS

    def held_bytes(self, columns: int) -> int:
        pages = min(self.largest_group, columns * _PAGES_BYTES)
        return pages + self.largest_group * self._fetches_groups

    def stored(self, columns: list[str], rows: int) -> Iterator[Any]:
        buffer = 1 << 20 if self.place.remote else 1 << 16
        # Decoding a small row group whole is quicker, and holds less than each column's pages.
        whole = len(columns) > 8 and self.longest_group <= min(_GROUP_ROWS, 32 * rows)
        with _opened(self.place) as opened:
            file = _parquet(
                opened, buffer_size=buffer * (not whole), pre_buffer=self._fetches_groups
            )
            groups = range(file.num_row_groups)
            # Arrow keeps all that it has fetched until the end of a call.
            step = _FETCHED // max(1, self.largest_group) + 1 if self.place.remote else 1
            for some in (groups[start : start + step] for start in groups[::step]):
                if whole:
                    yield from file.read_row_groups(some, columns, use_threads=False).to_batches()
                else:
                    yield from file.iter_batches(rows, some, columns, use_threads=False)


def open_ipc(place: Place, request: Request) -> Part:
    end = bytearray(min(8, place.status.size))
    place.read([place.status.size - len(end)], [end])
    if not end.endswith(_END_OF_STREAM):
        raise Refusal("is truncated or no Arrow file, since it lacks the closing mark")
    table = _Ipc(place=place, length=0, is_stream=not end.endswith(b"ARROW1"))
    reader = table.reader(_Batches(place.open().detach()))
    if table.is_stream:  # counting its rows would mean reading them, so the first stand for all
        first = next((batch for batch in reader if batch.num_rows), None)
        table.estimated = first is not None
        if first is not None:
            table.batch_bytes = max(1, first.nbytes)
            table.length = first.num_rows * max(1, round(place.status.size / table.batch_bytes))
    else:
        table.length = reader.count_rows()
        table.batch_bytes = place.status.size // max(1, reader.num_record_batches)
    table.survey(reader.schema)
    return part_of(table, request)


@dataclasses.dataclass(kw_only=True)
class _Ipc(Typed):
    is_stream: bool
    batch_bytes: int = 0

    def reader(self, file: "_Batches") -> Any:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return (pa.ipc.open_stream if self.is_stream else pa.ipc.open_file)(file, options=options)

    def held_bytes(self, columns: int) -> int:
        return 2 * self.batch_bytes

    def stored(self, columns: list[str], rows: int) -> Iterator[Any]:
        reader = self.reader(file := _Batches(self.place.open().detach()))
        numbers = () if self.is_stream else range(reader.num_record_batches)
        for whole in reader if self.is_stream else (reader.get_batch(i) for i in numbers):
            batch = whole.select(columns)
            batch.validate(full=True)
            for start in range(0, batch.num_rows, rows):
                yield batch.slice(start, rows)
                file.release()
            del whole, batch


class _Batches(io.BufferedReader):
    """Arrow reads a record batch whole, so a large one is handed over as a map of a private copy.

    A map of the file itself would kill the process if the file were cut short.
    """

    _pages: mmap.mmap | None = None

    def read(self, size: int | None = -1) -> Any:
        start = self.tell()
        size = min(size or 0, self.seek(0, os.SEEK_END) - self.seek(start))
        if size <= _LARGEST_HELD:
            return super().read(size)
        with tempfile.TemporaryFile() as copy:
            for done in range(0, size, 1 << 23):
                copy.write(super().read(min(1 << 23, size - done)))
            copy.flush()
            self._pages = mmap.mmap(copy.fileno(), size, access=mmap.ACCESS_READ)
        return self._pages

    def release(self) -> None:
        """What is still in use comes back from the page cache."""
        if self._pages is not None and os.name == "posix":
            self._pages.madvise(mmap.MADV_DONTNEED)
