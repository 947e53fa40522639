"""95% intervals of means over instances, where only whole examples are independent."""

import math
from typing import NamedTuple

import numpy as np

from bregma._measures.evaluation.intervals import wilson
from bregma._support.arithmetic import standard_arithmetic


class Estimate(NamedTuple):
    """A mean, its standard error, and its 95% interval. Those take two examples or more."""

    mean: float
    standard_error: float = math.nan
    interval: tuple[float, float] = (math.nan, math.nan)


@standard_arithmetic()
def mean_of(values: np.ndarray) -> float:
    return float(values.mean(dtype=np.float64)) if values.size else math.nan


@standard_arithmetic()
def estimate(values: np.ndarray, examples: np.ndarray) -> Estimate:
    """The mean of `values`, each of which belongs to the example of that number.

    The standard error is the jackknife's: it comes from how far the mean moves when one example is
    left out. For examples of one length, that is the usual standard error of their means.
    """
    mean, sizes = mean_of(values), np.bincount(examples)
    if np.count_nonzero(sizes) < 2 or not math.isfinite(mean):
        return Estimate(mean)
    excess = np.bincount(examples, values - np.float64(mean))[sizes > 0]
    sizes = sizes[sizes > 0].astype(np.float64)
    moves = excess / (values.size - sizes)
    moves -= moves.mean()
    scale = float(np.abs(moves).max())  # so that no power below leaves the range of floats
    moves /= scale or 1
    squares = moves * moves
    length = math.sqrt(squares.sum())
    error = scale * length * math.sqrt(1 - 1 / len(sizes))
    # A few long examples weigh as fewer of equal length would (Kish's effective number).
    t = _student(values.size**2 / float((sizes * sizes).sum()))
    if values.dtype == bool:
        return Estimate(mean, error, _wilson(mean, error, t, len(sizes), values.size))
    skew = float((squares * moves).sum()) / length**3 if scale else 0.0
    below, above = max(t, _hall(t, skew)), max(t, -_hall(-t, skew))
    return Estimate(mean, error, (mean - below * error, mean + above * error))


def _student(examples: float) -> float:
    from scipy import special  # comparing logits does not wait for SciPy; only the report does

    return float(special.stdtrit(max(examples - 1, 1), 0.975))


def _hall(t: float, skew: float) -> float:
    """The quantile `t` of a studentised mean, moved for that mean's skewness (Hall, 1992).

    KL has a long tail. A sample that misses the tail has both a low mean and a low standard error,
    so a symmetric interval ends below the truth too often. `estimate` only ever widens by this.
    """
    shifted = t - skew / 6
    root = math.cbrt(1 + skew * shifted)
    return 3 * shifted / (root * root + root + 1)


def _wilson(share: float, error: float, t: float, examples: int, count: int) -> tuple[float, float]:
    """Wilson's interval, for as many independent trials as would have this standard error.

    A share of 0 or 1 has no error, but is not certain. Each example then counts as one trial.
    """
    variance = share * (1 - share)
    trials = variance / max(error**2, variance / count) if variance else examples
    low, high = wilson(share, trials, t)
    return float(low), float(high)
