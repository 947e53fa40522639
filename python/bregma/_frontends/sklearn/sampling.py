"""Which rows are held out, and which each member is trained on."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from .members import count_rows

_DRAWN = 1 - 1 / math.e  # the share of distinct rows in a bootstrap sample


def hold_out(
    groups: np.ndarray, share: float, rng: np.random.RandomState, codes: np.ndarray | None = None
) -> np.ndarray:
    """Whether each row is in a random `share` of the groups.

    One group stays behind, or with `codes` one for each class.
    """
    candidates = rng.permutation(np.unique(groups))
    wanted = math.ceil(share * len(candidates))
    staying = candidates[-1:] if codes is None else groups[one_of_each(codes, rng)]
    candidates = candidates[~np.isin(candidates, staying)]
    if not len(candidates):
        raise ValueError(
            f"expected more samples and groups than classes, got {len(groups)} sample(s) in "
            f"{len(np.unique(groups))} group(s): none is left to fit the threshold on"
        )
    return np.isin(groups, candidates[:wanted])


def one_of_each(groups: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """A random row of each group."""
    order = rng.permutation(len(groups))
    return order[np.unique(groups[order], return_index=True)[1]]


def subsamples(codes: np.ndarray, count: int, rng: np.random.RandomState) -> Iterator[np.ndarray]:
    """`count` times the positions of a random 63% of each class.

    None comes twice in a sample, or a member that validates itself would test on what it learnt.
    Each comes in some sample, so that no row goes unused or unchecked.
    """
    sizes, places = np.bincount(codes), np.arange(len(codes))
    drawn = places < np.repeat(sizes.cumsum() - sizes + np.ceil(_DRAWN * sizes), sizes)
    turns = np.empty_like(places)
    turns[np.lexsort((rng.random_sample(len(codes)), codes))] = places % count
    for turn in range(count):
        priority = np.where(turns == turn, -1, rng.random_sample(len(codes)))
        yield np.sort(np.lexsort((priority, codes))[drawn])


def fit_member(
    estimator: Any, X: Any, y: np.ndarray, rows: np.ndarray, seed: int, params: dict[str, Any]
) -> Any:
    """A copy of `estimator` with seeds of its own, fitted on `rows`."""
    rng, member = np.random.RandomState(seed), clone(estimator)
    seeded = sorted(name for name in member.get_params() if name.split("__")[-1] == "random_state")
    member.set_params(**{name: rng.randint(2**31 - 1) for name in seeded})
    params = {
        name: _safe_indexing(value, rows) if _is_per_row(value, len(y)) else value
        for name, value in params.items()
    }
    member.fit(_safe_indexing(X, rows), y[rows], **params)
    return member


def _is_per_row(value: Any, count: int) -> bool:
    is_array = isinstance(value, list) or getattr(value, "shape", ()) != ()
    return is_array and count_rows(value) == count
