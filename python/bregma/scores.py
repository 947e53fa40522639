"""Scoring rules for `decompose` that need more than a name."""

from ._theory.scores.grid import GridLogScore
from ._theory.scores.proper import ProperScore

__all__ = ["GridLogScore", "ProperScore"]
