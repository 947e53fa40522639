"""Arrays are matched by position, so the names on their axes must not say otherwise."""

import sys
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from .native import Array

Names: TypeAlias = dict[str, Any] | None
"""The names along each axis that has some, under what that axis is called in an error."""


def common_names(arrays: Iterable[Array], scalar: bool, known: Names = None) -> Names:
    """The names of arrays that are matched with each other, and with the `known` ones."""
    for array in arrays:
        if type(array) is not np.ndarray:
            known = agreed(known, _names_of(array, scalar))
    return known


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
        if len(ours) == len(theirs) and (_clash if axis == "columns" else _shuffled)(ours, theirs):
            at = next(i for i, (a, b) in enumerate(zip(ours, theirs, strict=True)) if a != b)
            raise ValueError(
                f"expected the same {axis} in the same order, got {ours[at]!r} in one argument and "
                f"{theirs[at]!r} in another at position {at}: put them in one order, or convert "
                "both with .to_numpy() to match them by position"
            )
    return second | first


def _clash(ours: Any, theirs: Any) -> bool:
    """Columns that share no name may be the same classes under each model's own prefix."""
    first, second = ([str(name).strip().casefold() for name in side] for side in (ours, theirs))
    return first != second and not set(first).isdisjoint(second)


def _shuffled(ours: Any, theirs: Any) -> bool:
    """Rows under other numbers are usual, as where one table was split off a larger one."""
    return not ours.equals(theirs) and ours.isin(theirs).all() and theirs.isin(ours).all()
