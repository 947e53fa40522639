"""Quadrature, divergences between distributions, point estimates and updates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import bregma as bg
from bregma.beliefs import Discrete, Grid, LogDensity, Mixture
from bregma.families import Beta, Exponential, Gamma, Normal
from family_cases import BUILT_IN, CASES

X = np.linspace(-14, 14, 2801)


@pytest.mark.parametrize("name", [n for n in BUILT_IN if n != "categorical"])
def test_closed_forms_agree_with_quadrature(name):
    case = CASES[name]
    first, second = case.natural(np.random.default_rng(5), (2,))
    p, q = case.frozen(first), case.frozen(second)
    closed = bg.kl_divergence(p, q)
    assert_allclose(closed, bg.bregman_divergence(first, second, case.family))
    assert_allclose(bg.kl_divergence(Mixture([p, p]), q), closed, rtol=1e-9)


def test_a_change_of_coordinates_changes_nothing():
    expected = bg.kl_divergence(stats.norm(0.3, 0.5), stats.norm(-1, 2))
    found = bg.kl_divergence(stats.lognorm(0.5, 0, np.exp(0.3)), stats.lognorm(2, 0, np.exp(-1)))
    assert_allclose(found, expected, rtol=1e-9)
    found = bg.kl_divergence(
        stats.exp(stats.Normal(mu=0.3, sigma=0.5)), stats.exp(2 * stats.Normal() - 1)
    )
    assert_allclose(found, expected, rtol=1e-9)
    expected = bg.kl_divergence(stats.gamma(0.4), stats.gamma(3))
    assert_allclose(bg.kl_divergence(stats.invgamma(0.4), stats.invgamma(3)), expected, rtol=1e-9)
    assert_allclose(bg.kl_divergence(stats.loggamma(0.4), stats.loggamma(3)), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("loc", "scale"), [(0, 1), (1e6, 1e-2), (-3e12, 50), (0, 1e-30), (5, 1e25)]
)
@pytest.mark.parametrize(
    "standard",
    [
        stats.norm(),
        stats.t(2.5),
        stats.logistic(),
        stats.gumbel_r(),
        stats.expon(),
        stats.triang(0.2),
    ],
    ids=lambda d: d.dist.name,
)
def test_quadrature_finds_the_mass(standard, loc, scale):
    tolerance = 1e-7 + 10 * np.spacing(abs(loc)) / scale
    lost = np.log(2 * np.pi * np.e * standard.var()) / 2 - standard.entropy()
    frozen = standard.dist(*standard.args, loc=loc, scale=scale)
    for belief in (frozen, LogDensity(lambda x: frozen.logpdf(x) - 500, frozen.support())):
        result = bg.approximate(belief, Normal())
        assert abs(result.params["mean"] - frozen.mean()) < tolerance * scale
        assert_allclose(result.params["variance"], frozen.var(), rtol=tolerance)
        assert_allclose(result.kl, lost, atol=tolerance)


@pytest.mark.parametrize(
    ("means", "sds"),
    [
        ([-1e3, 1e3], [1, 1.001]),
        ([0, 1e7], [1, 0.01]),
        ([5, 50, 1e4], [0.01, 1, 30]),
        ([-1e9, 0], [100, 1e-4]),
    ],
)
def test_distant_modes(means, sds):
    parts = [stats.norm(m, s) for m, s in zip(means, sds, strict=True)]
    variance = np.var(means) + np.mean(np.square(sds))
    lost = np.log(variance) / 2 - np.mean(np.log(sds)) - np.log(len(parts))
    formula = LogDensity(lambda x: special.logsumexp([p.logpdf(x) for p in parts], axis=0))
    for belief in (Mixture(parts), formula):
        result = bg.approximate(belief, Normal())
        assert_allclose([result.params["variance"], result.kl], [variance, lost], rtol=1e-6)
        assert_allclose(bg.point_estimate(belief, "zero_one"), means[np.argmin(sds)], atol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_jumps_and_undeclared_ends(seed):
    edges = np.sort(np.random.default_rng(seed).uniform(0, 9, 5))
    heights = np.array([0, 1, 0, 3, 2, 0])
    belief = LogDensity(lambda x: np.log(heights[np.searchsorted(edges, x)]))
    mean = np.average(edges[1:] + edges[:-1], weights=heights[1:-1] * np.diff(edges)) / 2
    assert_allclose(bg.approximate(belief, Exponential()).params["rate"], 1 / mean, rtol=1e-9)


def test_a_hidden_peak_can_be_named():
    def spiked(x):
        return np.logaddexp(stats.norm.logpdf(x), stats.norm.logpdf(x, 1.2345678, 1e-9))

    assert_allclose(bg.point_estimate(LogDensity(spiked, modes=[1.2345678]), "squared"), 0.6172839)


@pytest.mark.parametrize(
    ("p", "q", "expected"),
    [
        (stats.cauchy(), stats.cauchy(1e4, 3), np.log((16 + 1e8) / 12)),
        (stats.cauchy(), stats.norm(), np.inf),
        (stats.t(2), stats.norm(), np.inf),
        (stats.norm(), stats.expon(), np.inf),
        (stats.norm(100, 1), stats.uniform(0, 200), np.inf),
        (stats.uniform(1, 2), stats.uniform(0, 8), np.log(4)),
        (stats.laplace(), stats.laplace(2, 1e-3), np.log(1e-3) + 1e3 * (2 + np.exp(-2)) - 1),
        (stats.pareto(0.5), stats.pareto(3), np.log(1 / 6) + 5),
        (
            stats.beta(0.05, 0.05),
            stats.norm(0.5),
            np.log(2 * np.pi) / 2 + 1 / 8.8 - stats.beta(0.05, 0.05).entropy(),
        ),
        (stats.norm(1e9, 1e-3), stats.norm(1e9 + 2**-10, 2e-3), np.log(2) - 3 / 8 + 2**-20 / 8e-6),
        (
            stats.binom(9, 0.3),
            stats.binom(9, 0.6),
            9 * special.rel_entr([0.3, 0.7], [0.6, 0.4]).sum(),
        ),
        (stats.poisson(3), stats.binom(50, 0.1), np.inf),
        (
            stats.geom(1e-7),
            stats.geom(2e-7),
            np.log(0.5) + (1e7 - 1) * (np.log1p(-1e-7) - np.log1p(-2e-7)),
        ),
        (stats.bernoulli(1), stats.bernoulli(0), np.inf),
        (Discrete([0.5, 0.5, 0]), stats.bernoulli(0.2), np.log(1.25)),
        (Mixture([stats.uniform(0, 1), stats.uniform(5, 1)]), stats.uniform(0, 6), np.log(3)),
        (stats.uniform(0, 6), Mixture([stats.uniform(0, 1), stats.uniform(5, 1)]), np.inf),
        (
            stats.rv_histogram(([1, 0, 3], [0, 1, 2, 3]), density=False),
            stats.uniform(0, 3),
            np.log(3) - stats.entropy([1, 3]),
        ),
    ],
)
def test_divergences_of_distributions(p, q, expected):
    assert_allclose(bg.kl_divergence(p, q), expected, rtol=1e-8)


def test_moments_whose_formulas_cancel():
    def variance(belief):
        return bg.approximate(belief, Normal()).params["variance"]

    assert_allclose(variance(stats.truncnorm(-1e-4, 1e-4)), 1e-8 / 3, rtol=1e-8)
    assert_allclose(variance(stats.truncnorm(1e3, 2e3)), 1e-6 - 6e-12, rtol=1e-7)
    assert_allclose(variance(stats.lognorm(1e-6, [0, 1e9], 1e6)), [1, 1], rtol=1e-8)


def test_singular_ends():
    for frozen, family in ((stats.gamma(0.05), Gamma()), (stats.beta(0.3, 0.5), Beta())):
        result = bg.approximate(LogDensity(frozen.logpdf, frozen.support()), family)
        assert_allclose(result.distribution.args[0], frozen.args[0], rtol=1e-6)
    x = np.linspace(0, 40, 4001)
    params = bg.approximate(Grid(x, np.exp(-x)), Gamma()).params
    assert_allclose([params["shape"], params["scale"]], [1, 1], rtol=1e-3)


@pytest.mark.parametrize(
    ("belief", "expected"),
    [
        (stats.lognorm(0.5), [np.exp(0.125), 1, np.exp(-0.25)]),
        (LogDensity(stats.lognorm(0.5).logpdf, (0, np.inf)), [np.exp(0.125), 1, np.exp(-0.25)]),
        (stats.expon(2), [3, 2 + np.log(2), 2]),
        (stats.poisson([2.5, 700.5]), [[2.5, 700.5], [2, 700], [2, 700]]),
        (stats.Binomial(n=10, p=0.33), [3.3, 3, 3]),
        (
            Mixture([stats.norm(0, 1), stats.norm(100, 0.1)], [3, 1]),
            [25, stats.norm.ppf(2 / 3), 100],
        ),
        (Mixture([stats.poisson(1.5), stats.poisson(50)], [3, 1]), [13.625, 2, 1]),
        (Discrete([0.4, 0.25, 0.35], [0, 1, 10]), [3.75, 1, 0]),
        (Grid([0, 1, 2, 4], [0, 2, 1, 0]), [10 / 7, 3 - np.sqrt(2.5), 1]),
        ([[1, 5], [1, 7], [2, 7], [8, 9]], [[3, 7], [1.5, 7], [1, 7]]),
        (stats.multivariate_normal([1, 2]), [[1, 2]] * 3),
    ],
)
def test_point_estimates(belief, expected):
    found = [bg.point_estimate(belief, loss) for loss in ("squared", "absolute", "zero_one")]
    assert_allclose(found, expected, rtol=1e-7)


def test_medians():
    apart = LogDensity(lambda x: np.logaddexp(-((x - 51) ** 2), -((x + 49) ** 2)))
    assert_allclose(bg.point_estimate(apart, "absolute"), 1, atol=1e-5)
    x = np.random.default_rng(8).normal(size=(1000, 3))
    assert_array_equal(bg.point_estimate(x, "absolute"), np.median(x, axis=0))
    assert bg.point_estimate([1, 2, 3, np.nan], "absolute", weights=[1, 1, 3, 0]) == 3


def test_updating_matches_a_direct_solution():
    prior, faces = np.array([0.3, 0.1, 0, 0.2, 0.2, 0.2]), np.arange(1, 7)

    def tilted(rate):
        return prior * np.exp(rate * faces) / (prior @ np.exp(rate * faces))

    expected = [
        tilted(optimize.brentq(lambda r, m=m: tilted(r) @ faces - m, -30, 30)) for m in (1.001, 4.5)
    ]
    assert_allclose(bg.update_belief(prior, faces, [1.001, 4.5]).probs, expected, atol=1e-11)
    assert_allclose(bg.update_belief(prior, [faces, 2 * faces], [4.5, 9]).probs, expected[1])
    tilted_coin = bg.update_belief(stats.binom(3, 0.5), lambda x: x, 1)
    assert_allclose(tilted_coin.probs, stats.binom.pmf(range(4), 3, 1 / 3))
    assert_allclose(bg.update_belief(prior, faces, 6).probs, np.eye(6)[5], atol=1e-10)


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("width", [np.inf, 0.5])
def test_two_moments_give_a_normal(offset, width):
    prior, mean = Grid(offset + X, np.exp(-0.5 * (X / width) ** 2)), offset + 5
    posterior = bg.update_belief(prior, lambda x: [x, x * x], [mean, mean**2 + 0.25])
    assert_allclose(posterior.density, stats.norm.pdf(X, 5, 0.5), atol=1e-5 if offset else 1e-9)


def test_an_approximation_is_a_belief():
    fitted = bg.approximate([[1, 2], [2, 5], [4, 6]], Gamma())
    assert_allclose(bg.point_estimate(fitted, "absolute"), fitted.distribution.median())
    assert not bg.kl_divergence(fitted.distribution, fitted).any()


def test_a_large_mixture_of_rounded_probabilities():
    ml_dtypes = pytest.importorskip("ml_dtypes")
    logits = np.random.default_rng(9).normal(size=(2, 450_000, 3))
    rounded = special.softmax(logits, axis=-1).astype(ml_dtypes.bfloat16)
    wide = rounded.astype(np.float64)
    expected = (wide / wide.sum(axis=-1, keepdims=True)).mean(axis=0) @ [0, 1, 2]
    found = bg.point_estimate(Mixture(map(Discrete, rounded)), "squared")
    assert_allclose(found, expected, rtol=1e-5)
