"""The Bregman Information of one slab of points, for any generator."""

import numpy as np

from bregma._boundary.native import Array
from bregma._theory.slabs import average, mean_of

from .convex import Generator

_CLOSE = 2.0**30  # the centre's rounding error matters to members within so many times that error
_STRETCH = 2.0**20
_SHORT_STEP = 1e-3  # relative to the centre


def information_and_center(
    generator: Generator, x: Array, weights: Array = None, jackknife: bool = False
) -> tuple[Array, Array]:
    """The Bregman Information of a slab `(members, n, ...)`, and its centre."""
    center, rounding = mean_of(x, weights)
    result = average(generator.divergence(center, x), weights)
    close = np.abs(x[0] - center) < _CLOSE * np.abs(rounding)
    close = close.any(axis=-1) if generator.parameter_ndim else close
    if close.any():
        # The result is too large by the divergence between the rounded and the exact centre. Floats
        # cannot hold that step, so take a longer one: the divergence grows with its square.
        start, step = center[close], rounding[close] * _STRETCH
        excess = generator.along(start, start + step, step) / _STRETCH**2
        result[close] = np.maximum(result[close] - np.where(np.isfinite(excess), excess, 0.0), 0.0)
    if jackknife:
        # M BI - (M - 1) mean BI_-i, rearranged by the law of total variance into positive terms.
        count = len(x)
        step = ((center - x) + rounding) / (count - 1)
        others = np.where(np.abs(step) < _SHORT_STEP * np.abs(center), center + step, _others(x))
        result = result + (count - 1) * average(generator.along(center, others, step))
    return result, center


def _others(x: Array) -> Array:
    """For each member the mean of the others. Subtracting a huge member would lose their digits."""
    shares = x / (len(x) - 1)
    means = np.zeros_like(x)
    means[1:] += np.cumsum(shares[:-1], axis=0)
    means[:-1] += np.cumsum(shares[:0:-1], axis=0)[::-1]
    return means
