"""One set's instances in the order of one measure, and the figures that follow from that order.

Each figure's variance is that of its influence function: what each instance adds to its error.
"""

import dataclasses
import functools
import math

import numpy as np

from bregma._backends.dispatch import search_sorted
from bregma._boundary.scores import keys
from bregma._measures.metrics.curves import running_losses
from bregma._measures.metrics.detection import fpr_of_sorted
from bregma._measures.thresholds.quantiles import quantile
from bregma._measures.thresholds.threshold import direction

from .intervals import Estimate, estimate, margin, share_of, spread

_TPR = 0.95


@dataclasses.dataclass(frozen=True)
class Scored:
    """The instances of one set that count, in flat NumPy arrays."""

    scores: dict[str, np.ndarray]
    right: np.ndarray | None
    """Whether each prediction is right, if there are labels."""
    examples: np.ndarray | None
    """The number of each instance's example, or None if each is its own."""

    @classmethod
    def of(cls, title: str, columns: dict[str, np.ndarray]) -> "Scored":
        """From a column for each measure, and optional ones `counted`, `right` and `examples`."""
        if not np.all(counted := columns.pop("counted", True)):
            columns = {name: values[counted] for name, values in columns.items()}
        right, examples = columns.pop("right", None), columns.pop("examples", None)
        first = next(iter(columns.values()))
        if not len(first):
            raise ValueError(f"{title}: expected at least one instance that counts, got none")
        if missing := int(np.isnan(first).sum()):
            raise ValueError(
                f"{title}: {missing:,} instances hold NaN or +inf, or mask every class, and so "
                "have no score: repair, mask or drop them"
            )
        return cls(columns, right, examples)


class Ranking:
    """A set, from its surest instance to its least sure. Higher `keys` are less sure."""

    def __init__(self, scored: Scored, measure: str) -> None:
        unordered = keys(scored.scores[measure], direction(measure), np.dtype(np.float64))
        order = np.argsort(unordered)
        self.keys = unordered[order]
        self.right = np.empty(0, bool) if scored.right is None else scored.right[order]
        self.examples = None if scored.examples is None else scored.examples[order]

    @functools.cached_property
    def _ties(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each run of equal scores: its size, and the instances and right answers so far."""
        counts, rights = running_losses(self.keys, self.right, "high")
        return np.diff(counts, prepend=0), counts, rights

    def accuracy_at(self, coverage: float) -> Estimate:
        """On exactly that share of the instances. Ties at its edge each count in part."""
        sizes, counts, rights = self._ties
        total, kept = len(self.keys), coverage * len(self.keys)
        reach = total ** (2 / 3) / 2
        ends = np.clip([kept - reach, kept, kept + reach], 0, total)
        before, right, after = np.interp(ends, np.r_[0, counts], np.r_[0, rights])
        # An instance that is kept displaces one at the edge, so it adds what it has over those.
        at_edge = (after - before) / (ends[2] - ends[0])
        parts = np.repeat(np.clip((kept - counts) / sizes + 1, 0, 1), sizes)
        found = spread(parts * (self.right - at_edge) / kept, self.examples)
        units = max(1, found.units * coverage)
        return estimate(min(1.0, float(right / kept)), found._replace(units=units))

    def aurc(self) -> Estimate:
        sizes, counts, rights = self._ties
        risks = 1 - rights / counts
        # An instance adds its own risk, and moves that of every group from its own on.
        pull, base = ((each * sizes / counts)[::-1].cumsum()[::-1] for each in (1, risks))
        influence = np.repeat(risks - base, sizes) + np.repeat(pull, sizes) * ~self.right
        value = float(sizes @ risks) / len(self.keys)
        return estimate(value, spread(influence / len(self.keys), self.examples))

    def within(self, fitting: "Ranking", keep: float) -> tuple[Estimate, Estimate]:
        """The share that a threshold fitted on `fitting` answers, and the accuracy on that."""
        answered = self.keys <= quantile(fitting.keys, keep)
        examples = None if self.examples is None else self.examples[answered]
        return share_of(answered, self.examples), share_of(self.right[answered], examples)

    def auroc(self, shifted: "Ranking") -> Estimate:
        """The variance is DeLong's."""
        pairs = 2 * len(self.keys) * len(shifted.keys)
        inside, outside = (
            search_sorted(other, own, "left") + search_sorted(other, own, "right")
            for own, other in ((self.keys, shifted.keys), (shifted.keys, self.keys))
        )
        return estimate(
            int(outside.sum()) / pairs,
            spread(inside / pairs, self.examples),
            spread(outside / pairs, shifted.examples),
        )

    def fpr_at_95_tpr(self, shifted: "Ranking") -> Estimate:
        """Chance moves the cut-off, and the share beyond it. The two margins add in squares."""
        rate = functools.partial(fpr_of_sorted, self.keys, shifted.keys)
        cut = quantile(shifted.keys, 1 - _TPR)
        flagged, caught = (
            spread((each.keys >= cut) / len(each.keys), each.examples) for each in (self, shifted)
        )
        value, low, high = estimate(rate(_TPR), flagged)
        reach = margin(_TPR, caught)
        # Among few shifted examples, even the surest may lie beyond the true cut-off.
        least, most = rate(max(_TPR - reach, 0)), rate(_TPR + reach) if _TPR + reach < 1 else 1
        below, above = (
            math.hypot(value - low, value - least),
            math.hypot(high - value, most - value),
        )
        return Estimate(value, max(value - below, 0.0), min(value + above, 1.0))
