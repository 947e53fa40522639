"""Confidence regions, the law of total variance and ensemble curves."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special

import bregma as bg
from family_cases import CASES


def textbook(z):
    return special.logsumexp(z, -1).mean(0) - special.logsumexp(z.mean(0), -1)


def logits(*shape, seed=0):
    return 2 * np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("members", [5, 8, 16, 64])
@pytest.mark.parametrize("spread", [0.1, 0.5, 1])
@pytest.mark.parametrize("classes", [2, 10])
def test_the_default_region_covers_a_new_member(members, spread, classes):
    z = logits(4000, classes) + spread / 2 * logits(members + 4, 4000, classes, seed=1)
    for alpha in (0.05, 0.1, 0.3):
        assert bg.confidence_region(z[4:], alpha).contains(z[:4]).mean() >= 1 - alpha


@pytest.mark.parametrize("members", [5, 16, 64])
@pytest.mark.parametrize("spread", [0.1, 1])
def test_the_jackknife_removes_most_of_the_bias(members, spread):
    z = logits(3) + spread / 2 * logits(members, 400_000 // members, 3, seed=2)
    true = textbook(z.reshape(-1, 3))
    plugin, jackknife = (
        bg.confidence_region(z, 0.5, estimator=name).radius.mean() / 2
        for name in ("plugin", "jackknife")
    )
    assert_allclose(plugin, true * (1 - 1 / members), rtol=0.03)
    assert abs(jackknife - true) < 0.25 * abs(plugin - true)


def test_the_region_is_the_papers():
    z, new = logits(3, 500, 4), logits(500, 4, seed=1)
    region = bg.confidence_region(z, 0.4, estimator="plugin")
    assert_allclose(region.center, z.mean(0))
    assert_allclose(region.radius, textbook(z) / 0.4)
    distance = special.rel_entr(special.softmax(z.mean(0), -1), special.softmax(new, -1)).sum(-1)
    assert_array_equal(region.contains(new), distance <= region.radius)
    same = bg.confidence_region(special.softmax(z, -1), 0.4, estimator="plugin", input="probs")
    assert_array_equal(same.contains(special.softmax(new, -1)), region.contains(new))
    assert_allclose(same.center, special.softmax(region.center, -1))


@pytest.mark.parametrize("lead", [0, 25])
@pytest.mark.parametrize("spread", [1e-5, 0.1, 1])
def test_bounds_are_where_the_divergence_reaches_the_radius(lead, spread):
    z = np.array([lead, 1, -1]) + spread * logits(6, 1, 3)
    region = bg.confidence_region(z)
    for k, (side, sign) in itertools.product(range(3), enumerate((-1, 1))):

        def moved(step, k=k):
            return region.center[0] + step * np.eye(3)[k]

        def excess(step):
            return bg.kl_divergence(region.center[0], moved(step)) - region.radius[0]

        step = optimize.brentq(excess, 0, sign * 1e30, xtol=1e-14, maxiter=1000)
        assert_allclose(region.bounds()[side][0, k], special.softmax(moved(step))[k], rtol=1e-8)


def test_degenerate_regions():
    z = np.repeat(logits(1, 4, 3).astype(np.float32), 5, axis=0)
    z[0, 1, 0], z[:, 2] = np.nan, logits(5, 3)
    z[:, 2, 2] = z[0, 3, :2] = z[1, 3, 2] = -np.inf
    region = bg.confidence_region(z)
    assert_array_equal(region.contains(z[4]), [True, False, True, True])
    low, high = region.bounds()
    assert_allclose([low[0], high[0]], [special.softmax(z[0, 0])] * 2, rtol=1e-6)
    assert np.isnan([low[1], high[1]]).all()
    assert_allclose([low[2, 2], high[2, 2]], [0, -np.expm1(-region.radius[2])], rtol=1e-6)
    assert_array_equal([low[3], high[3]], [[0] * 3, [1] * 3])


@pytest.mark.parametrize("name", CASES)
def test_families(name):
    family, theta = CASES[name].family, CASES[name].natural(np.random.default_rng(3), (8, 50))
    region = bg.confidence_region(theta[:6], 0.5, generator=family)
    distance = bg.bregman_divergence(theta[:6].mean(0), theta[6:], family)
    assert_array_equal(region.contains(theta[6:]), distance <= region.radius)
    if not family.parameter_ndim and name != "bernoulli":
        for end in region.bounds():
            assert_allclose(bg.bregman_divergence(region.center, end, family), region.radius)
    groups = theta.reshape(2, 4, *theta.shape[1:])
    split = bg.total_information(groups, generator=family)
    assert_allclose(split.between, bg.bregman_information(groups.mean(1), generator=family))
    assert_allclose(split.within + split.between, split.total, rtol=1e-9)
    y = CASES[name].sample(theta[0, 0], np.random.default_rng(4), 50)
    curve, whole = bg.ensemble_curve(theta, y, score=family), bg.decompose(theta, y, score=family)
    assert_allclose(curve.loss[[0, -1]], [whole.mean().error, whole.mean().bias])
    assert_allclose(curve.loss - curve.variance, whole.mean().bias)


def test_the_law_of_total_variance():
    z = logits(3, 4, 7, 5)
    split = bg.total_information(z)
    assert_allclose(split.conditional, [textbook(group) for group in z])
    assert_allclose(split.within, split.conditional.mean(0))
    assert_allclose(split.between, textbook(z.mean(1)))
    assert_allclose(split.total, textbook(z.reshape(12, 7, 5)))
    for same in (
        bg.total_information(list(z)),
        bg.total_information([list(group) for group in z]),
        bg.total_information(z.T, group_axis=3, member_axis=2, class_axis=0),
        bg.total_information(special.softmax(z, -1), input="probs"),
        bg.total_information(np.concatenate([z, np.nan * z[:, :1]], 1), weights=[1, 1, 1, 1, 0]),
    ):
        assert_allclose([same.within, same.between], [split.within, split.between], rtol=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_close_groups_add_up(dtype):
    z = (5 * logits(20, 4) + 1e-5 * logits(3, 4, 20, 4, seed=1)).astype(dtype)
    split = bg.total_information(z)
    assert split.between.dtype == dtype
    assert_allclose(
        split.within + split.between, split.total, rtol=1e-4 if dtype == np.float32 else 1e-9
    )


@pytest.mark.parametrize("how", ["geometric", "arithmetic"])
def test_a_small_curve_averages_all_subsets(how):
    z, labels = logits(5, 30, 4), np.arange(30) % 4
    curve = bg.ensemble_curve(z, labels, how=how)
    assert_array_equal(curve.sizes, [1, 2, 3, 4, 5])
    for size, loss, variance in zip(curve.sizes, curve.loss, curve.variance, strict=True):
        parts = z[list(itertools.combinations(range(5), size))]
        pooled = parts.mean(1) if how == "geometric" else np.log(special.softmax(parts, -1).mean(1))
        assert_allclose(loss, -special.log_softmax(pooled, -1)[:, range(30), labels].mean())
        assert_allclose(variance, textbook(pooled).mean(), atol=1e-15)


def test_a_large_curve_is_seeded_and_falls():
    z, labels = logits(40, 200, 3), np.arange(200) % 3
    z[:, 0], labels[0] = np.nan, -100
    curve = bg.ensemble_curve(z, labels)
    assert curve.sizes[-1] == 40
    assert (np.diff(curve.loss) < 0).all()
    assert_allclose(curve.bias, bg.decompose(z, labels).mean().bias)
    assert_allclose(bg.ensemble_curve(z[:, 1:], labels[1:]).loss, curve.loss, rtol=1e-12)
    assert (bg.ensemble_curve(z, labels, seed=1).loss != curve.loss).any()


def test_dask_stays_lazy():
    da = pytest.importorskip("dask.array")
    z, labels = logits(2, 5, 9, 3), np.arange(9) % 3

    def results(z):
        region = bg.confidence_region(z[0])
        found = [region.center, region.contains(z[1]), *region.bounds()]
        return [*found, bg.total_information(z).between, bg.ensemble_curve(z[0], labels).loss]

    for lazy, plain in zip(results(da.from_array(z, chunks=4)), results(z), strict=True):
        assert isinstance(lazy, da.Array)
        assert_allclose(lazy.compute(), plain, rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z: bg.confidence_region(z[:4]), "at least 5 members"),
        (lambda z: bg.confidence_region(z, 95), "alpha between"),
        (lambda z: bg.confidence_region(z, weights=np.ones(5)), "plugin"),
        (lambda z: bg.confidence_region(z).contains(z[..., :2]), r"shape \(6, 3\)"),
        (lambda z: bg.confidence_region(z).contains(special.softmax(z[0], -1)), "probs"),
        (lambda z: bg.total_information(z[None]), "2 groups"),
        (lambda z: bg.total_information(z, member_axis=0), "different axes"),
        (lambda z: bg.total_information([z, z[:3]]), "one shape"),
        (lambda z: bg.ensemble_curve(z, [0] * 6, sizes=[9]), "sizes from 1"),
        (lambda z: bg.ensemble_curve(z, [0] * 6, how="median"), "geometric"),
        (lambda z: bg.ensemble_curve(special.softmax(z, -1), [0] * 6), "probs"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call(logits(5, 6, 3))


@pytest.mark.parametrize(("member_axis", "class_axis"), [(0, 1), (3, 0), (2, 1), (-1, -2)])
def test_a_region_takes_predictions_laid_out_as_its_members(member_axis, class_axis):
    z, new = logits(6, 4, 5, 3), 2 * logits(1, 4, 5, 3, seed=1)
    expected = bg.confidence_region(z, 0.5).contains(new[0])
    assert 0 < expected.mean() < 1
    z, new = (np.moveaxis(a, (0, -1), (member_axis, class_axis)) for a in (z, new))
    region = bg.confidence_region(z, 0.5, member_axis=member_axis, class_axis=class_axis)
    assert_array_equal(region.contains(new.squeeze(member_axis)), expected)
    assert region.contains(region.center).all()


def test_a_region_asks_for_the_class_axis_where_two_would_fit():
    z = logits(6, 3, 3)
    region = bg.confidence_region(z, class_axis=1)
    with pytest.raises(ValueError, match="axis=-2 or axis=-1"):
        region.contains(z[0])
    assert region.contains(z[0], axis=0).all()
