"""The groups of `by=`: numbers or text, one for each instance. They are kept on the host."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bregma._boundary.native import Array, to_numpy
from bregma._boundary.scores import read_scores


def read_groups(by: Array, name: str = "by") -> np.ndarray:
    """`by` as numbers or as fixed-width text."""
    try:
        return _as_written(to_numpy(read_scores(by, name).data))
    except TypeError:
        groups = np.asarray(by, dtype=None if isinstance(by, np.ndarray) else object)
    if groups.dtype.kind == "U":
        return groups
    items = groups.ravel().tolist()
    if all(isinstance(item, str) for item in items):
        return np.array(items, str).reshape(groups.shape)
    if groups.dtype.hasobject and (numeric := np.array(items)).dtype.kind in "biuf":
        return numeric.reshape(groups.shape)
    raise TypeError(
        f"expected {name} to be all numbers or all text: fill in missing values, or convert it "
        "with .astype(str)"
    )


def _as_written(groups: np.ndarray) -> np.ndarray:
    """The group `float32(0.1)` is the group 0.1, whichever type it comes in next time."""
    if groups.dtype.char not in "ef":
        return groups
    distinct, which = np.unique(groups, return_inverse=True)
    return distinct.astype(str).astype(np.float64)[which].reshape(groups.shape)


def partition(groups: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """Each distinct value of the flat `groups`, and its positions."""
    if groups.dtype.kind == "f" and not np.isfinite(groups).all():
        raise ValueError("expected a group for each instance, got NaN or inf: fill those in")
    sortable = groups.astype(np.uint16) if _are_small(groups) else groups  # those sort by radix
    order = np.argsort(sortable, kind="stable")
    ordered = sortable[order]
    for rows in np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1):
        yield groups[rows[0]].item(), rows


def look_up(cuts: dict[Any, float], groups: np.ndarray) -> np.ndarray:
    """Each instance's cut-off, or NaN if its group has none. The keys of `cuts` are in order."""
    known = np.array(list(cuts))
    if groups.size and (known.dtype.kind == "U") != (groups.dtype.kind == "U"):
        raise TypeError(
            f"expected groups like {known[0].item()!r}, as in fitting, got "
            f"{groups.flat[0].item()!r}: pass the same kind of value as by="
        )
    values = np.array(list(cuts.values()))
    if _are_small(known) and groups.dtype.kind in "iu":  # a table is many times faster
        table = np.full(known[-1] + 3, np.nan)  # with an entry for all below, and for all above
        table[known + 1] = values
        return table.take(groups.astype(np.int64) + 1, mode="clip")
    slots = np.searchsorted(known, groups).clip(max=len(known) - 1)
    return np.where(known[slots] == groups, values[slots], np.nan)


def _are_small(groups: np.ndarray) -> bool:
    """Whether they are whole numbers that fit 16 bits, as class numbers mostly are."""
    return groups.dtype.kind in "iu" and groups.min() >= 0 and groups.max() < 1 << 16
