"""CSV, parsed by Arrow a block of lines at a time."""

import dataclasses
import io
import operator
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from bregma._boundary.columns import from_arrow
from bregma._frontends.files.errors import Empty, Refusal
from bregma._frontends.files.places import Place
from bregma._support.extras import require
from bregma._support.threads import get_threads

from . import csv_faults as faults
from .cells import MISSING
from .dialect import Dialect, reader, sniff
from .lines import SAMPLE_LINES, block_size, count, first_lines, line_blocks, line_length
from .request import Part, Request
from .tables import Table, pa, part_of

arrow = require("pyarrow.csv", "csv")

_MOST_COLUMNS = 4000  # Arrow takes 7 kB and 15 µs for each column of each block
_SUMMARY = re.compile(
    rb'(?:^|[\t;|,])[ "]*+(grand )?(totals?|sum|mean|average)[ :"]*+(?:$|[\t;|,])', re.I
)
_TEXT_LIST, _DECIMAL = re.compile(r"\[[-\d.,e+\s]*+\]"), re.compile(r"\d\.\d")


def open_csv(place: Place, request: Request) -> Part:
    lines = first_lines(place)
    earlier = getattr(request.like, "table", None)
    rest, lists = _TEXT_LIST.subn("", "".join(lines[-1:]))
    if lists and request.role == "logits" and not _DECIMAL.search(rest):
        raise Refusal("holds lists as text: save it as Parquet, JSON Lines or a column per class")
    if isinstance(earlier, _Csv) and earlier.dialect.named and lines[:1] == earlier.dialect.above:
        dialect = earlier.dialect
    else:
        # Above True and False, only its name tells a header from a row.
        titled = request.role == "mask" and "mask" in "".join(lines[:1]).lower()
        dialect = sniff(lines, titled or request.header)
    rows = lines[len(dialect.above) :]
    blank = len(dialect.kinds) > 1 and len(lines) < SAMPLE_LINES and set(rows) == {"\n"}
    if blank or not rows:
        raise Empty("has no rows")
    length = line_length(rows)
    words = [name for name, kind in dialect.kinds.items() if kind == "text"]
    table = _Csv(
        place=place,
        types=dict.fromkeys(words, pa.bool_()) if request.role == "mask" else {},
        kinds={name: kind for name, kind in dialect.kinds.items() if name not in dialect.unused},
        length=max(1, len(rows), place.status.size // length - len(dialect.above)),
        estimated=True,
        named=dialect.named,
        dialect=dialect,
        line_length=length,
    )
    return part_of(table, request)


@dataclasses.dataclass(kw_only=True)
class _Csv(Table):
    dialect: Dialect
    line_length: int

    def scan(self, numbers: list[str], ids: list[str], rows: int) -> Iterator[Any]:
        dialect, size = self.dialect, block_size(rows, self.line_length)
        blanks = faults.Blanks(dialect)
        types = {name: self.types.get(name, pa.float64()) for name in numbers}
        line, total, done, last = len(dialect.above) + 1, 0.0, 0, None
        for block in line_blocks(self.place, size, dialect.above, quoted=True):
            lines = count(block, b"\n")
            if data := blanks.trimmed(block, line):
                table = _parse(data, line, dialect, types, ids)
                if table.num_rows != lines or table.column(0).null_count:
                    faults.find_lost_rows(data, line, dialect)
                if dialect.numeric_header:
                    faults.find_header(data, line, dialect)
                if numbers:  # the first column's sum tells a last row of totals
                    values = np.asarray(from_arrow(table.column(numbers[0]), "values"))
                    values = values.reshape(len(values), -1)[:, 0]
                    total, done = total + float(np.nansum(values)), done + len(values)
                    last = data[data.rfind(b"\n", 0, -1) + 1 :], values[-1]
                yield table
            line += lines
        self.doubt = blanks.doubt()
        if last and (word := _SUMMARY.search(last[0])):
            faults.check_last_row(word[2].decode(), last[1], total, done)


def _parse(
    data: bytes, line: int, dialect: Dialect, numbers: dict[str, Any], ids: list[str]
) -> Any:
    """`numbers` has the type of each such column."""
    if dialect.separator == " ":
        data = b"\n".join(b" ".join(row.split()) for row in data.split(b"\n"))
    types = numbers | dict.fromkeys(ids, pa.string())
    types |= dict.fromkeys(dialect.unused, pa.null())
    try:
        if len(numbers) > _MOST_COLUMNS:
            return _read_wide(data, dialect, list(numbers), ids)
        return _read(data, list(dialect.kinds), types, dialect)
    except ValueError as error:
        tidy = b"\n".join(row if row.strip() else b"" for row in data.split(b"\n"))
        if tidy != data:  # lines of spaces are blank lines too
            return _parse(tidy, line, dialect, numbers, ids)
        faults.find(data, line, dialect, list(numbers))
        raise Refusal(f"could not be read as CSV, from line {line}: {error}") from error


def _read_wide(data: bytes, dialect: Dialect, numbers: list[str], ids: list[str]) -> Any:
    """A table with one list for each row, whose numbers Arrow parses as one long column."""
    positions = {name: i for i, name in enumerate(dialect.kinds)}
    classes = operator.itemgetter(*map(positions.get, numbers))
    cells, rest = [], []
    for row in filter(None, reader(io.StringIO(data.decode(errors="replace")), dialect.separator)):
        if len(row) != len(positions) or any(row[positions[name]] for name in dialect.unused):
            raise ValueError("a row has other cells than the first")
        cells.append("\n".join(cell or "nan" for cell in classes(row)))
        rest.append([row[positions[name]] for name in ids])
    [values] = _read("\n".join(cells).encode(), [""], {"": pa.float64()}, dialect).columns
    lists = pa.FixedSizeListArray.from_arrays(values.combine_chunks(), len(numbers))
    return pa.table([lists, *zip(*rest, strict=True)], [numbers[0], *ids])


def _read(data: bytes, names: list[str], types: dict[str, Any], dialect: Dialect) -> Any:
    piece = max(1 << 20, len(data) // get_threads() + 1)
    return arrow.read_csv(
        pa.py_buffer(data),
        arrow.ReadOptions(column_names=names, use_threads=piece < len(data), block_size=piece),
        arrow.ParseOptions(delimiter=dialect.separator, newlines_in_values=b'"' in data),
        arrow.ConvertOptions(
            include_columns=list(types),
            column_types=types,
            null_values=MISSING,
            decimal_point=dialect.decimal,
            check_utf8=False,
        ),
    )
