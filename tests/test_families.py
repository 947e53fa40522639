import pickle

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bregma as bg
from bregma import families as fam
from family_cases import BUILT_IN, CASES, USERS, exact_divergence, exact_information

every_family = pytest.mark.parametrize("name", CASES)


@every_family
def test_gradient_matches_finite_differences(name):
    family, theta = CASES[name].family, CASES[name].natural(np.random.default_rng(0), (5,))
    steps = 1e-6 * np.eye(theta.shape[-1]) if family.parameter_ndim else [1e-6]
    slopes = [family.log_partition(theta + h) - family.log_partition(theta - h) for h in steps]
    numeric = np.stack(slopes, axis=-1).reshape(theta.shape) / 2e-6
    assert_allclose(family.gradient(theta), numeric, rtol=1e-6, atol=1e-8)


@every_family
def test_log_likelihood_matches_scipy_and_the_definition(name):
    case, rng = CASES[name], np.random.default_rng(1)
    theta = case.natural(rng, ())
    y = case.sample(theta, rng, 20).astype(float)
    expected = [case.log_likelihood(theta, outcome) for outcome in y]
    assert_allclose(case.family.log_likelihood(theta, y), expected, rtol=1e-11)
    assert_allclose(fam.Family.log_likelihood(case.family, theta, y), expected, rtol=1e-11)


@pytest.mark.parametrize("name", BUILT_IN)
def test_parameters_round_trip_and_entropy_matches_scipy(name):
    case = CASES[name]
    params = case.draw(np.random.default_rng(2), ())
    theta = case.family.natural(**params)
    for key, value in case.family.params(theta).items():
        assert_allclose(value, params[key], rtol=1e-13)
    assert_allclose(case.family.entropy(theta), case.scipy(**params).entropy(), rtol=1e-10)
    assert_allclose(case.family.distribution(**params).entropy(), case.scipy(**params).entropy())
    assert pickle.loads(pickle.dumps(case.family)) == case.family


@every_family
@pytest.mark.parametrize("spread", [0.1, 1e-2, 1e-3, 1e-5, 1e-8, 1e-11, 1e-14])
def test_close_members_do_not_cancel(name, spread):
    case, rng = CASES[name], np.random.default_rng(3)
    theta = case.natural(rng, (3,))
    members = theta * (1 + spread * rng.uniform(-1, 1, (4, *theta.shape)))
    tolerance = {"rtol": 1e-8 if name in USERS else 1e-10, "atol": 1e-30}
    pairs = [exact_divergence(case.exact, *members[:2, i]) for i in range(3)]
    assert_allclose(bg.bregman_divergence(*members[:2], case.family), pairs, **tolerance)
    gaps = [exact_information(case.exact, members[:, i]) for i in range(3)]
    assert_allclose(bg.bregman_information(members, generator=case.family), gaps, **tolerance)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("normal", {"mean": 1e9, "variance": 1}, {"mean": 1e9 + 1e-3, "variance": 1}),
        ("normal", {"mean": 1e5, "variance": 1}, {"mean": 1e5, "variance": 1 + 1e-9}),
        ("normal", {"mean": 0, "variance": 1e-200}, {"mean": 1, "variance": 1e200}),
        ("gamma", {"shape": 1e12, "scale": 1e-12}, {"shape": 1e12 + 1e6, "scale": 1e-12}),
        ("gamma", {"shape": 1e-6, "scale": 1}, {"shape": 300, "scale": 1e-9}),
        ("beta", {"a": 1e10, "b": 2e10}, {"a": 2e10, "b": 4e10}),
        ("beta", {"a": 1e-3, "b": 50}, {"a": 40, "b": 1e-2}),
        ("poisson", {"rate": 1e-300}, {"rate": 1e300}),
        ("poisson", {"rate": 1e300}, {"rate": 1e-300}),
        (
            "full",
            {"mean": [1e8, 0], "covariance": [[1, 0.9], [0.9, 1]]},
            {"mean": [1e8 + 1e-2, 0], "covariance": [[1, 0.9], [0.9, 1]]},
        ),
        (
            "full",
            {"mean": [0, 0], "covariance": [[1e-20, 0], [0, 1]]},
            {"mean": [1, 0], "covariance": [[1, 0.5], [0.5, 1]]},
        ),
    ],
)
def test_extreme_parameters(name, first, second):
    family = CASES[name].family
    x, y = family.natural(**first), family.natural(**second)
    expected = exact_divergence(CASES[name].exact, x, y)
    assert_allclose(bg.bregman_divergence(x, y, family), expected, rtol=1e-9)


def test_likelihoods_of_concentrated_members():
    with mp.workdps(50):
        count = mp.mpf(10) ** 12
        poisson = count * mp.log(count) - count - mp.loggamma(count + 1)
        gamma = (count - 1) * mp.log(count) - count - mp.loggamma(count)
    found = fam.Poisson().log_likelihood(np.log(1e12), np.array([1e12]))
    assert_allclose(found, float(poisson), rtol=1e-13)
    found = fam.Gamma().log_likelihood(np.array([1e12 - 1, -1]), np.array([1e12]))
    assert_allclose(found, float(gamma), rtol=1e-13)


@pytest.mark.parametrize("rate", [1e-12, 0.5, 99, 101, 5000])
def test_poisson_entropy(rate):
    with mp.workdps(40):
        logs = [k * mp.log(rate) - rate - mp.loggamma(k + 1) for k in range(int(1.2 * rate) + 150)]
        expected = float(-sum(mp.exp(value) * value for value in logs))
    assert_allclose(fam.Poisson().entropy(np.log(rate)), expected, rtol=1e-11)


def test_normal_loss_where_a_product_of_precisions_would_overflow():
    variance = np.array([[1e-200, 2], [1e-250, 3], [1e200, 1]])
    theta = fam.Normal().natural(mean=0, variance=variance)
    expected = -stats.norm(0, np.sqrt(variance)).logpdf([0, 1]).mean(0)
    assert_allclose(bg.decompose(theta, [0, 1], score=fam.Normal()).error, expected)


def test_outcomes_on_the_edge_of_the_support():
    theta = fam.Gamma().natural(shape=[[0.5, 1, 2]] * 2, scale=2)
    error = bg.decompose(theta, [0, 0, 0], score=fam.Gamma()).error
    assert_allclose(error, -stats.gamma([0.5, 1, 2], scale=2).logpdf(0))
    theta = fam.Beta().natural(a=[[1, 2]] * 2, b=3)
    error = bg.decompose(theta, [0, 0], score=fam.Beta()).error
    assert_allclose(error, -stats.beta([1, 2], 3).logpdf(0))


def test_certain_members():
    theta = fam.Poisson().natural(rate=[[0, 0], [4, 0]])
    assert_array_equal(bg.bregman_information(theta, generator=fam.Poisson()), [2, 0])
    theta = fam.Bernoulli().natural(p=[[1, 0], [1, 0]])
    assert_array_equal(bg.decompose(theta, [1, 0], score=fam.Bernoulli()).error, [0, 0])


@pytest.mark.parametrize("lazy", [False, True])
def test_certainty_of_either_outcome_gives_the_same_terms(lazy):
    to = pytest.importorskip("dask.array").from_array if lazy else np.asarray
    family, p = fam.Bernoulli(), np.array([[1, 1, 1, 0.25]] * 4 + [[1, 1, 0.5, 0.5]] * 2)

    def results(p, y, truth):
        theta = to(family.natural(p=p))
        region = bg.confidence_region(theta, generator=family)
        return [
            *bg.decompose(theta, y, score=family).to_dict().values(),
            *bg.decompose(theta, truth=truth, score=family).to_dict().values(),
            bg.bregman_divergence(theta[-1], theta[0], family),
            bg.total_information(theta.reshape(3, 2, 4), generator=family).between,
            bg.ensemble_curve(theta[:, 1:], y[1:], score=family).loss,
            region.radius,
            region.contains(theta) * 1,
        ]

    ones, zeros = results(p, [0, 1, 1, 1], 0.25), results(1 - p, [1, 0, 0, 0], 0.75)
    assert_allclose(ones[0][:3], [np.inf, 0, np.log(2) / 3])
    for one, zero in zip(ones, zeros, strict=True):
        assert_allclose(one, zero, equal_nan=False)
    assert np.isnan(bg.bregman_information([np.inf, 2], binary=True))


def test_a_certain_bernoulli_distribution_is_infinitely_far():
    sure, fair = stats.bernoulli(1), stats.bernoulli(0.5)
    assert bg.kl_divergence(fair, sure) == np.inf
    assert_allclose([bg.kl_divergence(sure, q) for q in (sure, fair)], [0, np.log(2)])
    assert bg.rank_approximations([0, 1], [sure]) == [(0, np.inf)]
    assert bg.approximate(sure, fam.Bernoulli()).cross_entropy == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fam.Normal().natural(mean=0, variance=[1, -2]), "variance to be positive.*-2"),
        (lambda: fam.Gamma().natural(shape=0, scale=1), "shape to be positive"),
        (lambda: fam.Bernoulli().natural(p=1.5), "p to be between 0 and 1"),
        (lambda: fam.Normal(sigma=0), "sigma"),
        (lambda: fam.MultivariateNormal("spherical"), "diagonal"),
        (
            lambda: fam.MultivariateNormal().natural(mean=[0, 0], covariance=[[1, 2], [2, 1]]),
            "positive definite",
        ),
        (lambda: bg.bregman_divergence([0, 1], [0, -1], fam.Normal()), "variance=-0.5"),
        (lambda: bg.bregman_divergence([-3, -1], [0, -1], fam.Gamma()), "shape=-2"),
        (lambda: bg.bregman_divergence([0, -1, 2], [0, -1, 2], fam.Gamma()), "2 natural"),
        (lambda: bg.bregman_divergence(2.0, -1.0, fam.Exponential()), "rate=-2"),
        (lambda: bg.bregman_divergence(2.0, -1.0, USERS["user's rayleigh"].family), "theta=2"),
        (lambda: bg.decompose([[0.0], [1.0]], [1.5], score=fam.Poisson()), "whole numbers.*1.5"),
        (lambda: bg.decompose([[1, 1], [2, 2]], [0.5, 0.9], score=fam.Dirichlet()), "sum to 1"),
    ],
)
def test_values_outside_the_domain_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_subclass_keeps_its_arguments_and_its_overrides():
    class Doubled(bg.families.Normal):
        def divergence(self, x, y):
            return 2 * super().divergence(x, y)

    family = Doubled(sigma=2)
    assert (type(family), family.sigma, family.natural(mean=3)) == (Doubled, 2, 1.5)
    assert bg.bregman_divergence(0, 3, family) == 9
    assert bg.approximate([1.0, 5.0], family).distribution.args == (3, 2)

    class Halved(bg.families.Bernoulli):
        def divergence(self, x, y):
            return super().divergence(x, y) / 2

    assert bg.bregman_divergence(0.0, 2.0, Halved()) == pytest.approx(np.log(np.cosh(1)) / 2)

    class Costly(bg.families.Bernoulli):
        def log_likelihood(self, theta, y):
            return super().log_likelihood(theta, y) - 1

    assert bg.decompose([0.0, 0.0], 1, score=Costly()).error == pytest.approx(np.log(2) + 1)
