"""The Rust kernels, on NumPy arrays."""

from collections.abc import Sequence

import numpy as np

from bregma import _core
from bregma._boundary.description import Ensemble
from bregma._boundary.native import Array, to_numpy

from . import contract
from .outputs import allocate


def reduce(members: Ensemble, outputs: Sequence[str]) -> list[Array]:
    results, labels, mask = allocate(outputs, members, np.empty), None, None
    if members.extras:
        labels, mask = _flat(members, "labels", np.int64), _flat(members, "mask", np.bool_)
    fault = _core.reduce(members, labels, mask, outputs, results)
    if fault is None:
        return results
    kind, instance = fault
    if kind == "label":
        raise contract.bad_label(instance, int(to_numpy(members.labels).flat[instance]), members)
    raise contract.not_probabilities(instance, members)


def differentiate(members: Ensemble, output: str, gradients: Sequence[Array]) -> None:
    labels, mask = _flat(members, "labels", np.int64), _flat(members, "mask", np.bool_)
    if labels is not None and members.ignore_index is not None:
        mask = (labels != members.ignore_index) & (True if mask is None else mask)
    given = _flat(members, "upstream", np.float64), _flat(members, "normalisers", np.float32)
    _core.differentiate(members, labels, mask, output, given, gradients)


def _flat(members: Ensemble, extra: str, dtype: type[np.generic]) -> Array:
    """That extra as an aligned vector, or None."""
    if extra not in members.extras:
        return None
    values = to_numpy(members.extras[extra].values()).ravel()
    return values if values.dtype == dtype and values.flags.aligned else values.astype(dtype)


def order_statistics(scores: Array, ranks: Sequence[int]) -> np.ndarray:
    return np.array(_core.order_statistics(scores, ranks), np.float64)


count_nan = _core.count_nan


def search_sorted(haystack: Array, needles: Array, side: contract.Side) -> Array:
    positions = np.empty(len(needles), np.int64)
    haystack, needles = (np.require(each, None, ["C", "A"]) for each in (haystack, needles))
    _core.search_sorted(haystack, needles, side == "right", positions)
    return positions


def running_losses(keys: Array, losses: Array) -> tuple[Array, Array]:
    """The number of instances up to each distinct key, and their total loss.

    The keys are flat, of a 64-bit type, and are overwritten. Neither array holds NaN.
    """
    counts, totals = keys.view(np.int64), losses.astype(np.float64, order="C").reshape(-1)
    if keys.dtype.kind == "u":
        keys ^= np.uint64(1 << 63)  # the same order as signed numbers
    room = np.empty(2 * len(keys), np.int64)  # NumPy asks for huge pages, which Rust does not
    groups = _core.running_losses(counts, keys.dtype.kind == "f", totals, room)
    return counts[:groups], totals[:groups]
