"""Quantiles, thresholds and metrics on ten million scores."""

import functools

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


@pytest.mark.parametrize("who", ["bregma", "numpy"])
def test_for_risk(benchmark, scores, who):
    """NumPy only sorts and sums, which any such search must do first."""
    benchmark.group = f"for_risk, 10M {scores.dtype}"
    wrong = np.random.default_rng(1).random(SIZE) < 0.2 * scores / (scores + 1e-3)
    ours = who == "bregma"
    run = functools.partial(bg.Threshold.for_risk, risk=0.03) if ours else untied_aurc
    benchmark.pedantic(run, (scores, wrong), rounds=3)


@pytest.mark.parametrize("who", ["bregma", "pandas"])
def test_by_class(benchmark, scores, who):
    benchmark.group = f"fit and flag by 100 classes, 10M {scores.dtype}"
    by, series = (
        np.random.default_rng(1).integers(100, size=SIZE),
        pytest.importorskip("pandas").Series,
    )
    runs = {
        "bregma": lambda: bg.Threshold.fit(scores, by=by).flag(scores, by=by),
        "pandas": lambda: scores > series(scores).groupby(by).quantile(0.9).to_numpy()[by],
    }
    benchmark.pedantic(runs[who], rounds=3)


@pytest.mark.parametrize("who", ["bregma", "scikit-learn"])
def test_evaluate(benchmark, who):
    """The loop by hand has three of the figures, and no intervals."""
    benchmark.group = "evaluate, 5 x 100,000 x 4"
    metrics, rng = pytest.importorskip("sklearn.metrics"), np.random.default_rng(0)
    logits, shifted = rng.standard_normal((2, 5, 100_000, 4), np.float32)
    labels, is_shifted = rng.integers(4, size=100_000), np.arange(200_000) >= 100_000

    def by_hand():
        inside, outside = (bg.uncertainty(z).to_dict() for z in (logits, shifted))
        wrong = inside.pop("prediction") != labels
        for name, values in inside.items():
            false, true, _ = metrics.roc_curve(is_shifted, np.r_[values, outside[name]])
            yield metrics.auc(false, true), false[np.searchsorted(true, 0.95)]
            yield untied_aurc(values, wrong)

    runs = {
        "bregma": lambda: bg.evaluate(logits, labels, shifted=shifted).to_dict(),
        "scikit-learn": lambda: list(by_hand()),
    }
    benchmark.pedantic(runs[who], rounds=3)
