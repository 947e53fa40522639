"""Pictures of scores, decisions, decompositions, regions and beliefs, drawn with matplotlib.

Each function draws on `ax=`, or on a new figure, and returns the axes.
"""

from ._beliefs import approximation
from ._decisions import retention, risk_coverage, scores
from ._map import uncertainty_map
from ._simplex import confidence_region
from ._terms import decomposition, ensemble_curve

__all__ = [
    "approximation",
    "confidence_region",
    "decomposition",
    "ensemble_curve",
    "retention",
    "risk_coverage",
    "scores",
    "uncertainty_map",
]
