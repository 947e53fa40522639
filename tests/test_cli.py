"""The commands, as a user types them."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import bregma as bg
from bregma.cli import main
from saving import logits, refusal, run, small_blocks

BASE = logits(200, 4, seed=1)
VAL, TEST, NOISY = (
    BASE + spread * logits(5, 200, 4, seed=s) for s, spread in enumerate([0.2, 0.2, 0.4], 2)
)
LABELS = (BASE + logits(200, 4, seed=9) / 3).argmax(-1)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_blocks(monkeypatch, 4000)
    arrays = {"val": VAL, "test": TEST, "noisy": NOISY, "labels": LABELS, "two": TEST[:2]}
    arrays["from_1"] = LABELS + 1
    arrays |= {f"m{i}": member for i, member in enumerate(TEST)}
    for name, array in (arrays | {"probs": special.softmax(TEST, -1)}).items():
        np.save(name, array)


def cli(line):
    return run(*line.split())


def test_calibrate_then_score():
    assert "keeps 90.0%" in cli("calibrate val.npy --keep 0.9 -o t.json")
    threshold = bg.Threshold.load("t.json")
    assert threshold.value == pytest.approx(
        np.quantile(bg.bregman_information(VAL).astype(float), 0.9)
    )
    assert (threshold.measure, threshold.members, threshold.classes) == (
        "bregman_information",
        5,
        4,
    )
    printed = cli("score noisy.npy --threshold t.json -o out.npz")
    flagged = bg.bregman_information(NOISY).astype(float) > threshold.value
    assert_array_equal(np.load("out.npz")["flagged"], flagged)
    assert "5 members × 200 instances × 4 classes, float32 logits" in printed
    assert f"Flagged {flagged.sum()} of 200" in printed


def test_low_confidence_is_flagged():
    cli("calibrate val.npy --measure confidence --keep 0.8 --method conformal -o t.json")
    cli("score val.npy --threshold t.json -o out.npz")
    out = np.load("out.npz")
    assert list(out) == ["confidence", "flagged"]
    assert out["flagged"].sum() == 200 - 161  # ceil(201 × 0.8) are kept
    assert out["confidence"][out["flagged"]].max() < out["confidence"][~out["flagged"]].min()


def test_a_threshold_fits_only_its_own_ensemble_and_measure():
    cli("calibrate val.npy -o t.json")
    assert "5 members and the input has 2" in refusal("score", "two.npy", "--threshold", "t.json")
    words = ["score", "test.npy", "--threshold", "t.json"]
    assert "leave out --weights" in refusal(*words, "--weights", "1,1,1,1,0")
    assert "leave out --measure" in refusal(*words, "--measure", "entropy")
    bg.Threshold(0.5).save("t.json")
    assert "name it with --measure" in refusal(*words)
    assert "entropy above 0.5" in run(*words, "--measure", "entropy")


@pytest.mark.parametrize(
    "line",
    [
        "test.npy --measures entropy,confidence --weights 1,2,3,4,5",
        "test.npy --measures entropy confidence --weights 1 2 3 4 5",
        "--measures entropy confidence test.npy --weights=1 2,3 4 5",
        "--weights 1 2 3 4 5 m0.npy m1.npy m2.npy m3.npy m4.npy --measures entropy "
        "--measures confidence",
    ],
)
def test_ways_to_list_things(line):
    cli(f"score {line} -o out.npz")
    expected = bg.uncertainty(TEST, ["entropy", "confidence"], weights=[1, 2, 3, 4, 5]).to_dict()
    np.testing.assert_equal(dict(np.load("out.npz")), expected)


def test_summary():
    holed = TEST.copy()
    holed[0, 7, 0] = np.nan
    np.save("holed", holed)
    name, *figures = cli("score holed.npy").splitlines()[-1].split()
    scores = np.delete(bg.bregman_information(TEST), 7)
    assert name == "bregman_information"
    assert_allclose(np.float64(figures), [scores.mean(), scores.min(), scores.max(), 1], rtol=1e-5)


def test_rows_that_had_to_be_counted():
    pytest.importorskip("pyarrow")
    for i in range(2):
        np.savetxt(f"{i}.csv", TEST[i], delimiter=",")
    assert "2 members × 200 instances × 4 classes, float64 logits" in cli("score 0.csv 1.csv")


def test_progress_shows_rate_and_time_left():
    shown = CliRunner().invoke(main, ["score", "test.npy", "--progress"]).stderr
    assert "instances/s" in shown
    assert "<" in shown
    assert CliRunner().invoke(main, ["score", "test.npy"]).stderr == ""


def test_a_warning_is_one_line():
    np.save("same", [TEST[0], TEST[0]])
    [line] = CliRunner().invoke(main, ["calibrate", "same.npy", "-o", "t.json"]).stderr.splitlines()
    assert line.startswith("Warning: the threshold 0 keeps 100.0%")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("score probs.npy", "pass --input probs, or --input logits if"),
        ("score test.npy --input probs", "with --input probs, expected"),
        ("score m0.npy", "or --member-axis 0 if this is one instance, or --binary if"),
        ("score m0.npy --members", "at least 2 members"),
        ("score val.npy test.npy", "pass --members if each file is one member, or --shards if"),
        ("score val.npy --members --shards", "either members or shards"),
        ("score labels.npy labels.npy", "pass --binary"),
        ("score test.npy --class-axis 5", "--class-axis 5 is out of range"),
        ("score test.npy --weights 1 2", "expected 5 weights"),
        ("score test.npy --measures entropi", "expected measures among"),
        ("score absent.npy", "absent.npy: No such file"),
        ("score absent/*.npy", "No file matches"),
        ("score test.npy --threshold val.npy", "as a threshold file"),
        ("score test.npy -o test.npy", "would overwrite the input"),
        ("score test.npy -o out.xlsx", "ends in .npy, .npz, .csv, .parquet"),
        ("score test.npy -o absent/out.npy", "does not exist"),
        ("score test.npy -o out.npy --measures entropy confidence", "holds one measure"),
        ("score test.npy --id-column id", "leave out --id-column"),
        ("calibrate val.npy -o val.npy", "would overwrite the input"),
        ("calibrate val.npy --keep 90 -o t.json", "write 0.9"),
        ("calibrate val.npy --guarantee 0.9 -o t.json", "pass --method conformal"),
        ("evaluate test.npy", "pass --shifted, --labels or both"),
        ("evaluate test.npy --shifted two.npy", "two.npy: expected 5 members"),
        ("evaluate test.npy --labels labels.npy labels.npy", "400 labels and 200 instances"),
        ("evaluate test.npy --labels m0.npy", "of shapes (200, 4) and (200,)"),
        ("evaluate test.npy --labels from_1.npy", "from_1.npy: expected labels from 0 to 3, got 4"),
        ("compare test.npy", "expected two models"),
        ("compare m0.npy m1.npy --labels labels.npy -o out.npy", "holds one measure"),
        ("decompose test.npy", "pass --labels"),
    ],
)
def test_bad_input_is_one_line_that_names_flags(line, said):
    assert said in refusal(*line.split())


def test_a_file_name_is_not_taken_for_an_option():
    np.save("input=probs", TEST[0])
    assert refusal("score", "input=probs.npy").startswith("Error: input=probs.npy: ")


def test_info():
    printed = cli("info")
    assert bg.__version__ in printed
    assert f"instruction set: {bg.instruction_set()}\nthreads: {bg.get_threads()}\n" in printed


def test_a_gpu_gives_the_same_scores_or_says_what_is_missing():
    result = CliRunner().invoke(main, ["score", "test.npy", "--device", "cuda", "-o", "out.npy"])
    if result.exit_code:
        [line] = result.stderr.splitlines()
        assert "cuda" in line.lower() or "GPU" in line
    else:
        assert_allclose(np.load("out.npy"), bg.bregman_information(TEST), rtol=2e-4)


class TestEvaluate:
    @pytest.mark.parametrize("predictor", [None, 2])
    def test_against_scikit_learn(self, predictor):
        auroc = pytest.importorskip("sklearn.metrics").roc_auc_score
        line = (
            "evaluate test.npy --shifted noisy.npy val.npy --labels labels.npy --validation val.npy"
        )
        report = json.loads(cli(f"{line} --json" + " --predictor 2" * bool(predictor)))
        probs = special.softmax(TEST, -1)
        right = (probs[predictor] if predictor else probs.mean(0)).argmax(-1) == LABELS
        assert report["accuracy"] == right.mean()
        assert len(report["measures"]) == 7
        for name, figures in report["measures"].items():
            sign = -1 if name == "confidence" else 1
            val, test, noisy = (
                sign * bg.uncertainty(z).to_dict()[name] for z in (VAL, TEST, NOISY)
            )
            expected = auroc(np.arange(400) >= 200, np.concatenate([test, noisy]))
            assert figures["shifted"]["noisy"]["auroc"] == pytest.approx(expected)
            kept = test <= np.quantile(val, 0.9)
            assert figures["accuracy_kept"] == pytest.approx(right[kept].mean())

    def test_the_table_says_whose_accuracy_it_is(self):
        members = "m0.npy m1.npy m2.npy"
        printed = cli(f"evaluate {members} --shifted {members} --labels labels.npy")
        assert "top class of the arithmetic pool" in printed
        [row] = [line.split() for line in printed.splitlines() if line.startswith("confidence")]
        assert row[1] == "0.500"

    def test_ignored_instances_count_for_nothing(self):
        holed, labels = TEST.copy(), LABELS.copy()
        holed[:, 150:], labels[150:] = np.nan, -100
        np.savez("holed", z=holed, y=labels)
        np.savez("cut", z=TEST[:, :150], y=LABELS[:150])
        assert cli("evaluate holed.npz --labels-key y --json") == cli(
            "evaluate cut.npz --labels cut.npz --json"
        )
        assert "50 instances hold NaN" in refusal("evaluate", "holed.npz", "--shifted", "val.npy")

    @pytest.mark.parametrize("judged_by", ["--labels labels.npy", "--shifted noisy.npy"])
    def test_plot(self, judged_by):
        image = pytest.importorskip("matplotlib.image")
        cli(f"evaluate test.npy {judged_by} --plot curves.png")
        assert image.imread("curves.png").std() > 0


@pytest.mark.parametrize("score", ["log", "brier"])
def test_decompose(score):
    labels = np.where(np.arange(200) < 150, LABELS, -100)
    np.save("some", labels)
    report = json.loads(
        cli(f"decompose test.npy --labels some.npy --score {score} --json -o t.npz")
    )
    z, onehot = TEST[:, :150].astype(float), np.eye(4)[LABELS[:150]]
    p = special.softmax(z, -1)
    if score == "log":
        center = special.log_softmax(z.mean(0), -1)
        error, bias = (-(logs * onehot).sum(-1).mean() for logs in (np.log(p), center))
    else:
        error, bias = (((q - onehot) ** 2).sum(-1).mean() for q in (p, p.mean(0)))
    expected = {"error": error, "noise": 0, "bias": bias, "variance": error - bias}
    assert report.pop("score") == score
    assert report == pytest.approx({"count": 150, **expected}, rel=1e-4)
    whole = bg.decompose(TEST, labels, score=score)
    np.testing.assert_equal(dict(np.load("t.npz")), whole.to_dict())
    assert str(whole) in cli(f"decompose --labels some.npy test.npy --score {score}")


class TestCompare:
    @pytest.mark.parametrize("models", ["m0.npy m1.npy", "two.npy"])
    def test_against_scipy(self, models):
        report = json.loads(cli(f"compare {models} --labels labels.npy --json -o out.npz"))
        p, q = special.softmax(TEST[:2].astype(float), -1)
        kl = stats.entropy(p, q, axis=-1)
        assert_allclose(np.load("out.npz")["kl"], kl, rtol=1e-4)
        assert report["mean_kl"] == pytest.approx(kl.mean(), rel=1e-4)
        assert report["top1_agreement"] == (p.argmax(-1) == q.argmax(-1)).mean()
        perplexity = 1 / stats.gmean(q[np.arange(200), LABELS])
        assert report["candidate_perplexity"] == pytest.approx(perplexity, rel=1e-4)

    @pytest.mark.parametrize("form", ["{}\n", "{:.18e}\n", "row,{}\n"])
    @pytest.mark.parametrize("header", [False, True])
    def test_labels_as_text(self, tmp_path, form, header):
        pytest.importorskip("pyarrow")
        top = form.replace("{:.18e}", "{}").format("truth") * header
        (tmp_path / "labels.csv").write_text(top + "".join(map(form.format, LABELS)))
        assert cli("compare two.npy --labels labels.csv") == cli(
            "compare two.npy --labels labels.npy"
        )
