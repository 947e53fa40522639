"""Gruber and Buettner, Figures 5, 6 and 8 to 10: where classifiers vary with their training set."""

from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import PowerNorm
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import resample

import bregma as bg
from bregma.sklearn import AbstainingClassifier

from .output import print_table, save

MEMBERS, ROWS, MARGIN = 64, 300, 0.4
TASKS = {
    "moons": lambda rows, seed: make_moons(rows, noise=0.25, random_state=seed),
    "circles": lambda rows, seed: make_circles(rows, noise=0.18, factor=0.45, random_state=seed),
    "linear": lambda rows, seed: make_blobs(
        rows, centers=[(-0.7, -0.3), (0.7, 0.3)], cluster_std=0.5, random_state=seed
    ),
}
NETWORK = MLPClassifier(100, batch_size=ROWS, learning_rate_init=0.02, max_iter=80)
CLASSIFIERS = {
    "5 neighbours": KNeighborsClassifier(5),
    "SVM": CalibratedClassifierCV(SVC(gamma=2), cv=3, ensemble=False),
    "Gaussian process": GaussianProcessClassifier(9 * RBF(0.8), optimizer=None),
    "tree": DecisionTreeClassifier(),
    "forest": RandomForestClassifier(10),
    "boosting": GradientBoostingClassifier(n_estimators=10, learning_rate=0.3),
    "naive Bayes": GaussianNB(),
    "network": NETWORK,
}
TRAINING_SETS: dict[str, Callable[[str, int], Any]] = {
    "new training sets": lambda task, seed: TASKS[task](ROWS, seed),  # only a simulation has these
    "bootstrap": lambda task, seed: resample(*TASKS[task](ROWS, 0), random_state=seed),
    "deep ensemble": lambda task, seed: TASKS[task](ROWS, 0),
}


def trained(classifier: Any, task: str, how: str = "new training sets") -> AbstainingClassifier:
    """An ensemble whose members each have their own seed, and the training set that it gives."""
    members = [clone(classifier) for _ in range(MEMBERS)]
    for seed, member in enumerate(members):
        if "random_state" in member.get_params():
            member.set_params(random_state=seed)
        member.fit(*TRAINING_SETS[how](task, seed))
    model = AbstainingClassifier.from_fitted(members, measure="bregman_information")
    return model.fit(TASKS[task](ROWS, MEMBERS)[0])


def draw(model: AbstainingClassifier, task: str, ax: Any) -> np.ndarray:
    """Draw the map over a sample of the task, and return its values."""
    X, y = TASKS[task](ROWS, 0)
    root = PowerNorm(0.5, vmin=0)
    bg.plot.uncertainty_map(
        model.uncertainty, X, y, margin=MARGIN, resolution=50, colorbar=False, norm=root, ax=ax
    )
    ax.collections[0].set(sizes=[2], linewidth=0)
    values = ax.images[0].get_array()
    ax.set_xlabel(f"max {values.max():.2g}", fontsize=8, labelpad=2)
    ax.set(xticks=[], yticks=[])
    return values.ravel()


def grid(columns: list[str], width: float) -> tuple[Any, dict[str, Any]]:
    figure, panels = plt.subplots(
        len(TASKS), len(columns), figsize=(width * len(columns), width * 3.3), layout="constrained"
    )
    for ax, title in zip(panels[0], columns, strict=True):
        ax.set_title(title)
    for ax, task in zip(panels[:, 0], TASKS, strict=True):
        ax.set_ylabel(task)
    return figure, dict(zip(TASKS, panels, strict=True))


def run() -> None:
    figure, panels = grid(list(CLASSIFIERS), 1.5)
    real = {}
    for task in TASKS:
        for ax, (name, classifier) in zip(panels[task], CLASSIFIERS.items(), strict=True):
            real[task, name] = trained(classifier, task)
            draw(real[task, name], task, ax)
    save(figure, "classifiers")

    figure, panels = grid(list(TRAINING_SETS), 2.1)
    rows = []
    for task in TASKS:
        truth = draw(real[task, "network"], task, panels[task][0])
        rows.append([task])
        for ax, how in zip(panels[task][1:], ("bootstrap", "deep ensemble"), strict=True):
            values = draw(trained(NETWORK, task, how), task, ax)
            rank, ratio = spearmanr(truth, values).statistic, values.mean() / truth.mean()
            rows[-1] += [f"{rank:.2f}", f"{ratio:.2f}"]
    save(figure, "resampling")
    header = [f"{how}: {what}" for how in ("Bootstrap", "Deep") for what in ("rank", "size")]
    print_table(["Task", *header], rows)
