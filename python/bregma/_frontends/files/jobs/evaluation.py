"""The figures, table and picture of `bregma evaluate`."""

import dataclasses
import os
import pathlib
from typing import Any

from bregma._frontends.files.places import Place
from bregma._frontends.files.streaming import Columns
from bregma._measures.metrics import detection, selection
from bregma._measures.thresholds.threshold import Threshold, direction
from bregma._support.extras import require
from bregma._support.tables import table

_MARK = "bregma evaluate"


def is_picture(file: Place) -> bool:
    """Whether `Evaluation.draw` wrote it."""
    with file.open() as stream:
        return _MARK.encode() in stream.read(1 << 26)


def check_picture(path: str) -> None:
    require("matplotlib", "plot")
    if os.path.splitext(path)[1].lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise ValueError(f"expected a picture that ends in .png, .svg, .pdf or .jpg, got {path}")


@dataclasses.dataclass
class Evaluation:
    """Each set's scores by measure. With labels, `inside` also has the column `right`."""

    measures: list[str]
    inside: Columns
    validation: Columns | None
    shifted: dict[str, Columns]
    keep: float
    predictor: str

    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = {"measures": {name: self._judge(name) for name in self.measures}}
        if "right" in self.inside:
            report |= {"predictor": self.predictor, "accuracy": float(self.inside["right"].mean())}
        return report

    def _judge(self, name: str) -> dict[str, Any]:
        reject, scores = direction(name), self.inside[name]
        figures: dict[str, Any] = {
            "shifted": {
                title: {
                    "auroc": detection.auroc(scores, other[name], reject=reject),
                    "fpr_at_95_tpr": detection.fpr_at_tpr(scores, other[name], reject=reject),
                }
                for title, other in self.shifted.items()
            }
        }
        if (right := self.inside.get("right")) is not None:
            fitting = (self.validation or self.inside)[name]
            kept, mean = selection.retention(fitting, scores, right, self.keep, reject=reject)
            figures |= {"kept": float(kept), "accuracy_kept": float(mean)}
            figures["aurc"] = selection.aurc(scores, ~right, reject=reject)
        return figures

    def text(self) -> str:
        report = self.report()
        rows = {name: _cells(figures) for name, figures in report["measures"].items()}
        header = ["measure", *rows[self.measures[0]]]
        lines = [table(header, [[name, *row.values()] for name, row in rows.items()]), ""]
        if self.shifted:
            lines.append("AUROC: how well it tells shifted from in-domain data. Higher is better.")
        if any(title.startswith("FPR95") for title in header):
            lines.append("FPR95: the in-domain share flagged to catch 95% of the shifted data.")
        if "accuracy" in report:
            lines += [
                f"Accuracy is that of the top class of {self.predictor}: "
                f"{report['accuracy']:.1%} with nothing flagged.",
                f"Thresholds keep {self.keep:.1%} of the "
                f"{'validation' if self.validation else 'in-domain'} data.",
                "AURC: the mean error rate over all thresholds. Lower is better.",
            ]
        return "\n".join(lines)

    def draw(self, path: pathlib.Path) -> None:
        """With labels, two curves for each measure; with shifted data, the first's histograms."""
        from bregma._frontends.plot import decisions as plot

        right, fitting = self.inside.get("right"), self.validation or self.inside
        count = 2 * (right is not None) + bool(self.shifted)
        figure = require("matplotlib.figure", "plot").Figure((5 * count, 4), layout="constrained")
        axes = figure.subplots(1, count, squeeze=False)[0]
        if right is not None:
            for name in self.measures:
                scores, reject = self.inside[name], direction(name)
                plot.retention(fitting[name], scores, right, reject=reject, ax=axes[0], label=name)
                plot.risk_coverage(scores, ~right, reject=reject, ax=axes[1], label=name)
        if self.shifted:
            name = self.measures[0]
            sets = {"in-domain": self.inside, **self.shifted}
            threshold = Threshold.fit(fitting[name], self.keep, measure=name)
            plot.scores({title: of[name] for title, of in sets.items()}, threshold, ax=axes[-1])
        jpeg = path.suffix.lower() == ".jpg"
        marks = {"pil_kwargs": {"comment": _MARK}} if jpeg else {"metadata": {"Creator": _MARK}}
        figure.savefig(path, dpi=150, **marks)


def _cells(figures: dict[str, Any]) -> dict[str, str]:
    shifted = figures["shifted"]
    row = {f"AUROC {title}": f"{of['auroc']:.3f}" for title, of in shifted.items()}
    if len(shifted) <= 2:  # more would not fit a terminal
        row |= {f"FPR95 {title}": f"{of['fpr_at_95_tpr']:.3f}" for title, of in shifted.items()}
    if "aurc" in figures:
        row["kept"] = f"{figures['kept']:.1%}"
        row["accuracy kept"] = f"{figures['accuracy_kept']:.1%}"
        row["AURC"] = f"{figures['aurc']:.4f}"
    return row
