"""SciPy's distributions, awkward ones included: the right value, or a refusal whose cure works."""

import mpmath as mp
import numpy as np
import pytest
from numpy import inf, log, pi
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import bregma as bg
from bregma.beliefs import Discrete, Grid, LogDensity, Mixture
from bregma.families import Normal, Poisson
from family_cases import CASES

kl = bg.kl_divergence


def mode(belief):
    return bg.point_estimate(belief, "zero_one")


def moments(belief):
    return list(bg.approximate(belief, Normal()).params.values())


class ExactDiscreteLaplace(stats.rv_discrete):
    """SciPy's `dlaplace(0.8)`, with a logarithm that does not underflow."""

    def _logpmf(self, k):
        return log(np.tanh(0.4)) - 0.8 * np.abs(k)

    def _pmf(self, k):
        return np.exp(self._logpmf(k))


def between_discrete_laplaces(a, b):
    return log(np.tanh(a / 2) / np.tanh(b / 2)) + (b - a) / np.sinh(a)


def test_underflow_where_it_does_not_matter_is_passed_over():
    p, near, far = stats.dlaplace(0.1), stats.dlaplace(0.8), stats.dlaplace(1e-4)
    assert_allclose(kl(p, near), 4.9595, atol=5e-5)
    expected = [(1, between_discrete_laplaces(0.1, 0.8)), (0, between_discrete_laplaces(0.1, 1e-4))]
    assert_allclose(bg.rank_approximations(p, [far, near]), expected, rtol=1e-10)
    rounded = LogDensity(lambda x: log(stats.norm.pdf(x)))
    assert_allclose(kl(stats.norm(0, 2), rounded), 1.5 - log(2))


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (stats.dlaplace(0.01), stats.dlaplace(0.8)),
        (stats.poisson(2000), stats.planck(1)),
        (Discrete([0.5, 0.5], [0, 1000]), stats.dlaplace(1)),
        (stats.randint(1, 3000), Mixture([stats.logser(0.5), stats.logser(0.4)])),
        (stats.norm(0, 500), stats.hypsecant()),
        (stats.norm(100), LogDensity(lambda x: log(stats.norm.pdf(x)))),
        (stats.uniform(-pi, 2 * pi), stats.cosine()),
        (stats.logistic(0, 0.99), stats.gumbel_r()),
    ],
)
def test_underflow_and_overflow_where_they_matter_are_refused(p, q):
    with pytest.raises(ValueError, match=r"cannot be confirmed.*logarithm directly"):
        kl(p, q)


def test_the_cures_for_underflow_and_overflow():
    exact = ExactDiscreteLaplace(a=-inf)
    assert_allclose(kl(stats.dlaplace(0.01), exact), between_discrete_laplaces(0.01, 0.8))
    with pytest.raises(ValueError, match="_logpmf"):
        bg.rank_approximations([0, 2000], [stats.dlaplace(0.8)])
    assert_allclose(bg.rank_approximations([0, 2000], [exact])[0][1], 800 - log(np.tanh(0.4)))

    wide, secant = stats.norm(0, 500), LogDensity(lambda x: -np.logaddexp(x, -x))
    loss = mp.quad(lambda x: 2 * mp.npdf(x, 0, 500) * mp.log(mp.pi * mp.cosh(x)), [0, 9, 500, 9000])
    assert_allclose(kl(wide, secant), float(loss) - wide.entropy())

    cut = LogDensity(stats.logistic(0, 0.5).logpdf, (-100, 100))
    assert_allclose(kl(cut, stats.gumbel_r()), pi / 2 - 2 - log(0.5))


@pytest.mark.parametrize(
    ("p", "q", "expected"),
    [
        (stats.logistic(), stats.gumbel_r(), inf),
        (stats.logistic(), LogDensity(stats.gumbel_r.logpdf), inf),
        (stats.laplace(0, 1.1), stats.gumbel_l(), inf),
        (stats.t(3), stats.gumbel_r(), inf),
        (stats.expon(), stats.gompertz(1), inf),
        (stats.logistic(0, [0.5, 1]), stats.gumbel_r(), [pi / 2 - 2 - log(0.5), inf]),
        (stats.norm(), LogDensity(stats.gumbel_r.logpdf), np.exp(0.5) - stats.norm.entropy()),
    ],
)
def test_a_log_density_that_overflows(p, q, expected):
    assert_allclose(kl(p, q), expected)


def test_gaps_and_ends_of_the_second_distribution():
    apart = Mixture([stats.uniform(0, 1.2), stats.uniform(1.8, 1.2)])
    assert kl(Grid([0, 1, 2, 3], [1, 1, 1, 1]), apart) == inf
    rare = Mixture([stats.uniform(), stats.uniform(100, 1)], [1, 1e-40])
    assert kl(rare, Mixture([stats.uniform(), stats.uniform(200, 1)])) == inf
    assert_allclose(kl(stats.uniform(0.1, 0.2), stats.uniform(0, 0.3)), log(1.5))


@pytest.mark.parametrize("loc", [0, 1])
def test_a_periodic_density_is_refused_until_it_is_cut_to_one_period(loc):
    circular, flat = stats.vonmises(2, loc), stats.uniform(-pi, 2 * pi)
    for pair in [(circular, flat), (flat, circular), (circular, circular)]:
        with pytest.raises(ValueError, match="one period"):
            kl(*pair)
    period = LogDensity(circular.logpdf, support=(-pi, pi))
    assert_allclose(kl(period, flat), 2 * special.i1(2) / special.i0(2) - log(special.i0(2)))
    assert_allclose(kl(flat, period), log(special.i0(2)))


def test_a_users_distribution_must_be_normalised():
    class Bump(stats.rv_continuous):
        def _pdf(self, x, total):
            return total * stats.norm.pdf(x, 300, 0.1)

    class Half(stats.rv_discrete):
        def _pmf(self, k):
            return stats.poisson.pmf(k, 3) * 0.6

    assert_allclose(
        [*moments(Bump()(1)), bg.point_estimate(Bump()(1), "absolute")], [300, 0.01, 300]
    )
    with pytest.raises(ValueError, match=r"integrates to 1, got 0.5.*LogDensity"):
        kl(stats.norm(300, 0.1), Bump()(0.5))
    assert kl(stats.norm(300, 0.1), LogDensity(Bump()(0.5).logpdf)) < 1e-9
    with pytest.raises(ValueError, match=r"add up to 0.6"):
        kl(stats.poisson(3), Half())


class Spiked(stats.rv_discrete):
    def _pmf(self, k):
        return 0.7 * stats.poisson.pmf(k, 3) + 0.3 * (k == 5000)


@pytest.mark.parametrize(
    ("belief", "expected"),
    [
        (stats.betabinom(1000, 3, 1.02), 991),
        (stats.make_distribution(stats.binom)(n=1000, p=0.9905), 991),
        (stats.betabinom([1000, 5, 40], 0.3, [0.5, 0.1, 0.4]), [0, 5, 0]),
        (stats.poisson(3.5, loc=0.5), 3.5),
        (stats.poisson([3.5, 10000.5], loc=[0.25, 0.5]), [3.25, 10000.5]),
        (stats.bernoulli([0.2, 0.7, 0, 1]), [0, 1, 0, 1]),
        (stats.nbinom(5.5, 1e-6), 4499995),
        (stats.binom(10**9, 0.3), 3e8),
        (stats.geom(1e-9), 1),
        (stats.zipf(1.1), 1),
        (stats.randint(7, 31), 7),
        (Spiked(), 5000),
        (Mixture([stats.poisson(3.5, loc=0.5), stats.poisson(9)]), 3.5),
        (
            Mixture([stats.poisson(3.5), stats.poisson(1e5), stats.randint(777, 778)], [3, 3, 1]),
            777,
        ),
        (stats.beta(0.5, 0.3), 1),
        (Mixture([stats.dgamma(0.99, 1.3), stats.norm()], [1, 99]), 1.3),
        (stats.dirichlet([1, 3, 3]), [0, 0.5, 0.5]),
    ],
)
def test_modes(belief, expected):
    assert_array_equal(mode(belief), expected)


@pytest.mark.parametrize("seed", range(5))
def test_discrete_modes_against_a_full_table(seed):
    rng, k = np.random.default_rng(seed), np.arange(-500, 5000)
    a, b = rng.uniform(0.2, 6, (2, 20))
    for belief in (
        stats.betabinom(700, a, b),
        stats.nbinom(a, b / 200),
        stats.skellam(50 * a, 20 * b),
        stats.betanbinom(30, a + 1, b),
    ):
        assert_array_equal(mode(belief), k[belief.pmf(k[:, None]).argmax(axis=0)])


def test_a_narrow_peak_of_a_users_density():
    parts = stats.norm([0, 1.2345], [1, 0.002])

    class Peaked(stats.rv_continuous):
        def _pdf(self, x):
            return parts.pdf(np.asarray(x)[..., None]) @ [0.98, 0.02]

        def _cdf(self, x):
            return parts.cdf(np.asarray(x)[..., None]) @ [0.98, 0.02]

    assert_allclose(mode(Peaked()), 1.2345, rtol=1e-5)


def test_the_mode_of_a_member_of_a_users_family():
    assert mode(bg.approximate([7, 8, 9], CASES["user's binomial"].family)) == 8


@pytest.mark.parametrize(
    "belief",
    [
        stats.betabinom(10**6, 3, 1.5),
        Mixture([stats.geom(1e-9), stats.geom(2e-9)]),
        stats.dirichlet([0.5, 3, 4]),
    ],
)
def test_a_mode_that_cannot_be_confirmed_is_refused(belief):
    with pytest.raises(ValueError, match=r'cannot be confirmed.*"squared"'):
        mode(belief)
    assert np.isfinite(bg.point_estimate(belief, "squared")).all()


def test_a_median_out_of_reach_is_refused():
    with pytest.raises(ValueError, match="too many probabilities"):
        bg.point_estimate(stats.zipf(1.01), "absolute")


def test_atoms_between_whole_numbers():
    shifted = stats.poisson(3.5, loc=0.1)
    assert_allclose(kl(shifted, stats.poisson(2, loc=0.1)), 3.5 * log(1.75) - 1.5)
    assert kl(shifted, stats.poisson(2)) == inf
    with pytest.raises(ValueError, match="whole numbers"):
        bg.approximate(shifted, Poisson())


@pytest.mark.parametrize(
    ("belief", "expected"),
    [
        (stats.dgamma(0.5), [0, 0.75]),
        (stats.dgamma([0.1, 2], 3, 2), [[3, 3], [0.44, 24]]),
        (stats.dweibull(0.5), [0, 24]),
        (stats.make_distribution(stats.dgamma)(a=0.5), [0, 0.75]),
        (LogDensity(stats.dgamma(0.5, 1.3).logpdf), [1.3, 0.75]),
        (stats.make_distribution(stats.triang)(c=0.3), [1.3 / 3, 0.79 / 18]),
        (stats.norminvgauss(1.25, 0.5), stats.norminvgauss(1.25, 0.5).stats()),
        (LogDensity(lambda x: log(x / np.sinh(x))), [0, pi**2 / 2]),
    ],
)
def test_moments_of_awkward_densities(belief, expected):
    assert_allclose(moments(belief), expected, rtol=1e-7, atol=1e-9)


def test_poles_inside_a_mixture():
    def lost(parts):
        return bg.approximate(Mixture(parts), Normal()).kl

    entropy = stats.gamma(0.5).entropy() + log(2)
    apart = log(2 * pi * np.e * (0.75 + 50.3**2)) / 2 - log(2)
    assert_allclose(lost([stats.dgamma(0.5, -50.3), stats.dgamma(0.5, 50.3)]), apart - entropy)
    apart = log(2 * pi * np.e * (0.5 + 50.3**2)) / 2 - log(2)
    parts = [stats.gamma(0.5, -50.3), stats.gamma(0.5, 50.3)]
    assert_allclose(lost(parts), apart - stats.gamma(0.5).entropy(), rtol=1e-6)


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (stats.gamma(0.08, 1), stats.lognorm(2, 1)),
        (stats.gamma(0.02, 1000.3), stats.laplace(1000.3)),
        (stats.powerlaw(0.002), stats.norm()),
        (stats.lognorm(20), stats.expon()),
    ],
)
def test_a_finite_divergence_that_lies_beyond_float64s_reach_is_refused(p, q):
    with pytest.raises(ValueError, match="too much of it lies in a tail or against an end"):
        kl(p, q)


@pytest.mark.parametrize(
    "belief", [stats.gausshyper(82.583, 18.714, 15.088, 31.08), stats.jf_skew_t(48, 24)]
)
def test_a_density_whose_formula_fails_has_no_mode(belief):
    with pytest.raises(ValueError, match="did not converge"):
        mode(belief)


@pytest.mark.parametrize("a", [0.04, 0.08, 0.2])
@pytest.mark.parametrize("loc", [0, 1, 1000.3])
def test_mass_that_is_closer_to_a_pole_than_floats_can_go(a, loc):
    expected = log(2) + a - stats.gamma(a).entropy()
    assert_allclose(kl(stats.gamma(a, loc), stats.laplace(loc)), expected, rtol=1e-5)
