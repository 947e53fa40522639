"""95% intervals for figures from 0 to 1, with examples as the independent units."""

from typing import NamedTuple

import numpy as np

from bregma._boundary.native import Array

_UPPER, _NORMAL = 0.975, 1.959963984540054  # a quantile, and the normal distribution's value there


class Estimate(NamedTuple):
    """A figure, and the ends of its interval."""

    value: float
    low: float
    high: float


class Spread(NamedTuple):
    """The variance that one set of data gives a figure, and its number of independent units."""

    variance: float
    units: float


def spread(influence: np.ndarray, examples: np.ndarray | None) -> Spread:
    """From what each instance adds to a figure's error. `examples` numbers their examples.

    A few long examples count as fewer units than there are (Kish's effective number).
    """
    deviations = influence - (influence.mean() if np.ptp(influence) else influence)
    units: float = len(influence)
    if examples is not None:
        sizes = np.bincount(examples).astype(np.float64)
        deviations, units = np.bincount(examples, deviations), units**2 / float(sizes @ sizes)
    return Spread(float(deviations @ deviations) * units / (units - 1) if units > 1 else 0, units)


def estimate(value: float, *spreads: Spread) -> Estimate:
    """Wilson's interval, for as many trials as would give a share this variance.

    Where the data show no variance, as when all answers are right, each unit is one trial.
    """
    from scipy.special import stdtrit

    variance, units = sum(each.variance for each in spreads), min(each.units for each in spreads)
    trials = units
    if units > 1 and variance > 0 and 0 < value < 1:
        trials = value * (1 - value) / variance * (_NORMAL / stdtrit(units - 1, _UPPER)) ** 2
    return Estimate(value, *map(float, wilson(value, trials)))


def margin(share: float, found: Spread) -> float:
    """How far chance may move a share that is known. Without variance, each unit is one trial."""
    return _NORMAL * (found.variance or share * (1 - share) / found.units) ** 0.5


def share_of(events: np.ndarray, examples: np.ndarray | None) -> Estimate:
    """The mean of booleans. It is NaN if there are none."""
    if not len(events):
        return Estimate(np.nan, 0.0, 1.0)
    return estimate(float(events.mean()), spread(events / len(events), examples))


def wilson(share: Array, trials: Array, quantile: float = _NORMAL) -> tuple[Array, Array]:
    """The ends of the interval for a share of so many independent trials."""
    centre = share * trials + quantile**2 / 2
    reach = quantile * np.sqrt(share * (1 - share) * trials + quantile**2 / 4)
    low, high = ((centre + side * reach) / (trials + quantile**2) for side in (-1, 1))
    return np.clip(low, 0, share), np.clip(high, share, 1)
