"""Which measure notices shifted images, and how all of them miss broken rows of a table."""

import warnings

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

import bregma as bg
from bregma.sklearn import AbstainingClassifier

from .digits import CORRUPTIONS, SPLITS, corrupt, logits_of, trained
from .output import print_table

MEASURES = ["bregman_information", "mutual_information", "entropy", "confidence"]
SEVERITIES = (1, 3, 5)
BREAKAGES = {
    "Clean": lambda rows: rows,
    "All -999": lambda rows: np.full_like(rows, -999),
    "All NaN": lambda rows: np.full_like(rows, np.nan),
    "Multiplied by 1,000": lambda rows: 1000 * rows,
}


def detection(split: int) -> list[list[float]]:
    """For each severity, each measure's mean AUROC over the corruptions."""
    rng = np.random.default_rng(split)
    networks, _, test, _ = trained(rng)
    clean, table = [logits_of(network, test) for network in networks], []
    for severity in SEVERITIES:
        shown = {name: corrupt(test, name, severity, rng) for name in CORRUPTIONS}
        shifted = {name: [logits_of(n, images) for n in networks] for name, images in shown.items()}
        found = bg.evaluate(clean, shifted=shifted, measures=MEASURES).to_dict()["measures"]
        table.append(
            [np.mean([s["auroc"] for s in found[m]["shifted"].values()]) for m in MEASURES]
        )
    return table


def abstention(split: int) -> list[list[float]]:
    """For each breakage, the accuracy and the share that each measure flags."""
    X, new, y, labels = train_test_split(*load_breast_cancer(return_X_y=True), random_state=split)
    boosting = HistGradientBoostingClassifier(max_iter=15, learning_rate=0.3)
    models = [AbstainingClassifier(boosting, measure=m, random_state=split) for m in MEASURES]
    for model in models:
        model.fit(X, y)
    return [
        [models[0].score(broken(new), labels), *(m.abstains(broken(new)).mean() for m in models)]
        for broken in BREAKAGES.values()
    ]


def run() -> None:
    warnings.filterwarnings("ignore", "the threshold")  # few held-out rows give ties
    aurocs = np.mean([detection(split) for split in range(SPLITS)], axis=0)
    rows = [[str(s), *map("{:.3f}".format, row)] for s, row in zip(SEVERITIES, aurocs, strict=True)]
    print_table(["Severity", *MEASURES], rows)
    shares = np.mean([abstention(split) for split in range(SPLITS)], axis=0)
    rows = [[b, *map("{:.0%}".format, row)] for b, row in zip(BREAKAGES, shares, strict=True)]
    print_table(["Rows", "Accuracy", *MEASURES], rows)
