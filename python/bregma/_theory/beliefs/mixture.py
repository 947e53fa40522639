"""Mixtures of beliefs, and the reading of whatever a caller passes as a belief."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import stats

from bregma._backends.blocks import SLAB, in_threads
from bregma._boundary.distributions import is_distribution
from bregma._boundary.ensemble import member_weights
from bregma._boundary.native import Array
from bregma._measures.ensembles import pool
from bregma._support.shapes import Shape, slices
from bregma._theory.families.base import Family, Support
from bregma._theory.numerics import breakpoints
from bregma._theory.numerics.sums import Function

from .base import Belief, Walk
from .points import Discrete, Grid
from .samples import SampleAxes, Samples, samples_first
from .scipy_stats import Frozen, from_scipy

_AT_ONCE = 16  # components whose log-densities are held together
_NEAR_UNDERFLOW = -700  # a log-density to which an underflowed component could still add


class Mixture(Belief):
    """A weighted mixture, such as an ensemble's predictive distribution.

    Args:
        components: `scipy.stats` distributions or other beliefs, all continuous or all discrete.
            Their batch shapes broadcast.
        weights: One non-negative number per component, normalised for you; equal by default. A
            component of weight 0 has no effect.

    Examples:
        >>> import bregma as bg
        >>> from scipy import stats
        >>> belief = bg.beliefs.Mixture([stats.norm([-3, 0], 1), stats.norm([3, 0], 1)])
        >>> bg.approximate(belief, bg.families.Normal()).params
        {'mean': array([0., 0.]), 'variance': array([10.,  1.])}
    """

    def __init__(self, components: Iterable[Any], weights: Array = None) -> None:
        if not isinstance(components, Iterable):
            raise TypeError(f"expected a list of components, got {type(components).__name__}")
        given = list(components)
        if not given:
            raise ValueError("expected at least one component, got none")
        shares = member_weights(np.ones(len(given)) if weights is None else weights, len(given))
        self.components = [as_distribution(c) for c, w in zip(given, shares, strict=True) if w]
        self.weights = shares[shares > 0]
        kinds = dict.fromkeys(part.kind for part in self.components)
        if len(kinds) > 1:
            raise ValueError(f"expected components of one kind, got {' and '.join(kinds)}")
        first = self.components[0]
        self.atomic, self.event, self.on_simplex = first.atomic, first.event, first.on_simplex
        self.batch = common_batch(*self.components)

    def _blend(self, value: Callable[[Belief], np.ndarray]) -> np.ndarray:
        total = np.zeros(())
        for weight, part in zip(self.weights, self.components, strict=True):
            total = total + weight * value(part)
        return total

    @functools.cached_property
    def support(self) -> Support:
        lows, highs, discrete = zip(*(part.support for part in self.components), strict=True)
        low, high = functools.reduce(np.minimum, lows), functools.reduce(np.maximum, highs)
        return Support(low, high, all(discrete))

    @property
    def noise(self) -> float:  # type: ignore[override]
        return max(part.noise for part in self.components)

    def misfit(self, family: Family) -> str | None:
        return next(filter(None, (part.misfit(family) for part in self.components)), None)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        top, total = np.full((), -np.finfo(np.float64).max), np.zeros(())
        for start in range(0, len(self.weights), _AT_ONCE):
            group = slice(start, start + _AT_ONCE)
            values = [part.log_density(x) for part in self.components[group]]
            higher = functools.reduce(np.maximum, values, top)
            total = total * np.exp(top - higher) if start else total
            for weight, value in zip(self.weights[group], values, strict=True):
                total = total + weight * np.exp(value - higher)
            top = higher
        return np.where(top == np.inf, top, top + np.log(total))

    def confirmed_log_density(self, x: np.ndarray, wanted: Any = True) -> np.ndarray:
        values = self.log_density(x)
        if (doubtful := (values < _NEAR_UNDERFLOW) & wanted).any():
            for part in self.components:
                unknown = np.isnan(part.confirmed_log_density(x, doubtful))
                values = np.where(doubtful & unknown, np.nan, values)
        return values

    @functools.cached_property
    def breaks(self) -> np.ndarray:
        ends = [end for part in self.components for end in part.ends if np.isfinite(end).any()]
        groups = [part.breaks for part in self.components]
        return np.clip(breakpoints.merged(groups, ends, self.batch), *self.support[:2])

    def average(
        self, function: Function, batch: Shape, against: Belief | None = None
    ) -> np.ndarray:
        if self.atomic or self.event or any(isinstance(part, Grid) for part in self.components):
            return self._blend(lambda part: part.average(function, batch, against))
        return super().average(function, batch, against)

    def expect(
        self,
        function: Function,
        family: Family | None = None,
        exact: Callable[..., np.ndarray] | None = None,
    ) -> np.ndarray:
        def of(part: Belief) -> np.ndarray:
            params = part.params_in(family)
            return exact(**params) if exact and params else part.average(function, self.batch)

        known = any(part.params_in(family) for part in self.components)
        return self._blend(of) if known else self.average(function, self.batch)

    def mean(self) -> np.ndarray:
        return self._blend(lambda part: part.mean())

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The law of total variance, a slab at a time, with means measured from one of them."""
        shape = self.batch + self.event
        normal = [isinstance(part, Frozen) and part.normal for part in self.components]
        pairs = [
            (part.loc, part.scale) if isinstance(part, Frozen) and part.normal else part.moments()
            for part in self.components
        ]
        pairs = [(np.broadcast_to(a, shape), np.broadcast_to(b, shape)) for a, b in pairs]
        mean, variance = np.empty(shape), np.empty(shape)
        heaviest = int(self.weights.argmax())

        def work(part: tuple[slice, ...]) -> None:
            index: Any = (*part, ...)
            pivot = pairs[heaviest][0][index]
            steps, variances = np.empty((2, len(pairs), *pivot.shape))
            valid = True
            for i, (location, spread) in enumerate(pairs):
                np.subtract(location[index], pivot, out=steps[i, ...])
                if normal[i]:
                    np.square(spread[index], out=variances[i, ...])
                    valid &= spread[index].min() > 0
                else:
                    variances[i] = spread[index]
            step = np.einsum("m,m...->...", self.weights, steps)
            # The pivot's weight is at least 1/M, so this subtraction loses at most a factor M.
            between = np.einsum("m,m...,m...->...", self.weights, steps, steps) - step * step
            mean[index] = pivot + step
            variance[index] = between + np.einsum("m,m...->...", self.weights, variances)
            if not (valid and variance[index].max() < np.inf):
                for component in self.components:
                    if isinstance(component, Frozen):
                        component.check()

        in_threads(work, list(slices(shape, max(SLAB // len(pairs), 4096))))
        return mean, variance

    def covariance(self) -> np.ndarray:
        mean = self.mean()

        def about_mean(part: Belief) -> np.ndarray:
            offset = part.mean() - mean
            return part.covariance() + offset[..., None] * offset[..., None, :]

        return self._blend(about_mean)

    def class_probabilities(self, classes: int) -> np.ndarray:
        return self._blend(lambda part: part.class_probabilities(classes))

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._blend(lambda part: part.cdf(x))

    def bracket(self) -> tuple[np.ndarray, np.ndarray]:
        self._require_one_variable()
        medians = np.stack([np.broadcast_to(p.median(), self.batch) for p in self.components])
        return medians.min(axis=0) - self.atomic, medians.max(axis=0)

    def mode(self) -> np.ndarray:
        self._require_one_variable()
        return super().mode()

    def walks(self) -> list[Walk]:
        return [walk for part in self.components for walk in part.walks()]

    def _require_one_variable(self) -> None:
        if self.event:
            raise ValueError(
                'a mixture of several variables has only the "squared" estimate: for the others, '
                "mix the distributions of one variable at a time"
            )

    def simplified(self) -> Belief:
        """One table, where the components are tables over the same points."""
        first, *others = self.components
        tables = [part for part in self.components if isinstance(part, Discrete | Grid)]
        if not others:
            return first
        if len(tables) <= len(others) or any(
            type(table) is not type(first) or not np.array_equal(table.points, tables[0].points)
            for table in tables
        ):
            return self
        points = tables[0].points
        if isinstance(first, Grid):
            return Grid(points, self._blend(lambda part: part.density))  # type: ignore[attr-defined]
        if len(points) == 1:
            return self
        shape = (*self.batch, len(points))
        members = [np.broadcast_to(t.given, shape) for t in tables if isinstance(t, Discrete)]
        pooled = pool(members, weights=self.weights, input="probs")
        return Discrete(np.exp(pooled, out=pooled), points)

    def __repr__(self) -> str:
        batch = f", batch {self.batch}" if self.batch else ""
        return f"Mixture({len(self.components)} components{batch})"


def as_distribution(value: Any) -> Belief:
    """A belief object or a `scipy.stats` distribution as a belief."""
    value = getattr(value, "belief", value)  # the result of `approximate`
    if isinstance(value, stats.Mixture):
        value = Mixture(value.components, value.weights)
    if isinstance(value, Belief):
        return value.simplified() if isinstance(value, Mixture) else value
    if is_distribution(value):
        return from_scipy(value)
    raise TypeError(
        f"expected a scipy.stats distribution or one of bg.beliefs, got {type(value).__name__}: "
        "wrap probabilities in beliefs.Discrete, and a log-density in beliefs.LogDensity"
    )


def as_belief(value: Any, weights: Array, sample_axes: SampleAxes, event_ndim: int = 0) -> Belief:
    """As `as_distribution`, but an array is samples."""
    value = getattr(value, "belief", value)
    listed = isinstance(value, list | tuple) and value and is_distribution(value[0])
    if listed:
        raise TypeError("expected one belief, got a list of them: wrap it in bg.beliefs.Mixture")
    if not (is_distribution(value) or callable(value)):
        samples = Samples(*samples_first(value, weights, sample_axes), event_ndim)
        if sample_axes is None:
            samples.check_sample_axis()
        return samples
    if weights is not None:
        raise ValueError("weights= is for samples: give a mixture's weights to beliefs.Mixture")
    if sample_axes is not None:
        raise ValueError("sample_axes= is for an array of samples: leave it out")
    return as_distribution(value)


def common_batch(*beliefs: Belief) -> Shape:
    try:
        return np.broadcast_shapes(*{belief.batch for belief in beliefs})
    except ValueError:
        shapes = ", ".join(map(str, dict.fromkeys(belief.batch for belief in beliefs)))
        raise ValueError(f"expected batch shapes that broadcast, got {shapes}") from None
