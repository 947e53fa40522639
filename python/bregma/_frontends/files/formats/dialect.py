"""What the first lines of a CSV file say: its separator, its header and its columns."""

import collections
import csv
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from bregma._boundary.names import meaning
from bregma._frontends.files.errors import Empty, Refusal
from bregma._support.options import option

from .cells import INTEGER, MISSING, NUMBER, Kind, kind_of, number
from .lines import MAX_LINE

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))  # a cell may hold a whole document

_SEPARATORS = "\t;,| "
_FIRST_COLUMNS, _LAST_ROWS = 64, 20  # of the sample are enough to judge by


@dataclasses.dataclass(frozen=True)
class Dialect:
    separator: str
    """A space stands for any run of spaces."""
    decimal: str
    above: list[str]
    """The lines above the data."""
    named: bool
    """Whether the last of them is a header."""
    kinds: dict[str, Kind]
    """Every column, in order."""
    unused: list[str]
    """Columns without a name or any value, as a separator at the end of each line makes."""
    numeric_header: bool
    """Whether the header would pass for a row of values, though no other row looks like it."""


@dataclasses.dataclass(frozen=True)
class _Row:
    first_line: int
    last_line: int
    cells: list[str]

    @functools.cached_property
    def numbers(self) -> list[str]:
        return list(filter(NUMBER.fullmatch, self.cells))


def reader(lines: Iterable[str], separator: str) -> Any:
    """Python's CSV reader, for what Arrow's cannot do: tell lines, or take rows of any length."""
    if separator == " ":
        return csv.reader(map(str.strip, lines), delimiter=" ", skipinitialspace=True)
    return csv.reader(lines, delimiter=separator)


def sniff(lines: list[str], header: bool | None) -> Dialect:
    """Read the layout from `lines`, or refuse where two readings are plausible."""
    separator, rows = _split(lines)
    widths = collections.Counter(len(row.cells) for row in rows if row.numbers)
    if not widths:
        filled = sum(not line.isspace() for line in lines)
        only_header = filled == len(rows) < 2 and all(row.cells[-1] not in MISSING for row in rows)
        raise (Empty if only_header else Refusal)(
            "expected rows of numbers, and its first lines hold none"
        )
    width = widths.most_common(1)[0][0]
    start = _table_start(rows, width)
    top, below = rows[start], [row for row in rows[start + 1 :] if len(row.cells) == width]
    if header is None:
        header = _is_header(top, below)
    data = [row for row in below if row.cells != top.cells] if header else [top, *below]
    names = _names(top.cells if header else [f"column_{i + 1}" for i in range(width)])
    columns = list(zip(*(row.cells for row in data), strict=True)) or [()] * width
    kinds: dict[str, Kind] = {}
    for name, cells in zip(names, columns, strict=True):
        means = meaning(name)
        kinds[name] = "index" if means == "index" else kind_of(cells, named=bool(means))
    blank = (
        not cell and kinds[name] == "empty" for name, cell in zip(names, top.cells, strict=True)
    )
    unused = list(itertools.compress(names, blank))
    commas = any("," in cell for row in data for cell in row.numbers)
    # Blank rows just above the first numbers may be instances, so they are left to the parser.
    skip = max((row.last_line for row in rows[: start + header]), default=0)
    numeric = header and bool(top.numbers) and not any(map(_integers, data))
    return Dialect(separator, "," if commas else ".", lines[:skip], header, kinds, unused, numeric)


def _split(lines: list[str]) -> tuple[str, list[_Row]]:
    """The separator that sets the most decimals free, or else the most numbers, and the rows."""
    filled = sum(not line.isspace() for line in lines)
    readings = {
        separator: _rows(lines, separator)
        for separator in _SEPARATORS
        if sum(separator in line for line in lines) * 2 >= filled
    }

    def merit(separator: str) -> tuple[int, int]:
        rows = [row for row in readings[separator] if len(row.cells) > 1][-_LAST_ROWS:]
        numbers = [cell for row in rows for cell in row.numbers[:_FIRST_COLUMNS]]
        return sum(not INTEGER.fullmatch(cell) for cell in numbers), len(numbers)

    best = max(readings, key=merit, default=",")
    return (best, readings[best]) if readings and any(merit(best)) else (",", _rows(lines, ","))


def _rows(lines: list[str], separator: str) -> list[_Row]:
    records = reader(lines, separator)
    rows, line = [], 1
    try:
        for cells in records:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(_Row(line, records.line_num, stripped))
            line = records.line_num + 1
    except csv.Error:
        pass  # the rows so far are sample enough
    return rows


def _table_start(rows: list[_Row], width: int) -> int:
    """The header or, without one, the first row of data. Above it stand only titles."""
    first = next(i for i, row in enumerate(rows) if len(row.cells) == width and row.numbers)
    for row in rows[:first]:
        if len(row.numbers) * 2 > sum(map(bool, row.cells)) > 1:
            raise Refusal(f"expected {width} cells on line {row.first_line}, got {len(row.cells)}")
    last = max(i for i, cell in enumerate(rows[first].cells) if cell)
    top, *below = rows[first:]
    if _counts(top) and len(top.numbers) > 2 and _stands_out(top, below):
        return first
    # Rows with missing or broken values may stand between the header and the first numbers.
    full = [
        i
        for i in range(first)
        if len(rows[i].cells) == width and rows[i].cells[last] not in MISSING
    ]
    while len(full) > 1 and _is_above(rows[full[-2]], rows[full[-1]]):
        full.pop()
    if full:
        return full[-1]
    return next((i for i in range(first) if _lacks_values(rows[i], rows[first])), first)


def _is_above(upper: _Row, lower: _Row) -> bool:
    """Whether `upper` is right above `lower`, and has no phrases, as a title with commas would."""
    return upper.last_line + 1 == lower.first_line and not any(" " in cell for cell in upper.cells)


def _lacks_values(row: _Row, like: _Row) -> bool:
    """Whether `row` is a row like that one, but for missing values, and no padded title."""
    pairs = zip(row.cells, like.cells, strict=False)
    missing = all(cell in MISSING for cell, other in pairs if NUMBER.fullmatch(other))
    return len(row.cells) == len(like.cells) and missing


def _is_header(top: _Row, below: list[_Row]) -> bool:
    if not top.numbers:
        return not (below and _lacks_values(top, max(below, key=lambda row: len(row.numbers))))
    values = list(map(number, top.numbers))
    rows = [row for row in below if row.cells != top.cells]
    if len(set(values)) < len(values):
        return False
    whole = all(value % 1 == 0 for value in values)
    if not rows:  # pandas writes such a header for a part without rows
        return _counts(top) and len(values) > 1 and not below and top.numbers[0] == "0"
    below_cell = [
        kind_of(cells, named=True) for cells in zip(*(row.cells for row in rows), strict=True)
    ]
    above = list(zip(top.cells, below_cell, strict=True))
    if above[0] == ("", "counter"):  # the corner above a pandas index
        return True
    named = [kind for cell, kind in above if cell and meaning(cell) in ("id", "label")]
    if {"whole", "counter"}.intersection(named):
        return True
    # pandas names unnamed columns 0, 1, 2..., and in a row it writes those as 0.0, 1.0, 2.0.
    numbered = [i for i, cell in enumerate(top.cells) if NUMBER.fullmatch(cell)]
    plain = any(INTEGER.fullmatch(row.cells[i]) for row in rows for i in numbered)
    gaps = any(cell in MISSING and kind == "decimals" for cell, kind in above[1:])
    if _counts(top) and not (plain or gaps):
        return True
    gapless = _integers(top) and 1 < len(values) > max(values) - min(values)
    if gapless or _stands_out(top, rows) or (whole and named):
        raise Refusal(
            f"line {top.first_line} could be a header of class numbers or a row of values: pass "
            f"{option('header', True)} or {option('header', False)}"
        )
    return False


def _integers(row: _Row) -> bool:
    return bool(row.numbers) and all(map(INTEGER.fullmatch, row.numbers))


def _counts(row: _Row) -> bool:
    counters = (range(first, first + len(row.numbers)) for first in (0, 1))
    return any(row.numbers == list(map(str, counter)) for counter in counters)


def _stands_out(top: _Row, below: list[_Row]) -> bool:
    """Whether its numbers are far rounder than those of the other rows, as names would be."""
    others = [row for row in below if row.numbers and row.cells != top.cells]
    if _integers(top):
        return sum(map(_integers, others)) * 10 < len(others)
    return bool(others) and min(map(_decimals, others)) > 3 * _decimals(top)


def _decimals(row: _Row) -> int:
    """The most digits that any of its numbers needs after the point."""
    values = [abs(value) for value in map(number, row.numbers[:_FIRST_COLUMNS])]
    fractions = [value for value in values if math.isfinite(value) and value % 1]
    return max((len(np.format_float_positional(x).partition(".")[2]) for x in fractions), default=0)


def _names(cells: list[str]) -> list[str]:
    """Blank names at the left are an index's, and are filled in as pandas does."""
    first = next(i for i, cell in enumerate(cells) if cell)
    names = [f"Unnamed: {i}" + ".1" * (f"Unnamed: {i}" in cells) for i in range(first)]
    for i, cell in enumerate(cells[first:], first + 1):
        names.append(cell.encode(errors="replace").decode() or f"(column {i})")
    names[0] = names[0].removeprefix("# ")  # as np.savetxt writes it
    repeated = [name for name, count in collections.Counter(names).items() if count > 1]
    if repeated:
        raise Refusal(f"expected columns of different names, got {repeated[0]!r} twice")
    return names
