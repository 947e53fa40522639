"""Confidence regions for another member's prediction."""

from .region import ConfidenceRegion, confidence_region

__all__ = ["ConfidenceRegion", "confidence_region"]
