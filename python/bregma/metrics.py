"""How well a score finds outliers and mistakes. Exact with ties, infinities and any scale."""

from ._measures.metrics.detection import auroc, average_precision, fpr_at_tpr
from ._measures.metrics.selection import (
    Retention,
    RiskCoverage,
    augrc,
    aurc,
    retention,
    risk_coverage,
)

__all__ = [
    "Retention",
    "RiskCoverage",
    "augrc",
    "aurc",
    "auroc",
    "average_precision",
    "fpr_at_tpr",
    "retention",
    "risk_coverage",
]
