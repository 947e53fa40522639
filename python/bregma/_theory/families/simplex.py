"""Families of proportions. A beta distribution is a Dirichlet of (y, 1 - y)."""

import functools
from typing import Any

import numpy as np
import scipy
from scipy import special

from bregma._boundary.native import Array
from bregma._theory.numerics import stirling
from bregma._theory.numerics.remainders import burg, inner
from bregma._theory.numerics.solvers import minimise

from .base import Expectations, Family, Params, Support, VectorOutcomes
from .packing import columns, pack


class Dirichlet(Family):
    """Vectors of proportions, with concentrations `alpha` `(..., K)`. θ = alpha - 1, T(y) = log y.

    An outcome must sum to 1 within 0.05, and is renormalised.

    Examples:
        >>> import bregma as bg
        >>> bg.families.Dirichlet().natural(alpha=[1, 2, 5])
        array([0., 1., 4.])
    """

    parameter_ndim = 1
    event_ndim = 1
    on_simplex = True
    support = Support(0, 1)
    domain = "alpha > 0"

    def event_shape(self, size: int) -> tuple[int, ...]:
        if size < 2 and self.event_ndim:
            raise ValueError(f"expected at least 2 parameters of {self!r}, got {size}")
        return (size,) * self.event_ndim

    def statistic(self, y: Array) -> Array:
        return np.log(self._shares(y))

    def log_partition(self, theta: Array) -> Array:
        return special.gammaln(theta + 1).sum(axis=-1) - special.gammaln((theta + 1).sum(axis=-1))

    def gradient(self, theta: Array) -> Array:
        return special.psi(theta + 1) - special.psi(_total(theta + 1))

    def in_domain(self, x: Array) -> Array:
        return (x > -1).all(axis=-1)

    def natural(self, *, alpha: Array) -> Array:
        return pack(lambda alpha: alpha - 1, alpha=alpha)

    def params(self, theta: Array) -> Params:
        return {"alpha": theta + 1}

    def distribution(self, *, alpha: Array) -> Any:
        self._require_one(alpha)
        return scipy.stats.dirichlet(alpha)

    def vector_outcomes(self, params: Params) -> VectorOutcomes:
        alpha = params["alpha"]
        mean, theta, size = alpha / _total(alpha), alpha - 1, alpha.shape[-1]
        products = mean[..., None] * (np.eye(size) - mean[..., None, :])
        return VectorOutcomes(
            mean,
            products / (_total(alpha)[..., None] + 1),
            special.betaincinv(alpha, _total(alpha) - alpha, 0.5),
            np.where(theta >= 0, theta / _total(theta), np.nan),
            size - 1,
            functools.partial(_break_stick, alpha),
        )

    def divergence(self, x: Array, y: Array) -> Array:
        first, second, step = x + 1, y + 1, y - x
        growth = _total(step) / _total(first)
        # The second concentrations, against what they would be if the two means were equal.
        means = burg(second, first * (_total(second) / _total(first)), first * growth - step)
        parts = stirling.divergence(first, second, step) + second * means
        whole = stirling.divergence(_total(first), _total(second), _total(step))
        return np.maximum(parts.sum(axis=-1) - whole[..., 0], 0.0)

    def log_likelihood(self, theta: Array, y: Array) -> Array:
        alpha, shares = theta + 1, self._shares(y)
        terms = alpha * burg(alpha, _total(alpha) * shares) + stirling.value(alpha) + np.log(shares)
        result = stirling.value(alpha.sum(axis=-1)) - terms.sum(axis=-1)
        on_edge = (shares == 0).any(axis=-1)
        if on_edge.any():
            plain = inner(theta, np.log(shares), 1) - self.log_partition(theta)
            return np.where(on_edge, plain, result)
        return result

    def entropy(self, theta: Array) -> Array:
        alpha = theta + 1
        total = alpha.sum(axis=-1)
        shares = alpha / _total(alpha)
        parts = stirling.value(alpha) - theta * stirling.slope(alpha) + np.log(shares)
        whole = stirling.value(total) - (total - alpha.shape[-1]) * stirling.slope(total)
        return parts.sum(axis=-1) - whole

    def _shares(self, y: Array) -> Array:
        return y / _total(y)

    def fit(self, belief: Expectations) -> Params:
        def exact_mean(**params: Array) -> np.ndarray:
            alpha = self.natural(**params) + 1
            return alpha / _total(alpha)

        def exact_gap(**params: Array) -> np.ndarray:
            return burg(mean, exact_mean(**params)) + _gap(self.natural(**params) + 1)

        mean = belief.expect(self._shares, self, exact_mean)
        # log E[y] - E[log y], as a mean of non-negative terms.
        gap = belief.expect(lambda y: burg(mean, self._shares(y)), self, exact_gap)
        finite = (np.isfinite(gap) & (mean > 0)).all(axis=-1)
        self.require(finite, "it has mass at 0 or 1, so that the mean of log y is not finite")
        self.require((gap > 1e-30).any(axis=-1), "it has no spread")

        def value(alpha: np.ndarray) -> np.ndarray:
            terms = stirling.value(alpha) + alpha * (burg(alpha, _total(alpha) * mean) + gap)
            result = terms.sum(axis=-1) - stirling.value(alpha.sum(axis=-1))
            return np.where((alpha > 0).all(axis=-1), result, np.nan)

        def newton(alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            total = _total(alpha)
            # On paper the ratios average to 1. Their rounding error is taken out, since it would
            # drown the signal of size 1/total that sets the total.
            ratio = alpha / total / mean
            slope = np.log(ratio) - _total(mean * (ratio - 1)) + gap - _gap(alpha)
            # The Hessian is diag(ψ'(alpha)) - ψ'(total), which Sherman and Morrison invert.
            curvature, whole = stirling.curvature(alpha), stirling.curvature(total)
            inverse = alpha * (alpha / (alpha + curvature))
            slack = _total(inverse * curvature / alpha) - total * whole / (total + whole)
            step = -inverse * (slope + _total(inverse * slope) / slack)
            noise = 1e-13 * total / alpha.min(axis=-1, keepdims=True)
            return step, (np.abs(step) <= np.clip(noise, 1e-11, 1e-6) * alpha).all(axis=-1)

        start = mean * (mean.shape[-1] - 1) / (2 * _total(mean * gap))
        alpha, done = minimise(value, newton, start)
        self.require(done, "Newton's method did not converge on its expected log-proportions")
        return self.params(alpha + newton(alpha)[0] - 1)


class Beta(Dirichlet):
    """A proportion, with SciPy's parameters `a` and `b`. θ = (a - 1, b - 1).

    Examples:
        >>> import bregma as bg
        >>> bg.families.Beta().natural(a=2, b=5)
        array([1., 4.])
    """

    size = 2
    event_ndim = 0
    on_simplex = False
    domain = "a > 0 and b > 0"

    def natural(self, *, a: Array, b: Array) -> Array:  # type: ignore[override]
        return pack(lambda a, b: columns(a - 1, b - 1), a=a, b=b)

    def params(self, theta: Array) -> Params:
        return {"a": theta[..., 0] + 1, "b": theta[..., 1] + 1}

    def distribution(self, *, a: Array, b: Array) -> Any:  # type: ignore[override]
        return scipy.stats.beta(a, b)

    def _shares(self, y: Array) -> Array:
        return np.moveaxis(np.stack([y, 1 - y]), 0, -1)


def _break_stick(alpha: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Dirichlet outcomes: each share is a beta-distributed part of what earlier ones left."""
    later = np.cumsum(alpha[..., :0:-1], axis=-1)[..., ::-1]
    taken = special.betaincinv(alpha[..., :-1], later, special.ndtr(z))
    left = np.cumprod(special.betaincinv(later, alpha[..., :-1], special.ndtr(-z)), axis=-1)
    return np.concatenate([taken[..., :1], taken[..., 1:] * left[..., :-1], left[..., -1:]], -1)


def _total(x: Array) -> Array:
    return x.sum(axis=-1, keepdims=True)


def _gap(alpha: np.ndarray) -> np.ndarray:
    """log E[y] - E[log y] under a Dirichlet distribution."""
    return stirling.slope(_total(alpha)) - stirling.slope(alpha)
