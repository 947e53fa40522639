import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import bregma as bg
from bregma.beliefs import Discrete, Grid, LogDensity, Mixture
from bregma.families import (
    Bernoulli,
    Beta,
    Categorical,
    Dirichlet,
    Exponential,
    Gamma,
    MultivariateNormal,
    Normal,
    Poisson,
)
from family_cases import CASES

every_family = pytest.mark.parametrize("name", CASES)
X = np.linspace(-14, 14, 2801)
TWO_MODES = {
    "mixture": lambda: Mixture([stats.norm(-3, 1), stats.norm(3, 1)]),
    "new-style": lambda: stats.Mixture([stats.Normal(mu=-3), stats.Normal(mu=3)]),
    "formula": lambda: LogDensity(lambda x: np.logaddexp(-((x + 3) ** 2) / 2, -((x - 3) ** 2) / 2)),
    "grid": lambda: Grid(X, stats.norm.pdf(X, -3) + stats.norm.pdf(X, 3)),
}


def values(result):
    return list(result.params.values())


@pytest.mark.parametrize("form", TWO_MODES)
def test_forward_optimum_of_two_modes(form):
    result = bg.approximate(TWO_MODES[form](), Normal())
    assert_allclose([*values(result), result.kl], [0, 10, 0.461995], atol=5e-7)
    assert_allclose(result.distribution.std(), np.sqrt(10))


@pytest.mark.parametrize("form", ["mixture", "formula"])
@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ((2, 1), (2.984306, 1.023369, 0.688769)),
        ((-500, 0.01), (-2.984306, 1.023369, 0.688769)),
        ((0, 3), (0, 2.743769, 0.840621)),
        ((0, 1), (0, 2.743769, 0.840621)),
    ],
)
def test_reverse_optima_of_two_modes(form, start, expected):
    result = bg.approximate(
        TWO_MODES[form](), Normal(), direction="reverse", start=stats.norm(*start)
    )
    found = [result.distribution.mean(), result.distribution.std(), result.reverse_kl]
    assert_allclose(found, expected, atol=5e-7)


def test_gamma_for_a_log_normal():
    assert_allclose(
        values(bg.approximate(stats.lognorm(0.5), Gamma())), [4.159378, 0.272432], atol=5e-7
    )


@every_family
def test_a_member_is_its_own_approximation(name):
    case = CASES[name]
    theta = case.natural(np.random.default_rng(0), ())
    frozen = case.frozen(theta)
    beliefs = [frozen, Mixture([frozen, frozen])]
    if not (case.family.support.discrete or case.family.event_ndim):
        beliefs.append(LogDensity(lambda x: frozen.logpdf(x) + 7, frozen.support()))
    for belief in beliefs:
        result = bg.approximate(belief, case.family)
        assert_allclose(result.natural, theta, rtol=1e-7)
        assert 0 <= result.kl < 1e-9
        assert_allclose(result.cross_entropy, frozen.entropy(), rtol=1e-7)
    start = case.frozen(case.natural(np.random.default_rng(1), ()))
    result = bg.approximate(beliefs[1], case.family, direction="reverse", start=start)
    assert_allclose(result.natural, theta, rtol=1e-4 if case.family.event_ndim else 1e-6)
    assert max(result.kl, result.reverse_kl) < 1e-8


@every_family
@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_nudging_the_optimum_never_lowers_the_loss(name, direction):
    case, rng = CASES[name], np.random.default_rng(2)
    parts = [case.frozen(theta) for theta in case.natural(rng, (2,))]
    belief, start = Mixture(parts, [1, 2]), parts[0] if direction == "reverse" else None
    result = bg.approximate(belief, case.family, direction=direction, start=start)

    def loss(theta):
        pair = belief, case.frozen(theta)
        return bg.kl_divergence(*pair[:: 1 if start is None else -1])

    least = result.kl if start is None else result.reverse_kl
    assert_allclose(
        loss(result.natural), least, rtol=1e-4 if case.family.event_ndim else 1e-7, atol=1e-12
    )
    for nudge in 0.02 * rng.normal(size=(2, *np.shape(result.natural))):
        assert min(loss(result.natural + nudge), loss(result.natural - nudge)) > least


@every_family
def test_samples_give_the_maximum_likelihood_fit(name):
    case, rng = CASES[name], np.random.default_rng(3)
    samples = case.sample(case.natural(rng, ()), rng, 600)
    result = bg.approximate(samples, case.family)
    statistic = case.family.statistic(samples.astype(float)).mean(0)
    assert_allclose(case.family.gradient(result.natural), statistic, rtol=1e-9)
    loss = -np.mean([case.log_likelihood(result.natural, y) for y in samples[:50]])
    assert_allclose(bg.rank_approximations(samples[:50], [result])[0][1], loss)
    if case.family.support.discrete:
        own = stats.entropy(np.bincount(samples))
        assert_allclose(result.kl, result.cross_entropy - own, atol=1e-12)
    else:
        assert result.kl is None
    batch = samples.reshape(200, 3, *samples.shape[1:])
    counts = rng.integers(3, size=200)
    together = bg.approximate(batch, case.family, weights=counts)
    for i in range(3):
        alone = bg.approximate(np.repeat(batch[:, i], counts, axis=0), case.family)
        assert_allclose(together.natural[i], alone.natural, rtol=1e-8)
        assert_allclose(together.cross_entropy[i], alone.cross_entropy)


@pytest.mark.parametrize("shape", [0.1, 1, 30, 1e4])
def test_fits_match_scipy(shape):
    rng = np.random.default_rng(4)
    x = rng.gamma(shape, 2, 300)
    assert_allclose(values(bg.approximate(x, Gamma())), stats.gamma.fit(x, floc=0)[::2], rtol=1e-7)
    assert_allclose(values(bg.approximate(x, Exponential())), 1 / stats.expon.fit(x, floc=0)[1])
    assert_allclose(bg.approximate(x, Normal()).distribution.args, stats.norm.fit(x))
    x = rng.beta(shape, 2, 300)
    assert_allclose(
        values(bg.approximate(x, Beta())), stats.beta.fit(x, floc=0, fscale=1)[:2], 1e-6
    )


def test_narrow_samples_far_from_zero():
    assert_allclose(
        values(bg.approximate(np.float32([30000, 30001, 30002]), Normal())), [30001, 2 / 3]
    )
    steps = np.array([-1, 0, 1]) * 2.0**-24
    assert_allclose(bg.approximate(1 + steps, Gamma()).params["shape"], 1 / steps.var(), rtol=1e-9)
    assert_allclose(bg.approximate(0.25 + steps, Beta()).distribution.var(), steps.var(), rtol=1e-6)
    far = Mixture([stats.norm(1e9, 1e-3), stats.norm(1e9 + 2**-8, 1e-3)])
    assert_allclose(bg.approximate(far, Normal()).params["variance"], 1e-6 + 2.0**-18, rtol=1e-12)


def test_a_batch_of_ensembles():
    rng = np.random.default_rng(6)
    mu, sd, w = rng.normal(size=(3, 4, 9000)), rng.uniform(0.1, 2, (3, 4, 9000)), [0.2, 0.3, 0.5]
    result = bg.approximate(Mixture(map(stats.norm, mu, sd), w), Normal())
    mean = np.average(mu, 0, w)
    assert_allclose(values(result), [mean, np.average(sd**2 + mu**2, 0, w) - mean**2])
    parts = list(map(stats.norm, mu[:, 0, :3], sd[:, 0, :3]))
    result = bg.approximate(Mixture(parts, w), Normal())
    x = np.linspace(-20, 20, 8001)[:, None]
    density = np.average([part.pdf(x) for part in parts], 0, w)
    lost = integrate.trapezoid(special.rel_entr(density, result.distribution.pdf(x)), x, axis=0)
    assert_allclose(result.kl, lost, rtol=1e-8)


def test_a_classifier_ensemble_collapses_to_its_arithmetic_pool():
    z = np.random.default_rng(7).normal(size=(3, 5, 4))
    p, w = special.softmax(z, -1), [1, 2, 0]
    for result in (
        bg.approximate(z, Categorical(), weights=w),
        bg.approximate(p, Categorical(), weights=w),
        bg.approximate(Mixture(map(Discrete, p), w), Categorical()),
    ):
        assert_allclose(result.params["probs"], np.average(p, 0, w))
        assert_allclose(result.kl, np.zeros(5), atol=1e-25)
        assert_allclose(result.distribution.mean(), result.params["probs"])


def test_factorising_a_correlated_normal():
    belief, family = (
        stats.multivariate_normal([1, 2], [[1, 0.9], [0.9, 1]]),
        MultivariateNormal("diagonal"),
    )
    forward = bg.approximate(belief, family)
    assert_allclose([*forward.params["variance"], forward.kl], [1, 1, -np.log(0.19) / 2])
    for form in (belief, Mixture([belief, belief])):
        reverse = bg.approximate(form, family, direction="reverse", start=forward.distribution)
        assert_allclose(values(reverse), [[1, 2], [0.19, 0.19]], rtol=1e-6)


def test_ranking():
    belief = TWO_MODES["mixture"]()
    candidates = [stats.norm(3, 1), stats.uniform(-9, 18), stats.norm(0, 10**0.5), belief]
    ranking = bg.rank_approximations(belief, candidates)
    assert [index for index, _ in ranking] == [3, 2, 0, 1]
    assert_allclose([ranking[0][1], ranking[1][1], ranking[3][1]], [0, 0.461995, np.inf], atol=5e-7)


def reverse(belief, family, start):
    return bg.approximate(belief, family, direction="reverse", start=start)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bg.approximate(stats.cauchy(), Normal()), "variance is not finite"),
        (lambda: bg.approximate(stats.t(2), Normal(sigma=1)), "not finite"),
        (lambda: bg.approximate(LogDensity(stats.cauchy.logpdf), Normal()), "not finite"),
        (lambda: bg.approximate(LogDensity(stats.t(2).logpdf), Normal()), "not finite"),
        (
            lambda: bg.approximate(Mixture([stats.norm(), stats.t(2)], [1, 1e-9]), Normal()),
            "finite",
        ),
        (lambda: bg.approximate(stats.levy(), Gamma()), "mean is not finite"),
        (lambda: bg.approximate(stats.zipf(1.5), Poisson()), "mean is not finite"),
        (lambda: bg.approximate([1, -2, 3], Gamma()), "support.*-2"),
        (lambda: bg.approximate([1, 0, 3], Gamma()), "mass at 0"),
        (lambda: bg.approximate([0.5, 1], Beta()), "mass at 0 or 1"),
        (lambda: bg.approximate([0.1] * 3, Normal()), "no spread"),
        (lambda: bg.approximate([0.1] * 3, Gamma()), "no spread"),
        (lambda: bg.approximate([[0.2, 0.8]] * 3, Dirichlet()), "no spread"),
        (lambda: bg.approximate([[1, 2], [2, 4], [3, 6]], MultivariateNormal()), "singular"),
        (lambda: bg.approximate([0, 2], Bernoulli()), "support"),
        (lambda: bg.approximate([1, np.nan], Normal()), "finite samples"),
        (lambda: bg.approximate([], Normal()), "at least one"),
        (lambda: bg.approximate(stats.norm(9), Gamma()), "support"),
        (lambda: bg.approximate(stats.gamma(2), Poisson()), "a discrete distribution"),
        (
            lambda: bg.approximate(stats.dirichlet([2, 3]), MultivariateNormal("diagonal")),
            "proport",
        ),
        (lambda: LogDensity(lambda x: np.sin(1e9 * x) - x * x), "too rough"),
        (lambda: bg.approximate(stats.norm(0, -1), Normal()), "positive scale"),
        (lambda: bg.approximate(Mixture([stats.norm(0, [1, -1])] * 2), Normal()), "positive scale"),
        (
            lambda: bg.approximate([12] * 3, CASES["user's rayleigh"].family, weights=[1]),
            "3 weights",
        ),
        (lambda: bg.approximate([2.0] * 3, CASES["user's log-normal"].family), "no member matches"),
        (lambda: bg.approximate(stats.norm(), Normal(), direction="reverse"), "start="),
        (lambda: reverse([1.0, 2.0], Normal(), stats.norm()), "samples have none"),
        (lambda: reverse(stats.gamma(2), Normal(), stats.norm(2)), "infinite for every member"),
        (lambda: bg.kl_divergence(stats.poisson(1), stats.norm()), "same kind"),
        (lambda: bg.point_estimate(stats.cauchy(), "squared"), "no finite mean"),
        (lambda: bg.point_estimate([0.1, 0.2, 0.4], "zero_one"), "no mode"),
        (lambda: LogDensity(lambda x: x * x), "finite integral"),
        (lambda: LogDensity(np.zeros_like), "finite integral"),
        (lambda: LogDensity(lambda x: -np.log(x), (0, 1)), "finite integral"),
        (lambda: LogDensity(lambda x: -np.inf + x), "found no point"),
        (lambda: LogDensity(lambda x: -(((x - 1e15) / 0.5) ** 2)), "too narrow"),
        (lambda: Grid([0, 2, 1], [1, 1, 1]), "increasing"),
        (lambda: Grid([0, 1], [-3, -1]), "log-density"),
        (lambda: Discrete([0.5, 0.7]), "sum to 1"),
        (lambda: Mixture([stats.norm(), stats.poisson(1)]), "of one kind"),
        (lambda: bg.update_belief([0.5, 0.5, 0], [1, 2, 3], 2.5), "range over 1 to 2"),
        (lambda: bg.update_belief([0.25] * 4, lambda x: [x, x * x], [2, 3]), "possible together"),
    ],
)
def test_what_has_no_answer_says_why(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_approximations_serve_as_distributions():
    p, q = (bg.approximate(stats.norm(mean, 2), Normal()) for mean in (0, 1))
    assert bg.kl_divergence(p, q) == pytest.approx(1 / 8)
    assert bg.decompose([0.0, 2.0], truth=q, score="squared").noise == pytest.approx(4)


def test_kl_is_the_information_lost_in_either_direction():
    belief = stats.t(4)
    for fit in (bg.approximate(belief, Normal()), reverse(belief, Normal(), stats.norm())):
        q = fit.distribution
        assert_allclose(fit.kl, -belief.expect(q.logpdf) - belief.entropy(), rtol=1e-6)
        assert_allclose(fit.reverse_kl, -q.expect(belief.logpdf) - q.entropy(), rtol=1e-6)
    assert_allclose([fit.kl, fit.reverse_kl], [0.113, 0.026], atol=5e-4)
    assert repr(fit).split()[-5:] == ["kl", "0.112867", "reverse", "kl", "0.026007"]
    assert reverse(stats.cauchy(), Normal(), stats.norm()).kl == np.inf
    assert bg.approximate([1, 2, 4], Poisson()).reverse_kl is None
