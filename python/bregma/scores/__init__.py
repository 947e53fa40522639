"""Scores for `decompose` that need more than a name."""

from .grid import GridLogScore
from .proper import ProperScore

__all__ = ["GridLogScore", "ProperScore"]
