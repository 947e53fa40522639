"""Bregman divergences of exp, -log and x log x, elementwise and free of cancellation.

Each is what remains of a Taylor series after its linear term. The plain formula loses a factor
2/u of its precision at a relative step u, so below `_CLOSE` the series itself takes over, and the
relative error stays under 1e-12 throughout. `step` is `y - x`, for callers who know it better
than the rounded `x` and `y` do.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from bregma._boundary.native import Array

Map: TypeAlias = Callable[[Array], Array]

_CLOSE = 1e-3
_EXP = (1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720)
_LOG = (1 / 2, -1 / 3, 1 / 4, -1 / 5, 1 / 6)
_X_LOG_X = (1 / 2, -1 / 6, 1 / 12, -1 / 20, 1 / 30)


def polynomial(u: Array, coefficients: Sequence[float]) -> Array:
    """Horner's rule, lowest power first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * u + coefficient
    return total


def exp_remainder(h: Array) -> Array:
    """`exp(h) - 1 - h`."""
    return np.where(np.abs(h) < _CLOSE, h * h * polynomial(h, _EXP), np.expm1(h) - h)


def exponential(x: Array, y: Array) -> Array:
    """`exp(y) - exp(x) (1 + y - x)`, where either may be `-inf`."""
    h = y - x
    result = np.where(h > 1, np.exp(y) - np.exp(x) * (1 + h), np.exp(x) * exp_remainder(h))
    return np.where(x == -np.inf, np.exp(y), np.where(y == -np.inf, -h, result))


def burg(x: Array, y: Array, step: Array = None) -> Array:
    """`y/x - 1 - log(y/x)` for `x` and `y` of one sign."""
    ratio = y / x
    if not np.ndim(ratio):
        return burg(np.atleast_1d(x), y, step)[0]
    result = ratio - 1
    result -= np.log(ratio)
    close = np.unravel_index(np.flatnonzero(result < _CLOSE**2 / 2), result.shape)  # few, as a rule
    if len(close[0]):
        start, end = (np.broadcast_to(each, result.shape)[close] for each in (x, y))
        u = (end - start if step is None else np.broadcast_to(step, result.shape)[close]) / start
        result[close] = u * u * polynomial(u, _LOG)
    if result.size and not result.max() < 700:  # the ratio may have left the range of float64
        far = np.where(np.isinf(ratio), np.inf, ratio - 1 - np.log(abs(y)) + np.log(abs(x)))
        result = np.where(result < 700, result, np.where(x == y, 0.0, far))
    return result


def negative_entropy(x: Array, y: Array, step: Array) -> Array:
    """`y log(y/x) - y + x` for `x, y >= 0`."""
    u = step / x
    log_ratio = np.log(y / x)
    log_ratio = np.where(np.abs(log_ratio) < 700, log_ratio, np.log(y) - np.log(x))
    close = step * u * polynomial(u, _X_LOG_X)
    far = y * log_ratio - (y / x - 1) * x  # both terms from one rounded ratio, whose error cancels
    far = np.where(np.abs(u) < 1e300, far, y * (log_ratio - 1))
    return np.where(y == 0, x, np.where(np.abs(u) < _CLOSE, close, far))


def inner(a: Array, b: Array, ndim: int) -> Array:
    """`<a, b>`, where 0 times an infinity is 0."""
    product = np.where((a == 0) | (b == 0), 0.0, a * b)
    return product.sum(axis=-1) if ndim else product
