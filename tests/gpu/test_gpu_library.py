"""The code above the back ends gives the CPU's answers on device arrays, and leaves them there."""

import sys

import numpy as np
import pytest
from click.testing import CliRunner
from devices import to_device

import bregma as bg
from bregma._backends.cuda.cards import describe_card, upload
from bregma.cli import main
from reference import ensemble, softmax

LOGITS = ensemble((6, 4000, 5), margin=3)
LABELS = LOGITS[0].argmax(-1)
SCORES, OUTLIERS = np.abs(LOGITS[:2, :, 0]).round(2)
LOSSES = (LOGITS[1].argmax(-1) != LABELS).astype(np.float32)
POSITIVE = np.exp(LOGITS[..., 0] / 4)


def terms(result, names="error noise bias variance center"):
    return [getattr(result, name) for name in names.split()]


def decomposed(score, **options):
    return lambda x, y: terms(bg.decompose(x, y, score=score, **options))


def against_truth(score):
    return lambda x, truth: terms(bg.decompose(x, truth=truth, score=score))


def thresholded(**options):
    def use(scores, labels):
        threshold = bg.Threshold.fit(scores, 0.8, **options)
        return [threshold.value, threshold.flag(scores), threshold.classify(scores, labels)]

    return use


def accumulated(logits):
    accumulator = bg.Accumulator()
    for member in logits:
        accumulator.add_member(member)
    return [accumulator.bregman_information()]


def region(logits):
    found = bg.confidence_region(logits, 0.2)
    return [found.center, found.radius, found.contains(logits[0]), *found.bounds()]


JOBS = {
    "quantile": (lambda x: [bg.quantile(x, [0, 0.33, 1], nan_policy="omit")], SCORES),
    "threshold": (thresholded(), SCORES, LABELS),
    "conformal": (thresholded(method="conformal", reject="low"), SCORES, LABELS),
    "auroc": (lambda *x: [bg.metrics.auroc(*x)], SCORES, OUTLIERS),
    "average_precision": (lambda *x: [bg.metrics.average_precision(*x)], SCORES, OUTLIERS),
    "fpr_at_tpr": (lambda *x: [bg.metrics.fpr_at_tpr(*x, reject="low")], SCORES, OUTLIERS),
    "risk_coverage": (lambda *x: bg.metrics.risk_coverage(*x), SCORES, LOSSES),
    "aurc": (lambda *x: [bg.metrics.aurc(*x), bg.metrics.augrc(*x)], SCORES, LOSSES),
    "retention": (lambda *x: bg.metrics.retention(*x, [0.5, 0.9]), OUTLIERS, SCORES, LOSSES),
    "compare": (lambda x, y: terms(bg.compare(x[0], x[1], y), "kl"), LOGITS, LABELS),
    **{name: (decomposed(name), LOGITS, LABELS) for name in ["log", "brier", "spherical"]},
    **{
        f"{name} of a truth": (against_truth(name), LOGITS, softmax(LOGITS[0]))
        for name in ["log", "brier", "spherical"]
    },
    "mean terms": (lambda *x: terms(bg.decompose(*x).mean(), "error variance"), LOGITS, LABELS),
    "squared": (decomposed("squared"), LOGITS[..., 0], SCORES),
    "total_information": (
        lambda x: terms(bg.total_information(x), "within between total conditional"),
        LOGITS.reshape(2, 3, -1, 5),
    ),
    "ensemble_curve": (lambda *x: terms(bg.ensemble_curve(*x), "loss variance"), LOGITS, LABELS),
    "ignored labels on the host": (
        lambda x: terms(bg.decompose(x, np.where(LOSSES, -100, LABELS)), "error variance"),
        LOGITS,
    ),
    "gamma": (decomposed(bg.families.Gamma()), np.stack([POSITIVE, -POSITIVE], -1), SCORES + 1),
    "accumulator": (accumulated, LOGITS),
    "region": (region, LOGITS),
    "softplus": (lambda x: [bg.bregman_divergence(x[0], x[1], "softplus")], LOGITS),
    "burg": (lambda x: [bg.bregman_divergence(x[0], x[1], "burg")], POSITIVE),
}


@pytest.mark.parametrize("name", JOBS)
def test_the_same_answers_as_on_the_cpu(cupy, name):
    job, *arrays = JOBS[name]
    downloads = getattr(sys.modules.get("emulator.arrays"), "downloads", [])
    downloads.clear()
    results = job(*to_device(cupy, arrays))
    assert max(downloads, default=0) < SCORES.nbytes
    for got, expected in zip(results, job(*arrays), strict=True):
        if np.size(expected) >= len(SCORES):
            assert isinstance(got, cupy.ndarray)
        got = got.get() if isinstance(got, cupy.ndarray) else got
        np.testing.assert_allclose(got, expected, 2e-4, 1e-6)


def test_uploads_in_any_layout(cupy):
    small = LOGITS[:, :30]
    for host in [
        small.T,
        small.astype(">f8")[::-1],
        small[:, :0],
        np.broadcast_to(LABELS, (3, 4000)),
    ]:
        np.testing.assert_array_equal(upload(host).get(), host)


@pytest.mark.parametrize(
    "line",
    [
        "score logits.npy --measures entropy,bregman_information -o {}.npz",
        "decompose logits.npy --labels labels.npy -o {}.npz",
        "compare first.npy second.npy --labels labels.npy -o {}.npz",
        "calibrate logits.npy --keep 0.9 -o {}.json",
        "evaluate logits.npy --labels labels.npy",
    ],
)
def test_commands(cupy, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    arrays = {"logits": LOGITS, "labels": LABELS, "first": LOGITS[0], "second": LOGITS[1]}
    for name, array in arrays.items():
        np.save(name, array)
    for device in ["cpu", "cuda"]:
        words = [*line.format(device).split(), "--device", device]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    if line.endswith(".npz"):
        for name, expected in np.load("cpu.npz").items():
            np.testing.assert_allclose(np.load("cuda.npz")[name], expected, 2e-4, 1e-9)


def test_the_card_is_described(cupy):
    assert f"through CuPy {cupy.__version__}" in describe_card()


def test_a_missing_card_is_named(cupy, monkeypatch):
    def count():
        raise RuntimeError("cudaErrorNoDevice")

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", count)
    assert "finds no GPU (cudaErrorNoDevice)" in describe_card()
    with pytest.raises(RuntimeError, match="driver"):
        upload(LABELS)


def test_a_missing_cupy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert 'pip install ".[cuda12]"' in describe_card()
    with pytest.raises(ImportError, match="is not installed"):
        upload(LABELS)
