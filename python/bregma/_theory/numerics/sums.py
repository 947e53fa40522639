"""Sums over weighted points: the step that every way of taking an expectation ends in."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from bregma._backends.slabs import SLAB

Function: TypeAlias = Callable[[np.ndarray], np.ndarray]
"""Takes points `(n, *batch, *event)` to values `(n, *batch, ...)`."""
Shape: TypeAlias = tuple[int, ...]
Ends: TypeAlias = tuple[Any, Any]

_MOST_NODES = 1 << 21


@dataclasses.dataclass(frozen=True)
class LogRatio:
    """`first - second`. Quadrature under the first density need not evaluate it twice."""

    first: Function
    second: Function

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.first(x) - self.second(x)


def aligned(x: np.ndarray, batch: Shape, event_ndim: int = 0) -> np.ndarray:
    """`(n, ...)` with axes of length 1 added after the first, to broadcast against `batch`."""
    return x.reshape(x.shape[:1] + (1,) * (len(batch) + 1 + event_ndim - x.ndim) + x.shape[1:])


def chunks(count: int, size: int) -> Iterator[slice]:
    """Slices of `count` points of `size` values each, that bound the memory in use."""
    step = max(1, SLAB // max(size, 1))
    return (slice(start, start + step) for start in range(0, count, step))


def weighted(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`weights * values` for values with further axes. A weight of 0 hides any value."""
    weights = weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))
    return np.where(weights == 0, 0.0, weights * values)


def not_converged(why: str) -> ValueError:
    return ValueError(
        f"an expectation under the belief did not converge, because {why}: pass samples of the "
        "belief or a beliefs.Grid instead"
    )


def sum_over_integers(
    log_mass: Function, function: Function, middle: np.ndarray, batch: Shape, ends: Ends
) -> np.ndarray:
    """`Σ mass(k) function(k)`, outward from `middle` in ever longer blocks.

    Past 2¹⁷ steps a block is sampled at the midpoints of 2¹⁵ equal runs, so heavy tails are
    followed to 2⁵² for a relative error of about 1e-9.
    """
    total, size, mass = np.zeros(()), np.zeros(()), np.zeros(batch)
    start, count, stride = 0, 32, 1
    while start < 2**52:
        offsets = start + stride // 2 + stride * np.arange(count, dtype=np.float64)
        offsets = aligned(np.concatenate([offsets, -1 - offsets]), batch)
        block, block_mass = np.zeros(()), np.zeros(())
        for part in chunks(len(offsets), math.prod(batch)):
            first = np.maximum(middle + offsets[part] - stride // 2, ends[0])
            last = np.minimum(middle + offsets[part] + stride // 2, ends[1])
            k = np.clip(np.floor((first + last) / 2), *ends)
            weights = np.maximum(last - first + 1, 0) * np.exp(log_mass(k))
            terms = weighted(weights, function(k))
            total, block = total + terms.sum(axis=0), block + np.abs(terms).sum(axis=0)
            block_mass = block_mass + weights.sum(axis=0)
        size, mass = size + block, mass + block_mass
        settled = ~np.isfinite(total) | (block <= 1e-12 * size)
        found = (block_mass <= 1e-12).all() and (np.abs(mass - 1) < 1e-6).all()
        if found and settled.all():
            return weighted(1 / mass, total)
        start += count * stride
        count, stride = (start, 1) if start < 1 << 17 else (1 << 15, (start >> 15) | 1)
    if (np.abs(mass - 1) > 1e-6).any():
        raise not_converged(f"its probabilities add up to {mass.min():.6g}")
    if ((block > 1e-6 * size) & (block < 1e-2 * size)).any():
        raise not_converged("its tail falls too slowly")
    return np.where(block < 1e-2 * size, weighted(1 / mass, total), total * np.inf)


def mean_over_normals(function: Function, dimensions: int) -> np.ndarray:
    """The mean of `function` of standard normal points `(n, dimensions)`.

    Rules of growing size are tried until two agree: Gauss-Hermite products up to 4 dimensions,
    to 1e-9 or at worst 1e-4, and scrambled Sobol points beyond, to at worst 1e-3.
    """
    previous = change = np.full((), np.inf)
    for nodes, weights in _hermite(dimensions) if dimensions <= 4 else _sobol(dimensions):
        total = size = np.zeros(())
        for part in chunks(len(nodes), 4 * dimensions):
            terms = weighted(weights[part], function(nodes[part]))
            total, size = total + terms.sum(axis=0), size + np.abs(terms).sum(axis=0)
        change = np.where(np.isfinite(total), np.abs(total - previous) / (size + 1e-3), 0.0)
        previous = total
        if (change <= (1e-9 if dimensions <= 4 else 1e-5)).all():
            break
    if (change > (1e-4 if dimensions <= 4 else 1e-3)).any():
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
    from scipy.stats import qmc

    for power in range(12, max(15, 24 - dimensions.bit_length()), 2):
        points = qmc.Sobol(dimensions, rng=power).random_base2(power)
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
