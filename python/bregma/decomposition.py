"""The types of what `decompose`, `ensemble_curve` and `total_information` return."""

from ._theory.decomposition.curve import EnsembleCurve
from ._theory.decomposition.terms import Decomposition, MeanTerms
from ._theory.decomposition.total import TotalInformation

__all__ = ["Decomposition", "EnsembleCurve", "MeanTerms", "TotalInformation"]
