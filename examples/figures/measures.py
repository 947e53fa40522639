"""How much error `AbstainingClassifier` removes by default, beside the best single measure."""

import warnings

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import bregma as bg
from bregma.sklearn import AbstainingClassifier

from .output import print_table

TRAINING, NEW, SEEDS = 2000, 5000, 3
CLASSIFIERS = {
    "forest": RandomForestClassifier(20),
    "boosting": HistGradientBoostingClassifier(max_iter=15, learning_rate=0.3),
    "linear": LogisticRegression(),
    "5 neighbours": KNeighborsClassifier(),
}
SHARES = {"balanced": [0.34, 0.33, 0.33], "90:7:3": [0.9, 0.07, 0.03]}


def errors(classifier: object, shares: list[float], seed: int) -> dict[str, float]:
    """The error rate on all new rows, and on the surest 90% by the default and by each measure."""
    X, y = make_classification(
        TRAINING + NEW,
        n_informative=8,
        n_classes=3,
        weights=shares,
        class_sep=1.5,
        random_state=seed,
    )
    model = AbstainingClassifier(classifier, random_state=seed).fit(X[:TRAINING], y[:TRAINING])
    report = bg.evaluate(model.member_logits(X[TRAINING:]), y[TRAINING:]).to_dict()
    left = {name: 1 - figures["accuracy_at_keep"] for name, figures in report["measures"].items()}
    return {"all": 1 - report["accuracy"], "default": left[model.measure_]} | left


def run() -> None:
    warnings.filterwarnings("ignore", "the threshold")  # neighbours give few distinct scores
    rows = []
    for name, classifier in CLASSIFIERS.items():
        for data, shares in SHARES.items():
            runs = [errors(classifier, shares, seed) for seed in range(SEEDS)]
            means = {key: np.mean([each[key] for each in runs]) for key in runs[0]}
            whole, default = means.pop("all"), means.pop("default")
            best = min(means.values())
            cells = [f"{x:.1%}" for x in (whole, means["bregman_information"], default, best)]
            rows.append([name, data, *cells, f"{(whole - default) / (whole - best):.0%}"])
    header = ["All rows", "Bregman Information", "Default", "Best measure", "Default's gain"]
    print_table(["Classifier", "Classes", *header], rows)
