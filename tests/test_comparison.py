import math

import numpy as np
import pytest
from scipy import special, stats

import bregma as bg
from bregma._boundary.ensemble import pair
from bregma._boundary.labels import labelled
from bregma._measures.comparison import Comparison, comparison_columns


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
    np.testing.assert_allclose(result.kl, kl, rtol=1e-10)
    assert result.count == 300
    assert result.mean_kl == pytest.approx(kl.mean(), rel=1e-10)
    assert result.standard_error == pytest.approx(stats.sem(kl, None), rel=1e-10)
    levels = [50, 90, 95, 99, 99.9, 100]
    expected = dict(zip(levels, np.percentile(kl, levels), strict=True))
    assert result.percentiles == pytest.approx(expected, rel=1e-10)
    assert result.top1_agreement == np.mean(p.argmax(-1) == q.argmax(-1))
    for perplexity, probs in ((result.reference_perplexity, p), (result.candidate_perplexity, q)):
        likelihoods = np.take_along_axis(probs, labels[..., None], -1)
        assert perplexity == pytest.approx(1 / stats.gmean(likelihoods, None), rel=1e-10)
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


def test_chunks_summarise_as_the_whole(models):
    chunks = [
        comparison_columns(labelled(pair(p, q), y, -100)) for p, q, y in zip(*models, strict=True)
    ]
    columns = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    assert str(Comparison(columns)) == str(bg.compare(*models))


def test_layouts(models):
    reference, candidate, labels = models
    moved = bg.compare(reference.swapaxes(0, 2), candidate.swapaxes(0, 2), labels.T, axis=0)
    np.testing.assert_array_equal(moved.kl.T, bg.compare(*models).kl)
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


@pytest.mark.parametrize("part", [np.s_[:, -1:], np.s_[:1], np.s_[0]])
def test_instances_do_not_broadcast(models, part):
    reference, candidate, _ = models
    for both in ((reference, candidate[part]), (reference[part], candidate)):
        with pytest.raises(ValueError, match="pass logits of one shape"):
            bg.compare(*both)
    expected = bg.kl_divergence(reference[part], candidate[part])
    np.testing.assert_array_equal(bg.compare(reference[part], candidate[part]).kl, expected)
