"""Exact quantiles, and thresholds that flag uncertain instances."""

from .quantiles import quantile
from .threshold import Threshold, direction

__all__ = ["Threshold", "direction", "quantile"]
