"""Writing columns of results, block by block."""

import contextlib
import csv
import io
import math
import os
import re
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, TypeAlias

import numpy as np

from bregma._support.extras import require
from bregma._support.shapes import Shape

from .streaming import Columns, joined, length

Writer: TypeAlias = Callable[[IO[bytes], Iterable[Columns], Shape], None]
"""The shape is that of the instance axes after the first, which only arrays keep."""

_ROWS = 1 << 16
# What a spreadsheet would run as a formula. A plain signed number is harmless.
_FORMULA = re.compile(r"(?![+-][\d.]+\Z)(\s*[=+\-@]|[\t\r\n])")


def writer_for(output: str, columns: Sequence[str]) -> Writer:
    """The writer that the name's ending calls for, if it can hold these columns."""
    writers: dict[str, Writer] = {".npy": _npy, ".npz": _npz, ".csv": _csv, ".parquet": _parquet}
    ending = os.path.splitext(output)[1].lower()
    if ending not in writers:
        raise ValueError(f"expected an output that ends in {', '.join(writers)}, got {output}")
    if len(set(columns)) < len(columns):
        raise ValueError(f"the ids cannot be named {columns[0]!r}, as a column of results is")
    if ending == ".npy" and len(set(columns) - {"flagged"}) > 1:
        raise ValueError(
            f"a .npy file holds one measure, but there are the columns {', '.join(columns)}: "
            "write .npz, .csv or .parquet"
        )
    if ending == ".parquet":
        require("pyarrow.parquet", "arrow")
    return writers[ending]


def gathered(blocks: Iterable[Columns]) -> Iterator[Columns]:
    """Blocks of about 65,536 rows, whether those that come are tiny or huge. At least one."""
    held: list[Columns] = []
    count = 0
    for block in blocks:
        for start in range(0, max(1, length(block)), _ROWS):
            held.append({name: values[start : start + _ROWS] for name, values in block.items()})
            count += length(held[-1])
            if count >= _ROWS or len(held) >= 1024:
                yield held[0] if len(held) == 1 else joined(held)
                held, count = [], 0
    if held:
        yield joined(held)


def _npy_header(file: IO[bytes], dtype: np.dtype, count: int, example: Shape = ()) -> None:
    """NumPy pads a header so that its length does not depend on `count`."""
    shape = (count // math.prod(example), *example)
    fields = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, fields)


def _npy(file: IO[bytes], blocks: Iterable[Columns], example: Shape) -> None:
    count = 0
    for block in blocks:
        values = next(iter(block.values()))
        if not file.tell():
            _npy_header(file, values.dtype, 0, example)
        file.write(np.ascontiguousarray(values).data)
        count += len(values)
    file.seek(0)
    _npy_header(file, values.dtype, count, example)


def _npz(file: IO[bytes], blocks: Iterable[Columns], example: Shape) -> None:
    """A zip file takes one column after another, so each waits in a temporary file."""
    with contextlib.ExitStack() as stack:
        waiting: dict[str, IO[bytes]] = {}
        types: dict[str, np.dtype] = {}
        count = pieces = 0
        for block in gathered(blocks):
            for name, values in block.items():
                piece = values.astype(str) if values.dtype.hasobject else values
                if name not in waiting:
                    folder = os.path.dirname(file.name)
                    waiting[name] = stack.enter_context(tempfile.TemporaryFile(dir=folder))
                types[name] = np.promote_types(types.get(name, piece.dtype), piece.dtype)
                _npy_header(waiting[name], piece.dtype, len(piece))
                waiting[name].write(np.ascontiguousarray(piece).view(np.uint8).data)
            count, pieces = count + length(block), pieces + 1
        archive = stack.enter_context(zipfile.ZipFile(file, "w"))
        for name, column in waiting.items():
            column.seek(0)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                _npy_header(entry, types[name], count, example)
                for _ in range(pieces):
                    entry.write(np.load(column).astype(types[name], copy=False).tobytes())


def _csv(file: IO[bytes], blocks: Iterable[Columns], example: Shape) -> None:
    escaped = 0
    for block in gathered(blocks):
        text = io.StringIO()
        if not file.tell():
            csv.writer(text, lineterminator="\n").writerow(map(_escape_formula, block))
        cells = []
        for values in block.values():
            cells.append((values.view(np.uint8) if values.dtype == bool else values).tolist())
            if values.dtype.hasobject:
                cells[-1] = list(map(_escape_formula, cells[-1]))
                escaped += sum(map(str.__ne__, cells[-1], values))
        writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(zip(*cells, strict=True))
        file.write(text.getvalue().encode())
    if escaped:
        warnings.warn(
            f"changed {escaped:,} of the ids with a leading ', since a spreadsheet would run them "
            "as formulas. A join will miss those: Parquet output keeps all ids as they are",
            stacklevel=1,
        )


def _escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _parquet(file: IO[bytes], blocks: Iterable[Columns], example: Shape) -> None:
    pa, parquet = require("pyarrow", "arrow"), require("pyarrow.parquet", "arrow")
    with contextlib.ExitStack() as stack:
        writer = None
        for block in gathered(blocks):
            types = [pa.string() if values.dtype.hasobject else None for values in block.values()]
            table = pa.table(list(map(pa.array, block.values(), types)), list(block))
            if writer is None:
                writer = parquet.ParquetWriter(file, table.schema, use_dictionary=False)
                stack.enter_context(writer)
            writer.write_table(table)
