"""Beliefs that are tabulated at finitely many points."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from bregma._boundary.description import SUM_TOLERANCE
from bregma._boundary.native import Array
from bregma._support.shapes import Shape
from bregma._theory.families.base import Support
from bregma._theory.families.discrete import lookup
from bregma._theory.numerics.sums import Function, aligned, chunks, weighted, weighted_median

from .base import Belief, as_floats, on_host


class _Table(Belief):
    """Probabilities `(*batch, n)` at increasing points `(n,)`."""

    points: np.ndarray
    masses: np.ndarray

    def average(self, function: Function, batch: Shape, against: Belief | None) -> np.ndarray:
        masses, total = aligned(np.moveaxis(self.masses, -1, 0), batch), np.zeros(())
        for part in chunks(len(self.points), math.prod(batch)):
            values = function(aligned(self.points[part], batch))
            total = total + weighted(masses[part], values).sum(axis=0)
        return total

    def _extent(self, margin: int) -> tuple[np.ndarray, np.ndarray]:
        """The outermost points that have mass, or their neighbours `margin` further out."""
        held, last = self.masses > 0, len(self.points) - 1
        low, high = held.argmax(axis=-1) - margin, last - held[..., ::-1].argmax(axis=-1) + margin
        return self.points[np.maximum(low, 0)], self.points[np.minimum(high, last)]


class Discrete(_Table):
    """Probabilities of the classes 0 to K - 1, or of other values.

    Args:
        probs: `(..., K)`, non-negative and summing to 1 within 0.05. Leading axes are a batch.
        values: K increasing numbers that the probabilities belong to.

    Examples:
        >>> import bregma as bg
        >>> print(bg.point_estimate(bg.beliefs.Discrete([0.25, 0.75], values=[10, 20]), "squared"))
        17.5
    """

    atomic = True

    def __init__(self, probs: Array, values: Array = None) -> None:
        self.given = on_host(probs, "probs")
        if not self.given.ndim or not self.given.shape[-1]:
            raise ValueError(f"expected probs of shape (..., classes), got {self.given.shape}")
        *batch, count = self.given.shape
        self.batch = tuple(batch)
        self.points = np.arange(float(count)) if values is None else increasing(values, "values", 1)
        self.values = self.points
        """The values that the probabilities belong to."""
        if (given := len(self.points)) != count:
            raise ValueError(f"expected {count} values, one per probability, got {given}")
        totals = np.einsum("...k->...", self.given, dtype=np.float64)
        wrong = ~(np.abs(totals - 1) <= SUM_TOLERANCE)
        if wrong.any() or (self.given.size and self.given.min() < 0):
            raise ValueError(
                "expected probs that are non-negative and sum to 1 over the last axis, got a sum "
                f"of {totals.flat[wrong.argmax()]:g} and a least value of {self.given.min():g}: "
                "normalise them, or take the softmax of logits"
            )

    @functools.cached_property
    def masses(self) -> np.ndarray:  # type: ignore[override]
        return self.given / self.given.sum(axis=-1, keepdims=True, dtype=np.float64)

    @property
    def probs(self) -> np.ndarray:
        """The probabilities, renormalised in float64."""
        return self.masses

    @functools.cached_property
    def support(self) -> Support:
        return Support(*self._extent(0), bool((self.points == np.floor(self.points)).all()))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        index = np.minimum(np.searchsorted(self.points, x), len(self.points) - 1)
        return np.log(lookup(self.masses, np.where(self.points[index] == x, index, -1), 0.0))

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return lookup(self.masses.cumsum(-1), np.searchsorted(self.points, x, "right") - 1, 0.0)

    def median(self) -> np.ndarray:
        return weighted_median(aligned(self.points, self.batch), np.moveaxis(self.masses, -1, 0))

    def mode(self) -> np.ndarray:
        return self.points[self.masses.argmax(axis=-1)]

    def walk(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield self.points, np.zeros(())

    def __repr__(self) -> str:
        return f"Discrete({np.array2string(self.probs, precision=6, separator=', ', threshold=20)})"


class Grid(_Table):
    """A density of one variable, tabulated. It is 0 outside the grid.

    Expectations use the trapezoid rule, and the density between points is linear.

    Args:
        points: `(n,)`, increasing, and evenly spaced or not.
        density: `(..., n)`, non-negative, and normalised for you. Leading axes are a batch.

    Examples:
        >>> import bregma as bg
        >>> bg.beliefs.Grid([0, 1, 2], [0, 5, 0]).density
        array([0., 1., 0.])
    """

    def __init__(self, points: Array, density: Array) -> None:
        self.points, values = increasing(points, "points", 2), as_floats(density, "density")
        if values.shape[-1:] != self.points.shape:
            raise ValueError(
                f"expected density of shape (..., {len(self.points)}), one value per point, got "
                f"{values.shape}"
            )
        peaks = values.max(axis=-1, keepdims=True)
        if not ((values >= 0).all() and ((peaks > 0) & np.isfinite(peaks)).all()):
            raise ValueError(
                "expected a finite, non-negative density that is not 0 everywhere, got values "
                f"from {values.min():g} to {values.max():g}: for a log-density, pass "
                "np.exp(values - values.max())"
            )
        self.batch, widths = values.shape[:-1], trapezoid_weights(self.points)
        self.density = values / peaks
        self.density /= (self.density @ widths)[..., None]
        self.masses = self.density * widths

    @functools.cached_property
    def support(self) -> Support:
        return Support(*self._extent(1))

    @functools.cached_property
    def breaks(self) -> np.ndarray:
        return np.broadcast_to(aligned(self.points, self.batch), (len(self.points), *self.batch))

    def average(self, function: Function, batch: Shape, against: Belief | None) -> np.ndarray:
        # At a logarithmic singularity on an end of the grid, the trapezoid rule is right if the
        # function is taken 1/(2π) of a step further in.
        ends = self.points[[0, -1]]
        ends += (self.points[[1, -2]] - ends) / (2 * math.pi)

        def at(x: np.ndarray) -> np.ndarray:
            finite = np.isfinite(values := function(x))
            return values if finite.all() else np.where(finite, values, function(x.clip(*ends)))

        return super().average(at, batch, against)

    def _cell(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        """The cell of each point, its distance into it, and the density at its start and at x."""
        cell = np.clip(np.searchsorted(self.points, x, "right") - 1, 0, len(self.points) - 2)
        left, right = lookup(self.density, cell, 0.0), lookup(self.density, cell + 1, 0.0)
        width = np.diff(self.points)[cell]
        into = np.clip(x - self.points[cell], 0, width)
        return cell, into, left, left * (1 - into / width) + right * (into / width)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.log(np.where((x < self.points[0]) | (x > self.points[-1]), 0.0, self._cell(x)[3]))

    def cdf(self, x: np.ndarray) -> np.ndarray:
        cell, into, left, here = self._cell(x)
        areas = (self.density[..., 1:] + self.density[..., :-1]) * np.diff(self.points) / 2
        return lookup(areas.cumsum(axis=-1), cell - 1, 0.0) + into * (left + here) / 2

    def mode(self) -> np.ndarray:
        return self.points[self.density.argmax(axis=-1)]

    def __repr__(self) -> str:
        batch = f", batch {self.batch}" if self.batch else ""
        return f"Grid({len(self.points)} points, {self.points[0]:g} to {self.points[-1]:g}{batch})"


def increasing(points: Array, name: str, least: int) -> np.ndarray:
    values = as_floats(points, name).copy()
    if values.ndim != 1 or len(values) < least:
        raise ValueError(f"expected {name} to be {least} or more numbers, got shape {values.shape}")
    if not (np.isfinite(values).all() and (np.diff(values) > 0).all()):
        raise ValueError(f"expected {name} to be finite and strictly increasing: sort them")
    return values


def trapezoid_weights(points: np.ndarray) -> np.ndarray:
    steps = np.diff(points, prepend=points[0], append=points[-1])
    return (steps[:-1] + steps[1:]) / 2
