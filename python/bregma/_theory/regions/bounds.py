"""How far a region reaches along one coordinate."""

import numpy as np

from bregma._boundary.libraries import Array
from bregma._theory.generators.convex import Generator
from bregma._theory.generators.named import Softplus
from bregma._theory.slabs import kernel

_SATURATED = 700.0  # a logit whose probability is as good as 0 or 1, with exp still finite


def probability_bounds(center: Array, radius: Array) -> tuple[Array, Array]:
    """The least and greatest p_k with KL(softmax(center)‖p) <= radius, for `(n, classes)`.

    The other classes keep their proportions at the extreme, so each bound solves a binary problem.
    """
    log_p = kernel(center[None], "arithmetic")
    top = np.arange(center.shape[-1], like=center) == log_p.argmax(axis=-1)[:, None]
    others = kernel(np.where(top, -np.inf, log_p)[None], "logsumexp")[:, None]
    odds = log_p - np.where(top, others, np.log1p(-np.exp(log_p)))
    odds = np.clip(odds, -_SATURATED, _SATURATED)
    ends = []
    for sign in (-1, 1):
        end = sign * _highest_logit(sign * odds, radius)
        end = np.where(end <= -_SATURATED, 0.0, _sigmoid(end))
        ends.append(np.where(radius == np.inf, (1 + sign) / 2, end))
    return ends[0], ends[1]


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _highest_logit(x: Array, radius: Array) -> Array:
    """The y above x at binary divergence `radius`, by Newton's method from above.

    The divergence is convex in y, so no step overshoots. Three lower bounds on it give starts, of
    which one is close whether the radius is tiny or huge and the class rare or certain.
    """
    p, q = _sigmoid(x), _sigmoid(-x)
    entropy = p * np.logaddexp(0.0, -x) + q * np.logaddexp(0.0, x)
    y = np.minimum((radius + entropy) / q, _SATURATED + 50)
    for rise in (
        radius + np.sqrt(radius) * np.sqrt(radius + 2 * p),
        np.sqrt(2 * q) * np.sqrt(radius),
    ):
        y = np.fmin(y, x + np.log1p(rise / p) - np.log1p(-rise / q))
    for _ in range(30):
        slope = -_sigmoid(y) * q * np.expm1(x - y)
        step = (Softplus().divergence(x, y) - radius) / slope
        step = np.where((step > 1e-15 * (1 + np.abs(y))) & (slope > 0), step, 0.0)
        if not step.any():
            break
        y = y - step
    return np.where(np.isnan(x + radius), np.nan, y)


def parameter_bounds(generator: Generator, center: Array, radius: Array) -> tuple[Array, Array]:
    """The ends of the interval around each scalar `center`, by bisection."""

    def within(distance: Array, sign: int) -> Array:
        y = center + sign * distance
        inside = np.isfinite(y) & generator.in_domain(y)
        return inside & (generator.divergence(center, np.where(inside, y, center)) <= radius)

    ends = []
    for sign in (-1, 1):
        # Positive floats are ordered as their bits are, so 63 halvings reach the last digit.
        low = np.zeros_like(center, np.int64)
        high = np.full_like(center, np.inf).view(np.int64)
        for _ in range(63):
            middle = low + (high - low) // 2
            inside = within(middle.view(np.float64), sign)
            low, high = np.where(inside, middle, low), np.where(inside, high, middle)
        ends.append(center + sign * low.view(np.float64))
    return ends[0], ends[1]
