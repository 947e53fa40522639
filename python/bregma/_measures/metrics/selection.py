"""What is gained by answering only on the instances with the best scores."""

from typing import NamedTuple

import numpy as np

from bregma._boundary.native import Array, Wrap, side_by_side, to_numpy
from bregma._boundary.scores import (
    Reject,
    check_reject,
    in_memory,
    keys,
    read_paired,
    read_scores,
)
from bregma._measures.thresholds.quantiles import at_positions, check_numbers, share_below, shares
from bregma._support.arithmetic import standard_arithmetic
from bregma._support.compiling import untraced

from .curves import running_losses


class RiskCoverage(NamedTuple):
    """One point for each distinct score, from the most certain to the least.

    Attributes:
        coverage: The share of instances up to and including that score.
        risk: Their mean loss.
    """

    coverage: Array
    risk: Array


class Retention(NamedTuple):
    """One point for each `keep`, as NumPy float64.

    Attributes:
        kept: The share of instances that the threshold keeps.
        mean: The mean of their values; NaN if none is kept.
    """

    kept: Array
    mean: Array


@untraced
def risk_coverage(scores: Array, losses: Array, *, reject: Reject = "high") -> RiskCoverage:
    """The mean loss of the instances kept, against their share.

    Tied scores form one group, so the order of the instances never matters.

    Args:
        scores: Any shape, at least one, no NaN.
        losses: One for each score, such as `prediction != label`.
        reject: `"low"` if low scores are the uncertain ones, as for confidence.

    Examples:
        >>> import bregma as bg
        >>> bg.metrics.risk_coverage([0.1, 0.4, 0.4, 0.9], [0, 0, 1, 1])
        RiskCoverage(coverage=array([0.25, 0.75, 1.  ]), risk=array([0. , 0.33333333, 0.5 ]))
    """
    counts, totals, wrap = _running_losses(scores, losses, reject)
    return RiskCoverage(wrap(counts / counts[-1]), wrap(totals / counts))


@untraced
def aurc(scores: Array, losses: Array, *, reject: Reject = "high") -> float:
    """The area under the risk-coverage curve; lower is better. Arguments as for `risk_coverage`.

    It sums each group's share times the mean loss up to and including that group.

    Examples:
        >>> import bregma as bg
        >>> bg.metrics.aurc([3, 3], [0, 1])
        0.5
    """
    counts, totals, _ = _running_losses(scores, losses, reject)
    totals /= counts
    return _area(counts, totals) / int(counts[-1])


@untraced
def augrc(scores: Array, losses: Array, *, reject: Reject = "high") -> float:
    """The area under the generalised risk-coverage curve. Arguments as for `risk_coverage`.

    It is the trapezoid, from (0, 0), of the cumulative loss divided by n against coverage.

    Examples:
        >>> import bregma as bg
        >>> bg.metrics.augrc([1, 2], [0, 1])
        0.125
    """
    counts, totals, _ = _running_losses(scores, losses, reject)
    both_ends = totals.copy()
    both_ends[1:] += totals[:-1]
    return _area(counts, both_ends) / (2 * int(counts[-1]) ** 2)


@standard_arithmetic()
def retention(
    validation_scores: Array, scores: Array, values: Array, keep: Array, *, reject: Reject = "high"
) -> Retention:
    """For thresholds fitted on `validation_scores`: what they keep of `scores`, and how good it is.

    Each threshold is that of `Threshold.fit` (Gruber and Buettner, Figures 1, 7 and 11).

    Args:
        validation_scores: The scores of in-domain data, without NaN.
        scores: The scores to judge. NaN is never kept.
        values: One for each of `scores`: whether the prediction was right, or its loss.
        keep: A share from 0 to 1, or an array of them, whose shape the results take.
        reject: `"low"` if low scores are the uncertain ones, as for confidence.

    Examples:
        >>> import bregma as bg
        >>> bg.metrics.retention([1, 2, 3], [1, 2, 3, 9], [1, 1, 0, 0], keep=[0.5, 1])
        Retention(kept=array([0.5 , 0.75]), mean=array([1. , 0.66666667]))
    """
    check_reject(reject)
    wanted = share_below(shares(keep, "keep"), reject)
    *paired, _ = read_paired(scores, values, "values")
    validation = read_scores(validation_scores, "validation_scores").data
    validation, judged, worth = in_memory(validation, *paired)
    check_numbers(validation, "validation_scores")
    if not judged.size:
        raise ValueError("expected at least one value in scores, got none")
    cuts, _ = at_positions(validation, wanted * (validation.size - 1), validation.size)
    double = np.dtype(np.float64)
    edges, slots = np.unique(keys(cuts, reject, double), return_inverse=True)
    # Each instance falls in the bin of the strictest threshold that keeps it; NaN in none.
    bins = np.searchsorted(*side_by_side(edges, keys(judged, reject, double)))
    counts, totals = (
        to_numpy(np.bincount(bins, weights, len(edges))).cumsum()[slots].reshape(cuts.shape)
        for weights in (None, worth.astype(double).reshape(-1))
    )
    return Retention(counts / judged.size, totals / counts)


def _area(counts: Array, heights: Array) -> float:
    """The sum of each group's size times its height. It overwrites `heights`."""
    heights[:1] *= counts[:1]
    heights[1:] *= np.diff(counts)
    return float(heights.sum())


def _running_losses(scores: Array, losses: Array, reject: Reject) -> tuple[Array, Array, Wrap]:
    *paired, wrap = read_paired(scores, losses, "losses")
    scores, losses = in_memory(*paired)
    check_numbers(scores, "scores")
    check_numbers(losses, "losses")
    return *running_losses(scores, losses, reject), wrap
