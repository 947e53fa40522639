"""CSV, parsed by Arrow a block of lines at a time."""

import csv
import functools
import io
import itertools
import os
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from bregma._frontends.files.errors import Refusal
from bregma._frontends.files.sources import Source
from bregma._support.extras import require
from bregma._support.threads import get_threads

from .columns import Table, choose
from .dialect import MISSING, Dialect, sniff
from .request import Request

pa, arrow = require("pyarrow", "csv"), require("pyarrow.csv", "csv")

MAX_LINE = 64 << 20
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 100, 1 << 18
_LONGEST_BLOCK = 8 << 20
_TOTAL = re.compile(rb'"?((grand )?(totals?|sum|mean|average):?)"?[\t;|,]', re.I)


def open_csv(path: str, request: Request) -> list[Source]:
    lines: list[str] = []
    with _text(path) as file:
        size = 0
        while len(lines) < _SAMPLE_LINES and (size < _SAMPLE_CHARACTERS or len(lines) < 8):
            if not (line := _line(file)):
                break
            lines.append(line)
            size += len(line)
    dialect = sniff(lines, request.header)
    line_length = max(1, size // len(lines))
    rows = max(len(lines) - dialect.skip, os.path.getsize(path) // line_length - dialect.skip)
    ids = request.role == "ids"
    return [
        Table(
            shape=(rows, len(columns)) if len(columns) > 1 else (rows,),
            dtype=np.dtype(object if ids else np.float64),
            estimated=True,
            columns=columns,
            scan=functools.partial(_scan, path, dialect, line_length, ids),
        )
        for columns in choose(dialect.kinds, request)
    ]


def _text(path: str) -> IO[str]:
    stream = pa.input_stream(path)  # decompresses by the name's ending
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")


def _line(file: IO[str]) -> str:
    line = file.readline(MAX_LINE + 1)
    if len(line) > MAX_LINE:
        raise Refusal(f"has a line of more than {MAX_LINE >> 20} MB: use a binary format")
    return line


def _scan(
    path: str, dialect: Dialect, line_length: int, as_text: bool, columns: list[str], rows: int
) -> Iterator[Any]:
    size = min(rows * line_length, max(_LONGEST_BLOCK, 16 * line_length))
    separator = dialect.separator.encode()
    with _text(path) as file:
        for _ in range(dialect.skip):
            _line(file)
        line, gap, last = dialect.skip + 1, None, b""
        while block := _block(file, size):
            # Spreadsheets end with rows of bare separators. Within the data, such a row may also
            # be an instance of missing values, and a wrong guess would shift all the later ones.
            filled = len(block.rstrip(separator + b' \t"\n'))
            end = filled and (block.find(b"\n", filled) + 1 or len(block))
            if end:
                if gap is not None:
                    raise _blank_row(gap)
                yield _parse(block[:end], line, dialect, columns, as_text)
                last = block[block.rfind(b"\n", 0, filled) + 1 : end]
            if gap is None and (at := block.find(separator, end)) >= 0:
                gap = line + block.count(b"\n", 0, at)
            line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        if total := _TOTAL.match(last):
            raise Refusal(f"ends with the row {total[1].decode()!r}, no instance: delete it")


def _block(file: IO[str], size: int) -> bytes:
    """Whole lines, which do not end within quotes."""
    parts = [file.read(size), _line(file)]
    quotes = sum(part.count('"') for part in parts if '"' in part)
    while quotes % 2 and len(parts) < 10_000 and (line := _line(file)):
        parts.append(line)
        quotes += line.count('"')
    return "".join(parts).encode(errors="surrogateescape")


def _parse(data: bytes, line: int, dialect: Dialect, columns: list[str], as_text: bool) -> Any:
    pieces = get_threads() if len(columns) < 2000 else 1  # a piece must hold whole lines
    try:
        table = arrow.read_csv(
            pa.py_buffer(data),
            arrow.ReadOptions(
                column_names=list(dialect.kinds),
                use_threads=pieces > 1,
                block_size=max(1 << 20, len(data) // pieces + 1),
            ),
            arrow.ParseOptions(delimiter=dialect.separator, newlines_in_values=b'"' in data),
            arrow.ConvertOptions(
                include_columns=columns,
                column_types=dict.fromkeys(columns, pa.string() if as_text else pa.float64()),
                null_values=MISSING,
                decimal_point=dialect.decimal,
            ),
        )
    except pa.ArrowInvalid as error:
        tidy = b"\n".join(row if row.strip() else b"" for row in data.split(b"\n"))
        if tidy != data:  # lines of spaces are blank lines too
            return _parse(tidy, line, dialect, columns, as_text)
        _find_fault(data, line, dialect, [] if as_text else columns)
        raise Refusal(f"could not be read as CSV in UTF-8, from line {line}: {error}") from error
    if all(column.null_count for column in table.columns):
        _find_fault(data, line, dialect, [])
    return table.combine_chunks().to_batches()[0]


def _find_fault(data: bytes, line: int, dialect: Dialect, numeric: list[str]) -> None:
    """Raise for the first bad row. Arrow reports no line numbers, so this reads `data` again."""
    checked = set(numeric)
    wanted = [name in checked for name in dialect.kinds]
    reader = csv.reader(io.StringIO(data.decode(errors="replace")), delimiter=dialect.separator)
    for cells in filter(None, reader):
        number = line + reader.line_num - 1
        if len(cells) > 1 and not any(cell.strip() for cell in cells):
            raise _blank_row(number)
        if len(cells) != len(dialect.kinds):
            raise Refusal(
                f"expected {len(dialect.kinds)} cells in every row, got {len(cells)} on line "
                f"{number}: the file may be truncated, or end with a note"
            )
        for name, cell in itertools.compress(zip(dialect.kinds, cells, strict=True), wanted):
            if cell not in MISSING and not _is_number(cell, dialect.decimal):
                raise Refusal(
                    f"expected a number like -1{dialect.decimal}5 in column {name!r} on line "
                    f"{number}, got {cell[:40]!r}: correct it or, if the column is no class, name "
                    "it with id_column= or the classes with key="
                )


def _is_number(cell: str, decimal: str) -> bool:
    try:
        float(cell.replace(decimal, "."))
    except ValueError:
        return False
    return cell.isascii() and "_" not in cell and (decimal == "." or "." not in cell)


def _blank_row(line: int) -> Refusal:
    return Refusal(
        f"line {line} is a blank row of empty cells, which may or may not be an instance: delete "
        "it, or write nan in its cells"
    )
