"""Families of positive numbers."""

from typing import Any

import numpy as np
import scipy
from scipy import special

from bregma._boundary.native import Array
from bregma._theory.numerics import stirling
from bregma._theory.numerics.remainders import burg
from bregma._theory.numerics.solvers import root_from_above

from .base import Expectations, Family, Params, Support
from .packing import columns, pack


class Exponential(Family):
    """Waiting times. θ is minus the usual parameter `rate`.

    Examples:
        >>> import bregma as bg
        >>> print(bg.approximate([1.0, 3.0], bg.families.Exponential()).params["rate"])
        0.5
    """

    support = Support(0, np.inf)
    domain = "rate > 0"

    def statistic(self, y: Array) -> Array:
        return y

    def log_partition(self, theta: Array) -> Array:
        return -np.log(-theta)

    def gradient(self, theta: Array) -> Array:
        return -1 / theta

    def natural(self, *, rate: Array) -> Array:
        return pack(np.negative, rate=rate)

    def params(self, theta: Array) -> Params:
        return {"rate": -theta}

    def distribution(self, *, rate: Array) -> Any:
        return scipy.stats.expon(scale=1 / rate)

    def divergence(self, x: Array, y: Array) -> Array:
        return burg(x, y)

    def fit(self, belief: Expectations) -> Params:
        return {"rate": 1 / _positive_mean(self, belief)}


class Gamma(Family):
    """Gamma distributions, with `shape` and `scale`. θ = (shape - 1, -1/scale), T(y) = (log y, y).

    Examples:
        >>> import bregma as bg
        >>> bg.families.Gamma().natural(shape=3, scale=2)
        array([ 2. , -0.5])
    """

    parameter_ndim = 1
    size = 2
    support = Support(0, np.inf)
    domain = "shape > 0 and scale > 0"

    def statistic(self, y: Array) -> Array:
        return columns(np.log(y), y)

    def log_partition(self, theta: Array) -> Array:
        shape, scale = self.params(theta).values()
        return special.gammaln(shape) + shape * np.log(scale)

    def gradient(self, theta: Array) -> Array:
        shape, scale = self.params(theta).values()
        return columns(special.psi(shape) + np.log(scale), shape * scale)

    def in_domain(self, x: Array) -> Array:
        return (x[..., 0] > -1) & (x[..., 1] < 0)

    def natural(self, *, shape: Array, scale: Array) -> Array:
        return pack(lambda shape, scale: columns(shape - 1, -1 / scale), shape=shape, scale=scale)

    def params(self, theta: Array) -> Params:
        return {"shape": theta[..., 0] + 1, "scale": -1 / theta[..., 1]}

    def distribution(self, *, shape: Array, scale: Array) -> Any:
        return scipy.stats.gamma(shape, scale=scale)

    def divergence(self, x: Array, y: Array) -> Array:
        first, second, step = x[..., 0] + 1, y[..., 0] + 1, y - x
        # The second shape, against what it would be if the two means were equal.
        rate_step = first * step[..., 1] / x[..., 1]
        means = burg(second, first * (y[..., 1] / x[..., 1]), rate_step - step[..., 0])
        return stirling.divergence(first, second, step[..., 0]) + second * means

    def log_likelihood(self, theta: Array, y: Array) -> Array:
        shape, rate = theta[..., 0] + 1, -theta[..., 1]
        result = -shape * burg(shape, rate * y) - stirling.value(shape) - np.log(y)
        at_zero = np.where(shape == 1, np.log(rate), (1 - shape) * np.inf)
        return np.where(y == 0, at_zero, result)

    def entropy(self, theta: Array) -> Array:
        shape, scale = self.params(theta).values()
        return stirling.value(shape) - (shape - 1) * stirling.slope(shape) + np.log(shape * scale)

    def fit(self, belief: Expectations) -> Params:
        mean = _positive_mean(self, belief)
        # log E[y] - E[log y], as a mean of non-negative terms.
        gap = belief.expect(
            lambda y: burg(mean, y),
            self,
            lambda shape, scale: burg(mean, shape * scale) - stirling.slope(shape),
        )
        self.require(np.isfinite(gap), "it has mass at 0, so that the mean of log y is not finite")
        self.require(gap > 0, "it has no spread")
        # Solve log a - ψ(a) = gap. The left side is convex and nearly linear in 1/a, and lies
        # above 1/(2a), so Newton's method descends on the root from there and cannot overshoot.
        slope, curvature = stirling.slope, stirling.curvature
        inverse = root_from_above(lambda t: -(gap + slope(1 / t)) / curvature(1 / t), 2 * gap)
        return {"shape": 1 / inverse, "scale": mean * inverse}


def _positive_mean(family: Family, belief: Expectations) -> np.ndarray:
    mean = belief.mean()
    family.require(np.isfinite(mean), "its mean is not finite")
    family.require(mean > 0, "all of its mass is at 0")
    return mean
