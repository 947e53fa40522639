import math

import numpy as np
import pytest
from scipy import stats

import bregma as bg
from bregma import metrics

INF, NAN = math.inf, math.nan
DETECTION = [metrics.auroc, metrics.average_precision, metrics.fpr_at_tpr]


def awkward(rng, size):
    """Scores with ties, both infinities, both zeros and every scale."""
    pool = [-INF, -1e300, -0.0, 0.0, 5e-324, 1e-300, 1e300, INF, *rng.standard_normal(size)]
    return rng.choice(pool, size)


@pytest.mark.parametrize("reject", ["high", "low"])
@pytest.mark.parametrize(("n", "m"), [(1, 1), (3, 40), (50, 20), (3000, 1000)])
def test_detection_agrees_with_scikit_learn_on_ranks(n, m, reject):
    sklearn = pytest.importorskip("sklearn.metrics")
    rng = np.random.default_rng(n)
    scores = awkward(rng, n + m)
    inliers, outliers = scores[:n], scores[n:]
    truth, ranks = np.arange(n + m) >= n, stats.rankdata(scores if reject == "high" else -scores)
    assert metrics.auroc(inliers, outliers, reject=reject) == pytest.approx(
        sklearn.roc_auc_score(truth, ranks), rel=1e-14
    )
    assert metrics.average_precision(inliers, outliers, reject=reject) == pytest.approx(
        sklearn.average_precision_score(truth, ranks), rel=1e-14
    )
    false, true, _ = sklearn.roc_curve(truth, ranks, drop_intermediate=False)
    for tpr in (0, 0.05, 0.55, 0.95, 1):
        assert metrics.fpr_at_tpr(inliers, outliers, tpr, reject=reject) == false[true >= tpr][0]


@pytest.mark.parametrize(
    ("inliers", "outliers", "expected"),
    [
        ([50, 52], [51, 53], 0.75),
        ([INF, INF], [INF], 0.5),
        ([0.0], [-0.0], 0.5),
        (np.float32([1]), np.float64([1 + 1e-12]), 1),
        (np.float16([[1, 3], [5, 7]]).T, np.array([4], ">f4"), 0.5),
        ([2**62, -(2**63)], [2**62 + 1], 1),
        (np.int32([2**30]), np.int32([2**30 + 1]), 1),
        (np.uint8([0, 200]), np.uint8([255]), 1),
        ([False, True], [True], 0.75),
    ],
)
def test_auroc_keeps_scores_apart_in_every_type(inliers, outliers, expected):
    assert metrics.auroc(inliers, outliers) == expected
    assert metrics.auroc(inliers, outliers, reject="low") == 1 - expected


@pytest.mark.parametrize("reject", ["high", "low"])
@pytest.mark.parametrize("size", [1, 2, 30, 400])
def test_risk_and_its_areas_follow_their_definitions(size, reject):
    rng = np.random.default_rng(size)
    scores, losses = awkward(rng, size), rng.exponential(size=size)
    rising = scores if reject == "high" else -scores
    coverage = np.array([np.mean(rising <= level) for level in np.unique(rising)])
    risk = np.array([losses[rising <= level].mean() for level in np.unique(rising)])
    curve = metrics.risk_coverage(scores, losses, reject=reject)
    np.testing.assert_array_equal(curve.coverage, coverage)
    np.testing.assert_allclose(curve.risk, risk, rtol=1e-13)
    assert metrics.aurc(scores, losses, reject=reject) == pytest.approx(
        np.mean([losses[rising <= level].mean() for level in rising]), rel=1e-13
    )
    assert metrics.augrc(scores, losses, reject=reject) == pytest.approx(
        np.trapezoid([0, *(risk * coverage)], [0, *coverage]), rel=1e-13
    )


def test_order_changes_no_bit():
    assert metrics.aurc([1, 1], [0, 1]) == metrics.aurc([1, 1], [1, 0]) == 0.5
    rng = np.random.default_rng(0)
    scores, losses = rng.integers(300, size=1000), rng.lognormal(0, 5, 1000)
    expected = metrics.risk_coverage(scores, losses)
    for _ in range(5):
        order = rng.permutation(1000)
        np.testing.assert_array_equal(metrics.risk_coverage(scores[order], losses[order]), expected)


MANY_SCORES = {
    "distinct": lambda rng, n: rng.lognormal(-8, 4, n),
    "float32": lambda rng, n: rng.standard_normal(n, np.float32),
    "awkward": awkward,
    "few levels": lambda rng, n: rng.integers(-3, 3, n, np.int8),
    "mostly zero": lambda rng, n: np.maximum(rng.normal(-1, 1, n), 0),
    "close to one": lambda rng, n: 1 - rng.lognormal(-25, 8, n),
    "ends of int64": lambda rng, n: rng.choice([-(2**63), 1 - 2**63, 2**63 - 2, 2**63 - 1], n),
    "uint64": lambda rng, n: rng.integers(2**64, size=n, dtype=np.uint64),
    "equal": lambda rng, n: np.ones(n),
}


@pytest.mark.parametrize("reject", ["high", "low"])
@pytest.mark.parametrize("kind", MANY_SCORES)
def test_a_curve_of_many_buckets_in_any_order(kind, reject):
    rng, size = np.random.default_rng(5), 140_001
    scores, losses = MANY_SCORES[kind](rng, size), rng.lognormal(0, 5, size)
    _, group = np.unique(scores, return_inverse=True)
    group = group if reject == "high" else group.max() - group
    counts = np.bincount(group).cumsum()
    curve = metrics.risk_coverage(scores, losses, reject=reject)
    np.testing.assert_array_equal(curve.coverage, counts / size)
    np.testing.assert_allclose(curve.risk, np.bincount(group, losses).cumsum() / counts, 1e-12)
    order = rng.permutation(size)
    again = metrics.risk_coverage(scores[order], losses[order], reject=reject)
    np.testing.assert_array_equal(again, curve)


@pytest.mark.parametrize(
    "losses",
    [
        [5e-324, 1e-323, 0, 2.5e-323],
        [1e308, -1e308, 5e307, 1e300],
        [1, *[1e-17] * 9999],
        [-3.5, 0.1, 1e9, -1e9],
        [0, 0, 0, 0],
        [1, INF, INF, -1e308],
    ],
)
def test_tied_losses_of_any_size_sum_exactly(losses):
    got = metrics.aurc(np.zeros(len(losses)), losses)
    assert got == pytest.approx(math.fsum(losses) / len(losses), rel=1e-15, abs=0)


def test_losses_may_be_boolean_narrow_or_infinite():
    assert metrics.aurc([1, 2], [False, True]) == 0.25
    assert metrics.aurc(np.zeros(70_000), np.ones(70_000, np.float16)) == 1
    assert metrics.risk_coverage([1, 2], [1, INF]).risk.tolist() == [1, INF]
    assert metrics.augrc([1, 2], [1, INF]) == INF


@pytest.mark.filterwarnings("ignore:the threshold")
@pytest.mark.parametrize("reject", ["high", "low"])
def test_retention_is_what_each_threshold_keeps(reject):
    rng = np.random.default_rng(3)
    validation, scores = awkward(rng, 101), awkward(rng, 300).reshape(30, 10)
    values = rng.random(scores.shape, np.float32)
    scores[0], values[0] = NAN, NAN
    keep = [0.9, 0.1, 0.5, 0.5, 1, 0.7]
    result = metrics.retention(validation, scores, values, keep, reject=reject)
    for share, kept, mean in zip(keep, *result, strict=True):
        chosen = ~bg.Threshold.fit(validation, share, reject=reject).flag(scores)
        assert kept == chosen.mean()
        assert mean == pytest.approx(values[chosen].mean(dtype=np.float64), rel=1e-13)


def test_retention_of_nothing_is_nan():
    kept, mean = metrics.retention([1, 2], [5, 6], [1, 1], 0.9)
    assert (type(kept), kept) == (np.float64, 0)
    assert np.isnan(mean)


@pytest.mark.parametrize("metric", [*DETECTION, metrics.risk_coverage, metrics.aurc, metrics.augrc])
def test_bad_input_is_refused_and_good_input_unchanged(metric):
    first, second = np.array([3.0, 1, 1]), np.array([2.0, 5, 0])
    metric(first, second, reject="low")
    assert (first.tolist(), second.tolist()) == ([3, 1, 1], [2, 5, 0])
    for arguments in ([first, [1, NAN, 2]], [[1, NAN, 2], second]):
        with pytest.raises(ValueError, match="1 NaN"):
            metric(*arguments)
    with pytest.raises(ValueError, match="got none"):
        metric([], [])
    with pytest.raises(ValueError, match="reject="):
        metric(first, second, reject="up")


def test_mismatched_arguments_are_refused():
    with pytest.raises(ValueError, match=r"\(2,\), got shape \(2, 1\)"):
        metrics.aurc([1, 2], [[0], [1]])
    with pytest.raises(ValueError, match="one for each instance"):
        metrics.retention([1], [1, 2], [1], 0.5)
    with pytest.raises(ValueError, match="validation_scores without NaN"):
        metrics.retention([1, NAN], [1], [1], 0.5)
    with pytest.raises(ValueError, match="tpr from 0 to 1"):
        metrics.fpr_at_tpr([1], [2], 95)


@pytest.mark.parametrize("dtype", [bool, int, float])
@pytest.mark.parametrize("name", ["auroc", "average_precision", "fpr_at_tpr"])
def test_labels_and_scores_as_scikit_learn_takes_them_are_refused(name, dtype):
    labels, metric = (np.arange(100) % 2).astype(dtype), getattr(bg.metrics, name)
    scores = labels + np.linspace(0, 0.5, 100)
    with pytest.raises(ValueError, match=r"scores\[labels == 0\]"):
        metric(labels, scores)
    assert metric(scores[labels == 0], scores[labels == 1]) == (name != "fpr_at_tpr")
