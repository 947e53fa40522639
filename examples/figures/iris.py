"""Gruber and Buettner, Figure 4: confidence regions over a network's initial weights."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale

import bregma as bg

from .output import print_table, save

MEMBERS = 64
ALPHAS = (0.05, 0.2, 0.5)


def run() -> None:
    iris = load_iris()
    train, test, train_y, test_y = train_test_split(
        scale(iris.data), iris.target, train_size=90, stratify=iris.target, random_state=0
    )
    networks = (
        MLPClassifier(16, learning_rate_init=0.01, max_iter=30, random_state=seed)
        for seed in range(2 * MEMBERS)
    )
    logits = np.stack([network.fit(train, train_y).predict_log_proba(test) for network in networks])
    members, fresh = logits[:MEMBERS], logits[MEMBERS:]

    figure, panels = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
    order = np.argsort(bg.bregman_information(members))
    shown = {"least": order[0], "median": order[len(order) // 2], "most": order[-1]}
    for ax, (rank, flower) in zip(panels, shown.items(), strict=True):
        bg.plot.confidence_region(members[:, flower], ALPHAS, classes=iris.target_names, ax=ax)
        ax.set_title(f"{rank} disagreement: a {iris.target_names[test_y[flower]]}")
    save(figure, "iris")

    def coverage(size: int, alpha: float, estimator: str) -> str:
        groups = members[: MEMBERS // size * size].reshape(size, -1, *members.shape[1:])
        region = bg.confidence_region(groups, alpha, estimator=estimator)
        return f"{region.contains(fresh[:, None]).mean():.1%}"

    cases = [(2, "plugin"), (3, "plugin"), (5, "plugin"), (5, "jackknife"), (MEMBERS, "jackknife")]
    print_table(
        ["Members", "Estimator", *(f"{1 - alpha:.0%} region" for alpha in ALPHAS)],
        [[str(size), how, *(coverage(size, a, how) for a in ALPHAS)] for size, how in cases],
    )
