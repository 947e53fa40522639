"""Arrow IPC, as a file (Feather) or a stream."""

import dataclasses
import io
import mmap
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from bregma._frontends.files.errors import Refusal
from bregma._frontends.files.places import Place

from .request import Part, Request
from .schemas import Typed
from .tables import arrow_file, pa, part_of

_LARGEST_HELD = 128 << 20  # of a record batch
_END_OF_STREAM = (b"\xff\xff\xff\xff\0\0\0\0", b"ARROW1")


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

    def reader(self, file: Any) -> Any:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return (pa.ipc.open_stream if self.is_stream else pa.ipc.open_file)(file, options=options)

    def held_bytes(self, columns: int) -> int:
        return 2 * self.batch_bytes

    def stored(self, columns: list[str], rows: int) -> Iterator[Any]:
        large = _Batches(self.place.open().detach())
        small = self.batch_bytes <= _LARGEST_HELD
        with arrow_file(self.place) if small else large as file:
            reader = self.reader(file)
            numbers = () if self.is_stream else range(reader.num_record_batches)
            for whole in reader if self.is_stream else (reader.get_batch(i) for i in numbers):
                batch = whole.select(columns)
                batch.validate(full=True)
                for start in range(0, batch.num_rows, rows):
                    yield batch.slice(start, rows)
                    large.release()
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
