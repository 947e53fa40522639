"""Mixtures of beliefs, and the reading of whatever a caller passes as a belief."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import scipy

from bregma._backends.blocks import SLAB, in_threads
from bregma._boundary.distributions import is_distribution
from bregma._boundary.ensemble import member_weights
from bregma._boundary.native import Array
from bregma._measures.ensembles import pool
from bregma._support.shapes import Shape, slices
from bregma._theory.families.base import Family, Formula, Support
from bregma._theory.numerics import breakpoints
from bregma._theory.numerics.sums import Function, aligned

from .base import Belief
from .points import Discrete, Grid
from .samples import SampleAxes, Samples, samples_first
from .scipy_stats import Frozen, from_scipy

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
        self.noise = max(part.noise for part in self.components)

    @property
    def parts(self) -> Sequence[Belief]:
        return [part for component in self.components for part in component.parts]

    def _blend(self, value: Callable[[Belief], np.ndarray]) -> np.ndarray:
        pairs = zip(self.weights, self.components, strict=True)
        return sum((weight * value(part) for weight, part in pairs), np.zeros(()))

    @functools.cached_property
    def support(self) -> Support:
        lows, highs, discrete = zip(*(part.support for part in self.components), strict=True)
        low, high = functools.reduce(np.minimum, lows), functools.reduce(np.maximum, highs)
        return Support(low, high, all(discrete))

    def misfit(self, family: Family) -> str | None:
        return next(filter(None, (part.misfit(family) for part in self.components)), None)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        logs = (part.log_density(x) for part in self.components)
        return functools.reduce(np.logaddexp, map(np.add, np.log(self.weights), logs))

    def confirmed_log_density(self, x: np.ndarray, wanted: Any = True) -> np.ndarray:
        values = self.log_density(x)
        if (doubtful := (values < _NEAR_UNDERFLOW) & wanted).any():
            for part in self.components:
                unknown = np.isnan(part.confirmed_log_density(x, doubtful))
                values = np.where(doubtful & unknown, np.nan, values)
        return values

    @functools.cached_property
    def breaks(self) -> np.ndarray:
        exact = [end for part in self.parts for end in part.ends]
        for part in self.parts:
            poles = np.where(part.log_density(part.breaks) == np.inf, part.breaks, np.nan)
            exact.append(aligned(poles, self.batch))
        groups = [part.breaks for part in self.parts]
        return np.clip(breakpoints.merged(groups, exact, self.batch), *self.ends)

    def average(self, function: Function, batch: Shape, against: Belief | None) -> np.ndarray:
        if self.atomic or self.event or any(isinstance(part, Grid) for part in self.components):
            return self._blend(lambda part: part.average(function, batch, against))
        return super().average(function, batch, against)

    def expect(
        self, function: Function, family: Family | None = None, exact: Formula | None = None
    ) -> np.ndarray:
        if not any(part.params_in(family) for part in self.components):
            return self.average(function, self.batch, None)

        def of(part: Belief) -> np.ndarray:
            params = part.params_in(family)
            return exact(**params) if exact and params else part.average(function, self.batch, None)

        return self._blend(of)

    def mean(self) -> np.ndarray:
        return self._blend(lambda part: part.mean())

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The law of total variance, a slab at a time, with means measured from one of them."""
        shape = self.batch + self.event
        pairs = [[np.broadcast_to(a, shape) for a in _mean_and_sd(p)] for p in self.components]
        mean, variance = np.empty(shape), np.empty(shape)
        heaviest = int(self.weights.argmax())

        def work(part: tuple[slice, ...]) -> None:
            index: Any = (*part, ...)
            means, sds = (np.stack([pair[i][index] for pair in pairs], dtype=float) for i in (0, 1))
            pivot = pairs[heaviest][0][index]
            means -= pivot
            step = np.einsum("m,m...->...", self.weights, means)
            means -= step
            mean[index] = pivot + step
            squares = (np.einsum("m,m...,m...->...", self.weights, a, a) for a in (means, sds))
            variance[index] = sum(squares)

        in_threads(work, list(slices(shape, max(SLAB // len(pairs), 4096))))
        return mean, variance

    def covariance(self) -> np.ndarray:
        mean = self.mean()

        def about_mean(part: Belief) -> np.ndarray:
            offset = part.mean() - mean
            return part.covariance() + offset[..., None] * offset[..., None, :]

        return self._blend(about_mean)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._blend(lambda part: part.cdf(x))

    def bracket(self) -> tuple[np.ndarray, np.ndarray]:
        medians = np.stack([np.broadcast_to(p.median(), self.batch) for p in self.components])
        return medians.min(axis=0) - self.atomic, medians.max(axis=0)

    def simplified(self) -> Belief:
        """One table, where the components are tables over the same points."""
        first, parts = self.components[0], self.components
        if len(parts) == 1 or not isinstance(first, Discrete | Grid) or len(first.points) == 1:
            return first if len(parts) == 1 else self
        tables: list[Any] = [part for part in parts if type(part) is type(first)]
        if sum(np.array_equal(table.points, first.points) for table in tables) < len(parts):
            return self
        if isinstance(first, Grid):
            return Grid(first.points, self._blend(operator.attrgetter("density")))
        members = [np.broadcast_to(t.given, (*self.batch, len(first.points))) for t in tables]
        pooled = pool(members, weights=self.weights, input="probs")
        return Discrete(np.exp(pooled, out=pooled), first.points)

    def __repr__(self) -> str:
        batch = f", batch {self.batch}" if self.batch else ""
        return f"Mixture({len(self.components)} components{batch})"


def _mean_and_sd(belief: Belief) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(belief, Frozen) and belief.name == "norm":  # no copy, since there may be millions
        return belief.loc, belief.scale
    mean, variance = belief.moments()
    return mean, np.sqrt(variance)


def as_distribution(value: Any) -> Belief:
    """A belief object or a `scipy.stats` distribution as a belief."""
    value = getattr(value, "belief", value)  # the result of `approximate`
    if isinstance(value, scipy.stats.Mixture):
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
