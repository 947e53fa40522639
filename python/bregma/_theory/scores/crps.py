"""The continuous ranked probability score of samples.

CRPS(F, y) = ∫ (F(x) - [y <= x])² dx is a squared distance between distribution functions. So the
centre is their mean, the variance is ∫ Var F_i(x) dx, and all terms come from one sort.
"""

from typing import Any

import numpy as np

from bregma._boundary.description import Ensemble
from bregma._boundary.distributions import is_distribution
from bregma._boundary.labels import per_instance
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, Native
from bregma._theory.slabs import average, load

from .base import ScoringRule, Terms


class Crps(ScoringRule):
    name = "crps"

    def observed(self, members: Ensemble) -> Terms:
        return self._against(members, members.extras["outcomes"])

    def expected(self, members: Ensemble, truth: Any) -> Terms:
        shape: tuple[int, ...] = () if is_distribution(truth) else unwrap(truth, "truth").data.shape
        if len(shape) not in (1, len(members.instances) + 1) or not shape[-1]:
            raise ValueError(
                f"expected truth to hold draws from the true distribution, of shape "
                f"{(*members.instances, 'draws')}, got {shape or type(truth).__name__}"
            )
        return self._against(members, per_instance(truth, "truth", members, shape[-1:]))

    def load(self, part: Ensemble, *rows: Array) -> tuple[Array, Array]:
        x = load(part)
        return x, np.isfinite(x).all(axis=(0, 2)) & np.isfinite(rows[0]).all(axis=-1)

    def _against(self, members: Ensemble, target: Native) -> Terms:
        draws = members.members * members.width
        cost = 2 * (draws + target.data.shape[-1])
        return self.map_terms(_terms, members, [target], (draws,), cost)


def _terms(x: Array, weights: Array, y: Array) -> list[Array]:
    count, n, draws = x.shape
    x = np.sort(x, axis=-1)
    pooled = np.concatenate([x.swapaxes(0, 1).reshape(n, count * draws), y], axis=-1)
    order = np.argsort(pooled, axis=-1, kind="stable")
    pooled = np.take_along_axis(pooled, order, axis=-1)
    gaps = np.diff(pooled, axis=-1)

    def running(per_draw: np.ndarray, per_truth: float = 0.0) -> Array:
        """The sum of a number given to each draw, up to each gap."""
        flat = np.r_[np.broadcast_to(per_draw, (count, draws)).ravel(), [per_truth] * y.shape[-1]]
        return np.cumsum(np.asarray(flat, like=x)[order], axis=-1)[:, :-1]

    # Equal members have weight 1, so that these sums are whole numbers and exact.
    shares = np.ones((count, 1)) if weights is None else (weights / weights.max())[:, None]
    odd = 2.0 * np.arange(draws) + 1  # adding these gives the squares of the members' counts
    total, below = float(shares.sum()), running(shares)
    scatter = total * running(shares * odd) - below**2
    if weights is not None:
        level = count * running(odd) == running(np.ones(1)) ** 2
        scatter = np.where(level, 0.0, np.maximum(scatter, 0.0))
    mean_cdf, true_cdf = below / (total * draws), running(np.zeros(1), 1.0) / y.shape[-1]

    levels = np.arange(1, draws, like=x) / draws
    own = average((np.diff(x, axis=-1) * (levels * (1 - levels))).sum(axis=-1), weights)
    distance = mean_cdf * (1 - true_cdf) + true_cdf * (1 - mean_cdf)
    error = (gaps * distance).sum(axis=-1) - own  # mean E|X - Y| - E|X - X'|/2
    noise = (gaps * true_cdf * (1 - true_cdf)).sum(axis=-1)
    bias = (gaps * (mean_cdf - true_cdf) ** 2).sum(axis=-1)
    variance = (gaps * scatter).sum(axis=-1) / (total * draws) ** 2
    center = _quantiles(pooled, mean_cdf, count * draws)
    return [np.maximum(error, 0.0), noise, bias, variance, center]


def _quantiles(pooled: Array, cdf: Array, count: int) -> Array:
    """`count` evenly spaced quantiles of each row: for equal weights, all members' draws."""
    rows = np.arange(len(pooled), like=pooled)[:, None]
    levels = (np.arange(count, like=pooled) + 0.5) / count
    # Offsets make all rows one increasing sequence, for a single search.
    places = np.searchsorted((cdf + 2 * rows).ravel(), (levels + 2 * rows).ravel())
    return pooled[rows, places.reshape(len(pooled), count) - cdf.shape[-1] * rows]
