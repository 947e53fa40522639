"""Normal distributions of several variables."""

import math
from typing import Any, Literal

import numpy as np
import scipy

from bregma._boundary.native import Array, is_lazy
from bregma._theory.numerics.remainders import burg

from .base import Expectations, Family, Params, VectorOutcomes
from .normal import LOG_2PI, fit_moments, normal_divergence, normal_log_likelihood
from .packing import pack


class MultivariateNormal(Family):
    """Normal distributions of d variables, with a `"full"` or `"diagonal"` covariance.

    For a precision matrix Λ, θ is Λ mean followed by -Λ/2: all d² entries of it row by row, or its
    diagonal. The usual parameters are `mean` `(..., d)` and `covariance` `(..., d, d)`, or for the
    diagonal family `variance` `(..., d)`.

    Examples:
        >>> import bregma as bg
        >>> bg.families.MultivariateNormal("diagonal").natural(mean=[1, 2], variance=[1, 4])
        array([ 1.   ,  0.5  , -0.5  , -0.125])
    """

    parameter_ndim = 1
    event_ndim = 1
    domain = "variance > 0 in every direction (a positive definite covariance)"
    location = "mean"

    def __init__(self, covariance: Literal["full", "diagonal"] = "full") -> None:
        if str(covariance) not in ("full", "diagonal"):
            raise ValueError(f'expected covariance="full" or "diagonal", got {covariance!r}')
        self.covariance = covariance

    @property
    def _is_diagonal(self) -> bool:
        return self.covariance == "diagonal"

    def event_shape(self, size: int) -> tuple[int]:
        d = size // 2 if self._is_diagonal else math.isqrt(size)
        if d + (d if self._is_diagonal else d * d) != size:
            count = "an even number of" if self._is_diagonal else "d + d²"
            raise ValueError(
                f"expected {count} natural parameters of {self!r} along the last axis, got {size}: "
                "pack the usual parameters with the family's natural()"
            )
        return (d,)

    def statistic(self, y: Array) -> Array:
        if self._is_diagonal:
            return np.concatenate([y, y * y], axis=-1)
        return _join(y, y[..., :, None] * y[..., None, :])

    def log_partition(self, theta: Array) -> Array:
        origin = np.zeros_like(self._split(theta)[0])  # where the statistic is 0
        return self.log_base(origin) - self.log_likelihood(theta, origin)

    def gradient(self, theta: Array) -> Array:
        mean, covariance = self.params(theta).values()
        if self._is_diagonal:
            return np.concatenate([mean, mean * mean + covariance], axis=-1)
        return _join(mean, covariance + mean[..., :, None] * mean[..., None, :])

    def log_base(self, y: Array) -> Array:
        return -0.5 * LOG_2PI * y.shape[-1]

    def in_domain(self, x: Array) -> Array:
        if self._is_diagonal:
            return (self._split(x)[1] < 0).all(axis=-1)
        return _positive_definite(self._split(x)[1])

    def natural(self, *, mean: Array, covariance: Array = None, variance: Array = None) -> Array:
        if (variance is not None, covariance is None) != (self._is_diagonal,) * 2:
            wanted = "variance=, each (..., d)," if self._is_diagonal else "covariance="
            raise TypeError(f"expected mean= and {wanted} for {self!r}")
        if self._is_diagonal:
            return pack(
                lambda m, v: np.concatenate(np.broadcast_arrays(m / v, -0.5 / v), axis=-1),
                mean=mean,
                variance=variance,
            )
        return pack(_from_covariance, mean=mean, covariance=covariance)

    def params(self, theta: Array) -> Params:
        if self._is_diagonal:
            a, b = self._split(theta)
            return {"mean": -0.5 * a / b, "variance": -0.5 / b}
        shift, precision = self._split(theta)
        return {"mean": _solve(precision, shift), "covariance": np.linalg.inv(precision)}

    def distribution(self, *, mean: Array, covariance: Array = None, variance: Array = None) -> Any:
        self._require_one(mean)
        matrix = np.diag(variance) if covariance is None else covariance
        # Given a matrix, SciPy calls variables of very different scales singular.
        factor = scipy.stats.Covariance.from_cholesky(np.linalg.cholesky(matrix))
        return scipy.stats.multivariate_normal(mean, factor)

    def vector_outcomes(self, params: Params) -> VectorOutcomes:
        mean, size = params["mean"], params["mean"].shape[-1]
        matrix = params.get("covariance")
        matrix = params["variance"][..., None] * np.eye(size) if matrix is None else matrix

        def from_normals(z: np.ndarray) -> np.ndarray:
            return mean + (np.linalg.cholesky(matrix) @ z[..., None])[..., 0]

        return VectorOutcomes(mean, matrix, mean, mean, size, from_normals)

    def divergence(self, x: Array, y: Array) -> Array:
        if self._is_diagonal:
            return normal_divergence(*self._split(x), *self._split(y)).sum(axis=-1)
        (shift, first), (_, second) = self._split(x), self._split(y)
        shift_step, step = self._split(y - x)
        gap = shift_step - (step @ _solve(first, shift)[..., None])[..., 0]
        whiten = np.linalg.inv(np.linalg.cholesky(first))
        # Eigenvalues of the whitened step serve close matrices; far ones need the factors' ratio.
        steps = np.linalg.eigvalsh(whiten @ step @ whiten.swapaxes(-1, -2))
        close = burg(np.ones_like(steps), 1 + steps, steps).sum(axis=-1)
        squares = (whiten @ np.linalg.cholesky(second)) ** 2
        far = burg(np.ones_like(steps), _diagonal(squares)).sum(axis=-1)
        far = far + np.tril(squares, -1).sum(axis=(-2, -1))
        return 0.5 * (np.where(far < 0.01, close, far) + (gap * _solve(second, gap)).sum(axis=-1))

    def log_likelihood(self, theta: Array, y: Array) -> Array:
        if self._is_diagonal:
            return normal_log_likelihood(*self._split(theta), y).sum(axis=-1)
        shift, precision = self._split(theta)
        offset = y - _solve(precision, shift)
        distance = (offset * (precision @ offset[..., None])[..., 0]).sum(axis=-1)
        return 0.5 * (np.linalg.slogdet(precision)[1] - distance) + self.log_base(y)

    def entropy(self, theta: Array) -> Array:
        if self._is_diagonal:
            return 0.5 * (1 + LOG_2PI - np.log(-2 * self._split(theta)[1])).sum(axis=-1)
        shift, precision = self._split(theta)
        return 0.5 * (shift.shape[-1] * (1 + LOG_2PI) - np.linalg.slogdet(precision)[1])

    def fit(self, belief: Expectations) -> Params:
        if self._is_diagonal:
            return fit_moments(self, belief)
        covariance = belief.covariance()
        self.require(np.isfinite(covariance).all(axis=(-2, -1)), "its covariance is not finite")
        self.require(
            _positive_definite(covariance, 1e-14),
            "its covariance is singular, as it is with fewer than d + 1 samples",
        )
        return {"mean": belief.mean(), "covariance": covariance}

    def _split(self, theta: Array) -> tuple[Array, Array]:
        """Λ mean, and Λ itself or, for the diagonal family, the diagonal of -Λ/2."""
        (d,) = self.event_shape(theta.shape[-1])
        if self._is_diagonal:
            return theta[..., :d], theta[..., d:]
        half = theta[..., d:].reshape(*theta.shape[:-1], d, d)
        return theta[..., :d], -(half + half.swapaxes(-1, -2))


def _from_covariance(mean: Array, covariance: Array) -> Array:
    if not mean.ndim or covariance.shape[-2:] != 2 * mean.shape[-1:]:
        raise ValueError(
            f"expected mean (..., d) and covariance (..., d, d), got {mean.shape} and "
            f"{covariance.shape}"
        )
    if is_lazy(covariance):
        whole = covariance.rechunk({-2: -1, -1: -1})
        precision = whole.map_blocks(_precision, dtype=np.float64)
    else:
        precision = _precision(covariance)
    return _join((precision * mean[..., None, :]).sum(axis=-1), -0.5 * precision)


def _precision(covariance: Array) -> Array:
    missing = np.isnan(covariance).any(axis=(-2, -1), keepdims=True)
    identity = np.asarray(np.eye(covariance.shape[-1]), like=covariance)
    matrix = np.where(missing, identity, covariance)
    scale = np.sqrt(np.abs(_diagonal(matrix)))
    skew = np.abs(matrix - matrix.swapaxes(-1, -2)) > 1e-5 * scale[..., None] * scale[..., None, :]
    if skew.any() or not _positive_definite(matrix).all():
        raise ValueError("expected covariance to be symmetric and positive definite")
    return np.where(missing, np.nan, np.linalg.inv(matrix))


def _positive_definite(matrix: Array, margin: float = 1e-15) -> Array:
    diagonal = _diagonal(matrix)
    usable = (diagonal > 0).all(axis=-1) & np.isfinite(matrix).all(axis=(-2, -1))
    scale = np.sqrt(np.where(usable[..., None], diagonal, 1.0))
    correlation = np.where(usable[..., None, None], matrix, 0.0)
    correlation = correlation / scale[..., None] / scale[..., None, :]
    return np.linalg.eigvalsh(correlation)[..., 0] > margin * matrix.shape[-1]


def _diagonal(matrix: Array) -> Array:
    return matrix.diagonal(axis1=-2, axis2=-1)


def _solve(matrix: Array, vector: Array) -> Array:
    return np.linalg.solve(matrix, vector[..., None])[..., 0]


def _join(vector: Array, matrix: Array) -> Array:
    flat = matrix.reshape(*matrix.shape[:-2], matrix.shape[-1] ** 2)
    return np.concatenate([vector, np.broadcast_to(flat, (*vector.shape[:-1], flat.shape[-1]))], -1)
