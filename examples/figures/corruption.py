"""Gruber and Buettner, Figures 1, 7, 11 and 12: abstaining under growing corruption.

As in the paper, one network classifies and the ensemble only measures uncertainty.
"""

import dataclasses
from collections.abc import Callable, Iterator

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import PercentFormatter
from sklearn.neural_network import MLPClassifier

import bregma as bg

from .digits import CORRUPTIONS, SPLITS, Images, corrupt, jitter, logits_of, trained
from .output import print_table, save

AUGMENTATIONS = 20
SEVERITIES = (0, 1, 3, 5)
KEEP = np.linspace(0.3, 1, 36)
MEASURES = {  # and the end of each that is flagged
    "BI, deep ensemble": "high",
    "BI, augmentation": "high",
    "confidence": "low",
    "confidence, ensemble": "low",
}


@dataclasses.dataclass
class Trial:
    """One measure on one corrupted test set."""

    measure: str
    corruption: str
    severity: int
    validation: np.ndarray
    scores: np.ndarray
    right: np.ndarray
    loss: np.ndarray

    def retention(self, values: np.ndarray, keep: np.ndarray | float) -> bg.metrics.Retention:
        reject = MEASURES[self.measure]
        return bg.metrics.retention(self.validation, self.scores, values, keep, reject=reject)

    def risk_coverage(self) -> bg.metrics.RiskCoverage:
        return bg.metrics.risk_coverage(self.scores, ~self.right, reject=MEASURES[self.measure])

    def aurc(self) -> float:
        return bg.metrics.aurc(self.scores, ~self.right, reject=MEASURES[self.measure])

    def auroc(self) -> float:
        return bg.metrics.auroc(self.validation, self.scores, reject=MEASURES[self.measure])


def scored(
    networks: list[MLPClassifier], images: Images, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The first network's logits, and each of the measures."""
    deep = [logits_of(network, images) for network in networks]
    augmented = [logits_of(networks[0], jitter(images, rng)) for _ in range(AUGMENTATIONS)]
    scores = (
        bg.bregman_information(deep),
        bg.bregman_information(augmented),
        bg.confidence(deep[0]),
        bg.uncertainty(deep, "confidence").confidence,
    )
    return deep[0], dict(zip(MEASURES, scores, strict=True))


def trials(split: int) -> Iterator[Trial]:
    rng = np.random.default_rng(split)
    networks, validation, test, labels = trained(rng)
    # The same augmentations for every set, or their luck would shift all of a set's scores.
    _, fitting = scored(networks, validation, np.random.default_rng(split))
    for corruption in CORRUPTIONS:
        for severity in SEVERITIES:
            shown = corrupt(test, corruption, severity, rng)
            logits, scores = scored(networks, shown, np.random.default_rng(split))
            right, loss = logits.argmax(-1) == labels, bg.cross_entropy(logits, labels)
            for name in MEASURES:
                yield Trial(name, corruption, severity, fitting[name], scores[name], right, loss)


def pick(results: list[Trial], **wanted: object) -> list[Trial]:
    return [t for t in results if all(getattr(t, name) == wanted[name] for name in wanted)]


def kept_mean(chosen: list[Trial], name: str, keep: np.ndarray | float) -> np.ndarray:
    """The mean over all kept instances of the trials. One of them may keep none."""
    kept, means = np.swapaxes([t.retention(getattr(t, name), keep) for t in chosen], 0, 1)
    return np.nansum(kept * means, axis=0) / kept.sum(axis=0)


def draw(results: list[Trial]) -> None:
    figure, panels = plt.subplots(
        3, len(SEVERITIES), figsize=(10, 7), sharex=True, layout="constrained"
    )
    for column, severity in zip(panels.T, SEVERITIES, strict=True):
        for measure in MEASURES:
            chosen = pick(results, measure=measure, severity=severity)
            share = np.mean([t.retention(t.right, KEEP).kept for t in chosen], axis=0)
            curves = kept_mean(chosen, "right", KEEP), kept_mean(chosen, "loss", KEEP), share
            for ax, curve in zip(column, curves, strict=True):
                ax.plot(KEEP, curve, "-" if "BI" in measure else "--", label=measure)
        column[0].set_title(f"severity {severity}" if severity else "clean")
    for ax, name in zip(panels[:, 0], ("accuracy", "log loss"), strict=False):
        ax.set_ylabel(f"{name} on what is kept")
    panels[2, 0].set_ylabel("share kept")
    figure.supxlabel("share of validation data kept", fontsize=9)
    figure.legend(handles=list(panels[0, 0].lines), loc="outside upper center", ncols=4)
    save(figure, "corruption")


def draw_headline(results: list[Trial]) -> None:
    figure, ax = plt.subplots(figsize=(6.4, 3.2), layout="constrained")
    shares = np.linspace(0.2, 1, 41)
    for severity, images, colour in [(0, "clean", "C0"), (3, "corrupted", "C1")]:
        for measure, label, style in [
            ("BI, deep ensemble", "Bregman Information", "-"),
            ("confidence, ensemble", "confidence", "--"),
        ]:
            curves = [t.risk_coverage() for t in pick(results, measure=measure, severity=severity)]
            error = np.mean([np.interp(shares, c.coverage, c.risk) for c in curves], axis=0)
            ax.plot(shares, 1 - error, style, color=colour, label=f"{images} images, by {label}")
    ax.set(xlabel="share of images answered, surest first", ylabel="accuracy of the answers")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set_title("Handwritten digits: abstaining on the least certain images")
    ax.legend()
    save(figure, "abstention")


def report(results: list[Trial]) -> None:
    rows = []
    for severity in (0, 3, 5):
        for measure in MEASURES:
            chosen = pick(results, measure=measure, severity=severity)
            rows.append(
                [
                    f"{severity} ({np.mean([t.right for t in chosen]):.1%})",
                    measure,
                    f"{np.mean([t.retention(t.right, 0.9).kept for t in chosen]):.1%}",
                    f"{kept_mean(chosen, 'right', 0.9):.1%}",
                    f"{kept_mean(chosen, 'loss', 0.9):.3f}",
                    f"{np.mean([t.aurc() for t in chosen]):.4f}",
                ]
            )
    print_table(["Severity (accuracy)", "Measure", "Kept", "Accuracy", "Log loss", "AURC"], rows)

    def by_corruption(metric: Callable[[Trial], float]) -> Iterator[list[str]]:
        for name in CORRUPTIONS:
            sets = (pick(results, measure=m, severity=5, corruption=name) for m in MEASURES)
            yield [name, *(f"{np.mean([metric(t) for t in chosen]):.3f}" for chosen in sets)]

    print_table(["AUROC", *MEASURES], by_corruption(Trial.auroc))
    print_table(["AURC", *MEASURES], by_corruption(Trial.aurc))


def run() -> None:
    results = [trial for split in range(SPLITS) for trial in trials(split)]
    draw(results)
    draw_headline(results)
    report(results)
