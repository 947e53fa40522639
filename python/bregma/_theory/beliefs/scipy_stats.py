"""`scipy.stats` distributions as beliefs, recognised as members of a family where they are."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from scipy import special

from bregma._support.arithmetic import standard_arithmetic
from bregma._theory.families.base import Support, VectorOutcomes, first_index
from bregma._theory.families.discrete import Bernoulli, Poisson
from bregma._theory.families.multivariate_normal import MultivariateNormal
from bregma._theory.families.normal import LOG_2PI, Normal
from bregma._theory.families.positive import Exponential, Gamma
from bregma._theory.families.simplex import Beta, Dirichlet
from bregma._theory.numerics import breakpoints
from bregma._theory.numerics.sums import MASS_ERROR, aligned, highest, not_converged

from .base import Belief, Membership, as_floats, no_mode
from .density import LogDensity
from .member import FamilyMember, VectorBelief, member_of
from .points import Discrete

# SciPy's formulas for the density, mean and variance of these can be trusted.
_TRUSTED = (
    *("norm", "t", "cauchy", "laplace", "logistic", "uniform", "triang", "gumbel_r", "gumbel_l"),
    *("expon", "gamma", "erlang", "chi2", "invgamma", "pareto", "levy", "beta", "arcsine"),
)
_MOST_SHAPES = 4096  # in a batch whose moments are found by quadrature
_MOST_TERMS = 1 << 24  # that SciPy may add up for one value of a distribution function
_FAR = 1e3  # in scales from the location, where a distribution function must not have passed 1


def from_scipy(distribution: Any) -> Belief:
    """Any distribution but SciPy's `Mixture`, frozen or new-style."""
    kind = type(distribution).__name__
    generators = scipy.stats.rv_continuous | scipy.stats.rv_discrete
    if isinstance(distribution, generators):
        if distribution.numargs:
            raise TypeError(
                f"expected a frozen distribution, got scipy.stats.{distribution.name} itself: call "
                f"it with its parameters ({distribution.shapes})"
            )
        distribution = distribution.freeze()
    if isinstance(getattr(distribution, "dist", None), generators):
        if hasattr(distribution.dist, "xk"):
            shift = distribution.support()[0] - distribution.dist.xk[0]
            return Discrete(distribution.dist.pk, distribution.dist.xk + shift)
        return _frozen(distribution)
    if isinstance(distribution, scipy.stats.Normal):
        return Frozen(scipy.stats.norm(distribution.mu, distribution.sigma))
    if hasattr(distribution, "iccdf"):
        return _NewStyle(distribution)
    if isinstance(distribution, type(scipy.stats.multivariate_normal())):
        params = {"mean": distribution.mean, "covariance": distribution.cov}
        return member_of(MultivariateNormal(), params, distribution.mean.shape)
    if isinstance(distribution, type(scipy.stats.dirichlet([1, 1]))):
        alpha = as_floats(distribution.alpha, "alpha")
        return member_of(Dirichlet(), {"alpha": alpha}, alpha.shape)
    if isinstance(distribution, type(scipy.stats.multivariate_t())):
        return _MultivariateT(distribution)
    if isinstance(distribution, type(scipy.stats.multinomial(1, [1]))) and np.all(
        distribution.n == 1
    ):
        return Discrete(distribution.p)
    raise TypeError(
        "expected a scipy.stats distribution of one variable, or a frozen multivariate_normal, "
        f"multivariate_t, dirichlet or one-trial multinomial, got {kind}: pass samples of it"
    )


def _frozen(source: Any) -> Belief:
    """A frozen distribution, unless its total probability is not 1."""
    belief = Frozen(source)
    with standard_arithmetic(), warnings.catch_warnings(action="ignore"):
        if belief.name:  # SciPy's own are normalised, though perhaps over one period only
            suspect = belief.name not in _TRUSTED and np.isinf(belief.ends).all()
            if suspect and (source.dist.cdf(_FAR, *belief.shapes) > 2).any():
                raise ValueError(
                    f"the density of {belief.name} repeats along the whole line: pass one period, "
                    "as beliefs.LogDensity(distribution.logpdf, support=(-np.pi, np.pi))"
                )
            return belief
        if belief.atomic or belief.batch:
            belief.average(np.zeros_like, belief.batch, None)  # which checks the total
            return belief
        # A user's density may have peaks anywhere, and SciPy's own quadrature may miss them.
        hints = belief.breaks if belief.has_formula("_cdf") else ()
        density = LogDensity(source.logpdf, belief.ends, modes=hints)
        if abs((total := np.exp(density.log_normaliser)) - 1) > MASS_ERROR:
            raise ValueError(
                f"expected a density that integrates to 1, got {total:.7g}: pass its logpdf as a "
                "beliefs.LogDensity, which normalises it"
            )
        return density


class _NewStyle(Belief):
    foreign = True

    def __init__(self, source: Any) -> None:
        low, high = np.asarray(source.support(), np.float64)
        if np.isnan(low).any():
            raise ValueError(f"expected valid parameters, got {source!r}, which SciPy rejects")
        self.atomic = any(base.__name__ == "DiscreteDistribution" for base in type(source).__mro__)
        self.source, self.batch, self.support = source, low.shape, Support(low, high, self.atomic)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self.source.logpmf(x) if self.atomic else self.source.logpdf(x)

    @functools.cached_property
    def breaks(self) -> np.ndarray:
        quantile = self.source.icdf  # SciPy's iccdf fails for some distributions
        return breakpoints.from_quantiles(quantile, lambda p: quantile(1 - p), self.batch)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self.source.cdf(np.floor(x) if self.atomic else x)

    def median(self) -> np.ndarray:
        return np.asarray(self.source.median(), np.float64)


class Frozen(Belief):
    foreign = True

    def __init__(self, source: Any) -> None:
        self.source, generator = source, source.dist
        self.atomic = isinstance(generator, scipy.stats.rv_discrete)
        shapes = generator.shapes.replace(",", " ").split() if generator.shapes else []
        given = {"loc": 0, "scale": 1} | source.kwds
        given |= zip([*shapes, "loc", "scale"], source.args, strict=False)
        values = [as_floats(given[name], name) for name in ["loc", "scale", *shapes]]
        self.loc, self.scale, *self.shapes = values
        # Only SciPy's own distributions go by their name.
        own = type(generator) is type(getattr(scipy.stats, generator.name, None))
        self.name = generator.name if own else None
        if isinstance(generator, scipy.stats.rv_histogram):
            self.name = "histogram"
        with standard_arithmetic():  # SciPy would take long over a large batch of normals
            low, high = (-np.inf, np.inf) if self.name == "norm" else source.support()
            low, high = np.asarray(np.broadcast_arrays(low, high), np.float64)
            self.support = Support(low, high, self.atomic and not np.any(self.loc % 1))
        self.batch = np.broadcast_shapes(self.loc.shape, self.scale.shape, low.shape)
        valid = np.isfinite(self.loc) & (self.scale > 0) & (self.scale < np.inf)
        if not valid.all() or np.isnan(low).any():
            raise ValueError(
                f"expected valid, finite parameters of {generator.name}, with a positive scale, "
                f"got others{first_index(~valid | np.isnan(low))}"
            )

    def has_formula(self, method: str) -> bool:
        """Whether it overrides one of the methods that SciPy's subclasses are meant to."""
        base = scipy.stats.rv_discrete if self.atomic else scipy.stats.rv_continuous
        return getattr(type(self.source.dist), method) is not getattr(base, method)

    @functools.cached_property
    def memberships(self) -> tuple[Membership, ...]:  # type: ignore[override]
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

    def log_density(self, x: np.ndarray) -> np.ndarray:
        if self.name == "norm":
            return -0.5 * (((x - self.loc) / self.scale) ** 2 + LOG_2PI) - np.log(self.scale)
        if self.name == "laplace":  # SciPy takes the log of the density, which underflows
            return -np.abs(x - self.loc) / self.scale - np.log(2 * self.scale)
        if self.memberships:
            return self._member.log_density(x)
        if not self.atomic:
            return self.source.logpdf(x)
        steps = np.round(x - self.loc)  # SciPy finds no atom where that subtraction rounds
        on_atom = np.abs(x - self.loc - steps) <= 4 * np.spacing(np.abs(self.loc) + np.abs(x))
        return np.where(on_atom, self.source.dist.logpmf(steps, *self.shapes), -np.inf)

    @functools.cached_property
    def breaks(self) -> np.ndarray:
        if self.name == "histogram":
            return self.loc + self.scale * aligned(self.source.dist._hbins, self.batch)
        return breakpoints.from_quantiles(self.source.ppf, self.source.isf, self.batch)

    def cdf(self, x: np.ndarray) -> np.ndarray:
        if not self.atomic:
            return self.source.cdf(x)
        terms = np.minimum(x, self.support.high) - self.support.low
        if not self.has_formula("_cdf") and not (terms <= _MOST_TERMS).all():
            raise not_converged("there are too many probabilities to add up")
        return self.source.dist.cdf(np.floor(x - self.loc), *self.shapes)

    @functools.cached_property
    def middle(self) -> np.ndarray:
        no_median = self.atomic and not self.has_formula("_cdf") and np.isinf(self.ends[0]).any()
        return self.loc + np.zeros(self.batch) if no_median else super().middle

    def median(self) -> np.ndarray:
        # SciPy would add up probabilities until memory runs out, so see first that it need not.
        reach, summed = 16, self.atomic and not self.has_formula("_cdf")
        while summed and (self.cdf(self.support.low + reach) < 0.5).any():
            reach *= 16
        median = np.asarray(self.source.median(), np.float64)
        if np.isnan(median).any():
            raise not_converged("SciPy cannot find its median")
        return median

    def mean(self) -> np.ndarray:
        standard = self._standard()
        return self.loc + self.scale * Belief.mean(standard) if standard else self.source.mean()

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        standard = self._standard()
        if standard is None:
            return self.source.stats("mv")
        mean, variance = Belief.moments(standard)
        return self.loc + self.scale * mean, np.broadcast_to(self.scale**2 * variance, self.batch)

    def _standard(self) -> "Frozen | None":
        """The same shape at location 0 and scale 1, for quadrature; None if SciPy's moments do.

        Many of SciPy's formulas cancel: the variance of a truncated normal can come out negative.
        """
        many = any(shape.size > _MOST_SHAPES for shape in self.shapes)
        if self.has_formula("_stats") and (self.atomic or self.name in _TRUSTED or many):
            return None
        if self.loc.shape == self.scale.shape == () and (self.loc, self.scale) == (0, 1):
            return self
        return Frozen(self.source.dist(*self.shapes))

    def mode(self) -> np.ndarray:
        if self.atomic and self.name:
            return self._discrete_mode()
        mode = self.mean() if self.name == "norm" else super().mode()
        at_end = np.logical_or(*(np.isclose(mode, end, rtol=1e-12, atol=0) for end in self.ends))
        if self.name not in _TRUSTED and not at_end.all():
            self.average(np.zeros_like, self.batch, None)  # refuses a formula that breaks down
        return mode

    def _discrete_mode(self) -> np.ndarray:
        def height(steps: np.ndarray) -> np.ndarray:  # SciPy's pmf has more digits than its logpmf
            k = np.round(self.middle - self.loc + steps)
            pmf = self.source.dist.pmf
            return self.log_density(k) if self.memberships else pmf(k, *self.shapes)

        # SciPy's discrete distributions have at most one peak on each side of the median. Atoms on
        # the way to the mode are likelier than the median, which bounds their number.
        reach = np.exp(-self.log_density(self.middle)) + 1
        low, high = (np.clip(end - self.middle, -reach, reach) for end in self.ends)
        edges = np.stack([low, 0 * reach, high])
        peaks, heights = breakpoints.climb(height, edges[:-1], edges[1:], 0.5 / reach.max())
        near = np.round(highest(peaks, heights)) + aligned(np.arange(-4.0, 5), self.batch)
        rises = np.diff(heights := height(near), axis=0)
        if ((rises[:-1] < 0) & (rises[1:] > 0) & (reach > 100)).any():
            raise no_mode("rounding hides which of the values near it is likeliest")
        flat = height(low) == heights.max(axis=0)
        return self.middle + np.where(flat, low, highest(near, heights))


class _MultivariateT(VectorBelief):
    support = Support()

    def __init__(self, source: Any) -> None:
        self.source, self.event = source, source.loc.shape

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.reshape(self.source.logpdf(x.reshape(-1, *self.event)), x.shape[:-1])

    def entropy(self) -> np.ndarray:
        return np.asarray(self.source.entropy())

    @functools.cached_property
    def outcomes(self) -> VectorOutcomes:
        center, matrix, df = self.source.loc, self.source.shape, self.source.df

        def from_normals(z: np.ndarray) -> np.ndarray:
            spread = np.sqrt(special.gammaincinv(df / 2, special.ndtr(z[..., :1])) / (df / 2))
            return center + z[..., 1:] @ np.linalg.cholesky(matrix).T / spread

        mean = center * (1.0 if df > 1 else np.nan)
        covariance = matrix * (df / (df - 2) if df > 2 else np.inf)
        return VectorOutcomes(mean, covariance, center, center, len(center) + 1, from_normals)


def _beta(loc: np.ndarray, scale: np.ndarray, a: Any = 1.0, b: Any = 1.0) -> list[Any]:
    return [(Beta(), {"a": a, "b": b})] if (scale == 1).all() else []


def _gamma(loc: np.ndarray, scale: np.ndarray, shape: Any) -> list[Any]:
    return [(Gamma(), {"shape": shape, "scale": scale})]


# From SciPy's location, scale and shapes to families and their usual parameters.
_MEMBERS: dict[str | None, Callable[..., list[Any]]] = {
    "norm": lambda loc, scale: [(Normal(), {"mean": loc, "variance": scale * scale})],
    "expon": lambda loc, scale: [(Exponential(), {"rate": 1 / scale}), *_gamma(loc, scale, 1.0)],
    "gamma": _gamma,
    "erlang": _gamma,
    "chi2": lambda loc, scale, df: _gamma(loc, 2 * scale, df / 2),
    "beta": _beta,
    "uniform": _beta,
    "arcsine": lambda loc, scale: _beta(loc, scale, 0.5, 0.5),
    "poisson": lambda loc, scale, rate: [(Poisson(), {"rate": rate})],
    "bernoulli": lambda loc, scale, p: [(Bernoulli(), {"p": p})],
}
