"""Tables: which columns hold the array, and how Arrow's batches become its rows."""

import collections
import dataclasses
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from bregma._boundary.libraries import unwrap
from bregma._boundary.names import ID, INDEX, LABEL
from bregma._frontends.files.errors import Refusal, listing
from bregma._frontends.files.sources import Stream

from .request import Request, matches

Kind: TypeAlias = Literal["decimals", "whole", "counter", "lists", "whole lists", "other"]
"""What a column holds. A counter is 0, 1, 2... or 1, 2, 3..., and `other` is usually text."""

Scan: TypeAlias = Callable[[list[str], int], Iterator[Any]]
"""Gives Arrow record batches of these columns, of about that many rows."""


def stem(name: str) -> str:
    """What numbered columns share: `logit_#` for `logit_0`, `logit_1`..."""
    return re.sub(r"\d+", "#", name)


def choose(kinds: Mapping[str, Kind], request: Request) -> list[list[str]]:
    """The columns of each array asked for: one column of lists, or one column per class."""
    names = [name for name in kinds if name not in request.skip]
    held = listing(names)
    if request.key is not None:
        if not (found := matches(request.key, names)):
            raise Refusal(f"has no column {request.key!r}: set {request.option} to one of {held}")
        lists = any(kinds[name].endswith("lists") for name in found)
        return [[name] for name in found] if lists or request.role != "logits" else [found]
    # Most names decide only for columns without decimals: "id" can also be a class, Indonesian.
    data = [name for name in names if not INDEX.fullmatch(name)]
    data = [n for n in data if kinds[n] in ("decimals", "lists") or not ID.fullmatch(n)]
    if request.role == "labels":
        return [_labels([name for name in data if kinds[name] != "other"], held)]
    data = [n for n in data if kinds[n] in ("decimals", "lists") or not LABEL.fullmatch(n)]
    return [_logits({name: kinds[name] for name in data}, held)]


def _labels(numeric: list[str], held: str) -> list[str]:
    for candidates in (numeric, [name for name in numeric if LABEL.fullmatch(name)]):
        if len(candidates) == 1:
            return candidates
    raise Refusal(f"expected one column of class numbers: set labels_key= to one of {held}")


def _logits(kinds: Mapping[str, Kind], held: str) -> list[str]:
    def having(*wanted: Kind) -> list[str]:
        return [name for name, kind in kinds.items() if kind in wanted]

    numeric = having("decimals", "whole", "counter")
    stems = collections.Counter(map(stem, numeric))
    common, count = stems.most_common(1)[0] if stems else ("", 0)
    if lists := having("lists") or (having("whole lists") if count < 2 else []):
        if len(lists) == 1 and count < 2:
            return lists
        raise Refusal(
            f"holds several arrays, in the columns {listing(lists + numeric)}: choose the logits "
            "with key= (a pattern such as 'model_*' takes several)"
        )
    if not numeric:
        raise Refusal(f"expected a column of numbers or of lists, got {held}")
    # A stray column that was read as a class would give a plausible wrong result.
    if count > 1 and common != "column_#":  # made-up names, where there is no header, say nothing
        classes = [name for name in kinds if stem(name) == common]
        strays = [name for name in numeric if stem(name) != common]
        reason = "is not named like the others"
    else:
        classes = numeric
        strays = having("whole", "counter") if having("decimals") else having("counter")
        reason = "counts the rows, or holds whole numbers beside decimals"
    if strays and len(numeric) > 1:
        raise Refusal(
            f"column {strays[0]!r} may be an index or a label and no class, since it {reason}: "
            f"name it with id_column=, or name the classes with key= (names with commas between, "
            f"or a pattern with *) among {held}"
        )
    return classes


@dataclasses.dataclass(kw_only=True)
class Table(Stream):
    """Columns of a Parquet, Arrow or CSV file."""

    columns: list[str]
    scan: Scan

    def batches(self, rows: int) -> Generator[np.ndarray, None, None]:
        for batch in self.scan(self.columns, rows):
            if not batch.num_rows:
                continue
            values = self._values(batch)
            if values.shape[1:] != self.shape[1:]:
                raise Refusal(
                    f"expected rows of one shape in column {self.columns[0]!r}, got "
                    f"{self.shape[1:]} and then {values.shape[1:]}"
                )
            yield values

    def _values(self, batch: Any) -> np.ndarray:
        if len(self.columns) > 1:
            tensor = batch.select(self.columns).to_tensor(null_to_nan=True, row_major=False)
            return np.asarray(tensor.to_numpy(), self.dtype)
        column = batch.column(self.columns[0])
        if self.dtype.hasobject:
            return np.array(column.cast("large_string").fill_null("").to_pylist(), object)
        if column.null_count == len(column) and self.dtype.kind == "f":
            return np.full((len(column), *self.shape[1:]), np.nan, self.dtype)
        values = from_column(column, self.columns[0])
        if self.dtype.kind != "f" and values.dtype.kind == "f":
            raise Refusal(f"column {self.columns[0]!r} has missing values: fill them in")
        return values


def from_column(column: Any, name: str) -> np.ndarray:
    """One Arrow array as the library's functions would read it."""
    try:
        return np.asarray(unwrap(column, f"column {name!r}").data)
    except (TypeError, ValueError) as error:
        raise Refusal(str(error)) from error
