"""What every belief can do, given a way to average a function."""

import abc
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bregma._backends.blocks import SLAB
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, to_numpy
from bregma._support.shapes import Shape
from bregma._theory.families.base import Family, Formula, Params, Support
from bregma._theory.numerics import breakpoints, quadrature, sums
from bregma._theory.numerics.solvers import boundary
from bregma._theory.numerics.sums import Ends, Function, LogRatio, aligned, highest

_CLIFF = 30  # in nats below the bulk: a density that drops to 0 from higher up has not underflowed
_CDF_ERROR = 1e-14  # the rounding error of a distribution function
_MOST_STEPS = 1 << 23  # from the middle, in the search for a discrete mode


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
    foreign = False
    """Whether others wrote `log_density`, so that it may be the logarithm of a rounded density."""

    @functools.cached_property
    def support(self) -> Support:
        raise NotImplementedError

    @property
    def kind(self) -> str:
        """In words. Divergences are defined only between beliefs of one kind."""
        return kind_in_words(self.atomic, self.event, self.on_simplex)

    @functools.cached_property
    def ends(self) -> Ends:
        """The lowest and highest value that has mass, as far as is known."""
        return self.support[:2]

    @abc.abstractmethod
    def log_density(self, x: np.ndarray) -> np.ndarray:
        """The log of the density, or of the probability. `-inf` outside the support."""

    @property
    def parts(self) -> Sequence["Belief"]:
        """The components of a mixture, or else the belief itself."""
        return [self]

    def confirmed_log_density(self, x: np.ndarray, wanted: Any = True) -> np.ndarray:
        """`log_density`, but NaN where it is `wanted` and `-inf` may come from rounding alone.

        Inside the support, a foreign `-inf` is believed only if the density falls to it at once.
        A slow fall that ends in `-inf` is what underflow looks like.
        """
        values, (low, high, _) = self.log_density(x), self.support
        if not self.foreign:
            return values
        inside = (x >= low) & (x <= high) if self.atomic else (x > low) & (x < high)
        doubtful = (values == -np.inf) & inside & wanted
        if not doubtful.any():
            return values
        start = np.broadcast_to(self.middle, doubtful.shape)

        def height(y: np.ndarray) -> np.ndarray:
            return self.log_density(start + np.round(y - start) if self.atomic else y)

        doubtful &= height(x) == -np.inf  # or x lies between two atoms
        edge = boundary(lambda y: height(y) > -np.inf, start, np.where(doubtful, x, start))[0]
        return np.where(doubtful & (height(edge) < height(start) - _CLIFF), np.nan, values)

    @functools.cached_property
    def middle(self) -> np.ndarray:
        """An outcome amid the mass: the median atom, or the middle breakpoint of finite density."""
        if self.atomic:
            return self.median()
        finite = np.isfinite(self.log_density(self.breaks))
        return highest(self.breaks, 2 * finite.cumsum(axis=0) > finite.sum(axis=0))

    def average(self, function: Function, batch: Shape, against: "Belief | None") -> np.ndarray:
        """The mean of `function`, whose own batch may be larger than the belief's.

        `against` is a second belief whose log-density the function holds. Quadrature then also
        looks where that one changes fast.
        """
        if self.atomic:
            return sums.sum_over_integers(self.log_density, function, self.middle, batch, self.ends)
        breaks = np.broadcast_to(aligned(self.breaks, batch), (len(self.breaks), *batch))
        if against is not None and against is not self and not against.memberships:
            others = np.clip(aligned(against.breaks, batch), breaks[0], breaks[-1])
            breaks = breakpoints.distinct(np.concatenate([breaks, others]))
        noise, unit = (self.noise + against.noise, 10.0) if against else (self.noise, 0.0)
        found = quadrature.expectation(self.log_density, function, breaks, self.ends, noise, unit)
        missed = ~(np.abs(found.mass - 1) <= sums.MASS_ERROR + found.mass_error)
        if missed.any():
            raise sums.not_converged(f"its density integrates to {found.mass[missed][0]:.7g}")
        return found.mean

    @functools.cached_property
    def breaks(self) -> np.ndarray:
        """For a density of one variable, sorted points `(n, *batch)` that bracket its mass."""
        raise NotImplementedError

    def expect(
        self, function: Function, family: Family | None = None, exact: Formula | None = None
    ) -> np.ndarray:
        """The mean of `function`; for a member of `family`, `exact(**its usual parameters)`."""
        params = self.params_in(family)
        return exact(**params) if exact and params else self.average(function, self.batch, None)

    def params_in(self, family: Family | None) -> Params | None:
        return next((known.params for known in self.memberships if known.family == family), None)

    def nearest_in(self, family: Family) -> Params:
        """The usual parameters of the member with this belief's expected statistic."""
        params = self.params_in(family)
        return {k: np.array(v) for k, v in params.items()} if params else family.fit(self)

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
        raise NotImplementedError

    def class_probabilities(self, classes: int) -> np.ndarray:
        values = aligned(np.arange(classes, dtype=np.float64), self.batch)
        return np.moveaxis(np.exp(self.log_density(values)), 0, -1)

    def entropy(self) -> np.ndarray:
        for family, params in self.memberships:
            exact = family.entropy(family.natural(**params))
            if exact is not None:
                return exact
        return -self.average(LogRatio(self.log_density, lambda *_: 0.0), self.batch, self)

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
        level = aligned(0.5 + np.array([-_CDF_ERROR, _CDF_ERROR]), self.batch)
        first, last = boundary(lambda x: self.cdf(x) < level, np.stack([low, low]), high)[1]
        return first / 2 + last / 2

    def bracket(self) -> tuple[np.ndarray, np.ndarray]:
        """Points below and above the median."""
        return self.breaks[0], self.breaks[-1]

    def mode(self) -> np.ndarray:
        """The likeliest atom, or the point of highest density to 1e-8 of the peak's width."""
        if self.atomic:
            return self._likeliest_atom()

        def height(x: np.ndarray) -> np.ndarray:
            return np.nan_to_num(self.log_density(x), nan=-np.inf, posinf=np.inf)

        ends = [np.where(np.isfinite(end), end, self.breaks[:1]) for end in self.ends]
        points = breakpoints.distinct(np.concatenate([self.breaks, *ends]))
        peaks, heights = breakpoints.climb(height, points[:-1], points[1:])
        if (poles := heights == np.inf).any():  # the one with the most density beside it wins
            step = 1e-12 * np.where(poles, np.abs(peaks), 0.0).max(axis=0)
            beside = np.maximum(height(peaks - step), height(peaks + step))
            heights = np.where(poles, beside, np.where(poles.any(axis=0), -np.inf, heights))
        return highest(peaks, heights)

    def walk(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of atoms from the middle outward, each with the probability still to come."""
        rest, start = np.ones(()), 0
        while start < _MOST_STEPS:
            count = max(1, min(start + 4, SLAB // max(1, math.prod(self.batch))))
            steps = np.arange(start, start + count, dtype=np.float64)
            atoms = self.middle + aligned(np.r_[steps, -1 - steps], self.batch)
            rest, start = rest - np.exp(self.log_density(atoms)).sum(axis=0), start + count
            yield atoms, rest
        raise no_mode("it could be any of too many values to try them all")

    def _likeliest_atom(self) -> np.ndarray:
        """The lowest of equals. Atoms are tried until all others together are less likely."""
        mode, best = np.full((1, *self.batch), np.inf), np.zeros((1, *self.batch))
        for part in self.parts:
            for atoms, rest in part.walk():
                atoms = aligned(atoms, self.batch)
                masses = np.concatenate([best, np.nan_to_num(np.exp(self.log_density(atoms)))])
                atoms = np.concatenate([mode, np.broadcast_to(atoms, masses[1:].shape)])
                best = masses.max(axis=0, keepdims=True)
                mode = np.where(masses == best, atoms, np.inf).min(axis=0, keepdims=True)
                if (rest < best / 2).all():
                    break
        return mode[0]


def no_mode(why: str) -> ValueError:
    return ValueError(f'the mode cannot be confirmed, since {why}: ask for the mean, "squared"')


def kind_in_words(atomic: bool, event: tuple[object, ...], on_simplex: bool) -> str:
    what = "proportions" if on_simplex else "numbers"
    outcome = f"vectors of {event[0]} {what}" if event else "one number"
    return f"a {'discrete' if atomic else 'continuous'} distribution of {outcome}"


def on_host(array: Array, name: str) -> np.ndarray:
    """Any array as NumPy, without a copy where it already is on the host."""
    return to_numpy(unwrap(array, name).values())


def as_floats(array: Any, name: str) -> np.ndarray:
    return on_host(array, name).astype(np.float64, copy=False)
