"""`scipy.stats` distributions as beliefs, recognised as members of a family where they are."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import special, stats

from bregma._backends.blocks import SLAB
from bregma._support.arithmetic import standard_arithmetic
from bregma._support.shapes import Shape
from bregma._theory.families.base import Family, Support
from bregma._theory.families.discrete import Bernoulli, Poisson
from bregma._theory.families.multivariate_normal import MultivariateNormal
from bregma._theory.families.normal import Normal
from bregma._theory.families.positive import Exponential, Gamma
from bregma._theory.families.simplex import Beta, Dirichlet
from bregma._theory.numerics import breakpoints
from bregma._theory.numerics.sums import Function, aligned, mean_over_normals, sum_over_integers

from .base import Belief, Membership, Walk, as_floats
from .member import FamilyMember
from .points import Discrete

_GENERATORS = stats.rv_continuous | stats.rv_discrete
_Moments: TypeAlias = tuple[np.ndarray, np.ndarray]
_SOUND_MOMENTS = (
    *("norm", "t", "cauchy", "laplace", "logistic", "uniform", "triang", "gumbel_r", "gumbel_l"),
    *("expon", "gamma", "erlang", "chi2", "invgamma", "pareto", "levy", "beta", "arcsine"),
)
_MOST_SHAPES = 4096  # in a batch whose moments are found by quadrature
_MOST_STEPS = 1 << 23  # from the median, in the search for a discrete mode
_FAR = 1e3  # in scales from the location, where a distribution function must not have passed 1


def from_scipy(distribution: Any) -> Belief:
    """Any distribution but SciPy's `Mixture`, frozen or new-style."""
    kind = type(distribution).__name__
    if isinstance(distribution, _GENERATORS):
        if distribution.numargs:
            raise TypeError(
                f"expected a frozen distribution, got scipy.stats.{distribution.name} itself: call "
                f"it with its parameters ({distribution.shapes})"
            )
        distribution = distribution.freeze()
    if isinstance(getattr(distribution, "dist", None), _GENERATORS):
        if hasattr(distribution.dist, "xk"):
            shift = distribution.support()[0] - distribution.dist.xk[0]
            return Discrete(distribution.dist.pk, distribution.dist.xk + shift)
        return Frozen(distribution)
    if isinstance(distribution, stats.Normal):
        return Frozen(stats.norm(distribution.mu, distribution.sigma))
    if hasattr(distribution, "iccdf"):
        return _NewStyle(distribution)
    if kind == "multivariate_normal_frozen":
        params = {"mean": distribution.mean, "covariance": distribution.cov}
        return FamilyMember(MultivariateNormal(), params, distribution.mean.shape)
    if kind == "dirichlet_frozen":
        alpha = as_floats(distribution.alpha, "alpha")
        return FamilyMember(Dirichlet(), {"alpha": alpha}, alpha.shape)
    if kind == "multivariate_t_frozen":
        return _MultivariateT(distribution)
    if kind == "multinomial_frozen" and np.all(distribution.n == 1):
        return Discrete(distribution.p)
    raise TypeError(
        "expected a scipy.stats distribution of one variable, or a frozen multivariate_normal, "
        f"multivariate_t, dirichlet or one-trial multinomial, got {kind}: pass samples of it"
    )


class _Univariate(Belief):
    source: Any
    loc: np.ndarray = np.zeros(())
    _quantile: Function

    @functools.cached_property
    def support(self) -> Support:
        low, high = self.source.support()
        whole = self.atomic and not np.any(self.loc % 1)
        return Support(np.asarray(low, np.float64), np.asarray(high, np.float64), whole)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self.source.logpmf(x) if self.atomic else self.source.logpdf(x)

    def confirmed_log_density(self, x: np.ndarray, wanted: Any = True) -> np.ndarray:
        return self._confirmed_by_cliff(x, wanted, self.median if self.atomic else self._bulk)

    def _poles(self, x: np.ndarray) -> np.ndarray:
        return (self.log_density(x) == np.inf) & (x > self.support.low) & (x < self.support.high)

    @functools.cached_property
    def breaks(self) -> np.ndarray:
        return breakpoints.from_quantiles(self._quantile, self.batch)

    def average(
        self, function: Function, batch: Shape, against: Belief | None = None
    ) -> np.ndarray:
        if self.atomic:
            return sum_over_integers(self.log_density, function, self.median(), batch, self.ends)
        return super().average(function, batch, against)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self.source.cdf(self.loc + np.floor(x - self.loc) if self.atomic else x)

    def median(self) -> np.ndarray:
        return np.asarray(self.source.median(), np.float64)

    def walks(self) -> list[Walk]:
        def outward() -> Walk:
            middle, rest, start = self.median(), np.ones(()), 0
            while start < _MOST_STEPS:
                count = max(1, min(start + 4, SLAB // max(1, math.prod(self.batch))))
                steps = np.arange(start, start + count, dtype=np.float64)
                atoms = middle + aligned(np.r_[steps, -1 - steps], self.batch)
                rest, start = rest - np.exp(self.log_density(atoms)).sum(axis=0), start + count
                yield atoms, rest

        return [outward()]


class _NewStyle(_Univariate):
    def __init__(self, source: Any) -> None:
        self.source, self._quantile = source, source.icdf
        self.atomic = any(base.__name__ == "DiscreteDistribution" for base in type(source).__mro__)
        self.batch = self.support.low.shape
        if np.isnan(self.support.low).any():
            raise ValueError(f"expected valid parameters, got {source!r}, which SciPy rejects")


class Frozen(_Univariate):
    def __init__(self, source: Any) -> None:
        self.source, self._quantile = source, source.ppf
        generator = source.dist
        self.atomic = isinstance(generator, stats.rv_discrete)
        shapes = generator.shapes.replace(",", " ").split() if generator.shapes else []
        given = dict(zip([*shapes, "loc", "scale"], source.args, strict=False)) | source.kwds
        self.loc, self.scale, *self.shapes = (
            as_floats(({"loc": 0, "scale": 1} | given)[name], name)
            for name in ["loc", "scale", *shapes]
        )
        # Only SciPy's own distributions go by their name.
        own = type(generator) is type(getattr(stats, generator.name, None))
        self.name = generator.name if own else None
        if self.normal:  # which may be huge, and is checked as it is read
            self.batch = np.broadcast_shapes(self.loc.shape, self.scale.shape)
        else:
            self.batch = np.broadcast_shapes(self.support.low.shape, np.shape(source.a))
            self.check()
            self._check_total()

    def _check_total(self) -> None:
        """Refuse a density whose integral is not 1, as a periodic one on the whole line."""
        generator = self.source.dist
        if self.atomic or self.name in _SOUND_MOMENTS or isinstance(generator, stats.rv_histogram):
            return
        with standard_arithmetic(), warnings.catch_warnings(action="ignore"):
            if not self.name:  # a user's own, for which quadrature raises
                self.average(np.zeros_like, self.batch)
            elif np.isinf(self.ends).all() and (generator.cdf(_FAR, *self.shapes) > 2).any():
                raise ValueError(
                    f"the density of {self.name} repeats along the whole line: pass one period, as "
                    "beliefs.LogDensity(distribution.logpdf, support=(-np.pi, np.pi))"
                )

    def check(self) -> None:
        with standard_arithmetic():
            valid = ~np.isnan(self.support.low) & np.isfinite(self.loc) & np.isfinite(self.scale)
        if not valid.all():
            where = f" at index {np.argwhere(~valid)[0].tolist()}" if valid.ndim else ""
            raise ValueError(
                f"expected valid, finite parameters of {self.source.dist.name}, with a positive "
                f"scale, got others{where}"
            )

    @functools.cached_property
    def memberships(self) -> tuple[Membership, ...]:  # type: ignore[override]
        self.check()
        if self.name not in _MEMBERS or (self.name != "norm" and self.loc.any()):
            return ()
        found = _MEMBERS[self.name](self.loc, self.scale, *self.shapes)
        return tuple(
            Membership(family, {k: np.broadcast_to(v, self.batch) for k, v in params.items()})
            for family, params in found
        )

    @functools.cached_property
    def _member(self) -> FamilyMember:
        return FamilyMember(*self.memberships[0])

    @property
    def normal(self) -> bool:
        return self.name == "norm"

    def misfit(self, family: Family) -> str | None:
        return None if self.normal and family.support == Support() else super().misfit(family)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        if self.normal:
            return -0.5 * ((x - self.loc) / self.scale) ** 2 - np.log(
                self.scale * np.sqrt(2 * np.pi)
            )
        if self.name == "laplace":  # SciPy takes the log of the density, which underflows
            return -np.abs(x - self.loc) / self.scale - np.log(2 * self.scale)
        if self.memberships:
            return self._member.log_density(x)
        if not self.atomic:
            return super().log_density(x)
        steps = np.round(x - self.loc)  # SciPy finds no atom where that subtraction rounds
        on_atom = np.abs(x - self.loc - steps) <= 4 * np.spacing(np.abs(self.loc) + np.abs(x))
        return np.where(on_atom, self.source.dist.logpmf(steps, *self.shapes), -np.inf)

    @functools.cached_property
    def breaks(self) -> np.ndarray:
        generator = self.source.dist
        if isinstance(generator, stats.rv_histogram):
            return self.loc + self.scale * aligned(generator._hbins, self.batch)
        if not self.batch and type(generator)._cdf is stats.rv_continuous._cdf and not self.name:
            # Its quantiles would come from SciPy's quadrature, which may not find the mass.
            low, high = map(float, self.ends)
            return breakpoints.search(self.log_density, low, high, np.empty(0))[0]
        return super().breaks

    def mean(self) -> np.ndarray:
        return self._moments(lambda belief: (Belief.mean(belief), np.ones(())))[0]

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._moments(Belief.moments)

    def _moments(self, integrate: Callable[[Belief], _Moments]) -> _Moments:
        """By quadrature, without the location and scale, unless SciPy's formulas will do.

        Many of those cancel: the variance of a truncated normal can come out negative.
        """
        self.check()
        generator = self.source.dist
        base = stats.rv_discrete if self.atomic else stats.rv_continuous
        many = any(shape.size > _MOST_SHAPES for shape in self.shapes)
        has_formulas = type(generator)._stats is not base._stats
        if has_formulas and (self.atomic or self.name in _SOUND_MOMENTS or many):
            mean, variance = self.source.stats("mv")
            return np.asarray(mean), np.asarray(variance)
        if self.loc.shape == self.scale.shape == () and (self.loc, self.scale) == (0, 1):
            return integrate(self)
        mean, variance = integrate(Frozen(generator(*self.shapes)))
        return self.loc + self.scale * mean, np.broadcast_to(self.scale**2 * variance, self.batch)

    def mode(self) -> np.ndarray:
        return self.mean() if self.normal else super().mode()


class _MultivariateT(Belief):
    def __init__(self, source: Any) -> None:
        self.source, self.event = source, source.loc.shape

    @property
    def support(self) -> Support:
        return Support()

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.reshape(self.source.logpdf(x.reshape(-1, *self.event)), x.shape[:-1])

    def average(
        self, function: Function, batch: Shape, against: Belief | None = None
    ) -> np.ndarray:
        root, df = np.linalg.cholesky(self.source.shape), self.source.df

        def at(z: np.ndarray) -> np.ndarray:
            spread = np.sqrt(special.gammaincinv(df / 2, special.ndtr(z[:, :1])) / (df / 2))
            return function(aligned(self.source.loc + z[:, 1:] @ root.T / spread, batch, 1))

        return mean_over_normals(at, self.event[0] + 1)

    def mean(self) -> np.ndarray:
        return self.source.loc * (1.0 if self.source.df > 1 else np.nan)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean(), np.diag(self.covariance())

    def covariance(self) -> np.ndarray:
        df = self.source.df
        return self.source.shape * (df / (df - 2) if df > 2 else np.inf)

    def entropy(self) -> np.ndarray:
        return np.asarray(self.source.entropy())

    def median(self) -> np.ndarray:
        return self.source.loc

    mode = median


def _beta(loc: np.ndarray, scale: np.ndarray, a: Any = 1.0, b: Any = 1.0) -> list[Any]:
    return [(Beta(), {"a": a, "b": b})] if (scale == 1).all() else []


def _gamma(loc: np.ndarray, scale: np.ndarray, shape: Any) -> list[Any]:
    return [(Gamma(), {"shape": shape, "scale": scale})]


# From SciPy's location, scale and shapes to families and their usual parameters.
_MEMBERS: dict[str | None, Callable[..., list[Any]]] = {
    "norm": lambda loc, scale: [(Normal(), {"mean": loc, "variance": scale * scale})],
    "expon": lambda loc, scale: [
        (Exponential(), {"rate": 1 / scale}),
        *_gamma(loc, scale, 1.0),
    ],
    "gamma": _gamma,
    "erlang": _gamma,
    "chi2": lambda loc, scale, df: _gamma(loc, 2 * scale, df / 2),
    "beta": _beta,
    "uniform": _beta,
    "arcsine": lambda loc, scale: _beta(loc, scale, 0.5, 0.5),
    "poisson": lambda loc, scale, rate: [(Poisson(), {"rate": rate})],
    "bernoulli": lambda loc, scale, p: [(Bernoulli(), {"p": p})],
}
