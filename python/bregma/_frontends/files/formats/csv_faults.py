"""Rows of a CSV file that cannot be read, or that Arrow would drop or count in error.

Arrow reports no line numbers, so a block that is in doubt is read again with Python's reader.
"""

import io
import math
import re
from collections.abc import Iterator

from bregma._frontends.files.errors import Refusal
from bregma._support.options import option

from .cells import MISSING, NUMBER
from .dialect import Dialect, reader


class Blanks:
    """Blank rows at the end of a block, which are harmless only if they end the file."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect, self._separator = dialect, dialect.separator.encode()
        self._mark = b"\n" if len(dialect.kinds) == 1 else self._separator
        self._first: int | None = None

    def trimmed(self, block: bytes, line: int) -> bytes:
        """`block`, which starts on `line`, without the blank rows at its end."""
        filled = len(block)
        while filled and block[filled - 1] in self._separator + b' \t"\n':
            filled -= 1
        end = filled and (block.find(b"\n", filled) + 1 or len(block))
        if end and self._first is not None:
            raise blank_row(self._first)
        if self._first is None and (at := block.find(self._mark, end)) >= 0:
            self._first = line + block.count(b"\n", 0, at)
        return block[:end]

    def doubt(self) -> Refusal | None:
        """Those that end the file may be instances with every value missing.

        They are not if instances have ids, or if a spreadsheet has also put some above the header.
        """
        has_ids = not {"text", "index", "counter"}.isdisjoint(self._dialect.kinds.values())
        padded = any(set(line) == {self._dialect.separator, "\n"} for line in self._dialect.above)
        return None if self._first is None or has_ids or padded else blank_row(self._first)


def blank_row(line: int) -> Refusal:
    return Refusal(
        f"line {line} is a blank row of empty cells, which may or may not be an instance: delete "
        "it, or write nan in its cells"
    )


def _records(
    data: bytes, line: int, dialect: Dialect
) -> Iterator[tuple[int, list[str], list[str]]]:
    """Each record's first line number, its cells, and the lines that it takes."""
    lines = io.StringIO(data.decode(errors="replace")).readlines()
    records, done = reader(lines, dialect.separator), 0
    for cells in records:
        yield line + done, cells, lines[done : records.line_num]
        done = records.line_num


def find(data: bytes, line: int, dialect: Dialect, numeric: list[str]) -> None:
    """Raise for the first row that has the wrong cells. `data` starts on `line`."""
    wanted, unused = set(numeric), set(dialect.unused)
    for at, cells, lines in _records(data, line, dialect):
        if cells and len(cells) != len(dialect.kinds):
            cause = (
                "a quote may be left open"
                if lines[1:]
                else "it may be truncated, or end with a note"
            )
            raise Refusal(
                f"expected {len(dialect.kinds)} cells in every row, got {len(cells)} on line "
                f"{at}: {cause}"
            )
        for name, cell in zip(dialect.kinds, cells, strict=False):
            if name in unused and cell not in MISSING:
                raise Refusal(
                    f"a column without a name is empty until line {at}: name it in a header"
                )
            if name in wanted and cell not in MISSING and not _is_number(cell, dialect.decimal):
                raise Refusal(
                    f"expected a number like -1{dialect.decimal}5 in column {name!r} on line {at}, "
                    f"got {cell[:40]!r}: correct it or, if the column is no class, pass "
                    f"{option('key', f'*,!{name}')}"
                )


def _is_number(cell: str, decimal: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip())) and ".,".replace(decimal, "") not in cell


def find_lost_rows(data: bytes, line: int, dialect: Dialect) -> None:
    """Raise for a blank row that may be an instance, and for rows within an open quote."""
    width, mark = len(dialect.kinds), re.escape(dialect.separator.encode())
    blank = rb'[ \t"]*' if width == 1 else rb'[ "]*%b[ "%b]*' % (mark, mark)
    if b'"' not in data or width == 1:
        if found := re.search(rb"^%b\n" % blank, data, re.M):
            raise blank_row(line + data.count(b"\n", 0, found.start()))
        return
    for at, cells, lines in _records(data, line, dialect):
        if len(cells) > 1 and not any(map(str.strip, cells)):
            raise blank_row(at)
        rows = [text.split(dialect.separator) for text in lines if not text.isspace()]
        if len(rows) > 1 and all(len(row) == width for row in rows):
            raise Refusal(
                f"a quote that opens on line {at} takes in the rows below it: put that cell in "
                "quotes, and double the quote within it"
            )


def find_header(data: bytes, line: int, dialect: Dialect) -> None:
    """Raise if a header of numbers comes again, as it does where a writer appends."""
    header = dialect.above[-1].encode(errors="surrogateescape")
    if (at := 0 if data.startswith(header) else data.find(b"\n" + header) + 1 or None) is not None:
        line += data.count(b"\n", 0, at)
        raise Refusal(f"line {line} repeats the header: delete it, and append without a header")


def check_last_row(word: str, value: float, total: float, count: int) -> None:
    """Raise if a last row named `word` sums up the others. `total` includes its own `value`."""
    above = total - (0 if math.isnan(value) else value)
    summaries = (above, above / max(1, count - 1))
    fits = any(math.isclose(value, each, rel_tol=0.005, abs_tol=0.005) for each in summaries)
    if fits or math.isnan(value) or word.lower().startswith("total"):
        raise Refusal(f"ends with the row {word!r}, no instance: delete it")
