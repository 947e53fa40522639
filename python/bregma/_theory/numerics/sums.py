"""Sums over weighted points: the step that every way of taking an expectation ends in."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import scipy
from scipy import special

from bregma._backends.blocks import SLAB
from bregma._support.shapes import Shape, slices

Function: TypeAlias = Callable[[np.ndarray], np.ndarray]
"""Takes points `(n, *batch, *event)` to values `(n, *batch, ...)`."""
Ends: TypeAlias = tuple[Any, Any]

UNDERFLOW = -750.0
"""The logarithm of a number that rounds to 0."""
MASS_ERROR = 1e-6
"""By how much the total probability may miss 1."""

_MOST_NODES = 1 << 21
_TINY_WEIGHT = 1e-30
_SETTLED = 1e-12  # the share of a sum that further terms must stay below
_SLOW_TAIL, _FLAT_TAIL = 1e-6, 1e-2  # the last block's share of a sum that is unsure, or diverges


@dataclasses.dataclass(frozen=True)
class LogRatio:
    """`first - second`, to be averaged under the first density, which may then be passed in."""

    first: Function
    second: Callable[[np.ndarray, np.ndarray], Any]
    """Also takes where the first density has weight, which is where its value is wanted."""

    def __call__(self, x: np.ndarray, first: np.ndarray | None = None) -> np.ndarray:
        first = self.first(x) if first is None else first
        return first - self.second(x, first > UNDERFLOW)


class Breakdowns:
    """Tells a formula that breaks down where it no longer matters from one that spoils a sum.

    Far out in a tail a log-density may underflow or overflow. Such a term is left out if its weight
    is negligible even beside the largest value that the formula has given.
    """

    def __init__(self) -> None:
        self._weight = self._largest = np.zeros(())

    def without(self, broken: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`weighted(weights, values)`, but 0 for the `broken` values of a tiny weight."""
        weights = weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))
        seen = np.where(np.isfinite(values) & (weights > 0), np.abs(values), 0.0)
        self._largest = np.maximum(self._largest, seen.max(axis=0))
        if broken.any():
            dropped = broken & (weights < _TINY_WEIGHT)
            self._weight = np.maximum(self._weight, np.where(dropped, weights, 0.0).max(axis=0))
            weights = np.where(dropped, 0.0, weights)
        return weighted(weights, values)

    def verdict(self, size: np.ndarray) -> np.ndarray:
        """0, or NaN where what was left out could matter to a sum of terms of this size."""
        return np.where(self._weight * self._largest > _SETTLED * size + _TINY_WEIGHT, np.nan, 0.0)


def aligned(x: np.ndarray, batch: Shape, event_ndim: int = 0) -> np.ndarray:
    """`(n, ...)` with axes of length 1 added after the first, to broadcast against `batch`."""
    return x.reshape(x.shape[:1] + (1,) * (len(batch) + 1 + event_ndim - x.ndim) + x.shape[1:])


def chunks(count: int, size: int) -> Iterator[slice]:
    """Slices of `count` points of `size` values each, that bound the memory in use."""
    return (part for [part] in slices((count,), SLAB // max(size, 1)))


def weighted(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`weights * values` for values with further axes. A weight of 0 hides any value."""
    weights = weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))
    return np.where(weights == 0, 0.0, weights * values)


def highest(points: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """The first of the points on axis 0 that has the greatest height."""
    return np.take_along_axis(points, heights.argmax(axis=0)[None], 0)[0]


def not_converged(why: str) -> ValueError:
    return ValueError(
        f"an expectation under the belief did not converge, because {why}: pass samples of the "
        "belief or a beliefs.Grid instead"
    )


def sum_over_integers(
    log_mass: Function, function: Function, middle: np.ndarray, batch: Shape, ends: Ends
) -> np.ndarray:
    """`Σ mass(k) function(k)`, in whole steps from the atom `middle`, in ever longer blocks.

    Past 2¹⁷ steps a block is sampled at the midpoints of 2¹⁵ equal runs, so heavy tails are
    followed to 2⁵² for a relative error of about 1e-9.
    """
    total, size, mass = np.zeros(()), np.zeros(()), np.zeros(batch)
    start, count, stride, breakdowns = 0, 32, 1, Breakdowns()
    low, high = (np.round(end - middle) for end in ends)
    while start < 2**52:
        offsets = start + stride // 2 + stride * np.arange(count, dtype=np.float64)
        offsets = aligned(np.concatenate([offsets, -1 - offsets]), batch)
        block, block_mass = np.zeros(()), np.zeros(())
        for part in chunks(len(offsets), math.prod(batch)):
            first = np.maximum(offsets[part] - stride // 2, low)
            last = np.minimum(offsets[part] + stride // 2, high)
            k = middle + np.clip(np.floor((first + last) / 2), low, high)
            weights = np.maximum(last - first + 1, 0) * np.exp(log_mass(k))
            values = function(k)
            terms = breakdowns.without(np.isnan(values), weights, values)
            total, block = total + terms.sum(axis=0), block + np.abs(terms).sum(axis=0)
            block_mass = block_mass + weights.sum(axis=0)
        size, mass = size + block, mass + block_mass
        settled = ~np.isfinite(total) | (block <= _SETTLED * size)
        found = (block_mass <= _SETTLED).all() and (np.abs(mass - 1) < MASS_ERROR).all()
        if (found and settled.all()) or np.isnan(total).all():
            return weighted(1 / mass, total) + breakdowns.verdict(size)
        start += count * stride
        count, stride = (start, 1) if start < 1 << 17 else (1 << 15, (start >> 15) | 1)
    if (np.abs(mass - 1) > MASS_ERROR).any():
        raise not_converged(f"its probabilities add up to {mass.min():.6g}")
    if ((block > _SLOW_TAIL * size) & (block < _FLAT_TAIL * size)).any():
        raise not_converged("its tail falls too slowly")
    total = total + breakdowns.verdict(size)
    return np.where(block < _FLAT_TAIL * size, weighted(1 / mass, total), total * np.inf)


def mean_over_normals(function: Function, dimensions: int) -> np.ndarray:
    """The mean of `function` of standard normal points `(n, dimensions)`.

    Rules of growing size are tried until two agree: Gauss-Hermite products up to 4 dimensions,
    to 1e-9 or at worst 1e-4, and scrambled Sobol points beyond, to at worst 1e-3.
    """
    rules, aim, accepted = (_hermite, 1e-9, 1e-4) if dimensions <= 4 else (_sobol, 1e-5, 1e-3)
    previous = change = np.full((), np.inf)
    for nodes, weights in rules(dimensions):
        total = size = np.zeros(())
        for part in chunks(len(nodes), 4 * dimensions):
            terms = weighted(weights[part], function(nodes[part]))
            total, size = total + terms.sum(axis=0), size + np.abs(terms).sum(axis=0)
        change = np.where(np.isfinite(total), np.abs(total - previous) / (size + 1e-3), 0.0)
        previous = total
        if (change <= aim).all():
            break
    if (change > accepted).any():
        raise not_converged(f"{dimensions} dimensions leave a relative error of {change.max():.1g}")
    return previous


def _hermite(dimensions: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for order in (2**power for power in itertools.count(3)):
        if order**dimensions > _MOST_NODES or order > 2048:
            return
        nodes, weights = special.roots_hermitenorm(order)
        nodes, weights = nodes[np.abs(nodes) < 8], weights[np.abs(nodes) < 8] / weights.sum()
        index = np.indices((len(nodes),) * dimensions).reshape(dimensions, -1).T
        yield nodes[index], weights[index].prod(axis=-1)


def _sobol(dimensions: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for power in range(12, max(15, 24 - dimensions.bit_length()), 2):
        points = scipy.stats.qmc.Sobol(dimensions, rng=power).random_base2(power)
        yield special.ndtri(points + 2.0**-31), np.full(len(points), 1 / len(points))


def weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For sorted values on axis 0. An even split gives the midpoint, as `np.median` does."""
    below, above = weights.cumsum(axis=0), weights[::-1].cumsum(axis=0)[::-1]
    # Equal weights give equal sums from both ends, however they round.
    slack = 4 * np.finfo(np.float64).eps
    low = (below[:-1] < above[1:] - slack).sum(axis=0)
    high = (below[:-1] <= above[1:] + slack).sum(axis=0)
    values = np.broadcast_to(values, weights.shape)
    first, second = (np.take_along_axis(values, np.asarray(i)[None], 0)[0] for i in (low, high))
    return first / 2 + second / 2
