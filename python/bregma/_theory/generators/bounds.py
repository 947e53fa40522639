"""How far a region reaches along one coordinate."""

import numpy as np

from bregma._backends.dispatch import kernel
from bregma._boundary.native import Array
from bregma._theory.generators.convex import Generator
from bregma._theory.generators.named import Softplus
from bregma._theory.numerics.solvers import boundary, root_from_above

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

    def newton_step(y: Array) -> Array:
        slope = -_sigmoid(y) * q * np.expm1(x - y)
        return np.where(slope > 0, (Softplus().divergence(x, y) - radius) / slope, 0.0)

    y = root_from_above(newton_step, y, scale=1)
    return np.where(np.isnan(x + radius), np.nan, y)


def parameter_bounds(generator: Generator, center: Array, radius: Array) -> tuple[Array, Array]:
    """The ends of the interval around each scalar `center`, by bisection."""

    def end(sign: int) -> Array:
        def within(distance: Array) -> Array:
            y = center + sign * distance
            inside = np.isfinite(y) & generator.in_domain(y)
            return inside & (generator.divergence(center, np.where(inside, y, center)) <= radius)

        return center + sign * boundary(within, np.zeros_like(center), np.inf)[0]

    return end(-1), end(1)
