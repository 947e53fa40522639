"""Every family with a way to draw its parameters, and SciPy's and mpmath's versions of it."""

from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from scipy import special, stats

from bregma import families as fam


class Rayleigh(fam.Family):
    """A user's family with a base measure, and nothing optional."""

    support = fam.Support(0, np.inf)

    def statistic(self, y):
        return y**2

    def log_partition(self, theta):
        return -np.log(-2 * theta)

    def gradient(self, theta):
        return -1 / theta

    def log_base(self, y):
        return np.log(y)


class LogNormal(fam.Family):
    """A user's family with two parameters."""

    parameter_ndim = 1
    support = fam.Support(0, np.inf)

    def statistic(self, y):
        return np.stack([np.log(y), np.log(y) ** 2], axis=-1)

    def log_partition(self, theta):
        return -(theta[..., 0] ** 2) / (4 * theta[..., 1]) - np.log(-2 * theta[..., 1]) / 2

    def gradient(self, theta):
        mean, variance = -theta[..., 0] / (2 * theta[..., 1]), -0.5 / theta[..., 1]
        return np.stack([mean, mean**2 + variance], axis=-1)

    def log_base(self, y):
        return -np.log(y) - np.log(2 * np.pi) / 2


class Binomial(fam.Family):
    """A user's discrete family."""

    support = fam.Support(0, 12, discrete=True)

    def statistic(self, y):
        return y

    def log_partition(self, theta):
        return 12 * np.logaddexp(0, theta)

    def gradient(self, theta):
        return 12 * special.expit(theta)

    def log_base(self, y):
        return np.log(special.comb(12, y))


class Case(NamedTuple):
    family: fam.Family
    draw: Callable  # (rng, shape) -> usual parameters
    scipy: Callable  # usual parameters of one member -> a frozen distribution
    exact: Callable  # natural parameters as a list of mpf -> the log-partition function

    def natural(self, rng, shape):
        return self.family.natural(**self.draw(rng, shape))

    def frozen(self, theta):
        return self.scipy(**self.family.params(theta))

    def log_likelihood(self, theta, y):
        frozen = self.frozen(theta)
        return frozen.logpmf(y) if self.family.support.discrete else frozen.logpdf(y)

    def sample(self, theta, rng, size):
        return frozen_sample(self.frozen(theta), rng, size, self.family.event_ndim)


def frozen_sample(frozen, rng, size, event_ndim):
    values = np.asarray(frozen.rvs(size=size, random_state=rng))
    return values.reshape(size, -1) if event_ndim else values


def positive(rng, shape):
    return rng.uniform(0.6, 4, shape)


def covariances(rng, shape):
    root = rng.normal(size=(*shape, 2, 2))
    return root @ root.mT + 0.5 * np.eye(2)


def exact_normal(a, b):
    return -(a**2) / (4 * b) - mp.log(-2 * b) / 2


def exact_full(t):
    shift, half = mp.matrix(t[:2]), mp.matrix([t[2:4], t[4:]])
    precision = -(half + half.T)
    return (shift.T * precision**-1 * shift)[0] / 2 - mp.log(mp.det(precision)) / 2


def exact_dirichlet(t):
    return sum(mp.loggamma(a + 1) for a in t) - mp.loggamma(sum(t) + len(t))


BUILT_IN = {
    "normal": Case(
        fam.Normal(),
        lambda r, s: {"mean": r.normal(size=s), "variance": positive(r, s)},
        lambda mean, variance: stats.norm(mean, np.sqrt(variance)),
        lambda t: exact_normal(*t),
    ),
    "known sigma": Case(
        fam.Normal(sigma=1.5),
        lambda r, s: {"mean": r.normal(size=s)},
        lambda mean: stats.norm(mean, 1.5),
        lambda t: t[0] ** 2 / 2,
    ),
    "full": Case(
        fam.MultivariateNormal(),
        lambda r, s: {"mean": r.normal(size=(*s, 2)), "covariance": covariances(r, s)},
        lambda mean, covariance: stats.multivariate_normal(mean, covariance),
        exact_full,
    ),
    "diagonal": Case(
        fam.MultivariateNormal("diagonal"),
        lambda r, s: {"mean": r.normal(size=(*s, 2)), "variance": positive(r, (*s, 2))},
        lambda mean, variance: stats.multivariate_normal(mean, np.diag(variance)),
        lambda t: exact_normal(t[0], t[2]) + exact_normal(t[1], t[3]),
    ),
    "bernoulli": Case(
        fam.Bernoulli(),
        lambda r, s: {"p": r.uniform(0.1, 0.9, s)},
        stats.bernoulli,
        lambda t: mp.log1p(mp.exp(t[0])),
    ),
    "categorical": Case(
        fam.Categorical(4),
        lambda r, s: {"probs": r.dirichlet(np.full(4, 3), s)},
        lambda probs: stats.rv_discrete(values=(range(4), probs)).freeze(),
        lambda t: mp.log(sum(map(mp.exp, t))),
    ),
    "poisson": Case(
        fam.Poisson(),
        lambda r, s: {"rate": 3 * positive(r, s)},
        lambda rate: stats.poisson(rate),
        lambda t: mp.exp(t[0]),
    ),
    "exponential": Case(
        fam.Exponential(),
        lambda r, s: {"rate": positive(r, s)},
        lambda rate: stats.expon(scale=1 / rate),
        lambda t: -mp.log(-t[0]),
    ),
    "gamma": Case(
        fam.Gamma(),
        lambda r, s: {"shape": positive(r, s), "scale": positive(r, s)},
        lambda shape, scale: stats.gamma(shape, scale=scale),
        lambda t: mp.loggamma(t[0] + 1) - (t[0] + 1) * mp.log(-t[1]),
    ),
    "beta": Case(
        fam.Beta(),
        lambda r, s: {"a": positive(r, s), "b": positive(r, s)},
        stats.beta,
        exact_dirichlet,
    ),
    "dirichlet": Case(
        fam.Dirichlet(),
        lambda r, s: {"alpha": positive(r, (*s, 3))},
        stats.dirichlet,
        exact_dirichlet,
    ),
}
USERS = {
    "user's rayleigh": Case(
        Rayleigh(),
        lambda r, s: {"theta": -positive(r, s)},
        lambda theta: stats.rayleigh(scale=np.sqrt(-0.5 / theta)),
        lambda t: -mp.log(-2 * t[0]),
    ),
    "user's log-normal": Case(
        LogNormal(),
        lambda r, s: {"theta": np.stack([r.normal(size=s), -positive(r, s)], axis=-1)},
        lambda theta: stats.lognorm(np.sqrt(-0.5 / theta[1]), 0, np.exp(-theta[0] / theta[1] / 2)),
        lambda t: exact_normal(*t),
    ),
    "user's binomial": Case(
        Binomial(),
        lambda r, s: {"theta": r.normal(size=s)},
        lambda theta: stats.binom(12, special.expit(theta)),
        lambda t: 12 * mp.log1p(mp.exp(t[0])),
    ),
}
CASES = BUILT_IN | USERS


def as_exact(point):
    return [mp.mpf(float(value)) for value in np.atleast_1d(point)]


@mp.workdps(120)
def exact_divergence(function, x, y):
    x, y = as_exact(x), as_exact(y)
    slope = mp.diff(lambda t: function([a + t * (b - a) for a, b in zip(x, y, strict=True)]), 0)
    return float(function(y) - function(x) - slope)


@mp.workdps(120)
def exact_information(function, points, jackknife=False):
    def gap(rows):
        mean = [sum(column) / len(rows) for column in zip(*rows, strict=True)]
        return sum(map(function, rows)) / len(rows) - function(mean)

    rows, count = [as_exact(point) for point in points], len(points)
    if not jackknife:
        return float(gap(rows))
    left_out = sum(gap(rows[:i] + rows[i + 1 :]) for i in range(count)) / count
    return float(count * gap(rows) - (count - 1) * left_out)
