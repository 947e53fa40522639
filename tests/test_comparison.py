import math
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import bregma as bg


@pytest.fixture
def models():
    rng = np.random.default_rng(0)
    reference = 3 * rng.standard_normal((6, 50, 11))
    return reference, reference + rng.standard_normal((6, 50, 11)), rng.integers(11, size=(6, 50))


def test_every_figure_agrees_with_scipy(models):
    reference, candidate, labels = models
    p, q = special.softmax(reference, -1), special.softmax(candidate, -1)
    kl = special.rel_entr(p, q).sum(-1)
    result = bg.compare(*models)
    assert_allclose(result.kl, kl, rtol=1e-10)
    assert result.count == 300
    assert result.mean_kl == pytest.approx(kl.mean(), rel=1e-10)
    assert result.standard_error == pytest.approx(stats.sem(kl.mean(1)), rel=1e-10)
    levels = [50, 90, 95, 99, 99.9, 100]
    expected = dict(zip(levels, np.percentile(kl, levels), strict=True))
    assert result.percentiles == pytest.approx(expected, rel=1e-10)
    assert result.top1_agreement == np.mean(p.argmax(-1) == q.argmax(-1))
    for perplexity, probs in ((result.reference_perplexity, p), (result.candidate_perplexity, q)):
        likelihoods = np.take_along_axis(probs, labels[..., None], -1)
        assert perplexity == pytest.approx(1 / stats.gmean(likelihoods, None), rel=1e-10)
    before, after = (np.take_along_axis(each, labels[..., None], -1) for each in (p, q))
    assert result.log_perplexity_ratio == pytest.approx(np.log(before / after).mean(), rel=1e-9)
    assert result.mean_probability_change == pytest.approx((after - before).mean(), rel=1e-9)
    assert result.rms_probability_change**2 == pytest.approx(((after - before) ** 2).mean())
    assert sum(band.instances for band in result.by_confidence) == 300
    for band in result.by_confidence:
        inside = (band.low <= p.max(-1)) & (p.max(-1) < band.high)
        assert band.mean_kl == pytest.approx(kl[inside].mean(), rel=1e-10)
        assert band.top1_agreement == np.mean((p.argmax(-1) == q.argmax(-1))[inside])
    assert len(result.intervals) == 7
    for name, (low, high) in result.intervals.items():
        assert low < getattr(result, name) < high
    assert str(bg.compare(p, q, labels, input="probs")) == str(result)
    with pytest.raises(ValueError, match='input="probs"'):
        bg.compare(p, q)


@pytest.mark.parametrize("ignored", [-100, 11])
def test_ignored_instances_count_in_no_figure(models, ignored):
    reference, candidate, labels = models
    expected = str(bg.compare(reference[1:], candidate[1:], labels[1:]))
    labels[0], candidate[0] = ignored, np.nan
    assert str(bg.compare(*models, ignore_index=ignored)) == expected
    with pytest.raises(ValueError, match="labels from 0 to 10"):
        bg.compare(*models, ignore_index=None)


def test_a_masked_instance_is_nan_and_counts_in_no_figure(models):
    reference, candidate, labels = models
    mask = np.tile(np.arange(50) < 40, (6, 1))
    for y in (labels, None):
        expected = bg.compare(reference[:, :40], candidate[:, :40], y if y is None else y[:, :40])
        candidate[~mask], labels[~mask] = np.nan, 99
        result = bg.compare(reference, candidate, y, mask=(given := mask.copy()))
        given[:] = True  # as a loader that reuses its buffers would
        assert result.to_dict() == expected.to_dict()
        assert result.worst() == expected.worst()
        assert_array_equal(np.isnan(result.kl), ~mask)


def test_a_temperature_divides_both(models):
    reference, candidate, labels = models
    result = bg.compare(*models, temperature=3, classes=9, mask=labels < 9)
    assert str(result) == str(
        bg.compare(reference / 3, candidate / 3, labels, classes=9, mask=labels < 9)
    )


class TestBatches:
    def test_they_summarise_as_the_padded_whole(self, models):
        lengths, result = [50, 50, 7, 7, 7, 31], bg.Comparison()
        for rows in (np.s_[:2, :], np.s_[2:2, :3], np.s_[2:5, :7], np.s_[5:, :31]):
            result.add(*(each[rows] for each in models))
            assert result.count == np.isfinite(result.kl).sum()  # no figure stays behind
        whole = bg.compare(*models, mask=np.arange(50) < np.c_[lengths])
        assert result.to_dict() == whole.to_dict()
        assert result.worst(200) == whole.worst(200)
        assert_array_equal(result.kl, whole.kl)

    def test_workers_merge_and_stay_as_they_are(self, models):
        first, second = (
            pickle.loads(pickle.dumps(bg.compare(*(each[rows] for each in models))))
            for rows in (np.s_[:4], np.s_[4:])
        )
        union = bg.Comparison().merge(first).merge(second).merge(bg.Comparison())
        assert union.to_dict() == bg.compare(*models).to_dict()
        union.add(*models)
        assert (first.count, second.count, union.count) == (200, 100, 600)

    @pytest.mark.parametrize(
        ("name", "change"),
        [
            ("labels", {"labels": None}),
            ("ids", {"ids": range(6)}),
            ("temperature", {"temperature": 2}),
            ("instance_axes", {"reference": [[0, 3]], "candidate": [[0, 3]], "labels": [0]}),
            ("top_k", {"reference": bg.TopK(np.zeros((6, 50, 1), int), -np.ones((6, 50, 1)))}),
        ],
    )
    def test_one_of_another_kind_is_refused_and_changes_nothing(self, models, name, change):
        result = bg.compare(*models)
        arguments = dict(zip(("reference", "candidate", "labels"), models, strict=True)) | change
        with pytest.raises(ValueError, match=f"of one kind, got {name}="):
            result.add(**arguments)
        with pytest.raises(ValueError, match=f"of one kind, got {name}="):
            result.merge(bg.compare(**arguments))
        assert result.to_dict() == bg.compare(*models).to_dict()

    @pytest.mark.parametrize(("shape", "batches"), [((4, 500), 20), ((1, 4), 1300)])
    def test_an_instance_takes_under_64_bytes(self, shape, batches):
        p, q = np.random.default_rng(0).standard_normal((2, *shape, 20), np.float32)
        labels, result = np.zeros(shape, int), bg.Comparison(classes=16)
        str(bg.compare(p, q, labels, classes=16))  # for what is imported on first use
        tracemalloc.start()
        for _ in range(batches):
            result.add(p, q, labels)
        held = [tracemalloc.get_traced_memory()[0]]
        str(result)
        held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        assert max(held) < 64 * result.count


class TestExamples:
    def test_repeating_each_token_adds_no_certainty(self, models):
        once = bg.compare(*(each[0] for each in models))
        repeated = bg.compare(*(each[0, :, None].repeat(100, 1) for each in models))
        assert once.standard_error == pytest.approx(stats.sem(once.kl))
        assert repeated.standard_error == pytest.approx(once.standard_error)
        for name, interval in once.intervals.items():
            assert repeated.intervals[name] == pytest.approx(interval, rel=0.02)
        assert (once.independent, repeated.independent) == ("instances", "first axis")
        assert repeated.examples == 50

    @pytest.mark.parametrize("names", [[5, 3, 9, 1, 0, 2], list("fbkxyz"), [2**63, 1, 2, 3, 4, 5]])
    def test_rows_that_share_an_id_are_one_example_across_batches(self, models, names):
        whole, result = bg.compare(*models), bg.Comparison()
        for position in range(50):
            for rows in (np.s_[:1], np.s_[1:]):
                result.add(*(each[rows, position] for each in models), ids=names[rows])
        assert (result.examples, result.independent) == (6, "ids")
        assert result.standard_error == pytest.approx(whole.standard_error)
        assert result.worst() == [(names[row], at, kl) for row, at, kl in whole.worst()]

    def test_ids_join_the_pieces_of_a_text(self, models):
        pieces = [each.reshape(12, 25, *each.shape[2:]) for each in models]
        whole, ids = bg.compare(*models), np.arange(12) // 2
        for given in (ids, np.c_[ids].repeat(25, 1), ids.astype(object)):
            result = bg.compare(*pieces, ids=given)
            assert (result.intervals, result.worst()) == (whole.intervals, whole.worst())

    def test_ids_that_name_no_examples_are_refused(self, models):
        packed = np.arange(300).reshape(6, 50) // 20
        with pytest.raises(ValueError, match=r"reshape the logits to \(tokens, classes\)"):
            bg.compare(*models, ids=packed)
        flat = (each.reshape(300, -1) for each in models[:2])
        assert bg.compare(*flat, ids=packed.ravel()).examples == 15
        with pytest.raises(ValueError, match="an id for each index"):
            bg.compare(*models, ids=range(50))
        for missing in ([math.nan, *range(5)], [None, *"abcde"]):
            with pytest.raises(TypeError, match="whole numbers or strings"):
                bg.compare(*models, ids=missing)

    def test_the_standard_error_is_the_jackknifes(self, models):
        mask = np.arange(50) < np.c_[[50, 3, 0, 20, 1, 44]]
        result = bg.compare(*models, mask=mask)
        means = [np.nanmean(np.delete(result.kl, row, 0)) for row in (0, 1, 3, 4, 5)]
        assert result.standard_error == pytest.approx(2 * np.std(means))
        assert result.examples == 5

    def test_one_example_gives_no_interval(self, models):
        result = bg.compare(*(each[:1] for each in models))
        assert np.isnan([result.standard_error, *result.intervals["mean_kl"]]).all()
        assert "cut a long text into pieces" in str(result)

    def test_full_agreement_is_not_certain(self, models):
        result = bg.compare(models[0], models[0])
        assert result.intervals["mean_kl"] == (0, 0)
        wilson = 6 / (6 + stats.t.ppf(0.975, 5) ** 2)
        assert result.intervals["top1_agreement"] == pytest.approx((wilson, 1))

    def test_intervals_cover_the_truth_for_correlated_tokens(self):
        rng, count = np.random.default_rng(0), 6000
        # Texts differ in length, in how hard they are, and in how much the candidate errs on them.
        sharpness, noise = np.exp(rng.normal(0, 0.4, (2, count, 1, 1)))
        reference = 2 * sharpness * rng.standard_normal((count, 24, 4))
        first, second = reference + 0.4 * noise * rng.standard_normal((2, count, 24, 4))
        labels = (reference + rng.gumbel(size=reference.shape)).argmax(-1)
        labels[np.arange(24) >= rng.integers(4, 25, (count, 1))] = -100

        def compared(rows):
            return [bg.compare(reference[rows], q[rows], labels[rows]) for q in (first, second)]

        truth, other = compared(np.s_[:])
        figures, gap, hits = truth.to_dict(), truth.mean_kl - other.mean_kl, []
        for rows in rng.integers(count, size=(400, 30)):
            result, other = compared(rows)
            low, high = result.versus(other).interval
            covered = [a <= figures[name] <= b for name, (a, b) in result.intervals.items()]
            hits.append([*covered, low <= gap <= high])
        assert_allclose(np.mean(hits, axis=0), 0.945, atol=0.045)


class TestWorst:
    def test_against_sorting(self, models):
        reference, candidate, labels = (each.reshape(6, 5, 10, *each.shape[2:]) for each in models)
        result = bg.compare(reference, candidate, labels)
        order = np.argsort(-result.kl, axis=None)[:7]
        places = zip(*np.unravel_index(order, (6, 5, 10)), strict=True)
        assert result.worst(7) == [(i, (j, k), result.kl[i, j, k]) for i, j, k in places]
        assert (len(result.worst(1000)), result.worst(0)) == (300, [])

    def test_nan_then_infinity_then_the_first_of_equals(self):
        result = bg.compare([[0, 0]] * 4, [[0, 2], [0, -math.inf], [0, 2], [0, math.nan]])
        assert [(each.example, each.position) for each in result.worst(3)] == [
            (3, 0),
            (1, 0),
            (0, 0),
        ]


class TestVersus:
    def test_it_is_the_paired_difference(self, models):
        reference, candidate, _ = models
        worse, better = (bg.compare(reference, q) for q in (candidate, (reference + candidate) / 2))
        gaps, found = (better.kl - worse.kl).mean(1), better.versus(worse)
        assert found.difference == pytest.approx(gaps.mean())
        assert found.standard_error == pytest.approx(stats.sem(gaps))
        low, high = stats.ttest_1samp(gaps, 0).confidence_interval()
        assert found.interval[0] <= low + 1e-12 < high - 1e-12 <= found.interval[1] < 0
        assert "The first candidate is closer" in str(found)
        assert "The second candidate is closer" in str(worse.versus(better))
        assert "do not show" in str(worse.versus(worse))

    def test_it_needs_one_reference(self, models):
        reference, candidate, _ = models
        others = {
            "300 and 250 instances": bg.compare(reference[1:], candidate[1:]),
            "reference differs": bg.compare(reference[::-1], candidate[::-1]),
            "different examples": bg.compare(reference, candidate, ids=[0, 0, 1, 1, 2, 2]),
            "only one has a TopK": bg.compare(bg.TopK.from_logits(reference, 3), candidate),
        }
        for cause, other in others.items():
            with pytest.raises(ValueError, match=cause):
                bg.compare(reference, candidate).versus(other)


class TestClasses:
    @pytest.mark.parametrize("input", ["logits", "probs"])
    @pytest.mark.parametrize("axis", [-1, 1])
    def test_only_the_first_count(self, models, axis, input):
        reference, candidate, labels = models
        padded = np.concatenate([reference, reference[..., :3] - 40], -1)
        dropped = special.softmax(padded, -1)[..., 11:].sum(-1).mean()
        both = [special.softmax(z, -1) if input == "probs" else z for z in (padded, candidate)]
        p, q = (np.moveaxis(each, -1, axis) for each in both)
        result = bg.compare(p, q, labels, classes=11, axis=axis, input=input)
        assert_allclose(result.kl, bg.compare(*models).kl, rtol=1e-10)
        assert result.dropped_mass == pytest.approx({"reference": dropped, "candidate": 0}, 1e-5, 0)
        assert "reference mass dropped" in str(result)

    def test_what_is_refused(self, models):
        with pytest.raises(ValueError, match="got 11: pass classes=11"):
            bg.compare(*models, classes=12)
        with pytest.raises(ValueError, match="labels from 0 to 7"):
            bg.compare(*models, classes=8)
        with pytest.raises(ValueError, match="at least 2"):
            bg.Comparison(classes=1)
        with pytest.raises(ValueError, match="class axis"):
            bg.compare(*models[:2], classes=8, binary=True)


def test_layouts(models):
    reference, candidate, labels = models
    moved = bg.compare(reference.swapaxes(0, 2), candidate.swapaxes(0, 2), labels.T, axis=0)
    assert_array_equal(moved.kl.T, bg.compare(*models).kl)
    assert bg.compare([2, -2], [3, 3], [1, 0], binary=True).top1_agreement == 0.5
    assert bg.compare([0, 0], [0, 2], 1).reference_perplexity == pytest.approx(2)


def test_a_broken_row_shows_in_the_summary():
    result = bg.compare([[math.nan, 0], [0, 2]], [[math.nan, 0], [0, 2]])
    assert (result.top1_agreement, result.kl[1]) == (0.5, 0)
    assert math.isnan(result.mean_kl)
    assert "instances with NaN" in str(result)
    lost = bg.compare([[0, 0], [0, 2]], [[0, -math.inf], [0, 2]], [1, 1])
    assert lost.mean_kl == lost.percentiles[100] == lost.candidate_perplexity == math.inf


def test_no_instances_and_no_labels():
    result = bg.compare(np.zeros((0, 3)), np.zeros((0, 3)))
    assert (result.count, result.reference_perplexity) == (0, None)
    assert np.isnan([result.mean_kl, result.standard_error, result.percentiles[50]]).all()
    assert "perplexity" not in str(result)
    assert str(bg.Comparison()) == str(result)


@pytest.mark.parametrize("part", [np.s_[:, -1:], np.s_[:1], np.s_[0]])
def test_instances_do_not_broadcast(models, part):
    reference, candidate, _ = models
    for both in ((reference, candidate[part]), (reference[part], candidate)):
        with pytest.raises(ValueError, match="pass logits of one shape"):
            bg.compare(*both)
    expected = bg.kl_divergence(reference[part], candidate[part])
    assert_array_equal(bg.compare(reference[part], candidate[part]).kl, expected)


def test_the_guard_sees_the_classes_that_are_cut():
    with pytest.raises(ValueError, match="look like probabilities"):
        bg.compare([[0.7, 0.1, 0.05, 0.15]], [[0.1, 0.7, 0.05, 0.15]], classes=3)


def test_a_missing_id_is_refused():
    with pytest.raises(TypeError, match="missing"):
        bg.compare([[0, 2]] * 3, [[0, 3]] * 3, ids=["a", np.nan, np.nan])


def test_labels_beside_lazy_logits_may_be_reused():
    logits, labels = pytest.importorskip("dask.array").from_array(np.log([[9.0, 1]])), np.array([0])
    result = bg.compare(logits, logits, labels)
    labels[:] = 1
    assert result.reference_perplexity == pytest.approx(1 / 0.9)
