"""How much of a loss is noise, bias and variance, and what more members would buy."""

from .curve import EnsembleCurve, ensemble_curve
from .terms import Decomposition, MeanTerms, decompose
from .total import TotalInformation, total_information

__all__ = [
    "Decomposition",
    "EnsembleCurve",
    "MeanTerms",
    "TotalInformation",
    "decompose",
    "ensemble_curve",
    "total_information",
]
