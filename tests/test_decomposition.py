import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import bregma as bg
from bregma.scores import GridLogScore, ProperScore
from family_cases import CASES

M, N, K = 4, 6, 5
GRID = np.linspace(-3, 3, 41) ** 3 / 3
LOG = ProperScore(lambda p: special.xlogy(p, p).sum(-1), lambda p: np.log(p) + 1)
BRIER = ProperScore(lambda p: (p * p).sum(-1) - 1, lambda p: 2 * p)
SPHERICAL = ProperScore(
    lambda p: np.linalg.norm(p, axis=-1) - 1, lambda p: p / np.linalg.norm(p, axis=-1)[..., None]
)
CUBIC = ProperScore(lambda p: (p**3).sum(-1), lambda p: 3 * p**2)
CLASS_LOSSES = {
    "log": lambda p, y: -np.log(p[y]),
    "brier": lambda p, y: ((p - np.eye(len(p))[y]) ** 2).sum(),
    "spherical": lambda p, y: 1 - p[y] / np.linalg.norm(p),
    "cubic": lambda p, y: 2 * (p**3).sum() - 3 * p[y] ** 2,
}


class Problem(NamedTuple):
    score: Any
    members: np.ndarray
    outcomes: np.ndarray
    truth: np.ndarray
    loss: Callable  # of one prediction and one outcome
    expected: Callable  # of one prediction under one truth


def crps(x, y):
    return np.abs(x - y).mean() - np.abs(x - x[:, None]).mean() / 2


def on_grid(log_density):
    return log_density - np.log(integrate.trapezoid(np.exp(log_density), GRID))


def family_problem(case, rng):
    family, truth = case.family, case.natural(rng, (N,))

    def expected(theta, true):
        frozen = case.frozen(true)
        if family.support.discrete:
            k = np.arange(min(frozen.support()[1] + 1, 100))
            return -(frozen.pmf(k) * case.log_likelihood(theta, k)).sum()
        # The log-likelihood is linear in the statistic, apart from a term that entropy holds.
        linear = np.sum((true - theta) * family.gradient(true))
        return frozen.entropy() + linear + family.log_partition(theta) - family.log_partition(true)

    outcomes = np.stack([case.sample(theta, rng, 1)[0] for theta in truth])
    members, loss = case.natural(rng, (M, N)), lambda theta, y: -case.log_likelihood(theta, y)
    if isinstance(family, bg.families.Categorical | bg.families.Bernoulli):
        pack = np.log if family.parameter_ndim else special.logit
        probs = family.gradient(truth)
        return Problem(family, members, outcomes, probs, loss, lambda t, q: expected(t, pack(q)))
    return Problem(family, members, outcomes, truth, loss, expected)


def problem(name):
    rng = np.random.default_rng(0)
    if name in CASES:
        return family_problem(CASES[name], rng)
    if name in CLASS_LOSSES:
        z = 2 * rng.normal(size=(M, N, K))
        score, members = (CUBIC, special.softmax(z, -1)) if name == "cubic" else (name, z)

        def loss(x, y):
            return CLASS_LOSSES[name](x if name == "cubic" else special.softmax(x), y)

        labels, truth = rng.integers(K, size=N), rng.dirichlet(np.ones(K), N)
        return Problem(
            score, members, labels, truth, loss, lambda x, q: q @ [loss(x, y) for y in range(K)]
        )
    y = rng.normal(size=N)
    if name == "squared":
        return Problem(name, rng.normal(size=(M, N)), y, y + 1, *[lambda x, y: (x - y) ** 2] * 2)
    if name == "crps":
        x, truth = rng.normal(size=(M, N, 7)).round(1), rng.normal(size=(N, 9))
        return Problem(name, x, y, truth, crps, lambda x, q: np.mean([crps(x, y) for y in q]))
    log_densities = -(np.abs(GRID - rng.normal(size=(M + 1, N, 1))) ** 1.5) + 3
    return Problem(
        GridLogScore(GRID),
        log_densities[1:],
        y,
        log_densities[0],
        lambda x, y: -np.interp(y, GRID, on_grid(x)),
        lambda x, q: -integrate.trapezoid(np.exp(on_grid(q)) * on_grid(x), GRID),
    )


every_score = pytest.mark.parametrize("name", [*CLASS_LOSSES, "squared", "crps", "grid", *CASES])
either_target = pytest.mark.parametrize("target", ["outcomes", "truth"])


def run(p, target, members=None, **options):
    members = p.members if members is None else members
    return bg.decompose(members, score=p.score, **{target: getattr(p, target)} | options)


def four(result):
    return np.array([np.asarray(term) for term in result.to_dict().values()])


@every_score
@either_target
@pytest.mark.parametrize("weights", [None, [1, 3, 0.5, 2]])
def test_terms_add_up_to_the_loss_computed_directly(name, target, weights):
    p = problem(name)
    result, loss = run(p, target, weights=weights), p.loss if target == "outcomes" else p.expected
    direct = [list(map(loss, member, getattr(p, target))) for member in p.members]
    direct = np.average(direct, axis=0, weights=weights)
    assert_allclose(result.error, direct, rtol=1e-9)
    assert_allclose(result.noise + result.bias + result.variance, direct, rtol=1e-9)
    assert (result.variance > 0).all()
    assert (result.bias >= 0).all() if target == "truth" else not result.noise.any()
    if name != "cubic" and not (name == "crps" and weights):
        at_center = list(map(loss, result.center, getattr(p, target)))
        assert_allclose(result.noise + result.bias, at_center, rtol=1e-9)
    assert_allclose(list(result.mean().values()), four(result).mean(axis=1))


@every_score
@pytest.mark.parametrize("weights", [None, [0.1, 0.7, 0.3]])
def test_equal_members_have_no_variance(name, weights):
    p = problem(name)
    assert not run(p, "outcomes", [p.members[0]] * 3, weights=weights).variance.any()


@pytest.mark.parametrize("name", ["log", "brier", "squared", "crps", "grid", *CASES])
@either_target
def test_averaging_in_the_dual_space_keeps_the_bias_and_lowers_the_variance(name, target):
    p = problem(name)
    halves = [run(p, target, half).center for half in (p.members[:2], p.members[2:])]
    before, after = run(p, target), run(p, target, halves)
    assert_allclose(after.bias, before.bias, rtol=1e-9)
    assert (after.variance < before.variance).all()


@every_score
@either_target
def test_broken_rows_lists_axes_and_zero_weights(name, target):
    p = problem(name)
    clean, members = four(run(p, target)), p.members.copy()
    assert_array_equal(four(run(p, target, list(members))), clean)
    assert_array_equal(four(run(p, target, members.swapaxes(0, 1), member_axis=1)), clean)
    members[1, 2] = np.nan
    found = four(run(p, target, members))
    assert np.isnan(found[:, 2]).all()
    assert_allclose(np.delete(found, 2, 1), np.delete(clean, 2, 1), rtol=1e-12)
    without = four(run(p, target, members[[0, 2, 3]]))
    assert_allclose(four(run(p, target, members, weights=[1, 0, 1, 1])), without, rtol=1e-9)
    empty = run(p, target, members[:, :0], **{target: getattr(p, target)[:0]})
    assert empty.error.shape == (0,)
    members[1] = np.nan
    assert np.isnan(four(run(p, target, members))).all()


@pytest.mark.parametrize("name", ["log", "spherical", "cubic", "squared", "crps", "grid", "full"])
@either_target
def test_other_libraries(name, target):
    torch, da = pytest.importorskip("torch"), pytest.importorskip("dask.array")
    p = problem(name)
    plain = run(p, target)
    lazy = run(p, target, da.from_array(p.members, chunks=3))
    assert isinstance(lazy.center, da.Array)
    assert isinstance(lazy.mean().bias, da.Array)
    assert "lazy" in repr(lazy)
    assert_allclose(four(lazy), four(plain), rtol=1e-12)
    assert_allclose(lazy.center, plain.center, rtol=1e-12)
    single = run(p, target, torch.tensor(p.members).float())
    assert single.bias.dtype == single.center.dtype == torch.float32
    assert_allclose(float(single.mean().variance), plain.mean().variance, rtol=1e-4)
    assert "variance" in repr(single)


@either_target
@pytest.mark.parametrize("scale", [1, 12])
@pytest.mark.parametrize(
    ("name", "other"),
    [("log", bg.families.Categorical()), ("log", LOG), ("brier", BRIER), ("spherical", SPHERICAL)],
)
def test_routes_to_one_score_agree(name, other, scale, target):
    p = problem(name)
    z = p.members * scale
    z[0, 0, 0] = z[:, 1, 1] = -np.inf
    named, probs = run(p, target, z), special.softmax(z, -1)
    again = run(p._replace(score=other), target, probs, input="probs")
    assert_allclose(four(again), four(named), rtol=1e-9, atol=1e-11)
    assert_allclose(again.center, np.exp(named.center), atol=1e-6)


@pytest.mark.parametrize("score", ["log", "brier", "spherical", CUBIC])
@either_target
def test_binary_is_two_classes(score, target):
    rng = np.random.default_rng(1)
    z, q = rng.normal(size=(M, N)), rng.uniform(size=N)
    one, two = ((q > 0.5) * 1.0, (q > 0.5) * 1) if target == "outcomes" else (q, np.c_[1 - q, q])
    pairs = bg.decompose(np.stack([0 * z, z], -1), score=score, input="logits", **{target: two})
    for kind, x in (("logits", z), ("probs", special.expit(z))):
        found = bg.decompose(x, score=score, binary=True, input=kind, **{target: one})
        assert_allclose(four(found), four(pairs), rtol=1e-9)
        logit = found.center if kind == "logits" else special.logit(found.center)
        assert_allclose(logit, np.diff(pairs.center)[:, 0], atol=1e-6)


def test_a_centre_on_the_boundary_of_the_simplex():
    # Here the centre is not the prediction whose score is the mean score: there is none.
    members = np.array([[[1.0, 0, 0]], [[0, 1.0, 0]]])
    result = bg.decompose(members, [2], score=CUBIC)
    assert_allclose([result.error, result.bias, result.variance], [[2], [1.25], [0.75]])
    result = bg.decompose(0.97 * members + 0.01, [2], score=CUBIC)
    assert_allclose(result.center, [[0.5, 0.5, 0]], atol=1e-9)
    assert_allclose(result.bias + result.variance, result.error, rtol=1e-11)


def test_known_sigma_gives_the_classical_decomposition():
    rng, sigma = np.random.default_rng(2), 1.7
    family, guesses, mean = bg.families.Normal(sigma=sigma), rng.normal(size=(M, N)), np.arange(N)
    result = bg.decompose(family.natural(mean=guesses), truth=mean / sigma, score=family)
    constant = np.log(np.sqrt(2 * np.pi) * sigma)
    found = 2 * sigma**2 * (four(result) - [[constant], [constant], [0], [0]])
    classical = [np.full(N, sigma**2), (guesses.mean(0) - mean) ** 2, guesses.var(0)]
    assert_allclose(found, [sum(classical), *classical])
    squared = bg.decompose(guesses, truth=stats.norm(mean, sigma), score="squared")
    assert_allclose(four(squared), found)


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("normal", stats.laplace(1, 2)),
        ("normal", stats.norm(1, 2)),
        ("known sigma", stats.t(5)),
        ("gamma", stats.lognorm(0.5)),
        ("poisson", stats.nbinom(4, 0.4)),
        ("user's rayleigh", stats.gamma(3)),
    ],
)
def test_misfit_of_the_family_counts_as_bias(name, truth):
    case = CASES[name]
    theta = case.natural(np.random.default_rng(3), (2,))
    result = bg.decompose(theta, truth=truth, score=case.family)
    direct = np.mean([truth.expect(lambda y, t=t: -case.log_likelihood(t, y)) for t in theta])
    assert_allclose(result.noise, truth.entropy(), rtol=1e-7)
    assert_allclose([result.error, result.noise + result.bias + result.variance], direct, rtol=1e-7)


@pytest.mark.parametrize("score", ["log", "brier", "spherical"])
@pytest.mark.parametrize("spread", [1, 1e-4, 1e-8])
@pytest.mark.parametrize("lead", [0, 30])
def test_a_known_truth_matches_mpmath(score, spread, lead):
    rng = np.random.default_rng(4)
    z = np.array([lead, 0, -1.0]) + spread * rng.normal(size=(4, 3))
    q = special.softmax(z[3])
    with mp.workdps(80):
        rows = [mp.matrix([mp.exp(mp.mpf(v)) for v in row]) for row in z[:3]]
        rows, true = [row / sum(row) for row in rows], mp.matrix(q.tolist())
        true /= sum(true)

        def loss(p):
            if score == "log":
                return -sum(a * mp.log(b) for a, b in zip(true, p, strict=True))
            overlap = (true.T * p)[0]
            return (
                1 - overlap / mp.norm(p)
                if score == "spherical"
                else 1 - 2 * overlap + mp.norm(p) ** 2
            )

        error, noise = sum(map(loss, rows)) / 3, loss(true)
        result = bg.decompose(z[:3], truth=q, score=score, member_axis=0)
        found = [result.error, result.noise, result.bias + result.variance]
        assert_allclose(found, list(map(float, [error, noise, error - noise])), 1e-10, 1e-20)


@pytest.mark.parametrize("score", ["log", "brier", "spherical", CUBIC])
def test_an_ignored_instance_counts_in_no_mean(score):
    p = problem("log")
    z, labels = p.members.copy(), p.outcomes.copy()
    z[:, 0], labels[:2] = np.nan, -100
    found = bg.decompose(z, labels, score=score, input="logits")
    assert not four(found)[:, :2].any()
    expected = bg.decompose(z[:, 2:], labels[2:], score=score, input="logits")
    assert_allclose(list(found.mean().values()), list(expected.mean().values()))
    assert repr(found) == repr(expected)


def test_integer_targets_and_large_offsets():
    result = bg.decompose([0.2, 0.6], 0, score="squared")
    assert_allclose([result.bias, result.variance], [0.16, 0.04])
    result = bg.decompose(2.0**52 + np.array([0, 1, 1]), 2**52, score="squared")
    assert_allclose([result.bias, result.variance], [4 / 9, 2 / 9], rtol=1e-12)


@either_target
@pytest.mark.parametrize("score", ["log", "brier", "spherical"])
def test_no_temporary_of_the_inputs_size(score, target):
    z = np.random.default_rng(5).standard_normal((32, 2500, 200), np.float32)
    given = np.zeros(2500, int) if target == "outcomes" else np.full(200, 1 / 200)
    tracemalloc.start()
    bg.decompose(z, score=score, **{target: given})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < z.nbytes / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"outcomes": [0, 1], "truth": [0.5, 0.5, 0]}, "exactly one"),
        ({"truth": [2.0, -1, 0]}, "softmax"),
        ({"truth": [0.5, 0.5]}, r"shape \(2, 3\)"),
        ({"outcomes": [0, 3]}, "labels from 0 to 2"),
        ({"outcomes": [0, 1], "score": "hinge"}, "'brier'"),
        ({"outcomes": [0, 1], "score": CUBIC}, "sum to 1"),
        ({"outcomes": [[0], [1]], "score": "crps"}, r"shape \(2,\)"),
        ({"outcomes": [0, 9], "score": GridLogScore([0, 1, 2])}, "widen the grid"),
        ({"outcomes": [0, 1], "score": GridLogScore([0, 1])}, "2 points"),
        ({"truth": stats.cauchy(), "score": "squared"}, "no finite variance"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        bg.decompose(np.arange(12.0).reshape(2, 2, 3), **options)


def test_outcomes_give_one_term_for_noise_and_bias():
    def rows(result):
        return [line.rsplit(maxsplit=1)[0] for line in repr(result).splitlines()[1:]]

    observed = bg.decompose([[0.2], [0.6]], [0], score="squared")
    known = bg.decompose([[0.2], [0.6]], truth=stats.norm(), score="squared")
    assert rows(observed) == rows(observed.mean()) == ["error", "noise + bias", "variance"]
    assert rows(known) == rows(known.mean()) == ["error", "noise", "bias", "variance"]
