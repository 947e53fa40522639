"""A belief that is given by weighted samples."""

import functools
import math
from typing import TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from bregma._boundary.ensemble import member_weights
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array
from bregma._support.shapes import Shape
from bregma._theory.families.base import Family, Support
from bregma._theory.numerics import sums
from bregma._theory.numerics.sums import Function, aligned, chunks

from .base import Belief, on_host

_MOST_LEVELS = 256  # distinct fractional values, beyond which samples count as continuous
_FEW_SAMPLES = 16  # a first axis shorter than this may count chains, not draws,
_FAR_LONGER = 8  # if another axis is this many times longer

SampleAxes: TypeAlias = int | tuple[int, ...] | None


def samples_first(samples: Array, weights: Array, axes: SampleAxes) -> tuple[Array, Array]:
    """The samples with `axes` joined into a first axis, and their weights likewise."""
    if axes is None:
        return samples, weights
    native = unwrap(samples, "samples")
    chosen = normalize_axis_tuple(axes, native.data.ndim, "sample_axes")
    if not chosen:
        raise ValueError("expected at least one axis in sample_axes, got none")
    data = np.moveaxis(native.data, chosen, tuple(range(len(chosen))))
    drawn, rest = data.shape[: len(chosen)], data.shape[len(chosen) :]
    if weights is not None and (given := on_host(weights, "weights")).shape == drawn:
        weights = given.reshape(-1)
    return native.holding(data.reshape(math.prod(drawn), *rest)), weights


class Samples(Belief):
    """Draws along axis 0, followed by batch axes and then `event_ndim` axes of one outcome."""

    atomic = True

    def __init__(self, samples: Array, weights: Array, event_ndim: int) -> None:
        self._given = values = on_host(samples, "samples")
        if values.ndim < 1 + event_ndim or not len(values):
            expected = "(samples, ..., variables)" if event_ndim else "(samples, ...)"
            raise ValueError(f"expected at least one sample, as {expected}, got {values.shape}")
        self.weights = np.full(len(values), 1 / len(values))
        if weights is not None:
            self.weights = member_weights(weights, len(values))
            if not self.weights.all():
                values, self.weights = values[self.weights > 0], self.weights[self.weights > 0]
        self.values = values
        self.batch = values.shape[1 : values.ndim - event_ndim]
        self.event = values.shape[values.ndim - event_ndim :]
        self._range = (float(values.min()), float(values.max())) if values.size else (0, 0)
        if not np.isfinite(self._range).all():
            index = np.argwhere(~np.isfinite(values))[0]
            raise ValueError(
                f"expected finite samples, got {values[tuple(index)]} at index {index.tolist()}: "
                "drop such samples, or give them weight 0"
            )

    def check_sample_axis(self) -> None:
        """Refuse a shape in which the first axis is unlikely to hold all of the samples."""
        count, longest = len(self._given), max(self.batch, default=0)
        if self.values.ndim >= 3 and count < _FEW_SAMPLES and longest >= _FAR_LONGER * count:
            raise ValueError(
                f"the shape {self._given.shape} would be read as only {count} samples each of "
                f"{math.prod(self.batch):,} beliefs: pass sample_axes=(0, 1) for chains and draws, "
                "or sample_axes=0 if that reading is right"
            )

    @functools.cached_property
    def support(self) -> Support:
        return Support(self._range[0], self._range[1], bool((self.values % 1 == 0).all()))

    def average(self, function: Function, batch: Shape, against: Belief | None) -> np.ndarray:
        total = np.zeros(())
        for part in chunks(len(self.values), math.prod(batch + self.event)):
            x = aligned(self.values[part].astype(np.float64, copy=False), batch, len(self.event))
            total = total + np.einsum("n,n...->...", self.weights[part], function(x))
        return total

    def mean(self) -> np.ndarray:
        pivot = self.values[self.weights.argmax()].astype(np.float64)
        return pivot + self.expect(lambda x: x - pivot)

    def covariance(self) -> np.ndarray:
        mean, total = self.mean(), np.zeros(())
        for part in chunks(len(self.values), math.prod(self.batch)):
            offsets = np.moveaxis(self.values[part] - mean, 0, -1)
            total = total + (offsets * self.weights[part]) @ offsets.mT
        return (total + total.mT) / 2

    def class_probabilities(self, classes: int) -> np.ndarray:
        size = math.prod(self.batch)
        labels = self.values.reshape(len(self.values), size).astype(np.intp)
        cells = labels + classes * np.arange(size)
        counts = np.bincount(cells.ravel(), np.repeat(self.weights, size), classes * size)
        return counts.reshape(*self.batch, classes)

    def misfit(self, family: Family) -> str | None:
        for part in chunks(len(self.values), math.prod(self.batch + self.event)):
            outside = ~family.in_support(self.values[part].astype(np.float64, copy=False))
            if outside.any():
                return f"it holds the sample {self.values[part][outside][0]}"
        return None

    def log_density(self, x: np.ndarray) -> np.ndarray:
        raise TypeError("samples have no density: fit one with bg.approximate")

    def entropy(self) -> np.ndarray:
        shares = self._shares()[1]
        return -sums.weighted(shares, np.log(shares)).sum(axis=0)

    def median(self) -> np.ndarray:
        return sums.weighted_median(*self._sorted())

    def mode(self) -> np.ndarray:
        values, shares = self._shares()
        levels = (shares > 0).sum(axis=0)
        if not self.support.discrete and (levels >= min(len(values), _MOST_LEVELS)).any():
            raise ValueError(
                "samples of a continuous variable have no mode: fit a density with "
                "bg.approximate and pass its .distribution, or round the samples"
            )
        return sums.highest(values, shares)

    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.values, axis=0)
        return np.take_along_axis(self.values, order, 0).astype(np.float64), self.weights[order]

    def _shares(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted samples, and the weight of each distinct value at its first place."""
        values, weights = self._sorted()
        first = np.moveaxis(np.diff(values, axis=0, prepend=-np.inf) != 0, 0, -1)
        shares = np.zeros(first.shape)
        shares[first] = np.add.reduceat(np.moveaxis(weights, 0, -1).ravel(), np.flatnonzero(first))
        return values, np.moveaxis(shares, -1, 0)
