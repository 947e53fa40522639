import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import bregma as bg
from family_cases import exact_divergence, exact_information

EXACT = {
    "softplus": lambda t: mp.log1p(mp.exp(t[0])),
    "squared": lambda t: t[0] ** 2,
    "negative_entropy": lambda t: sum(x * mp.log(x) for x in t),
    "burg": lambda t: -sum(map(mp.log, t)),
}
TOLERANCE = {np.float32: {"rtol": 1e-4, "atol": 1e-30}, np.float64: {"rtol": 1e-10, "atol": 1e-30}}


def points(name, spread=1.0, size=1.0, shape=(5, 3)):
    rng = np.random.default_rng(0)
    shape = shape if name in ("softplus", "squared") else (*shape, 3)
    return size * rng.uniform(0.5, 2, shape[1:]) * np.exp(spread * rng.normal(size=shape))


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("spread", [12, 1, 3e-3, 5e-4, 1e-6, 1e-10, 1e-15])
@pytest.mark.parametrize("size", [1, 1e6])
def test_named_generators_match_mpmath(name, dtype, spread, size):
    if name == "softplus":
        size, spread = min(size, 9), min(spread, 1)
    x = points(name, spread, size).astype(dtype)
    found = bg.bregman_divergence(x[0], x[1], name)
    assert found.dtype == dtype
    exact = [exact_divergence(EXACT[name], *x[:2, i]) for i in range(3)]
    assert_allclose(found, exact, **TOLERANCE[dtype])
    for estimator in ("plugin", "jackknife"):
        exact = [exact_information(EXACT[name], x[:, i], estimator != "plugin") for i in range(3)]
        found = bg.bregman_information(x, generator=name, estimator=estimator)
        assert_allclose(found, exact, **TOLERANCE[dtype])


@pytest.mark.parametrize(
    ("value", "gradient", "exact", "center"),
    [
        (np.exp, np.exp, lambda t: mp.exp(t[0]), [-30.0, 1e-9, 1, 30]),
        (np.cosh, np.sinh, lambda t: mp.cosh(t[0]), [1e-9, 0.1, 3]),
        (np.square, lambda x: 2 * x, lambda t: t[0] ** 2, [1e-9, 1e9]),
        (lambda x: -np.log(x), lambda x: -1 / x, lambda t: -mp.log(t[0]), [1e-12, 1, 1e12]),
        (lambda x: x * np.log(x), lambda x: np.log(x) + 1, EXACT["negative_entropy"], [1e-9, 1]),
        (special.logsumexp, special.softmax, lambda t: mp.log(sum(map(mp.exp, t))), [[1, -2, 0.5]]),
    ],
)
@pytest.mark.parametrize("spread", [0.5, 1e-2, 1e-4, 1e-6, 1e-9, 1e-13])
def test_a_users_function_keeps_its_digits(value, gradient, exact, center, spread):
    if np.ndim(center) == 2:
        function = bg.ConvexFunction(lambda x: value(x, axis=-1), lambda x: gradient(x, axis=-1))
    else:
        function = bg.ConvexFunction(value, gradient)
    noise = np.random.default_rng(1).uniform(-1, 1, (4, *np.shape(center)))
    x = np.multiply(center, 1 + spread * noise)
    expected = [exact_information(exact, x[:, i]) for i in range(len(center))]
    assert_allclose(bg.bregman_information(x, generator=function), expected, rtol=1e-7)


def test_a_kink_between_close_points():
    huber = bg.ConvexFunction(lambda x: special.huber(1, x) + 1e3, lambda x: np.clip(x, -1, 1))
    assert_allclose(bg.bregman_divergence(0.99, 1.02, huber), 0.01**2 / 2 + 0.01 * 0.02, rtol=1e-7)


def test_the_gradient_is_at_the_first_argument():
    assert_allclose(bg.bregman_divergence([0, 0], [0, 2]), 0.433781, atol=1e-6)
    p, q = [0.2, 0.8], [0.6, 0.4]
    assert_allclose(bg.bregman_divergence(p, q, "negative_entropy"), special.rel_entr(q, p).sum())
    assert_allclose(
        bg.bregman_divergence(0.2, 0.6, "softplus"), bg.kl_divergence([0, 0.2], [0, 0.6])
    )


def test_zeros():
    x, y = [[0, 1], [1, 1], [0, 1]], [[0, 1], [0, 1], [1, 1]]
    assert_array_equal(bg.bregman_divergence(x, y, "negative_entropy"), [0, 1, np.inf])
    assert_array_equal(bg.bregman_divergence(x, y, "burg"), [0, np.inf, np.inf])
    members = [[[1.0, 0, 0]], [[0, 1.0, 0]]]
    assert_allclose(bg.bregman_information(members, generator="negative_entropy"), np.log(2))


def test_probabilities_are_renormalised():
    p = np.random.default_rng(2).dirichlet(np.ones(4), (3, 5))
    found = bg.bregman_information(p * 1.0005, generator="negative_entropy", input="probs")
    assert_allclose(found, bg.uncertainty(p, input="probs").mutual_information, rtol=1e-10)


@pytest.mark.parametrize("name", EXACT)
def test_rules_for_every_ensemble(name):
    x = points(name, shape=(9, 40_000))
    whole = bg.bregman_information(x, generator=name)
    assert_array_equal(bg.bregman_information(list(x), generator=name), whole)
    assert_array_equal(bg.bregman_information(x[:, 777:778], generator=name), whole[777:778])
    assert_array_equal(
        bg.bregman_information(x.swapaxes(0, 1), member_axis=1, generator=name), whole
    )
    assert bg.bregman_information(x[:, :0], generator=name).shape == (0,)
    assert not bg.bregman_information([x[0]] * 3, generator=name).any()
    x = x[:, :4].copy()
    doubled = bg.bregman_information(x[[0, 0, 1]], generator=name)
    x[2, 1], x[2, 2] = np.nan, np.inf
    found = bg.bregman_information(x, generator=name)
    assert_array_equal(found, [whole[0], np.nan, np.nan, whole[3]])
    assert_allclose(bg.bregman_information(x[:3], generator=name, weights=[2, 1, 0]), doubled)


def test_other_libraries():
    torch, da = pytest.importorskip("torch"), pytest.importorskip("dask.array")
    x = torch.tensor(points("burg")).bfloat16()
    expected = bg.bregman_information(x.float().numpy(), generator="burg")
    assert torch.equal(bg.bregman_information(x, generator="burg"), torch.from_numpy(expected))
    lazy = bg.bregman_information(da.from_array(x.float().numpy(), chunks=2), generator="burg")
    assert_array_equal(lazy.compute(), expected)


def test_named_generators_need_no_scipy():
    code = "import bregma, sys; bregma.bregman_divergence(1, 2, 'squared'); print(*sys.modules)"
    assert "scipy" not in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ([1, -2], [1, 2], {"generator": "burg"}, "non-negative"),
        ([1, 2], [1, 2, 3], {"generator": "burg"}, "2 and 3"),
        ([1, 2], [1, 2, 3], {"generator": "squared"}, "broadcast"),
        ([1, 2], [1, 2], {"generator": "burg", "input": "probs"}, "sum to 1"),
        ([1, 2], [1, 2], {"generator": "burg", "input": "logits"}, "does not apply"),
        (1, 2, {"generator": "cubed"}, "'squared'"),
        (1, 2, {"generator": bg.ConvexFunction(np.log, np.reciprocal)}, "convex"),
        ([1, 2], [2, 1], {"generator": bg.ConvexFunction(np.sum, np.ones_like)}, "axis=-1"),
    ],
)
def test_mistakes(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        bg.bregman_divergence(x, y, **options)


def test_naming_the_default_input_changes_nothing():
    assert bg.bregman_divergence(1, 3, "squared", input="logits") == 4
    assert bg.bregman_information([2, 2], generator=bg.families.Poisson(), input="logits") == 0
    assert bg.decompose([[0, 0], [2, 2]], 0, score="crps", input="logits").error == 1


def test_a_subclass_of_convex_function_keeps_its_overrides():
    class Positive(bg.ConvexFunction):
        def in_domain(self, x):
            return x > 0

        def value(self, x):
            return 3 * super().value(x)

        def gradient(self, x):
            return 3 * super().gradient(x)

    generator = Positive(np.square, lambda x: 2 * x)
    assert bg.bregman_divergence(1.0, 3.0, generator) == 12
    assert bg.bregman_information([1.0, 3.0], generator=generator) == 3
    with pytest.raises(ValueError, match="got -1"):
        bg.bregman_divergence(-1.0, 3.0, generator)
