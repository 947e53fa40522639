"""Small inputs on which simpler code goes wrong."""

import numpy as np
import pytest
from scipy import special

from reference import (
    BLOCK_CLASSES,
    LONG_ROW,
    SEVERAL_BLOCKS,
    assert_promised,
    ensemble,
    exact,
    softmax,
)

INF, NAN, E = np.inf, np.nan, 2.0**-20
DISAGREEMENTS = [
    "bregman_information",
    "mutual_information",
    "reverse_mutual_information",
    "pairwise_kl",
]


def members(*rows, dtype=np.float64):
    return [np.array(row, dtype) for row in rows]


@pytest.mark.parametrize(
    ("rows", "dtype", "expected"),
    [
        (([0, -0.5, -25], [0, -0.5001, -INF]), np.float32, 2.98171e-10),
        (([0, -30], [0, -190]), np.float32, 4.6788e-14),
        (([0, E], [0, -E]), np.float64, 1.1368684e-13),
        (([1 + 2**23, 2**23], [2**23, 1 + 2**23]), np.float32, 0.1201145),
        (([0, -INF], [-INF, 0]), np.float32, INF),
        (([0, -1e9], [-1e9, 0]), np.float32, 5e8 - np.log(2)),
        (([0, -3e38], [-3e38, 0]), np.float32, 1.5e38),
        (([0, -1.7e308], [-1.7e308, 0]), np.float64, 0.85e308),
        (([-16.5, -11.75], [-1e9, -1e9]), np.float32, 0.26194137),
        (([2, 0], [0, 2]), np.int8, 0.43378083),
    ],
)
def test_known_information(api, rows, dtype, expected):
    got = api.bregman_information(members(*rows, dtype=dtype), input="logits")
    assert got == pytest.approx(expected, rel=2e-5, abs=0)
    assert got.dtype == (np.float32 if dtype == np.float32 else np.float64)


@pytest.mark.parametrize(
    ("function", "rows", "expected"),
    [
        ("entropy", ([3, -INF, 3, 3],), np.log(3)),
        ("logsumexp", ([-INF] * 2 * BLOCK_CLASSES + [1, 2],), 2.3132617),
        ("logsumexp", ([0, -50, -50],), 3.8574997e-22),
        ("kl_divergence", ([0, 0, -INF], [0, 2, -INF]), 0.43378083),
        ("kl_divergence", ([0, 0], [0, -INF]), INF),
        ("kl_divergence", ([0, -900], [0, -INF]), INF),
        ("kl_divergence", ([0, -INF], [0, 0]), np.log(2)),
        ("kl_divergence", ([0, 0], [0, 2]), 0.433781),
        ("kl_divergence", ([0, 2], [0, 0]), 0.327813),
        ("js_divergence", ([0, -800], [0, -800]), 0),
        ("js_divergence", ([0, -INF], [-INF, 0]), np.log(2)),
        ("js_divergence", ([0, 0.01], [0, -0.01]), 1.24998e-5),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_known_values(api, function, rows, expected, dtype):
    got = getattr(api, function)(*members(*rows, dtype=dtype))
    assert got == pytest.approx(expected, rel=2e-5, abs=0)


def test_a_difference_that_rounds_away_in_the_steps(api):
    pair = np.float32([[[-15.479211807, -15.010286331]], [[-5.880422115, -5.411497116]]])
    assert np.ptp(pair[1] - pair[0]) == 0
    assert_promised("kl_divergence", api.kl_divergence(*pair), exact("kl_divergence", pair))
    got = api.bregman_information(pair)
    assert_promised("bregman_information", got, exact("bregman_information", pair))


def test_mutual_information_does_not_cancel(api):
    got = api.uncertainty(members([0, E], [0, -E])).mutual_information
    assert got == pytest.approx(1.1368684e-13, rel=1e-7, abs=0)


def test_a_class_that_underflows_still_counts_against_a_mask(api):
    assert api.uncertainty(members([0, -900], [0, -INF])).reverse_mutual_information == INF
    lowest = np.finfo(np.float32).min
    got = api.uncertainty(members([0, -90], [0, lowest], dtype=np.float32))
    assert got.reverse_mutual_information == pytest.approx(
        np.exp(-90) / 4 * -float(lowest), rel=1e-4
    )


def test_the_largest_masks_do_not_sum_to_infinity(api):
    lowest = np.finfo(np.float64).min
    for count in range(2, 30):
        spread, peak = [-1e3] + [0] * count, [0] + [lowest] * count
        assert api.kl_divergence(*members(spread, peak)) == pytest.approx(-lowest, rel=1e-10)


def test_pooled_log_probabilities_do_not_underflow(api):
    got = api.pool(members([0, -800, -INF], [0, -900, -INF], dtype=np.float32))
    np.testing.assert_allclose(got, [0, -800 - np.log(2), -INF], 1e-6)


def test_a_member_of_weight_zero_has_no_effect(api):
    for junk in ([-INF, 900], [NAN, INF]):
        got = api.uncertainty(members([0, 1], [0, 1], junk), weights=[1, 1, 0], input="logits")
        assert [getattr(got, name) for name in DISAGREEMENTS] == [0, 0, 0, 0]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("classes", [2, 11, LONG_ROW, SEVERAL_BLOCKS])
@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_identical_members_give_exactly_zero(api, kind, classes, dtype):
    one = ensemble((1, 6, classes), dtype, spread=3)
    one[0, 1, 0], one[0, 2, 1] = -INF, -95
    same = np.repeat(softmax(one) if kind == "probs" else one, 7, 0)
    got = api.uncertainty(same, input=kind)
    for name in DISAGREEMENTS:
        assert not getattr(got, name).any(), name
    assert not api.bregman_information(same, input=kind, estimator="jackknife").any()
    assert not api.kl_divergence(*same[:2], input=kind).any()


@pytest.mark.parametrize("classes", [3, 40, LONG_ROW, SEVERAL_BLOCKS])
@pytest.mark.parametrize("member", [0, 2])
@pytest.mark.parametrize("fault", ["nan", "inf", "all masked", "nan in a masked class"])
def test_a_bad_row_gives_nan_and_touches_no_other(api, fault, member, classes):
    clean = ensemble((3, 5, classes))
    clean[:, :, 1] = -INF
    spoilt = clean.copy()
    where, value = {"nan": (-1, NAN), "inf": (0, INF), "all masked": (..., -INF)}.get(
        fault, (1, NAN)
    )
    spoilt[member, 2, where] = value

    def results(logits):
        return {
            **api.uncertainty(logits).to_dict(),
            "jackknife": api.bregman_information(logits, estimator="jackknife"),
            "kl": api.kl_divergence(logits[0], logits[2]),
            "arithmetic": api.pool(logits),
            "geometric": api.pool(logits, "geometric"),
            "one entropy": api.entropy(logits[member]),
            "one confidence": api.confidence(logits[member]),
            "loss": api.cross_entropy(logits[member], np.full(5, 2)),
        }

    expected = results(clean)
    for name, got in results(spoilt).items():
        expected[name][2] = -1 if name == "prediction" else NAN
        np.testing.assert_array_equal(got, expected[name], name)


@pytest.mark.parametrize("padding", [0, 200, LONG_ROW, SEVERAL_BLOCKS])
def test_logsumexp_follows_scipy(api, padding):
    rows = np.array(
        [
            [-INF, -INF],
            [INF, 0],
            [INF, INF],
            [INF, -INF],
            [NAN, 0],
            [INF, NAN],
            [NAN, -INF],
            [1e308, 1e308],
        ]
    )
    rows = np.insert(rows, [1] * padding, -INF, 1)
    np.testing.assert_allclose(api.logsumexp(rows), special.logsumexp(rows, -1))
    np.testing.assert_array_equal(api.logsumexp(np.empty((2, 0))), [-INF, -INF])
    np.testing.assert_array_equal(api.logsumexp(np.array([[3.0], [-2]])), [3, -2])


def test_long_sums(api):
    assert api.logsumexp(np.zeros(70_000, np.float16)) == pytest.approx(11.156251, rel=2e-7)


@pytest.mark.large
def test_longer_sums_down_an_axis(api):
    got = api.logsumexp(np.zeros((2**25, 2), np.float32), axis=0)
    np.testing.assert_allclose(got, 17.328680, 2e-7)


def test_equal_classes_predict_the_first(api):
    assert api.uncertainty(members([0, 3, 1], [0, 1, 3], dtype=np.float32)).prediction == 1
    assert api.uncertainty(members([0, 1, 3], [0, 3, 1])).prediction == 1
    assert api.uncertainty(members([0, 1e-7], [0, 0], dtype=np.float32)).prediction == 1


def test_labels(api):
    logits = np.array([[2, 0], [NAN, NAN], [0, -INF]])
    got = api.cross_entropy(logits, np.array([1, -100, 1], np.int8))
    np.testing.assert_allclose(got, [2.126928, 0, INF], 1e-6)
    padded = np.array([[0.25, 0.75], [0, 0]])
    got = api.cross_entropy(padded, np.array([0, 255], np.uint8), ignore_index=255, input="probs")
    np.testing.assert_allclose(got, [np.log(4), 0])
    for label in (2, -1):
        with pytest.raises(ValueError, match=f"got {label} at instance 2"):
            api.cross_entropy(logits, np.array([0, 0, label]))


@pytest.mark.parametrize("classes", [4, LONG_ROW, SEVERAL_BLOCKS])
@pytest.mark.parametrize("fault", ["sum", "negative", "zeros"])
def test_rows_that_are_no_probabilities_are_refused(api, fault, classes):
    probs = softmax(ensemble((2, 3, 7, classes)))
    for row in probs[1, 1, 5], probs[0, 2, 0]:
        if fault == "negative":
            row[0], row[1] = -0.1, row[0] + row[1] + 0.1
        else:
            row *= 1.06 if fault == "sum" else 0
    with pytest.raises(ValueError, match=r"instance \(1, 5\)"):
        api.bregman_information(probs, input="probs")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_probabilities_may_miss_their_sum_by_a_twentieth_in_any_type(api, dtype):
    near = np.array([[0.5, 0.549], [0.25, 0.701]], dtype)
    got = api.entropy(near, input="probs")
    assert_promised("entropy", got, exact("entropy", near[None], probs=True))
    for far in ([0.5, 0.551], [0.25, 0.699]):
        with pytest.raises(ValueError, match="sum to 1"):
            api.entropy(np.array(far, dtype), input="probs")


def test_probabilities_need_saying(api):
    probs = softmax(ensemble((3, 100, 5)))
    probs[0, 0] = NAN
    with pytest.raises(ValueError, match='input="probs"'):
        api.bregman_information(probs)
    with pytest.raises(ValueError, match='input="probs"'):
        api.kl_divergence(np.log(probs[1]), probs[2])
    with pytest.raises(ValueError, match='input="probs"'):
        api.bregman_information(probs[..., 0], binary=True)
    assert np.isfinite(api.bregman_information(probs, input="logits")[1:]).all()


def test_no_instances_give_an_empty_result(api):
    logits = np.empty((3, 4, 0, 5), np.float32)
    assert {value.shape for value in api.uncertainty(logits).to_dict().values()} == {(4, 0)}
    assert api.pool(logits).shape == (4, 0, 5)


@pytest.mark.parametrize("masking", range(3))
@pytest.mark.parametrize("last", [-1090, -1120, -1700])
def test_a_weight_too_small_for_float32(api, masking, last):
    logits, weights = ensemble((3, 4, 5)), special.softmax([-1000, -1001, last])
    logits[masking, :, 1] = -INF
    for how in ("geometric", "arithmetic"):
        expected = api.pool(logits.astype(np.float64), how, weights=weights)
        np.testing.assert_allclose(api.pool(logits, how, weights=weights), expected, 1e-5, 1e-6)
        assert not np.isnan(expected).any()
    wide = api.uncertainty(logits.astype(np.float64), weights=weights).to_dict()
    for name, got in api.uncertainty(logits, weights=weights).to_dict().items():
        np.testing.assert_allclose(got, wide[name], 1e-4, 1e-30, err_msg=name)


@pytest.mark.parametrize("dtype", [bool, np.float16, np.float32, np.float64])
def test_binary_targets_of_any_type(api, dtype):
    got = api.cross_entropy(np.array([2.0, 2.0]), np.array([0, 1], dtype), binary=True)
    np.testing.assert_allclose(got, [2.126928, 0.126928], 1e-6)
    with pytest.raises(TypeError, match="round soft labels"):
        api.cross_entropy(np.array([2.0, 2.0]), np.array([0, 0.9]), binary=True)
