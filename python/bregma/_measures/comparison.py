"""What a quantised or distilled model lost against its reference."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from bregma._backends.dispatch import count_nan, reduce
from bregma._backends.outputs import COMPARISON
from bregma._boundary.description import Ensemble, Input
from bregma._boundary.device import refuse_under_capture
from bregma._boundary.ensemble import pair
from bregma._boundary.labels import labelled, not_ignored
from bregma._boundary.native import Array, Wrap, on_device, plain
from bregma._boundary.scores import in_memory
from bregma._support.tables import table

from .thresholds.quantiles import quantile

PERCENTILES = (50, 90, 95, 99, 99.9, 100)


def compare(
    reference: Array,
    candidate: Array,
    labels: Array = None,
    *,
    ignore_index: int | None = -100,
    axis: int = -1,
    binary: bool = False,
    input: Input = None,
) -> "Comparison":
    """Compare two models on the same instances, by KL(reference‖candidate) and by top class.

    The other arguments are those of `entropy`.

    Args:
        reference: The original model's logits, `(..., classes)`.
        candidate: Those of the quantised or distilled model, in the same shape.
        labels: One class number per instance, for the perplexities. For a language model that is
            the next token: nothing is shifted for you.
        ignore_index: Instances with this label count in no figure of the summary.

    Examples:
        >>> import bregma as bg
        >>> result = bg.compare([[0, 0], [3, 0], [9, 0]], [[0, 2], [3, 0], [0, 9]], [0, 0, -100])
        >>> result.count, round(result.mean_kl, 4), result.top1_agreement
        (2, 0.2169, 0.5)
    """
    models = pair(reference, candidate, axis, binary, input, False, labelled=labels is not None)
    if labels is not None:
        models = labelled(models, labels, ignore_index)
    return Comparison(comparison_columns(models), models.wrap)


def comparison_columns(models: Ensemble) -> dict[str, Array]:
    """The native columns that `Comparison` summarises. Those of several chunks may be concatenated.

    They are `kl` and `agrees`, and with labels `reference_loss`, `candidate_loss` and `counted`.
    """
    if any(map(on_device, models.arrays)):
        refuse_under_capture("compare", "capture kl_divergence, or compare outside the graph")
    if models.labels is None:
        return dict(zip(("kl", "agrees"), reduce(models, COMPARISON[:2]), strict=True))
    columns = dict(zip(("kl", "agrees", *COMPARISON[2:]), reduce(models, COMPARISON), strict=True))
    return columns | {"counted": not_ignored(models)}


class Comparison:
    """The result of `compare`; it prints as a table.

    The summary covers the instances whose label is not ignored, and is computed on first use. If
    one of them has a NaN row, so are the figures of KL, and the instance counts as a disagreement.

    Attributes:
        kl: KL(reference‖candidate) of every instance, ignored or not, in the caller's library.
    """

    def __init__(self, columns: Mapping[str, Array], wrap: Wrap = plain) -> None:
        self._columns = columns
        self.kl = wrap(columns["kl"])

    @functools.cached_property
    def _counted(self) -> dict[str, Array]:
        columns = dict(zip(self._columns, in_memory(*self._columns.values()), strict=True))
        counted = columns.pop("counted").reshape(-1) if "counted" in columns else slice(None)
        return {name: column.reshape(-1)[counted] for name, column in columns.items()}

    def _mean(self, name: str) -> float:
        return float(self._counted[name].mean(dtype=np.float64)) if self.count else math.nan

    def _perplexity(self, name: str) -> float | None:
        with np.errstate(over="ignore"):
            return float(np.exp(self._mean(name))) if name in self._columns else None

    @property
    def count(self) -> int:
        """The number of instances in the summary."""
        return self._counted["kl"].size

    @property
    def mean_kl(self) -> float:
        """The mean of `kl`."""
        return self._mean("kl")

    @property
    def standard_error(self) -> float:
        """That of `mean_kl`, if instances are independent; NaN for fewer than two."""
        if self.count < 2 or not math.isfinite(self.mean_kl):
            return math.nan
        with np.errstate(over="ignore"):
            return float(self._counted["kl"].std(dtype=np.float64, ddof=1)) / math.sqrt(self.count)

    @property
    def percentiles(self) -> dict[float, float]:
        """The 50th, 90th, 95th, 99th, 99.9th and 100th percentiles of `kl`."""
        if not self.count:
            return dict.fromkeys(PERCENTILES, math.nan)
        values = quantile(self._counted["kl"], np.divide(PERCENTILES, 100), nan_policy="propagate")
        return dict(zip(PERCENTILES, values.tolist(), strict=True))

    @property
    def top1_agreement(self) -> float:
        """The share of instances on which both models predict the same class."""
        return self._mean("agrees")

    @property
    def reference_perplexity(self) -> float | None:
        """`exp` of the reference's mean cross entropy; None without labels."""
        return self._perplexity("reference_loss")

    @property
    def candidate_perplexity(self) -> float | None:
        """`exp` of the candidate's mean cross entropy; None without labels."""
        return self._perplexity("candidate_loss")

    def __repr__(self) -> str:
        kl = self._counted["kl"]
        rows = [
            ("instances", self.count),
            ("instances with NaN", count_nan(kl) or None),
            ("mean KL", self.mean_kl),
            ("standard error", self.standard_error),
            *((f"KL, percentile {level}", value) for level, value in self.percentiles.items()),
            ("top-1 agreement", self.top1_agreement),
            ("reference perplexity", self.reference_perplexity),
            ("candidate perplexity", self.candidate_perplexity),
        ]
        return table(["quantity", "value"], [row for row in rows if row[1] is not None])
