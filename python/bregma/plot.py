"""Pictures of scores, decisions, comparisons, decompositions, regions and beliefs, in matplotlib.

Each function draws on `ax=`, or on a new figure, and returns the axes.
"""

from ._frontends.plot.beliefs import approximation
from ._frontends.plot.comparison import comparison, kl_tail
from ._frontends.plot.decisions import retention, risk_coverage, scores
from ._frontends.plot.evaluation import evaluation
from ._frontends.plot.map import uncertainty_map
from ._frontends.plot.simplex import confidence_region
from ._frontends.plot.terms import decomposition, ensemble_curve

__all__ = [
    "approximation",
    "comparison",
    "confidence_region",
    "decomposition",
    "ensemble_curve",
    "evaluation",
    "kl_tail",
    "retention",
    "risk_coverage",
    "scores",
    "uncertainty_map",
]
