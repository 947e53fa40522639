"""Normal distributions of one variable."""

import math
from typing import Any

import numpy as np
import scipy

from bregma._boundary.native import Array
from bregma._theory.numerics.remainders import burg

from .base import Expectations, Family, Params
from .packing import columns, pack

LOG_2PI = math.log(2 * math.pi)


class Normal(Family):
    """Normal distributions: `Normal()` with `mean` and `variance`, or `Normal(sigma=...)`.

    With both unknown, θ = (mean/variance, -1/(2 variance)) and T(y) = (y, y²). With a known
    `sigma`, θ = mean/sigma and T(y) = y/sigma, and the only usual parameter is `mean`.

    Examples:
        >>> import bregma as bg
        >>> bg.families.Normal().natural(mean=3, variance=2)
        array([ 1.5 , -0.25])
        >>> bg.families.Normal(sigma=2).natural(mean=[1, 3])
        array([0.5, 1.5])
    """

    size = 2
    domain = "a finite mean and variance > 0"
    location = "mean"
    sigma: Any = None

    def __init__(self, sigma: float | None = None) -> None:
        if sigma is not None:
            if np.ndim(sigma) or not 0 < sigma < math.inf:
                raise ValueError(f"expected sigma to be one positive, finite number, got {sigma!r}")
            self.sigma = float(sigma)

    @property
    def parameter_ndim(self) -> int:  # type: ignore[override]
        return 0 if self.sigma else 1

    def statistic(self, y: Array) -> Array:
        return y / self.sigma if self.sigma else columns(y, y * y)

    def log_partition(self, theta: Array) -> Array:
        if self.sigma:
            return 0.5 * theta * theta
        return -(theta[..., 0] ** 2) / (4 * theta[..., 1]) - 0.5 * np.log(-2 * theta[..., 1])

    def gradient(self, theta: Array) -> Array:
        if self.sigma:
            return theta
        mean, variance = self.params(theta).values()
        return columns(mean, mean * mean + variance)

    def log_base(self, y: Array) -> Array:
        return self.log_likelihood(0.0, y) if self.sigma else -0.5 * LOG_2PI

    def in_domain(self, x: Array) -> Array:
        return np.isfinite(x) if self.sigma else x[..., 1] < 0

    def natural(self, *, mean: Array, variance: Array = None) -> Array:
        if (variance is None) != bool(self.sigma):
            raise TypeError("expected mean= and variance=, or only mean= for Normal(sigma=...)")
        if self.sigma:
            return pack(lambda m: m / self.sigma, mean=mean)
        return pack(lambda m, v: columns(m / v, -0.5 / v), mean=mean, variance=variance)

    def params(self, theta: Array) -> Params:
        if self.sigma:
            return {"mean": theta * self.sigma}
        variance = -0.5 / theta[..., 1]
        return {"mean": theta[..., 0] * variance, "variance": variance}

    def distribution(self, *, mean: Array, variance: Array = None) -> Any:
        return scipy.stats.norm(mean, self.sigma or np.sqrt(variance))

    def divergence(self, x: Array, y: Array) -> Array:
        if self.sigma:
            return 0.5 * (y - x) ** 2
        return normal_divergence(x[..., 0], x[..., 1], y[..., 0], y[..., 1])

    def log_likelihood(self, theta: Array, y: Array) -> Array:
        if self.sigma:
            return -0.5 * (y / self.sigma - theta) ** 2 - (0.5 * LOG_2PI + math.log(self.sigma))
        return normal_log_likelihood(theta[..., 0], theta[..., 1], y)

    def entropy(self, theta: Array) -> Array:
        if self.sigma:
            return np.full_like(theta, 0.5 * (1 + LOG_2PI) + math.log(self.sigma))
        return 0.5 * (1 + LOG_2PI - np.log(-2 * theta[..., 1]))

    def fit(self, belief: Expectations) -> Params:
        if not self.sigma:
            return fit_moments(self, belief)
        mean, variance = belief.moments()
        self.require(np.isfinite(mean + variance), "its mean or variance is not finite")
        return {"mean": mean}


def normal_divergence(a: Array, b: Array, other_a: Array, other_b: Array) -> Array:
    """KL between normals with natural parameters (a, b) and (other_a, other_b).

    The means are never subtracted: `gap`, their difference times the second precision, comes from
    differences of the stored numbers, which are exact for close members.
    """
    gap = (other_a - a) - (other_b - b) * (a / b)
    return 0.5 * burg(b, other_b) - 0.25 * gap * (gap / other_b)


def normal_log_likelihood(a: Array, b: Array, y: Array) -> Array:
    """The log-density at `y` of the normal with natural parameters (a, b)."""
    return 0.25 * b * (a / b + 2 * y) ** 2 + 0.5 * np.log(b * (-1 / math.pi))


def fit_moments(family: Family, belief: Expectations) -> Params:
    mean, variance = belief.moments()
    if variance.size and not 0 < variance.min() <= variance.max() < np.inf:
        family.require(np.isfinite(variance), "its variance is not finite")
        family.require(variance > 0, "it has no spread")
    return {"mean": mean, "variance": variance}
