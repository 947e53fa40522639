"""From a model to its scores, beside the loop that one would write by hand."""

import numpy as np
import pytest
from scipy.special import logsumexp

import bregma as bg


@pytest.mark.parametrize("who", ["bregma", "scipy", "predict_proba alone"])
def test_forest(benchmark, who):
    datasets, ensemble = map(pytest.importorskip, ["sklearn.datasets", "sklearn.ensemble"])
    benchmark.group = "a forest of 100 trees on 20,000 digits"
    X, y = datasets.load_digits(return_X_y=True)
    forest = ensemble.RandomForestClassifier(random_state=0).fit(X[:1000], y[:1000])
    model = bg.sklearn.AbstainingClassifier.from_fitted(forest, measure="bregman_information")
    model.fit(X[1000:])

    def by_hand(rows):
        rows = rows.astype(np.float32)
        z = np.log(np.stack([tree.predict_proba(rows) for tree in forest.estimators_]) + 1e-7)
        return logsumexp(z, -1).mean(0) - logsumexp(z.mean(0), -1)

    run = {"bregma": model.uncertainty, "scipy": by_hand}.get(who, forest.predict_proba)
    benchmark.pedantic(run, (np.resize(X, (20_000, 64)),), rounds=3)


@pytest.mark.parametrize("who", ["bregma", "torch"])
@pytest.mark.parametrize("classes", [10, 1000])
def test_torch_ensemble(benchmark, classes, who):
    torch = pytest.importorskip("torch")
    benchmark.group = f"10 linear PyTorch models on 10,240 instances, {classes} classes"
    models = [torch.nn.Linear(128, classes) for _ in range(10)]
    batches = torch.randn(10_240, 128).split(256)

    @torch.no_grad()
    def by_hand():
        results = []
        for batch in batches:
            z = torch.stack([model(batch) for model in models])
            information = z.logsumexp(-1).mean(0) - z.mean(0).logsumexp(-1)
            results.append((information, *z.softmax(-1).mean(0).max(-1)))
        return [torch.cat(column) for column in zip(*results, strict=True)]

    run = by_hand if who == "torch" else lambda: bg.torch.score_ensemble(models, batches)
    benchmark.pedantic(run, rounds=5, warmup_rounds=1)
