"""What the first lines of a CSV file say: its separator, its header and its columns."""

import collections
import csv
import dataclasses
import functools
import re

from bregma._frontends.files.errors import Refusal

from .columns import Kind, stem

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None")
_SEPARATORS = "\t;|, "
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?|nan)", re.I | re.A)
# Also numbers in a dress that is refused, such as 12% or (1.5): never to be passed over as text.
_NUMBER_LIKE = re.compile(r"\W*\d[\d.,'\s]*(e\W?\d+)?\W*", re.I)
_WHOLE = re.compile(r"[+-]?\d+", re.A)


@dataclasses.dataclass(frozen=True)
class Dialect:
    separator: str
    decimal: str
    skip: int
    """The lines above the data."""
    kinds: dict[str, Kind]
    """Every column, in order."""


@dataclasses.dataclass(frozen=True)
class _Row:
    first_line: int
    last_line: int
    cells: list[str]

    @functools.cached_property
    def numbers(self) -> list[str]:
        return [cell for cell in self.cells if _NUMBER.fullmatch(cell)]


def sniff(lines: list[str], header: bool | None) -> Dialect:
    """Read the layout from `lines`, or refuse where two readings are plausible."""
    if any("\0" in line for line in lines):
        raise Refusal("is no UTF-8 text (it may be UTF-16): save it as CSV in UTF-8")
    separator, rows = _split(lines)
    widths = collections.Counter(len(row.cells) for row in rows if row.numbers)
    if not widths:
        raise Refusal("expected rows of numbers, and its first lines hold none")
    width = widths.most_common(1)[0][0]
    start = _table_start(rows, width)
    top, below = rows[start], [row for row in rows[start + 1 :] if len(row.cells) == width]
    if header is None:
        header = _is_header(top, below)
    data = below if header else [top, *below]
    names = _names(top.cells if header else [f"column_{i + 1}" for i in range(width)])
    columns = list(zip(*(row.cells for row in data), strict=True)) or [()] * width
    kinds = dict(zip(names, map(_kind, columns), strict=True))
    if header:
        _keep_numbered_together(kinds)
    commas = any("," in cell for row in data for cell in row.numbers)
    skip = top.last_line if header else top.first_line - 1
    return Dialect(separator, "," if commas else ".", skip, kinds)


def _split(lines: list[str]) -> tuple[str, list[_Row]]:
    """The first separator that parts most of the rows and sets a number free, and those rows."""
    for separator in _SEPARATORS:
        if sum(separator in line for line in lines) * 2 >= sum(bool(x.strip()) for x in lines):
            rows = _rows(lines, separator)
            if any(len(row.cells) > 1 and row.numbers for row in rows):
                return separator, rows
    return ",", _rows(lines, ",")


def _rows(lines: list[str], separator: str) -> list[_Row]:
    reader = csv.reader(lines, delimiter=separator)
    rows, line = [], 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(_Row(line, reader.line_num, stripped))
            line = reader.line_num + 1
    except csv.Error:
        return []  # a cell of more than 128 KB: this is not the separator
    return rows


def _table_start(rows: list[_Row], width: int) -> int:
    """The header or, without one, the first row of data. Above it stand only titles."""
    for i, row in enumerate(rows):
        filled = sum(map(bool, row.cells))
        if len(row.cells) == width and row.numbers:
            above = rows[i - 1] if i else None
            if above and len(above.cells) == width and _names_columns(above, row, rows[i + 1 :]):
                return i - 1
            return i
        if len(row.numbers) * 2 > filled > 1:
            raise Refusal(f"expected {width} cells on line {row.first_line}, got {len(row.cells)}")
    raise Refusal("expected rows of numbers, and its first lines hold none")


def _names_columns(above: _Row, row: _Row, below: list[_Row]) -> bool:
    """Whether `above` is the header of `row`, and no title with commas or padded with them."""
    last = max(i for i, cell in enumerate(row.cells) if cell)
    numbered = len(row.numbers) > 2 and row.numbers == [*map(str, range(len(row.numbers)))]
    unlike_data = below and not any(_WHOLE.fullmatch(x) for r in below for x in r.numbers[-2:])
    return bool(above.cells[last]) and not (numbered and unlike_data)


def _is_header(top: _Row, below: list[_Row]) -> bool:
    first_column = _kind(tuple(row.cells[0].removesuffix(".0") for row in below))
    if not top.numbers or (not top.cells[0] and first_column == "counter"):
        return True
    if not all(map(_WHOLE.fullmatch, top.numbers)) or not below:
        return False
    # pandas names unnamed columns 0, 1, 2..., which is also a row of numbers.
    numeric = [i for i, cell in enumerate(below[0].cells) if _NUMBER.fullmatch(cell)]
    numbered = [i for i, cell in enumerate(top.cells) if _WHOLE.fullmatch(cell)]
    values = [int(top.cells[i]) for i in numbered]
    if values != sorted(set(values)) or values[0] < 0:
        return False
    if any(i not in numbered and i < numbered[0] for i in numeric):  # above an index column
        return True
    counting = values in (list(range(len(values))), list(range(1, len(values) + 1)))
    whole_below = any(_WHOLE.fullmatch(row.cells[i]) for row in below for i in numbered)
    if counting and not whole_below:
        return True
    if (counting and len(values) > 1) or not whole_below:
        raise Refusal(
            f"line {top.first_line} could be a header of class numbers or a row of values: pass "
            "header=True or header=False"
        )
    return False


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


def _kind(cells: tuple[str, ...]) -> Kind:
    present = [cell for cell in cells if cell not in MISSING]
    words = sum(not (_NUMBER.fullmatch(cell) or _NUMBER_LIKE.fullmatch(cell)) for cell in present)
    if not present or words * 2 > len(present):
        return "other"
    if not all(map(_WHOLE.fullmatch, present)):
        return "decimals"
    counters = ([*map(str, range(first, first + len(present)))] for first in (0, 1))
    return "counter" if len(present) > 2 and present in counters else "whole"


def _keep_numbered_together(kinds: dict[str, Kind]) -> None:
    """A column named like the classes is one, whatever its first cells hold."""
    stems = {stem(name) for name, kind in kinds.items() if kind == "decimals"}
    for name, kind in kinds.items():
        if kind == "other" and stem(name) in stems and not name.startswith("(column "):
            kinds[name] = "decimals"
