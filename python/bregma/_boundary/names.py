"""Arrays are matched by position, so the names on their axes must not say otherwise."""

import os
import re
import string
import sys
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from .libraries import unwrap
from .native import Array

Names: TypeAlias = dict[str, Any] | None
"""The names along each axis that has some, under what that axis is called in an error."""

Meaning: TypeAlias = Literal["index", "id", "label", "prediction"]
_MEANINGS = re.compile(
    r"(?P<index>|unnamed: [\d.]+|__index_level_\d+__)"
    r"|(?P<prediction>(y_)?pred(icted|ictions?)?([_ ](label|class|ids?|idx|index|name))*)"
    r"|(?P<id>(.*[_ .-])?(ids?([_ ]\D.*)?|idxs?|index|indices|uuid)|level_\d+)"
    r"|(?P<label>(true[_ ])?(labels?|targets?|class)|y|y_true|ground_truth)"
)
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def in_words(name: str) -> str:
    """`name` in lower case, with `PassengerId` as `passenger_id`."""
    return (name if name.islower() else _HUMP.sub("_", name)).strip().casefold()


def meaning(name: str) -> Meaning | None:
    """What a column of this name usually holds, if that is no class."""
    found = _MEANINGS.fullmatch(in_words(name))
    return None if found is None else cast(Meaning, found.lastgroup)


def natural(name: str) -> list[str | int]:
    """A key that sorts 2 before 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,99})", name))]


def common_names(arrays: Iterable[Array], scalar: bool, known: Names = None) -> Names:
    """The names of arrays that are matched with each other, and with the `known` ones."""
    for array in arrays:
        if type(array) is not np.ndarray and (hasattr(array, "columns") or hasattr(array, "loc")):
            known = agreed(known, _names_of(array, scalar))
    return known


def column_names(names: Names) -> tuple[str, ...] | None:
    return tuple(map(str, names["columns"])) if names and "columns" in names else None


def _names_of(array: Array, scalar: bool) -> Names:
    """Those of a table, a series or an xarray. A series holds rows if `scalar`, else classes."""
    library = type(array).__module__.partition(".")[0]
    if library == "xarray" and hasattr(array, "indexes"):
        along = {f"{axis!r} coordinates": index for axis, index in array.indexes.items()}
        return {"dimensions": sys.modules["pandas"].Index(array.dims), **along}
    names = {}
    if hasattr(array, "columns"):
        names["columns"] = list(array.column_names if library == "pyarrow" else array.columns)
    if hasattr(array, "iloc"):
        names["rows" if names or scalar else "columns"] = array.index
    return names or None


def agreed(first: Names, second: Names) -> Names:
    """The names of two arrays together. Raises if they show that the arrays do not line up."""
    if not (first and second):
        return first or second
    for axis in first.keys() & second.keys():
        ours, theirs = first[axis], second[axis]
        if len(ours) == len(theirs) and (clash if axis == "columns" else _shuffled)(ours, theirs):
            at = next(i for i, (a, b) in enumerate(zip(ours, theirs, strict=True)) if a != b)
            raise ValueError(
                f"expected the same {axis} in the same order, got {ours[at]!r} in one argument and "
                f"{theirs[at]!r} in another at position {at}: put them in one order, or convert "
                "both with .to_numpy() to match them by position"
            )
    return second | first


def clash(ours: Any, theirs: Any) -> bool:
    """Whether two lists of columns show that they do not line up.

    Columns that share no name may be the same classes under each model's own prefix.
    """
    first, second = ([str(name).strip().casefold() for name in side] for side in (ours, theirs))
    if not set(first).isdisjoint(second):
        return first != second
    first, second = distinct_parts(first), distinct_parts(second)
    return first != second and sorted(first) == sorted(second)


def distinct_parts(names: list[str]) -> list[str]:
    """The names without the start and the end that they share, unless that cuts into a number."""
    for _ in range(2):  # once from each end
        start = os.path.commonprefix(names).rstrip(string.digits)  # noqa: RUF071
        names = [name[len(start) :][::-1] for name in names]
    return names


def _shuffled(ours: Any, theirs: Any) -> bool:
    """Rows under other numbers are usual, as where one table was split off a larger one."""
    return not ours.equals(theirs) and ours.isin(theirs).all() and theirs.isin(ours).all()


def check_no_ids(arrays: Iterable[Array]) -> None:
    """Raise if a table of logits has a column that seems to hold ids or labels."""
    for table in arrays:
        if hasattr(table, "columns") and len(table):
            head = unwrap(table[:64]).data.astype(np.float64)
            whole = (head == np.floor(head)).all(axis=0) & np.isfinite(head).all(axis=0)
            stands_out = len(head) >= 8 and (head != np.floor(head))[np.isfinite(head)].any()
            for i in np.flatnonzero(whole).tolist():
                name = str(getattr(table, "column_names", table.columns)[i])
                if meaning(name) or (stands_out and np.ptp(head[:, i])):
                    raise ValueError(
                        f"the column {name!r} holds whole numbers, so it may be ids or labels and "
                        "no class: drop it, or convert the table with np.asarray if it is one"
                    )
