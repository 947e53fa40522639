"""Pictures of scores, decisions, decompositions, regions and beliefs, drawn with matplotlib.

Each function draws on `ax=`, or on a new figure, and returns the axes.
"""

from ._frontends.plot.beliefs import approximation
from ._frontends.plot.decisions import retention, risk_coverage, scores
from ._frontends.plot.map import uncertainty_map
from ._frontends.plot.simplex import confidence_region
from ._frontends.plot.terms import decomposition, ensemble_curve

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
