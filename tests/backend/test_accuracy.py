"""Every output against mpmath, where float formulas fail."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import reference
from bregma._backends.outputs import OUTPUTS, SCORES
from reference import (
    BLOCK_CLASSES,
    FEW_CLASSES,
    LONG_ROW,
    assert_promised,
    ensemble,
    exact,
    softmax,
)

DISAGREEMENTS = [name for name in SCORES if OUTPUTS[name].least_members > 1]
REGIMES = {
    "ordinary": {},
    "flat": {"margin": 0},
    "close": {"spread": 1e-3, "margin": 1},
    "closer than the rounding of a mean": {"spread": 1e-5, "offset": -100},
    "close but drifting": {"spread": 1e-4, "drift": 10},
    "confident": {"margin": 45},
    "confident and close": {"margin": 25, "spread": 1e-3},
    "far apart": {"spread": 40},
    "beyond the range of exp": {"spread": 400, "margin": 300},
}
FLOATS = [np.float32, np.float64]


def check_ensemble(api, logits, weights=None, probs=False):
    options = {"weights": weights, "input": "probs" if probs else "logits"}
    together = api.uncertainty(logits, **options).to_dict()
    instances = [reference.Instance(rows, weights, probs) for rows in logits.swapaxes(0, 1)]
    single = logits.dtype != np.float64
    if weights is None:
        together["jackknife"] = api.bregman_information(logits, estimator="jackknife", **options)
    for name in together.keys() - {"prediction"}:
        expected = np.array([getattr(instance, name)() for instance in instances], float)
        assert_promised(name, together[name], expected, single)
    pools = np.array([instance.arithmetic() for instance in instances], float)
    np.testing.assert_array_equal(together["prediction"], pools.argmax(-1))
    ulps = 8 * np.finfo(np.float32 if single else np.float64).eps
    np.testing.assert_allclose(api.pool(logits, **options), pools, ulps, ulps)
    for p, q in [(0, 1), (1, 0)]:
        got = api.kl_divergence(logits[p], logits[q], input=options["input"])
        assert_promised("kl_divergence", got, exact("kl_divergence", logits[[p, q]], probs=probs))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("classes", [2, 7, LONG_ROW])
@pytest.mark.parametrize("regime", REGIMES)
def test_regimes(api, regime, classes, dtype):
    check_ensemble(api, ensemble((3, 1 + 30 // classes, classes), dtype, **REGIMES[regime]))


@pytest.mark.parametrize("classes", [FEW_CLASSES, FEW_CLASSES + 1])
@pytest.mark.parametrize("regime", ["ordinary", "close"])
def test_either_side_of_the_change_of_layout(api, regime, classes):
    check_ensemble(api, ensemble((3, 1, classes), **REGIMES[regime]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_sixteen_bit_types_give_float32(api, dtype):
    logits = ensemble((3, 5, 9), dtype, margin=4)
    assert api.bregman_information(logits).dtype == np.float32
    check_ensemble(api, logits)


def test_float64_members_a_few_digits_apart(api):
    check_ensemble(api, ensemble((3, 6, 4), np.float64, spread=1e-13, margin=1, drift=5))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("spread", [1e-6, 1e-3, 1, 40])
def test_probabilities(api, spread, dtype):
    probs = softmax(ensemble((3, 6, 5), dtype, spread=spread, margin=3))
    probs[1] *= 1.0005
    check_ensemble(api, probs, probs=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("weights", [[1, 2, 5], [1e-12, 1, 1e-6], [0, 3, 1]])
@pytest.mark.parametrize("spread", [1e-3, 1, 20])
def test_weights(api, spread, weights, dtype):
    check_ensemble(api, ensemble((3, 5, 4), dtype, spread=spread), np.array(weights))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_weight_small_enough_to_offset_a_mask(api, dtype):
    logits = ensemble((3, 5, 4), dtype, margin=1)
    logits[2, :, 3] = np.finfo(dtype).min
    weights = np.array([1, 1, 8 / float(np.finfo(dtype).max)])
    got = api.bregman_information(logits, weights=weights)
    assert_promised(
        "bregman_information", got, exact("bregman_information", logits, weights=weights)
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("weights", [None, np.arange(1, 101)])
def test_a_subnormal_probability_in_one_of_many_members(api, weights, dtype):
    probs = softmax(ensemble((100, 3, 4), dtype, margin=1))
    probs[50, :, 0] += probs[50, :, 1]
    probs[50, :, 1] = np.finfo(dtype).smallest_subnormal * np.array([1, 3, 1000], dtype)
    got = api.bregman_information(probs, weights=weights, input="probs")
    expected = exact("bregman_information", probs, weights=weights, probs=True)
    assert_promised("bregman_information", got, expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("level", [-1e6, -2801, -1999, 1999, 2001, 1e6])
@pytest.mark.parametrize("classes", [2, 9])
def test_high_and_low_levels(api, classes, level, dtype):
    check_ensemble(api, ensemble((3, 3, classes), dtype, margin=2, offset=level, drift=3))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("classes", [2, 5])
def test_a_confident_member_beside_one_that_is_masked_throughout(api, classes, dtype):
    """The step from one to the other is so large that it rounds alike for all classes."""
    z = np.zeros((2, 4, classes), dtype)
    z[0, :, 1], z[1] = [100, 200, 200, 1000], np.c_[[-1e10, -1e12, -1e19, -1e30]]
    levelled = z - z.max(-1, keepdims=True)
    assert_promised("kl_divergence", api.kl_divergence(*z), np.full(4, np.log(classes)))
    for name, values in api.uncertainty(z, SCORES).to_dict().items():
        assert_promised(name, values, exact(name, levelled), dtype == np.float32)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("drift", [0, 0.7, 30])
@pytest.mark.parametrize("classes", [FEW_CLASSES - 1, LONG_ROW, BLOCK_CLASSES - 1])
def test_equal_tails_under_a_confident_top(api, classes, drift, dtype):
    """Each class of the tail is lost in a sum with the top one, and all to the same side."""
    leads = np.array([12, 17, 18, 20, 37, 38, 45])
    short = np.zeros((2, len(leads), 2), dtype)
    short[..., 0] = leads + np.array([[0], [0.01]])
    short[1] += drift
    long = np.repeat(short, [1, classes], -1)
    # The tail is one class in effect.
    merged = short.astype(float) + np.log([1, classes])
    for name, got in [
        ("kl_divergence", api.kl_divergence(*long)),
        ("bregman_information", api.bregman_information(long)),
    ]:
        assert_promised(name, got, exact(name, merged), dtype == np.float32)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mask", ["-inf", "-1e9", "finfo.min"])
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("classes", [6, LONG_ROW])
def test_masks(api, rng, classes, shared, mask, dtype):
    logits = ensemble((3, 1 + 30 // classes, classes), dtype, spread=0.01, margin=20)
    hidden = rng.random(logits.shape[shared:]) < 0.3
    hidden = hidden & (logits[0] < logits[0].max(-1, keepdims=True))
    value = np.finfo(dtype).min if mask == "finfo.min" else dtype(mask)
    check_ensemble(api, np.where(hidden, value, logits))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("probs", [False, True])
@pytest.mark.parametrize("spread", [1e-7, 1e-3, 5])
def test_binary(api, rng, spread, probs, dtype):
    values = rng.normal(rng.normal(0, 4, 12), spread, (4, 12))
    values = (special.expit(values) if probs else values).astype(dtype)
    got = api.uncertainty(values, binary=True, input="probs" if probs else "logits")
    for name in SCORES:
        expected = exact(name, values[..., None], probs=probs, binary=True)
        assert_promised(name, getattr(got, name), expected, dtype != np.float64)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("classes", [3, 13, LONG_ROW])
@pytest.mark.parametrize("regime", ["ordinary", "close", "confident", "far apart"])
def test_losses_and_their_decomposition(api, regime, classes, dtype):
    logits = ensemble((3, 2 + 20 // classes, classes), dtype, offset=-100, **REGIMES[regime])
    labels = logits[0].argmax(-1)
    labels[0] = (labels[0] + 1) % classes
    got = api.cross_entropy(logits[0], labels)
    assert_promised("log_error", got, exact("log_error", logits[:1], labels))
    instances = [reference.Instance(logits[:, i], label=label) for i, label in enumerate(labels)]
    for score in ["log", "brier", "spherical"]:
        terms = api.decompose(logits, labels, score=score)
        for term in ["error", "bias", "variance"]:
            name = f"{score}_{term}"
            expected = np.array([getattr(instance, name)() for instance in instances], float)
            assert_promised(name, getattr(terms, term), expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("classes", [2, 10, FEW_CLASSES, LONG_ROW])
def test_single_predictions(api, classes, dtype):
    logits = ensemble((2, 4, classes), dtype, margin=20)
    ulps = 4 * np.finfo(dtype).eps
    np.testing.assert_allclose(api.logsumexp(logits[0]), exact("logsumexp", logits[:1]), ulps)
    np.testing.assert_allclose(
        api.pool(logits, "geometric"), exact("geometric", logits), ulps, ulps
    )
    assert_promised("entropy", api.entropy(logits[0]), exact("entropy", logits[:1]))
    assert_promised("js", api.js_divergence(*logits), exact("mutual_information", logits))
    rest = -np.expm1(-exact("log_error", logits[:1], logits[0].argmax(-1)))
    np.testing.assert_allclose(1 - api.confidence(logits[0]), rest, 1e-5, 2e-16)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "regime", ["flat", "close", "close but drifting", "confident", "far apart"]
)
def test_long_rows(api, regime, dtype):
    """Repeating every class changes no divergence, and masked classes change nothing at all."""
    short = ensemble((3, 2, 9), dtype, **REGIMES[regime])
    padding, copies = BLOCK_CLASSES + 404, BLOCK_CLASSES // 6 + 18
    masked = np.full((3, 2, padding), -np.inf, dtype)
    long = np.concatenate([masked, np.repeat(short, copies, -1), masked], -1)
    got = api.uncertainty(long)
    for name in DISAGREEMENTS:
        assert_promised(name, getattr(got, name), exact(name, short))
    for name in ["entropy", "expected_entropy"]:
        assert_promised(name, getattr(got, name), exact(name, short) + np.log(copies))
    assert_promised(
        "confidence", got.confidence, exact("confidence", short) / copies, dtype != np.float64
    )
    np.testing.assert_array_equal(
        got.prediction, padding + copies * exact("arithmetic", short).argmax(-1)
    )
    labels = np.array([short[0, 0].argmax(), 8])
    terms = api.decompose(long, padding + copies * labels + copies // 2)
    for name, value in [("log_error", terms.error), ("log_bias", terms.bias)]:
        assert_promised(name, value, exact(name, short, labels) + np.log(copies))
    assert_promised("log_variance", terms.variance, exact("log_variance", short))
    for how in ["arithmetic", "geometric"]:
        pool = api.pool(long, how)[:, padding:-padding:copies]
        np.testing.assert_allclose(pool, exact(how, short) - np.log(copies), 1e-5)
    jackknife = api.bregman_information(long, estimator="jackknife")
    assert_promised("jackknife", jackknife, exact("jackknife", short))
    assert_promised(
        "kl_divergence", api.kl_divergence(*long[:2]), exact("kl_divergence", short[:2])
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mask", [-1e3, -2500, -1e9, "finfo.min"])
@pytest.mark.parametrize("hiding", [[0, 1, 2], [0], [2]])
def test_whole_blocks_under_a_finite_mask(api, hiding, mask, dtype):
    short = ensemble((3, 2, 4), dtype, margin=1)
    short[hiding, :, ::2] = np.finfo(dtype).min if mask == "finfo.min" else mask
    long = np.repeat(short, BLOCK_CLASSES + 404, -1)
    got = api.bregman_information(long)
    assert_promised("bregman_information", got, exact("bregman_information", short))
    got = api.kl_divergence(long[0], long[2])
    assert_promised("kl_divergence", got, exact("kl_divergence", short[::2]))


@pytest.mark.parametrize(
    ("leads", "members", "classes"),
    [
        ([10.792, 7.402], [1, 1], [2, 254]),
        ([10.667, 7.339], [1, 1], [2, 254]),
        ([9.502, 6.868], [1, 1], [2, 254]),
        ([11.289, 13.128], [1, 1], [1, 249]),
        ([29.545, 35.707], [1, 499], [1, 1]),
    ],
)
def test_repeated_values(api, leads, members, classes):
    """Equal terms all round to the same side, and with these leads as far as they can."""
    few = np.float32([[[lead, 0]] for lead in leads])
    got = api.uncertainty(np.repeat(np.repeat(few, members, 0), classes, 2))
    for name in DISAGREEMENTS:
        expected = exact(name, few + np.log(classes), weights=np.array(members))
        assert_promised(name, getattr(got, name), expected, single=True)


@pytest.mark.parametrize("copies", [150, 2000])
def test_many_members(api, copies):
    few = ensemble((3, 2, 40))
    got = api.uncertainty(np.tile(few, (copies, 1, 1)))
    for name in SCORES:
        assert_promised(name, getattr(got, name), exact(name, few), single=True)


def test_identities(api):
    logits = ensemble((5, 50, 12), np.float64)
    got, probs = api.uncertainty(logits), softmax(logits)
    every_pair = special.rel_entr(probs[:, None], probs).sum(-1)
    np.testing.assert_allclose(got.pairwise_kl, every_pair.mean((0, 1)), 1e-10)
    np.testing.assert_allclose(got.entropy - got.expected_entropy, got.mutual_information)


def test_against_scipy(api):
    p, q = softmax(ensemble((2, 40, 20), np.float64, margin=2))
    p[p < 1e-3] = 0
    p /= p.sum(-1, keepdims=True)
    np.testing.assert_allclose(api.entropy(p, input="probs"), special.entr(p).sum(-1), 1e-12)
    np.testing.assert_allclose(
        api.kl_divergence(p, q, input="probs"), special.rel_entr(p, q).sum(-1), 1e-12
    )
