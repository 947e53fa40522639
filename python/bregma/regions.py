"""The type of what `confidence_region` returns."""

from ._theory.regions.region import ConfidenceRegion

__all__ = ["ConfidenceRegion"]
