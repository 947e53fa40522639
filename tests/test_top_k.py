import math
import tracemalloc

import ml_dtypes
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import bregma as bg

RNG = np.random.default_rng(0)
P = 3 * RNG.standard_normal((4, 6, 30))
Q = P + RNG.standard_normal(P.shape)
LABELS = P.argmax(-1)


def top(logits, k, dtype=np.float64, rest=False):
    """As a user would store it, with SciPy."""
    logs = special.log_softmax(np.float64(logits), -1)
    order = np.argsort(-logs, -1)
    logs = np.take_along_axis(logs, order, -1)
    others = special.logsumexp(logs[..., k:], -1).astype(dtype) if rest else None
    return bg.TopK(order[..., :k], logs[..., :k].astype(dtype), others)


@mpmath.workdps(80)
def coarse_kl(p, q, known):
    """KL of two rows of logits, with all classes but the `known` ones joined."""
    rows = []
    for logits in (p, q):
        masses = [mpmath.exp(float(z)) for z in logits]
        others = mpmath.fsum(m for i, m in enumerate(masses) if i not in known)
        rows.append([m / mpmath.fsum(masses) for m in [*(masses[i] for i in known), others]])
    return float(mpmath.fsum(a * mpmath.log(a / b) for a, b in zip(*rows, strict=True) if a))


@pytest.mark.parametrize("rest", [False, True])
@pytest.mark.parametrize("ks", [(5, None), (None, 5), (5, 8), (1, 1)])
def test_against_mpmath(ks, rest):
    p, q = (z if k is None else top(z, k, rest=rest) for z, k in zip((P, Q), ks, strict=True))
    kl = bg.kl_divergence(p, q)
    for at in np.ndindex(kl.shape):
        listed = [set(side.ids[at].tolist()) for side in (p, q) if isinstance(side, bg.TopK)]
        expected = coarse_kl(P[at], Q[at], set.intersection(*listed))
        assert kl[at] == pytest.approx(expected, rel=1e-10, abs=1e-30)
    assert (kl <= bg.kl_divergence(P, Q)).all()
    assert_array_equal(bg.compare(p, q).kl, kl)


@pytest.mark.parametrize("margin", [0, 25, 60])
def test_the_mass_outside_keeps_its_digits(margin):
    p = np.float32(P[0] - 100 + margin * np.eye(30)[0])
    q = np.float32(p + 0.02 * (Q - P)[0])
    stored = bg.TopK.from_logits(np.float64(p), 3)
    expected = [
        coarse_kl(*rows[:2], rows[2].tolist()) for rows in zip(p, q, stored.ids, strict=True)
    ]
    assert_allclose(bg.kl_divergence(stored, q), expected, rtol=1e-9)
    assert_allclose(bg.kl_divergence(bg.TopK.from_logits(p, 3), q), expected, rtol=5e-3)


@pytest.mark.parametrize("k", [3, 30])
@pytest.mark.parametrize("scale", [1, 8, 400])
@pytest.mark.parametrize(
    ("store", "rounding"),
    [
        (np.float64, 1e-13),
        (np.float32, 1e-6),
        (lambda logs: np.float64(np.float32(logs)), 1e-5),
        (lambda logs: np.round(logs, 4), 1e-2),
        (np.float16, 2e-3),
        (lambda logs: logs.astype(ml_dtypes.bfloat16), 2e-2),
    ],
)
def test_a_swallowed_remainder_gives_neither_nan_nor_infinity(store, rounding, scale, k):
    exact = top(scale * P, k)
    stored = bg.TopK(exact.ids, store(exact.logprobs))
    for pair in ((stored, scale * P), (scale * P, stored)):
        assert bg.kl_divergence(*pair).max() < rounding
    assert not bg.kl_divergence(stored, stored).any()
    assert (bg.kl_divergence(Q, stored) < bg.kl_divergence(Q, scale * P) * 1.01 + 0.01).all()


def test_a_true_infinity_stays():
    assert bg.kl_divergence(bg.TopK([0], [-0.5]), [0, -math.inf]) == math.inf
    assert bg.kl_divergence([0, 0], bg.TopK([0], [0.0], -math.inf)) == math.inf


class TestFromLogits:
    @pytest.mark.parametrize("k", [1, 7, 30])
    def test_against_scipy(self, k):
        expected = top(P, k, rest=True)
        for found in (
            bg.TopK.from_logits(P, k),
            bg.TopK.from_logits(P.swapaxes(1, 2).swapaxes(1, 0), k, axis=0),
            bg.TopK.from_logits(special.softmax(P, -1), k, input="probs"),
        ):
            assert_array_equal(found.ids, expected.ids)
            assert_allclose(found.logprobs, expected.logprobs, rtol=1e-12)
            assert_allclose(found.rest, expected.rest, rtol=1e-12)

    @pytest.mark.parametrize("classes", [21, 83, 1009, 20_011])
    def test_the_largest_are_found_wherever_they_stand(self, classes):
        drawn = RNG.standard_normal(classes)
        periodic = [np.arange(classes) % period + drawn / 10 for period in (41, 142, 645)]
        logits = np.array([drawn, drawn.round(), np.sort(drawn), -np.sort(drawn), *periodic])
        found, expected = bg.TopK.from_logits(logits, 20), top(logits, 20, rest=True)
        assert_allclose(found.logprobs, expected.logprobs, rtol=1e-12)
        assert_allclose(found.rest, expected.rest, rtol=1e-12)

    def test_of_equal_classes_the_first_is_on_top(self):
        logits = RNG.integers(-2, 2, (50, 300)).astype(np.float32)
        for k in (1, 4):
            assert bg.compare(bg.TopK.from_logits(logits, k), logits).top1_agreement == 1

    def test_broken_and_masked_rows_touch_no_other(self):
        logits = P[0].copy()
        logits[0, 3], logits[1, 3], logits[2], logits[3, 2:] = np.nan, np.inf, -np.inf, -np.inf
        stored = bg.TopK.from_logits(logits, 4, mask=np.arange(6) != 4)
        for kl in (bg.kl_divergence(stored, Q[0]), bg.kl_divergence(stored, top(Q[0], 4))):
            assert np.isnan(kl).tolist() == [True, True, True, False, True, False]
        assert bg.kl_divergence(stored, Q[0])[3] == pytest.approx(bg.kl_divergence(logits, Q[0])[3])

    def test_what_is_refused(self):
        for k in (0, 31):
            with pytest.raises(ValueError, match="k from 1 to 30"):
                bg.TopK.from_logits(P, k)
        with pytest.raises(ValueError, match='input="probs"'):
            bg.TopK.from_logits(special.softmax(P, -1), 3)
        with pytest.raises(ValueError, match="sum to 1"):
            bg.TopK.from_logits(P, 3, input="probs")


def test_the_logits_are_never_copied_whole():
    logits = np.broadcast_to(RNG.standard_normal(50_000, np.float32), (320, 50_000))
    tracemalloc.start()
    bg.compare(bg.TopK.from_logits(logits, 20), logits)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < logits.nbytes * 0.7


def test_settings_of_the_dense_side():
    stored, mask = top(P, 5), LABELS % 2 == 0
    expected = bg.kl_divergence(stored, Q)
    assert_allclose(bg.kl_divergence(stored, Q.swapaxes(1, 2), axis=1), expected)
    assert_allclose(bg.kl_divergence(stored, special.softmax(Q, -1), input="probs"), expected)
    assert_allclose(bg.kl_divergence(stored[1], Q)[1], expected[1])
    assert_allclose(bg.kl_divergence(stored, Q[1], mask=mask)[1], (expected * mask)[1])
    assert_allclose(bg.kl_divergence(stored[..., 2], Q[:, 2]), expected[:, 2])
    assert_allclose(bg.compare(stored, np.c_[Q, Q - 40], classes=30).kl, expected)
    assert bg.kl_divergence(stored[:0], Q[:0]).shape == (0, 6)


def test_padding_may_hold_anything():
    stored, mask = top(P, 5), LABELS % 2 == 0
    expected = bg.kl_divergence(stored, Q)
    stored.ids[~mask], stored.logprobs[~mask] = 99, 0
    assert_array_equal(bg.kl_divergence(stored, Q, mask=mask), expected * mask)
    for options in ({"mask": mask}, {"labels": np.where(mask, LABELS, -100)}):
        result = bg.compare(stored, Q, **options)
        assert_array_equal(result.kl, np.where(mask, expected, np.nan))
        assert result.mean_kl == pytest.approx(expected[mask].mean())


def test_short_rows_are_filled():
    short = top(P, 3)
    fill = [(0, 0), (0, 0), (1, 1)]
    ids = np.pad(short.ids, fill, constant_values=-1)
    filled = bg.TopK(ids, np.pad(short.logprobs, fill, constant_values=-np.inf))
    assert_allclose(bg.kl_divergence(filled, Q), bg.kl_divergence(short, Q))
    assert_allclose(bg.kl_divergence(top(Q, 4), filled), bg.kl_divergence(top(Q, 4), short))
    assert not bg.kl_divergence(filled, filled).any()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (([0, 1], [3.0, 1.0]), "sums to 1"),
        (([0, 1], [0.6, 0.3]), "sums to 1"),
        (([0, 1], [-1.0, -2.0], -9.0), "sums to 1"),
        (([0, 1], [-61.0, -63.0]), "sums to 1"),
        (([1, 1], [-1.0, -2.0]), "repeats a class"),
        (([1, -1], [-1.0, -2.0]), "negative"),
        (([1, 4], [-1.0, -2.0]), "beyond the other"),
        (([-1.0, -2.0], [0, 1]), "integer ids"),
        (([0, 1], [-1.0]), "of one shape"),
        (([0, 1], [-1.0, -2.0], [-1.0]), "one rest per instance"),
        (([[0]] * 3, [[-1.0]] * 3), "instance axes that broadcast"),
    ],
)
def test_what_is_no_distribution_is_refused(fields, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bg.kl_divergence(bg.TopK(*fields), [[0, 3, -1, 2]] * 2)


def test_a_temperature_is_refused_and_its_cure_works():
    with pytest.raises(ValueError, match="from_logits"):
        bg.kl_divergence(top(P, 5), Q, temperature=2)
    cured = bg.kl_divergence(bg.TopK.from_logits(P / 2, 30), Q / 2)
    assert_allclose(cured, bg.kl_divergence(P, Q, temperature=2))


class TestReport:
    @pytest.mark.parametrize("sides", ["p", "q", "pq"])
    def test_all_but_kl_is_as_for_dense_logits(self, sides):
        p, q = (top(z, 12) if name in sides else z for name, z in zip("pq", (P, Q), strict=True))
        result, dense = bg.compare(p, q, LABELS), bg.compare(P, Q, LABELS)
        for name, interval in dense.intervals.items():
            assert name == "mean_kl" or result.intervals[name] == pytest.approx(interval)
        assert [b[:3] for b in result.by_confidence] == [b[:3] for b in dense.by_confidence]
        listed = [
            (s.ids[..., None] == np.arange(30)).any(-2) for s in (p, q) if s is not P and s is not Q
        ]
        covered = (special.softmax(P, -1) * np.all(listed, axis=0)).sum(-1).mean()
        assert result.covered_mass == pytest.approx(covered)
        assert "lower bound" in str(result)
        assert "lower bound" not in str(dense)

    def test_an_unlisted_label_leaves_its_perplexity_unknown(self):
        labels = LABELS.copy()
        labels[0, :2] = P[0, :2].argmin(-1)
        result = bg.compare(top(P, 5), Q, labels)
        assert result.candidate_perplexity == pytest.approx(
            bg.compare(P, Q, labels).candidate_perplexity
        )
        assert result.reference_perplexity is result.log_perplexity_ratio is None
        assert "the label of 2 of the instances" in str(result)
        with pytest.raises(ValueError, match="labels from 0 to 29"):
            bg.compare(top(P, 5), Q, labels + 30)


@pytest.mark.parametrize("library", ["torch", "jax.numpy", "dask.array"])
def test_results_return_in_the_callers_library(library):
    convert = pytest.importorskip(library).asarray
    p, q = np.float32(P), np.float32(Q)
    stored = bg.TopK.from_logits(convert(p), 5)
    result = bg.Comparison(classes=30)
    for rows in (np.s_[:1], np.s_[1:]):
        result.add(
            stored[rows], convert(q)[rows], convert(LABELS)[rows], ids=convert(np.arange(4))[rows]
        )
    expected = bg.kl_divergence(bg.TopK.from_logits(p, 5), q)
    for kl in (result.kl, bg.kl_divergence(stored, q)):
        assert type(kl) is type(stored.ids) is type(convert(p))
        assert_array_equal(np.asarray(kl), expected, strict=True)


def test_cutting_only_the_dense_side_is_refused():
    logits = np.array([[2.0, 1, 0, 0]])
    with pytest.raises(ValueError, match="cannot be cut"):
        bg.compare(bg.TopK.from_logits(logits, 2), logits, classes=3)
    assert bg.compare(bg.TopK.from_logits(logits[:, :3], 2), logits[..., :3]).mean_kl < 1e-15


def test_bounds_from_different_classes_are_not_ranked(rng):
    reference, candidate = rng.normal(0, 2, (2, 9, 30))
    few, more = (bg.compare(bg.TopK.from_logits(reference, k), candidate) for k in (2, 5))
    with pytest.raises(ValueError, match="cannot be ranked"):
        few.versus(more)
