"""Which measure finds the most mistakes, for `measure="auto"`."""

from collections.abc import Mapping

import numpy as np

from bregma._boundary.native import Array
from bregma._boundary.scores import keys
from bregma._measures.thresholds.threshold import direction

DEFAULT = "confidence"
_CLEARLY = 2  # standard errors by which another measure must beat the default


def best_measure(scores: Mapping[str, np.ndarray], wrong: np.ndarray, keep: float | None) -> str:
    """Confidence is seldom far from the best, so only a clear lead on these rows replaces it."""
    if wrong.sum() < 2:
        return DEFAULT
    caught = {name: _caught(values, name, keep)[wrong] for name, values in scores.items()}
    leads = {DEFAULT: 0.0}
    for name, each in caught.items():
        gains = each - caught[DEFAULT]
        if gains.sum() > _CLEARLY * np.linalg.norm(gains):
            leads[name] = gains.sum()
    return max(leads, key=leads.__getitem__)


def _caught(scores: np.ndarray, measure: str, keep: float | None) -> np.ndarray:
    """For each row, the share of the thresholds around `keep`, or of all, that flag it."""
    ranked = keys(scores, direction(measure), np.dtype(np.float64))
    surer: Array = np.searchsorted(np.sort(ranked), ranked) / len(ranked)
    low, high = (0, 1) if keep is None else (max(0, 2 * keep - 1), min(1, 2 * keep))
    return np.clip((surer - low) / (high - low or 1), 0, 1)
