"""Quantiles, thresholds and metrics on ten million scores."""

import numpy as np
import pytest

import bregma as bg

SIZE = 10_000_000
ORDERS = {"random": lambda scores: scores, "sorted": np.sort, "equal": np.ones_like}


@pytest.fixture(scope="module", params=["float32", "float64"])
def scores(request):
    return np.random.default_rng(0).lognormal(-8, 4, SIZE).astype(request.param)


@pytest.mark.parametrize("who", ["bregma", "numpy"])
@pytest.mark.parametrize("order", ORDERS)
def test_quantile(benchmark, scores, order, who):
    benchmark.group = f"quantile, 10M {order} {scores.dtype}"
    quantile = bg.quantile if who == "bregma" else np.quantile
    benchmark.pedantic(quantile, (ORDERS[order](scores), 0.9), rounds=5, warmup_rounds=1)


@pytest.mark.parametrize("who", ["bregma", "scikit-learn"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("auroc", "roc_auc_score"), ("average_precision", "average_precision_score")],
)
def test_detection(benchmark, scores, ours, theirs, who):
    benchmark.group = f"{ours}, 10M {scores.dtype}"
    inliers, outliers = scores[: SIZE // 2], 100 * scores[SIZE // 2 :]
    if who == "bregma":
        benchmark.pedantic(getattr(bg.metrics, ours), (inliers, outliers), rounds=3)
    else:
        metric = getattr(pytest.importorskip("sklearn.metrics"), theirs)
        arguments = np.arange(SIZE) >= SIZE // 2, np.concatenate([inliers, outliers])
        benchmark.pedantic(metric, arguments, rounds=3)


def untied_aurc(scores, losses):
    """The usual formula, whose result depends on the order of ties."""
    return np.mean(np.cumsum(losses[np.argsort(scores)]) / np.arange(1, len(scores) + 1))


@pytest.mark.parametrize("who", ["bregma", "numpy"])
@pytest.mark.parametrize("case", ["mistakes", "losses", "tied losses"])
def test_aurc(benchmark, scores, case, who):
    benchmark.group = f"aurc, 10M {scores.dtype}, {case}"
    losses = np.random.default_rng(1).random(SIZE)
    losses = losses < 0.1 if case == "mistakes" else losses
    scores = np.log(scores).round(1) if case == "tied losses" else scores
    aurc = bg.metrics.aurc if who == "bregma" else untied_aurc
    benchmark.pedantic(aurc, (scores, losses), rounds=3)
