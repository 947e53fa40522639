"""The result of `evaluate`: its figures, and the table that shows them."""

import copy
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from bregma._support.tables import table

from .intervals import Estimate, share_of
from .ranking import Ranking, Scored


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Measures side by side. Print it for the table, or draw it with `bg.plot.evaluation`."""

    inside: Scored
    validation: Scored | None
    shifted: dict[str, Scored]
    keep: float
    predictor: int | None

    def to_dict(self) -> dict[str, Any]:
        """What `bregma evaluate --json` prints. Each figure `x` has an `x_interval` beside it."""
        return copy.deepcopy(self._figures)

    def rankings(self, measure: str) -> tuple[Ranking, Ranking]:
        """The in-domain set in this measure's order, and the set that thresholds are fitted on."""
        inside = Ranking(self.inside, measure)
        return inside, inside if self.validation is None else Ranking(self.validation, measure)

    @functools.cached_property
    def _figures(self) -> dict[str, Any]:
        figures: dict[str, Any] = {"measures": {n: self._judged(n) for n in self.inside.scores}}
        if (right := self.inside.right) is not None:
            whose = "the arithmetic pool" if self.predictor is None else f"member {self.predictor}"
            figures |= {"predictor": whose, "keep": self.keep}
            figures |= _spelled(accuracy=share_of(right, self.inside.examples))
        return figures

    def _judged(self, measure: str) -> dict[str, Any]:
        (inside, fitting), shifted = self.rankings(measure), {}
        for title, scored in self.shifted.items():
            other = Ranking(scored, measure)
            shifted[title] = _spelled(
                auroc=inside.auroc(other), fpr_at_95_tpr=inside.fpr_at_95_tpr(other)
            )
        if self.inside.right is None:
            return {"shifted": shifted}
        kept, accuracy = inside.within(fitting, self.keep)
        return {"shifted": shifted} | _spelled(
            accuracy_at_keep=inside.accuracy_at(self.keep),
            aurc=inside.aurc(),
            kept=kept,
            accuracy_kept=accuracy,
        )

    def __repr__(self) -> str:
        rows = []
        for measure, figures in self._figures["measures"].items():
            titles, values, intervals = zip(*self._cells(figures), strict=True)
            rows += [[measure, *values], ["", *intervals]]
        return "\n".join([table(["measure", *titles], rows), "", *self._legend(titles)])

    def _cells(self, figures: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
        for title, of in figures["shifted"].items():
            yield f"AUROC {title}", *_formatted(of, "auroc", ".3f")
        for title, of in figures["shifted"].items() if len(self.shifted) <= 2 else ():
            yield f"FPR95 {title}", *_formatted(of, "fpr_at_95_tpr", ".3f")  # more would not fit
        if "aurc" in figures:
            yield (
                f"accuracy at {100 * self.keep:g}%",
                *_formatted(figures, "accuracy_at_keep", ".1%"),
            )
            yield "AURC", *_formatted(figures, "aurc", ".4f")
            yield "kept", *_formatted(figures, "kept", ".1%")
            yield "accuracy kept", *_formatted(figures, "accuracy_kept", ".1%")

    def _legend(self, titles: tuple[str, ...]) -> Iterator[str]:
        unit = "instances" if self.inside.examples is None else "examples (the first instance axis)"
        yield f"Under each figure is its 95% interval, which takes {unit} as independent."
        if self.shifted:
            yield "AUROC: how well it tells shifted from in-domain data. Higher is better."
        if any(title.startswith("FPR95") for title in titles):
            yield "FPR95: the in-domain share flagged to catch 95% of the shifted data."
        if "accuracy" in self._figures:
            accuracy, interval = _formatted(self._figures, "accuracy", ".1%")
            share, fitting = (
                f"{100 * self.keep:g}%",
                "validation" if self.validation else "in-domain",
            )
            yield (
                f"Accuracy is that of the top class of {self._figures['predictor']}: {accuracy} "
                f"({interval}) with nothing flagged."
            )
            yield f"Accuracy at {share}: on each measure's surest {share}, so at equal coverage."
            yield "AURC: the mean error rate over all shares answered. Lower is better."
            yield f"Kept: the share answered by a threshold that keeps {share} of {fitting} data."


def _spelled(**estimates: Estimate) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for name, (value, *interval) in estimates.items():
        figures |= {name: value, f"{name}_interval": interval}
    return figures


def _formatted(figures: dict[str, Any], name: str, style: str) -> tuple[str, str]:
    low, high = (format(end, style) for end in figures[f"{name}_interval"])
    return format(figures[name], style).replace("nan%", "-"), f"{low.rstrip('%')}-{high}"
