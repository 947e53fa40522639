"""Parquet and Arrow IPC (Feather)."""

import functools
import mmap
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from bregma._frontends.files.errors import Refusal, listing
from bregma._frontends.files.sources import MAX_ROW, Source
from bregma._support.extras import require

from .columns import Kind, Scan, Table, choose, from_column
from .request import Request

pa = require("pyarrow", "arrow")

_PARQUET_PAGES_BYTES = 2 << 20  # a column's dictionary and one page of values
_END_OF_STREAM = (b"\xff\xff\xff\xff\0\0\0\0", b"ARROW1")


def open_parquet(path: str, request: Request) -> list[Source]:
    with _parquet(path) as file:
        schema, metadata = file.schema_arrow, file.metadata
    groups = [metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups)]
    tables = _tables(schema, metadata.num_rows, functools.partial(_scan_parquet, path), request)
    for table in tables:
        table.held_bytes = min(max(groups, default=0), len(table.columns) * _PARQUET_PAGES_BYTES)
    return [*tables]


def _parquet(path: str) -> Any:
    # With a buffer, pages are read as they are needed and not a whole row group at once.
    return require("pyarrow.parquet", "arrow").ParquetFile(
        pa.OSFile(path), buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
    )


def _scan_parquet(path: str, columns: list[str], rows: int) -> Iterator[Any]:
    with _parquet(path) as file:
        yield from file.iter_batches(rows, columns=columns, use_threads=False)


def open_ipc(path: str, request: Request) -> list[Source]:
    pages, reader, batches = _ipc(path)
    before = pa.total_allocated_bytes()
    first = next(batches, None)
    decompressed = max(0, pa.total_allocated_bytes() - before)
    rows, size = (0, 0) if first is None else (first.num_rows, first.nbytes)
    # Counting the rows would mean decompressing them all, so the first batch stands for the rest.
    count = getattr(reader, "num_record_batches", None)
    guess = rows * (count or max(1, round(len(pages) / max(1, size))))
    tables = _tables(reader.schema, guess, functools.partial(_scan_ipc, path), request)
    for table in tables:
        table.estimated, table.held_bytes = count not in (0, 1), 2 * decompressed
    return [*tables]


def _ipc(path: str) -> tuple[mmap.mmap, Any, Iterator[Any]]:
    with open(path, "rb") as file:
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if not pages[-8:].endswith(_END_OF_STREAM):
        raise Refusal("is truncated or no Arrow file, since it lacks the closing mark")
    if pages[:6] == b"ARROW1":
        reader = pa.ipc.open_file(pa.py_buffer(pages))
        return pages, reader, map(reader.get_batch, range(reader.num_record_batches))
    reader = pa.ipc.open_stream(pa.py_buffer(pages))
    return pages, reader, iter(reader)


def _scan_ipc(path: str, columns: list[str], rows: int) -> Iterator[Any]:
    pages, _, batches = _ipc(path)
    for whole in batches:
        batch = whole.select(columns)
        batch.validate(full=True)
        for start in range(0, batch.num_rows, rows):
            yield batch.slice(start, rows)
            if os.name == "posix":  # what is still in use comes back from the page cache
                pages.madvise(mmap.MADV_DONTNEED)
        del whole, batch


def _tables(schema: Any, rows: int, scan: Scan, request: Request) -> list[Table]:
    if len(set(schema.names)) < len(schema.names):
        raise Refusal(f"expected columns of different names, got {listing(schema.names)}")
    types = dict(zip(schema.names, schema.types, strict=True))
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    kind_of = {of: _kind(of) for of in set(types.values())}
    kinds = {name: "other" if name in index else kind_of[of] for name, of in types.items()}
    tables = []
    for columns in choose(kinds, request):
        first = columns[0]
        shape: tuple[int, ...]
        sizes, leaf = _nesting(types[first])
        if request.role == "ids" and not sizes:
            shape, dtype = (), _dtype(leaf) if _kind(leaf) == "whole" else np.dtype(object)
        elif wrong := [name for name in columns if kind_of[types[name]] == "other"]:
            raise Refusal(f"expected numbers in column {wrong[0]!r}, got {types[wrong[0]]}")
        elif sizes:
            shape, dtype = _row_shape(sizes, scan([first], 1), first), _dtype(leaf)
        else:
            shape = (len(columns),) if len(columns) > 1 else ()
            dtype = np.result_type(*map(_dtype, {types[name] for name in columns}))
        if request.role == "logits" and dtype.kind != "f":
            dtype = np.dtype(np.float64)  # as results will be, and a null needs a NaN
        tables.append(Table(shape=(rows, *shape), dtype=dtype, columns=columns, scan=scan))
    return tables


def _nesting(of: Any) -> tuple[list[int | None], Any]:
    """The length of each level of lists, None where the type leaves it open, and the leaf type."""
    if isinstance(of, pa.FixedShapeTensorType):
        return [None] * len(of.shape), of.value_type
    of = getattr(of, "storage_type", of)
    if not hasattr(of, "value_field"):
        return [], of
    sizes, leaf = _nesting(of.value_type)
    return [getattr(of, "list_size", None), *sizes], leaf


def _kind(of: Any) -> Kind:
    sizes, leaf = _nesting(of)
    if pa.types.is_floating(leaf):
        return "lists" if sizes else "decimals"
    if pa.types.is_integer(leaf):
        return "whole lists" if sizes else "whole"
    return "other"


def _dtype(leaf: Any) -> np.dtype:
    return np.dtype(leaf.to_pandas_dtype())


def _row_shape(sizes: list[int | None], rows: Iterator[Any], name: str) -> tuple[int, ...]:
    known = tuple(size for size in sizes if size is not None)
    if len(known) == len(sizes) or max(known, default=0) > MAX_ROW:
        return known
    for row in rows:
        if not row.column(0).null_count:
            return from_column(row.column(0), name).shape[1:]
    raise Refusal(f"column {name!r} holds no list to tell the number of classes by")
