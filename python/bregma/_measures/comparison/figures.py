"""The figures of a comparison, each from the numbers that were kept of the instances."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from bregma._boundary.native import Array
from bregma._measures.thresholds.quantiles import quantile
from bregma._support.arithmetic import standard_arithmetic
from bregma._support.compiling import untraced

from .columns import SIDES
from .intervals import estimate, mean_of
from .records import Records

PERCENTILES = (50, 90, 95, 99, 99.9, 100)
_CONFIDENCES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1)

# Each of these figures is the mean of a value per instance, or a rising function of that mean.
_MEANS: dict[str, tuple[str, Any]] = {
    "mean_kl": ("kl", lambda mean: max(mean, 0)),
    "top1_agreement": ("agrees", float),
    "reference_perplexity": ("reference_loss", lambda mean: np.exp(max(mean, 0))),
    "candidate_perplexity": ("candidate_loss", lambda mean: np.exp(max(mean, 0))),
    "log_perplexity_ratio": ("loss_change", float),
    "mean_probability_change": ("probability_change", float),
    "rms_probability_change": ("squared_change", lambda mean: np.sqrt(max(mean, 0))),
}


class Band(NamedTuple):
    """The instances on which the reference's confidence is at least `low` and under `high`."""

    low: float
    high: float
    instances: int
    mean_kl: float
    interval: tuple[float, float]
    top1_agreement: float


class Figures:
    """The report of a `Comparison`. It covers the instances that are neither masked nor ignored."""

    _records: Records

    @standard_arithmetic()
    def _values(self, name: str) -> np.ndarray | None:
        """A column or what follows from the two losses, or None if it is not known throughout."""
        records = self._records
        if name.endswith("_change"):
            before, after = (self._values(f"{side}_loss") for side in SIDES)
            if before is None or after is None:
                return None
            if name == "loss_change":
                return np.subtract(after, before, dtype=np.float64)
            change = np.expm1(-after, dtype=np.float64) - np.expm1(-before, dtype=np.float64)
            return change if name == "probability_change" else change * change
        if name not in records or (name.endswith("_loss") and self._unlisted(name).any()):
            return None
        return records[name]

    def _unlisted(self, loss: str) -> np.ndarray:
        return np.isnan(self._records[loss]) & ~np.isnan(self._records["kl"])

    @standard_arithmetic()
    @untraced
    def _figure(self, name: str) -> Any:
        column, finish = _MEANS[name]
        return None if (values := self._values(column)) is None else float(finish(mean_of(values)))

    @property
    def count(self) -> int:
        """The number of instances."""
        return int(np.count_nonzero(self._records.whole.columns["counted"]))

    @property
    def examples(self) -> int:
        """The number of examples that hold them. Only examples are taken as independent."""
        return self._records.example_count

    @property
    def independent(self) -> str:
        """What makes examples: `"ids"`, the `"first axis"` of several, or single `"instances"`."""
        kind = self._records.kind
        if kind and kind.ids:
            return "ids"
        return "first axis" if kind and kind.instance_axes > 1 else "instances"

    @property
    def mean_kl(self) -> float:
        """The mean of KL(reference‖candidate) over the instances, in nats."""
        return self._figure("mean_kl")

    @property
    @untraced
    def standard_error(self) -> float:
        """That of `mean_kl`; NaN for fewer than two examples."""
        return estimate(self._records["kl"], self._records.examples).standard_error

    @property
    def percentiles(self) -> dict[float, float]:
        """The 50th, 90th, 95th, 99th, 99.9th and 100th percentiles of KL."""
        return dict(zip(PERCENTILES, self.percentile(PERCENTILES).tolist(), strict=True))

    @untraced
    def percentile(self, levels: Array) -> Array:
        """Any percentiles of KL, for a level from 0 to 100 or an array of them."""
        levels, kl = np.asarray(levels, np.float64), self._records["kl"]
        if not ((levels >= 0) & (levels <= 100)).all():
            raise ValueError(f"expected levels from 0 to 100, got {levels}")
        return quantile(kl if kl.size else [math.nan], levels / 100, nan_policy="propagate")

    @property
    def top1_agreement(self) -> float:
        """The share of instances on which both models predict the same class."""
        return self._figure("top1_agreement")

    @property
    def reference_perplexity(self) -> float | None:
        """`exp` of the reference's mean cross entropy.

        Like the next four, it is None without labels, and if it needs one that a `TopK` lacks.
        """
        return self._figure("reference_perplexity")

    @property
    def candidate_perplexity(self) -> float | None:
        """`exp` of the candidate's mean cross entropy."""
        return self._figure("candidate_perplexity")

    @property
    def log_perplexity_ratio(self) -> float | None:
        """The log of the candidate's perplexity over the reference's."""
        return self._figure("log_perplexity_ratio")

    @property
    def mean_probability_change(self) -> float | None:
        """The candidate's probability of the label less the reference's, on average."""
        return self._figure("mean_probability_change")

    @property
    def rms_probability_change(self) -> float | None:
        """The root mean square of that change."""
        return self._figure("rms_probability_change")

    @property
    @standard_arithmetic()
    @untraced
    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% interval of each mean, perplexity and change that is known, under its name."""
        found = {}
        for name, (column, finish) in _MEANS.items():
            if (values := self._values(column)) is not None:
                low, high = estimate(values, self._records.examples).interval
                found[name] = float(finish(low)), float(finish(high))
        return found

    @property
    @untraced
    def by_confidence(self) -> list[Band]:
        """KL and agreement by the reference's largest probability. Empty bands are left out."""
        kl, agrees, confidence = (self._records[name] for name in ("kl", "agrees", "confidence"))
        bands = []
        for low, high in itertools.pairwise(_CONFIDENCES):
            at = np.flatnonzero((confidence >= low) & ((confidence < high) | (high == 1)))
            if at.size:
                mean, _, (below, above) = estimate(kl[at], self._records.examples[at])
                interval = max(below, 0.0), above
                bands.append(Band(low, high, at.size, mean, interval, mean_of(agrees[at])))
        return bands

    @property
    def dropped_mass(self) -> dict[str, float] | None:
        """Each dense model's mean probability of the classes that `classes` left out, or None."""
        sides = [side for side in SIDES if f"{side}_dropped" in self._records]
        return {side: mean_of(self._records[f"{side}_dropped"]) for side in sides} or None

    @property
    def lower_bound(self) -> bool:
        """Whether every KL is a lower bound, because a side was a `TopK`."""
        return "covered" in self._records

    @property
    def covered_mass(self) -> float | None:
        """With a `TopK`, the reference's mean probability of the classes that both sides know."""
        return mean_of(self._records["covered"]) if self.lower_bound else None

    @property
    def unlisted_labels(self) -> int:
        """The number of labels that a `TopK` does not list, and whose probability is unknown."""
        if "reference_loss" not in self._records:
            return 0
        return int((self._unlisted("reference_loss") | self._unlisted("candidate_loss")).sum())

    @property
    def nan_count(self) -> int:
        """The number of instances with a NaN row. They make KL NaN, and count as disagreements."""
        return int(np.isnan(self._records["kl"]).sum())

    @untraced
    def to_dict(self) -> dict[str, Any]:
        """Every figure by name, as plain numbers, tuples, lists and dicts."""
        names = [name for name, value in vars(Figures).items() if isinstance(value, property)]
        figures = {name: getattr(self, name) for name in names}
        return figures | {"by_confidence": [band._asdict() for band in figures["by_confidence"]]}
