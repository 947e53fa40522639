"""What a column holds, judged by its first cells as text."""

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal[
    "decimals", "whole", "counter", "lists", "whole lists", "mixed", "empty", "text", "index"
]
"""A counter is whole numbers that rise by one. `mixed` is whole numbers among words, and `index`
a pandas index. `text` also stands for dates, truth values and all else that is no number."""

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None")

# No pattern here goes back over digits, so the time is linear in the length of a cell.
NUMBER = re.compile(r"[+-]?((\d++([.,]\d*+)?|[.,]\d++)(e[+-]?\d++)?|inf(inity)?|nan)", re.I | re.A)
INTEGER = re.compile(r"[+-]?\d++", re.A)
# Numbers in a dress that is refused, such as 12% or (1.5), must not be passed over as text.
_SIGNS = r"[^\w\udc80-\udcff]*+"  # a byte that is no UTF-8 is likely a letter
_DRESSED = re.compile(_SIGNS + r"\d(?:[\d.,']|\s(?=\d{3}))*+(e\W?\d++)?" + _SIGNS, re.I)
_DECIMAL = re.compile(r"-?\d++\.\d++")
_WORD = re.compile(r"\w")


def number(cell: str) -> float:
    return float(cell.replace(",", "."))


def kind_of(cells: Sequence[str], named: bool) -> Kind:
    """If the column is `named` as an id or a label, 1.0 is a whole number too."""
    if cells and not named and all(map(_DECIMAL.fullmatch, cells[:4])):
        return "decimals"
    present = [c for c in cells if c not in MISSING and c.lower() != "nan" and _WORD.search(c)]
    if not present:
        return "empty"
    whole = [
        cell
        for cell in present
        if INTEGER.fullmatch(cell) or (named and NUMBER.fullmatch(cell) and number(cell) % 1 == 0)
    ]
    if len(whole) == len(present):
        values = list(map(number, whole))
        counts = len(values) > 2 and all(value - i == values[0] for i, value in enumerate(values))
        return "counter" if counts else "whole"
    numbers = sum(bool(NUMBER.fullmatch(cell) or _DRESSED.fullmatch(cell)) for cell in present)
    if numbers * 2 < len(present) and (numbers - len(whole)) * 4 < len(present):
        return "text"
    return "decimals" if numbers > len(whole) else "mixed"
