"""`bg.evaluate`: its figures, the coverage of its intervals, and its picture."""

import json

import numpy as np
import pytest
from scipy import special, stats

import bregma as bg
from bregma._measures.evaluation.ranking import Ranking, Scored
from saving import run

RNG = np.random.default_rng(0)
BASE = 2 * RNG.normal(size=(100, 4, 3))
VAL, TEST, NOISY = (BASE + spread * RNG.normal(size=(5, 100, 4, 3)) for spread in (0.5, 0.5, 1.5))
LABELS = (BASE + RNG.normal(size=BASE.shape)).argmax(-1)
MASK = RNG.random((100, 4)) < 0.8


def test_figures_against_scipy():
    test, val, noisy, labels = *(z[:, :, 0] for z in (TEST, VAL, NOISY)), LABELS[:, 0]
    report = bg.evaluate(test, labels, shifted=noisy, validation=val, keep=0.8).to_dict()
    pools = [special.softmax(z, -1).mean(0) for z in (test, val, noisy)]
    right, (inside, fitting, outside) = pools[0].argmax(-1) == labels, stats.entropy(pools, axis=-1)
    figures, ordered = report["measures"]["entropy"], right[inside.argsort()]
    kept = inside <= np.quantile(fitting, 0.8)
    assert figures["accuracy_at_keep"] == pytest.approx(ordered[:80].mean())
    assert figures["aurc"] == pytest.approx(1 - np.mean(ordered.cumsum() / np.arange(1, 101)))
    assert (figures["kept"], figures["accuracy_kept"]) == (kept.mean(), right[kept].mean())
    pairs = stats.mannwhitneyu(outside, inside).statistic
    assert figures["shifted"]["shifted"]["auroc"] == pytest.approx(pairs / 100**2)
    wilson = stats.binomtest(right.sum(), 100).proportion_ci(method="wilson")
    assert report["accuracy_interval"] == pytest.approx(list(wilson), abs=0.003)


def test_tied_scores_are_compared_at_equal_coverage():
    scored = Scored({"entropy": np.array([0, 1, 1, 1, 1])}, np.array([1, 1, 0, 0, 0], bool), None)
    assert Ranking(scored, "entropy").accuracy_at(0.6).value == pytest.approx(1.5 / 3)


def figures_of(rng, examples, size):
    """Tokens of one example share much of their score, and whether they are right."""

    def ranking(shift):
        scores = rng.normal(shift, 1, (examples, 1)) + 0.5 * rng.normal(size=(examples, size))
        right = scores + rng.normal(size=(examples, 1)) < 1.2
        numbers = np.arange(scores.size) // size if size > 1 else None
        return Ranking(Scored({"entropy": scores.ravel()}, right.ravel(), numbers), "entropy")

    inside, shifted = ranking(0), ranking(2)
    fixed = Ranking(Scored({"entropy": np.ones(1)}, None, None), "entropy")
    found = [inside.accuracy_at(0.8), inside.aurc(), *inside.within(fixed, 0.9)]
    return np.array([*found, inside.auroc(shifted), inside.fpr_at_95_tpr(shifted)])


@pytest.mark.parametrize(("examples", "size"), [(400, 1), (100, 10)])
def test_intervals_cover(rng, examples, size):
    truth = figures_of(rng, 200_000, 1)[:, 0]
    _, low, high = np.transpose([figures_of(rng, examples, size) for _ in range(300)], (2, 0, 1))
    covered = ((low <= truth) & (truth <= high)).mean(0)
    assert (covered >= 0.9).all(), covered
    assert (covered <= 0.99).all(), covered


def test_the_interval_of_fpr95_covers_with_few_examples(rng):
    def ranking(shift):
        return Ranking(Scored({"entropy": rng.normal(shift, 1, 40)}, None, None), "entropy")

    truth = stats.norm.sf(stats.norm.ppf(0.05, 2))
    _, low, high = np.transpose([ranking(0).fpr_at_95_tpr(ranking(2)) for _ in range(300)])
    assert np.mean((low <= truth) & (truth <= high)) >= 0.95


def test_a_list_of_members_is_one_shifted_set():
    listed, stacked = (bg.evaluate(TEST, shifted=z).to_dict() for z in (list(NOISY), NOISY))
    assert listed == stacked


def test_one_answer_proves_nothing():
    scores, right = np.arange(100.0), np.ones(100, bool)
    inside, fitting = (
        Ranking(Scored({"entropy": s}, right, None), "entropy") for s in (scores, scores / 1000)
    )
    kept, accuracy = inside.within(fitting, 0.9)
    assert kept.value == 0.01
    assert accuracy == pytest.approx(
        (1, stats.binomtest(1, 1).proportion_ci(method="wilson").low, 1)
    )


@pytest.mark.usefixtures("in_own_folder")
def test_the_command_prints_the_same():
    for name, z in {"test": TEST, "val": VAL, "noisy": NOISY}.items():
        np.savez(name, z=z, mask=MASK, y=LABELS)
    weights = [3, 1, 1, 0, 1]
    val, noisy = (bg.uncertainty(z, mask=MASK, weights=weights) for z in (VAL, NOISY))
    options = {"validation": val, "shifted": {"noisy": noisy}, "weights": weights, "predictor": 3}
    result = bg.evaluate(np.where(MASK[..., None], TEST, np.nan), LABELS, mask=MASK, **options)
    line = "evaluate test.npz --shifted noisy.npz --validation val.npz --key z --labels-key y"
    words = [*line.split(), "--mask-key", "mask", "--weights", "3,1,1,0,1", "--predictor", "3"]
    assert json.loads(run(*words, "--json")) == result.to_dict()
    assert run(*words).endswith(f"\n{result}\n")
    assert "takes examples" in str(result)


@pytest.mark.parametrize("library", ["torch", "dask.array"])
def test_other_libraries(library):
    to = pytest.importorskip(library).asarray
    found = bg.evaluate(to(TEST), to(LABELS), shifted=to(NOISY), measures="entropy")
    assert found.to_dict() == bg.evaluate(TEST, LABELS, shifted=NOISY, measures="entropy").to_dict()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to judge"),
        ({"shifted": [NOISY, VAL]}, "pass a dict"),
        ({"labels": LABELS, "keep": 90}, "write 0.9"),
        ({"labels": LABELS + 1}, "labels from 0 to 2"),
        ({"labels": LABELS * 0 - 100}, "at least one instance"),
        ({"labels": LABELS, "predictor": 5}, "below 5"),
        ({"labels": LABELS, "measures": "prediction"}, "no score"),
        ({"shifted": NOISY[:2]}, "5 members and the input has 2"),
        ({"shifted": bg.uncertainty(NOISY, temperature=2)}, "temperature"),
        ({"shifted": NOISY, "mask": MASK}, "bg.uncertainty"),
        ({"shifted": {"holed": NOISY * np.nan}}, "holed: 400 instances hold NaN"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        bg.evaluate(TEST, **options)


def test_no_accuracy_is_drawn_from_a_few_answers():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    from bregma._frontends.plot.evaluation import evaluation

    result = bg.evaluate(NOISY, LABELS, validation=VAL, measures="mutual_information")
    _, answered, accuracy = (
        ax.lines[0].get_ydata() for ax in evaluation(result, axes=figure.subplots(3))
    )
    few = answered * 400 < 20
    assert 0 < few.sum() < len(few)
    np.testing.assert_array_equal(np.isnan(accuracy), few)
    assert all(ax.collections for ax in figure.axes)

    ax = bg.plot.retention(
        [0, 100], np.arange(100), np.ones(100, bool), [0.1, 0.5], ax=figure.gca()
    )
    np.testing.assert_array_equal(ax.lines[-1].get_ydata(), [np.nan, 1])
