"""Training the members of an ensemble on resampled data."""

import math
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from .members import count_rows


def split(codes: np.ndarray, share: float, rng: np.random.RandomState) -> list[np.ndarray]:
    """Random rows to train on and to hold out. Every class keeps at least one row for training."""
    order = rng.permutation(len(codes))
    spare = np.delete(order, np.unique(codes[order], return_index=True)[1])
    if not len(spare):
        raise ValueError(
            f"expected more samples than classes, got {len(codes)} of each: none is left to fit "
            "the threshold on"
        )
    held_out = np.sort(spare[: math.ceil(share * len(codes))])
    return [np.delete(np.arange(len(codes)), held_out), held_out]


def resample(rows: np.ndarray, codes: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Replace each of `rows` by a random one of its class, so that no member misses a class."""
    own = codes[rows]
    counts = np.bincount(own)
    first = counts.cumsum() - counts
    return rows[np.argsort(own, kind="stable")[first[own] + rng.randint(counts[own])]]


def fit_member(
    estimator: Any,
    X: Any,
    y: np.ndarray,
    rows: np.ndarray,
    codes: np.ndarray | None,
    seed: int,
    params: dict[str, Any],
) -> Any:
    """A copy of `estimator` with seeds of its own, fitted on `rows`; resampled if given `codes`."""
    rng, member = np.random.RandomState(seed), clone(estimator)
    seeded = sorted(name for name in member.get_params() if name.split("__")[-1] == "random_state")
    member.set_params(**{name: rng.randint(2**31 - 1) for name in seeded})
    if codes is not None:
        rows = resample(rows, codes, rng)
    params = {
        name: _safe_indexing(value, rows) if _is_per_row(value, len(y)) else value
        for name, value in params.items()
    }
    member.fit(_safe_indexing(X, rows), y[rows], **params)
    return member


def _is_per_row(value: Any, count: int) -> bool:
    is_array = isinstance(value, list) or getattr(value, "shape", ()) != ()
    return is_array and count_rows(value) == count
