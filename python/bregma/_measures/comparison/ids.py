"""The ids that say which rows belong to one example."""

import numbers
from typing import NamedTuple

import numpy as np

from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, to_numpy
from bregma._support.shapes import Shape


class Ids(NamedTuple):
    """An id for each row of the first instance axis, as runs of equal ones."""

    names: np.ndarray
    repeats: np.ndarray


def read_ids(ids: Array, instances: Shape) -> Ids:
    """A copy of the caller's ids, which may be repeated along the later instance axes."""
    try:
        given = to_numpy(unwrap(ids, "ids").values())
    except TypeError:  # text, in which a list's NaN must not become the word "nan"
        given = np.asarray(ids, object if isinstance(ids, list | tuple) else None)
    if given.shape not in (instances[:1], instances):
        raise ValueError(
            f"expected an id for each index of the first axis, shape {instances[:1]}, got shape "
            f"{given.shape}: for one id throughout, repeat it"
        )
    if (found := ids_of_rows(given)) is None:
        raise ValueError(
            "expected one id for each example, got several in one: for packed sequences, reshape "
            "the logits to (tokens, classes) and pass each token's id"
        )
    return found


def ids_of_rows(ids: np.ndarray) -> Ids | None:
    """From an array with any instance axes, or None if a row has several ids."""
    if not ids.size:
        return Ids(np.zeros(1, np.uint8), np.array([len(ids)]))  # no instance has this id
    if ids.ndim > 1:
        ids = ids.reshape(len(ids), -1)
        return _runs(ids[:, 0]) if (ids == ids[:, :1]).all() else None
    return _runs(ids.reshape(-1))


def _runs(ids: np.ndarray) -> Ids:
    if ids.dtype.hasobject and all(isinstance(each, str | numbers.Integral) for each in ids):
        ids = np.array(ids.tolist())  # which sort faster, also where both types occur
    if ids.dtype.kind not in "iuSU":
        raise TypeError(
            f"expected whole numbers or strings as ids, got {ids.dtype}: fill in those that are "
            "missing, and convert them to one of these types"
        )
    edges = np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1], [True]]))
    return Ids(ids[edges[:-1]], edges[1:] - edges[:-1])


def joined_ids(parts: list[Ids]) -> Ids:
    names = [part.names for part in parts]
    if np.result_type(*{each.dtype for each in names}).kind == "f":  # signed beside unsigned
        names = [each.astype(object) for each in names]
    return Ids(np.concatenate(names), np.concatenate([part.repeats for part in parts]))
