"""What every belief can do, given a way to average a function."""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bregma._boundary.libraries import Array, to_numpy, unwrap
from bregma._theory.families.base import Family, Params, Support
from bregma._theory.numerics import breakpoints, quadrature
from bregma._theory.numerics.sums import Ends, Function, LogRatio, Shape, aligned


class Membership(NamedTuple):
    """A family, and the usual parameters of one member or a batch of them."""

    family: Family
    params: Params


class Belief(abc.ABC):
    """A probability distribution, or a batch of them.

    Points are `(n, *batch, *event)`, where batch axes may have length 1, and results
    `(*batch, ...)`. Callers switch NumPy's floating-point warnings off.
    """

    batch: Shape = ()
    event: Shape = ()
    atomic: bool = False
    """Whether it has probabilities, not a density."""
    on_simplex: bool = False
    """Whether outcomes sum to 1, so that the density has one dimension less than they do."""
    memberships: tuple[Membership, ...] = ()
    """The families that it is known to belong to."""
    noise = 0.0
    """The rounding error of `log_density`, where it is known to be large."""

    @property
    @abc.abstractmethod
    def support(self) -> Support: ...

    @property
    def kind(self) -> str:
        """In words. Divergences are defined only between beliefs of one kind."""
        return describe(self.atomic, self.event, self.on_simplex)

    @property
    def ends(self) -> Ends:
        """The lowest and highest value that has mass, as far as is known."""
        return self.support[:2]

    @abc.abstractmethod
    def log_density(self, x: np.ndarray) -> np.ndarray:
        """The log of the density, or of the probability. `-inf` outside the support."""

    def average(
        self, function: Function, batch: Shape, against: "Belief | None" = None
    ) -> np.ndarray:
        """The mean of `function`, whose own batch may be larger than the belief's.

        `against` is a second belief whose log-density the function holds. Quadrature then also
        looks where that one changes fast.
        """
        breaks = aligned(self.breaks, batch)
        breaks = np.broadcast_to(breaks, (len(breaks), *batch))
        if against is not None and against is not self and not against.memberships:
            others = np.clip(aligned(against.breaks, batch), breaks[0], breaks[-1])
            breaks = breakpoints.distinct(np.concatenate([breaks, others]))
        return quadrature.expectation(
            self.log_density,
            function,
            breaks,
            self.ends,
            noise=self.noise + (against.noise if against else 0.0),
            unit=10.0 if against else 0.0,
        )[0]

    @functools.cached_property
    def breaks(self) -> np.ndarray:
        """For a density of one variable, sorted points `(n, *batch)` that bracket its mass."""
        raise NotImplementedError

    def expect(
        self,
        function: Function,
        family: Family | None = None,
        exact: Callable[..., np.ndarray] | None = None,
    ) -> np.ndarray:
        """The mean of `function`; for a member of `family`, `exact(**its usual parameters)`."""
        params = self.params_in(family)
        return (
            self.average(function, self.batch) if params is None or not exact else exact(**params)
        )

    def params_in(self, family: Family | None) -> Params | None:
        return next((known.params for known in self.memberships if known.family == family), None)

    def mean(self) -> np.ndarray:
        if self.atomic or self.event:
            return self.expect(lambda x: x)
        # Measured from the middle, the tolerance is relative to the width, not to the location.
        middle = self.breaks[len(self.breaks) // 2]
        middle = np.where(self.breaks[-1] - self.breaks[0] < np.abs(middle), middle, 0.0)
        return middle + self.expect(lambda x: x - middle)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of each coordinate."""
        mean = self.mean()
        if not np.isfinite(mean).all():
            return mean, np.where(np.isfinite(mean), 1.0, np.inf)
        return mean, self.expect(lambda x: (x - mean) ** 2)

    def covariance(self) -> np.ndarray:
        mean = self.mean()
        return self.expect(lambda x: (x - mean)[..., None] * (x - mean)[..., None, :])

    def class_probabilities(self, classes: int) -> np.ndarray:
        values = aligned(np.arange(classes, dtype=np.float64), self.batch)
        return np.moveaxis(np.exp(self.log_density(values)), 0, -1)

    def entropy(self) -> np.ndarray:
        for family, params in self.memberships:
            exact = family.entropy(family.natural(**params))
            if exact is not None:
                return exact
        return -self.average(LogRatio(self.log_density, lambda x: np.zeros(())), self.batch, self)

    def misfit(self, family: Family) -> str | None:
        """How the belief's values fail to be possible outcomes of the family, if they do."""
        own, wanted = Support(*self.ends, self.support.discrete), family.support
        inside = np.all((own.low >= wanted.low) & (own.high <= wanted.high))
        return None if inside and (own.discrete or not wanted.discrete) else f"it takes {own}"

    def cdf(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def median(self) -> np.ndarray:
        """The middle of the interval on which the distribution function passes 1/2."""
        low, high = self.bracket()
        low, high = np.stack([low, low]), np.stack([high, high])
        level = aligned(np.array([0.5 - 1e-14, 0.5 + 1e-14]), self.batch)
        for _ in range(2200):  # enough to halve the whole range of float64 down to one step
            middle = low / 2 + high / 2
            if ((middle == low) | (middle == high)).all():
                break
            above = self.cdf(middle) >= level
            low, high = np.where(above, low, middle), np.where(above, middle, high)
        return high[0] / 2 + high[1] / 2

    def bracket(self) -> tuple[np.ndarray, np.ndarray]:
        """Points below and above the median."""
        return self.breaks[0], self.breaks[-1]

    def mode(self) -> np.ndarray:
        """The point of highest density, to about 1e-8 of the peak's width."""
        ends = [np.where(np.isfinite(end), end, self.breaks[:1]) for end in self.ends]
        points = breakpoints.distinct(np.concatenate([self.breaks, *ends]))
        peaks, heights = breakpoints.climb(
            lambda x: np.nan_to_num(self.log_density(x), nan=-np.inf, posinf=np.inf),
            points[:-1],
            points[1:],
        )
        return np.take_along_axis(peaks, heights.argmax(axis=0)[None], 0)[0]


def describe(atomic: bool, event: tuple[object, ...], on_simplex: bool) -> str:
    what = "proportions" if on_simplex else "numbers"
    outcome = f"vectors of {event[0]} {what}" if event else "one number"
    return f"a {'discrete' if atomic else 'continuous'} distribution of {outcome}"


def on_host(array: Array, name: str) -> np.ndarray:
    """Any array as NumPy, without a copy where it already is on the host."""
    return to_numpy(unwrap(array, name).values())


def as_floats(array: Any, name: str) -> np.ndarray:
    return on_host(array, name).astype(np.float64, copy=False)
