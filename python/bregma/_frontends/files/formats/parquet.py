"""Parquet."""

import contextlib
import dataclasses
import io
import itertools
import os
import tempfile
from collections.abc import Generator, Iterator
from typing import IO, Any, TypeAlias

import numpy as np

from bregma._frontends.files.places import Place
from bregma._support.extras import require

from .request import Part, Request
from .schemas import FIRST_ROWS, Typed
from .tables import arrow_file, part_of

parquet = require("pyarrow.parquet", "arrow")

_PAGES_BYTES = 2 << 20  # a column's dictionary and one page of values
_PAGE_ROWS, _SHORT_GROUP_ROWS, _FEW_COLUMNS = 1 << 13, 1 << 18, 8
_REQUEST_BYTES = 5 << 20


def open_parquet(place: Place, request: Request) -> Part:
    file = parquet.ParquetFile(place.open(1 << 12), pre_buffer=False)
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    table = _Parquet(
        place=place,
        length=file.metadata.num_rows,
        largest_group=max((group.total_byte_size for group in groups), default=0),
        longest_group=max((group.num_rows for group in groups), default=0),
    )
    table.survey(file.schema_arrow)
    return part_of(table, request)


@dataclasses.dataclass(kw_only=True)
class _Parquet(Typed):
    largest_group: int
    longest_group: int

    def least_rows(self) -> int:
        return _PAGE_ROWS

    def held_bytes(self, columns: int) -> int:
        return min(self.largest_group, columns * _PAGES_BYTES)

    def stored(self, columns: list[str], rows: int) -> Iterator[Any]:
        # A short row group of many columns is quicker to decode whole, and it takes less memory
        # than each column's pages would.
        short = self.longest_group <= min(_SHORT_GROUP_ROWS, 32 * rows)
        whole = short and len(columns) > _FEW_COLUMNS
        buffer = 0 if whole else max(1 << 16, (1 << 20) // len(columns))
        options = {"buffer_size": buffer, "pre_buffer": False, "page_checksum_verification": True}
        downloads = self.place.remote and rows > FIRST_ROWS
        opener = _downloaded if downloads else _in_place
        with contextlib.closing(opener(self.place, set(columns))) as opened:
            for source, metadata, groups in opened:
                file = parquet.ParquetFile(source, metadata=metadata, **options)
                if not whole:
                    yield from file.iter_batches(rows, groups, columns, use_threads=False)
                for group in (groups or range(file.num_row_groups)) if whole else ():
                    yield from file.read_row_group(group, columns, use_threads=False).to_batches()


Opened: TypeAlias = Generator[tuple[Any, Any, list[int] | None], None, None]
"""Files, each with its metadata and the row groups to read from it. None stands for its own."""


def _in_place(place: Place, columns: set[str]) -> Opened:
    with arrow_file(place) as file:
        yield file, None, None


def _downloaded(place: Place, columns: set[str]) -> Opened:
    """A row group at a time, or several small ones. Arrow would ask for each page by itself."""
    metadata = parquet.read_metadata(place.open(1 << 12))
    with tempfile.SpooledTemporaryFile(_REQUEST_BYTES - 1) as copy:
        for groups, start, end in _stretches(metadata, columns):
            copy.seek(0)
            for at in range(start, end, _REQUEST_BYTES):
                place.read([at], [piece := np.empty(min(_REQUEST_BYTES, end - at), np.uint8).data])
                copy.write(piece)
                del piece
            yield _Shifted(copy, start), metadata, groups


def _stretches(metadata: Any, columns: set[str]) -> Iterator[tuple[list[int], int, int]]:
    """Runs of row groups, with the bytes in which these columns of theirs lie."""
    paths = (metadata.schema.column(i).path for i in range(metadata.num_columns))
    leaves = [i for i, path in enumerate(paths) if not columns.isdisjoint(_parents(path))]
    filled = [i for i in range(metadata.num_row_groups) if metadata.row_group(i).num_rows]
    groups, bounds = [], []
    for number in filled:
        groups.append(number)
        for chunk in map(metadata.row_group(number).column, leaves):
            first = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)))
            bounds += [first, first + chunk.total_compressed_size]
        bounds = [min(bounds), max(bounds)]
        if bounds[1] - bounds[0] >= _REQUEST_BYTES // 2 or number == filled[-1]:
            yield groups, bounds[0], bounds[1]
            groups, bounds = [], []


def _parents(path: str) -> Iterator[str]:
    """`a`, `a.b` and `a.b.c` for `a.b.c`. A column's own name may hold dots."""
    return itertools.accumulate(path.split("."), "{}.{}".format)


class _Shifted(io.RawIOBase):
    """A stretch of a file, at the positions that it has in the whole."""

    def __init__(self, stretch: IO[bytes], start: int) -> None:
        self._stretch, self._start = stretch, start

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._stretch.read(size)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        shift = self._start if whence == os.SEEK_SET else 0
        return self._stretch.seek(offset - shift, whence) + self._start
