"""`calibrate` and `score`: error bounds, classes, examples, and what a threshold file records."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bregma as bg
from saving import refusal, run, small_blocks

RNG = np.random.default_rng(0)
BASE = 4 * RNG.normal(size=(300, 5, 3))
Z = BASE + RNG.normal(size=(3, 300, 5, 3))
LABELS = (BASE + RNG.normal(size=BASE.shape)).argmax(-1)
MASK = np.arange(5) < RNG.integers(6, size=(300, 1))
RESULT, FLAT = bg.uncertainty(Z, mask=MASK), bg.uncertainty(Z.reshape(3, -1, 3))


@pytest.fixture(autouse=True)
def _files(in_own_folder):
    arrays = {"z": Z, "y": LABELS, "mask": MASK, "flat": Z.reshape(3, -1, 3), "ys": LABELS.ravel()}
    for name, array in arrays.items():
        np.save(name, array)


def cli(line):
    return run(*line.split())


@pytest.mark.parametrize("per_class", [False, True])
def test_max_error(per_class):
    line = "calibrate flat.npy --labels ys.npy --max-error 0.06 --measure confidence -o t.json"
    assert "at most 6%" in cli(line + " --per-class" * per_class)
    wrong, by = FLAT.prediction != LABELS.ravel(), "prediction" if per_class else None
    expected = bg.Threshold.for_risk(FLAT, wrong, 0.06, measure="confidence", by=by)
    assert bg.Threshold.load("t.json") == expected
    assert 0.5 < expected.keep < 1
    scored = bg.score_files("flat.npy", threshold="t.json")
    assert list(scored) == ["confidence", "flagged"]
    assert_array_equal(scored["flagged"], expected.flag(FLAT))


def test_masked_instances_count_in_no_threshold():
    cli("calibrate z.npy --mask mask.npy --per-class --method conformal -o t.json")
    expected = bg.Threshold.fit(RESULT, by="prediction", method="conformal")
    assert bg.Threshold.load("t.json") == expected
    printed = cli("score z.npy --mask mask.npy --threshold t.json --measures prediction -o o.npz")
    assert f"Flagged {expected.flag(RESULT).sum()} of {MASK.sum()}" in printed
    assert_array_equal(np.load("o.npz")["prediction"], RESULT.prediction)


@pytest.mark.parametrize("how", ["mean", "sum", "max"])
def test_per_example(monkeypatch, how):
    small_blocks(monkeypatch, 3000)
    examples, options = RESULT.per_example(how), f"z.npy --mask mask.npy --per-example {how}"
    cli(f"calibrate {options} -o t.json")
    threshold = bg.Threshold.load("t.json")
    assert threshold == bg.Threshold.fit(examples)
    printed = cli(f"score {options} --threshold t.json --measures all -o o.npz")
    assert f"of {MASK.any(1).sum()}" in printed
    assert_array_equal(np.load("o.npz")["flagged"], threshold.flag(examples))
    for _ in range(2):  # the second run knows the first's file
        cli(f"score {options} -o o.npy")
    assert_array_equal(np.load("o.npy"), examples.bregman_information)


def test_an_examples_loss_is_its_error_rate():
    np.save("y", np.where(np.arange(5) == 0, -100, LABELS))
    assert "error rates of the examples that it keeps have a mean of at most 30%" in cli(
        "calibrate z.npy --mask mask.npy --labels y.npy --max-error 0.3 --per-example max -o t.json"
    )
    counts = MASK[:, 1:]
    wrong, rows = ((RESULT.prediction != LABELS)[:, 1:] & counts).sum(1), counts.any(1)
    scores = RESULT.per_example("max").bregman_information[rows]
    expected = bg.Threshold.for_risk(scores, wrong[rows] / counts.sum(1)[rows], 0.3)
    assert bg.Threshold.load("t.json").value == expected.value


def test_shards_of_different_lengths_carry_each_examples_id():
    np.savez("a", z=Z[:, :4], name=np.arange(4), token=np.arange(20).reshape(4, 5))
    np.savez("b", z=Z[:, 4:6, :2], name=np.arange(4, 6), token=np.arange(4).reshape(2, 2))
    options = {"shards": True, "key": "z", "per_example": "sum"}
    scored = bg.score_files(["a.npz", "b.npz"], id_column="name", **options)
    each = bg.bregman_information(Z)
    assert_allclose(scored["bregman_information"], [*each[:4].sum(1), *each[4:6, :2].sum(1)])
    assert scored["name"].tolist() == list(range(6))
    with pytest.raises(ValueError, match="one id for each example"):
        bg.score_files(["a.npz", "b.npz"], id_column="token", **options)


@pytest.mark.parametrize(
    ("fitted", "applied", "message"),
    [
        (
            "--weights 4,1,1",
            "",
            "weights 0.66666667,0.16666667,0.16666667 .* pass those as --weights",
        ),
        ("", "--weights 4,1,1", "leave out --weights"),
        ("--per-example sum", "", "take the sum with --per-example"),
        ("", "--per-example sum", "leave out --per-example"),
        ("--classes 2", "", "2 classes and the input has 3.*pass --classes 2"),
        ("--weights 1,3,0", "", "weights 0.25,0.75,0 and .* pass those as --weights"),
        ("--weights 1,1,0", "--weights 0,1,1", "weights 0.5,0.5,0 and .* pass those as --weights"),
        ("", "--weights 0,1,1", "leave out --weights"),
    ],
)
def test_scores_that_were_made_otherwise_are_refused(fitted, applied, message):
    cli(f"calibrate z.npy {fitted} -o t.json")
    assert re.search(message, refusal(*f"score z.npy {applied} --threshold t.json".split()))
    cure = f"--weights {message.split()[1]}" if "--weights" in fitted else fitted
    assert "(10.0%)" in cli(f"score z.npy {cure} --threshold t.json")


@pytest.mark.parametrize(
    ("threshold", "option", "message"),
    [
        (bg.Threshold.fit(bg.uncertainty(Z, temperature=2)), "", "temperature of 2"),
        (bg.Threshold.fit(FLAT, by=LABELS.ravel()), "", 'by="prediction"'),
        (bg.Threshold(1, measure="entropy"), "--per-example sum", "does not record"),
    ],
)
def test_thresholds_from_python_that_files_cannot_meet(threshold, option, message):
    threshold.save("t.json")
    assert message in refusal(*f"score z.npy {option} --threshold t.json".split())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("calibrate flat.npy --max-error 0.1", "pass both"),
        ("calibrate flat.npy --labels ys.npy", "pass both"),
        ("calibrate flat.npy --labels ys.npy --max-error 0.1 --keep 0.9", "leave out --keep"),
        ("calibrate flat.npy --labels ys.npy --max-error 3", "--max-error above 0 and below 1"),
        ("calibrate flat.npy --labels ys.npy --max-error 0.0001", "at least 29,956 instances"),
        ("calibrate z.npy --labels y.npy --max-error 0.1", "with --per-example"),
        ("calibrate z.npy --method conformal --guarantee 0.9", "with --per-example"),
        ("calibrate z.npy --per-class --per-example max", "no one class"),
        (
            "calibrate z.npy --measure confidence --per-example max",
            "mean, or use --measure entropy",
        ),
        ("score z.npy --measures prediction --per-example max", "no one prediction"),
    ],
)
def test_refusals(line, message):
    assert message in refusal(*line.split(), "-o", "out.npz")
