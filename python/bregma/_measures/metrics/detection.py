"""How well a score tells outliers, the positive class, from inliers."""

import numpy as np

from bregma._backends.dispatch import search_sorted
from bregma._boundary.native import Array
from bregma._boundary.scores import Reject, in_memory, key_type, keys, read_scores
from bregma._measures.thresholds.quantiles import check_numbers, shares
from bregma._measures.thresholds.ranks import count_of
from bregma._support.arithmetic import standard_arithmetic
from bregma._support.compiling import untraced

_MANY = 32  # so many scores are not all 0 or 1 while as many others are fractions


@untraced
def auroc(inliers: Array, outliers: Array, *, reject: Reject = "high") -> float:
    """The area under the ROC curve: `P(outlier > inlier) + P(outlier = inlier) / 2`.

    The pairs are counted in integers, so the result is rounded once.

    Args:
        inliers: The scores of in-domain instances: any shape, at least one, no NaN.
        outliers: Those of the instances that should be flagged.
        reject: `"low"` if low scores are the uncertain ones, as for confidence.

    Examples:
        >>> import bregma as bg
        >>> bg.metrics.auroc([50, 52], [51, 53])
        0.75
    """
    negatives, positives = _sorted_keys(inliers, outliers, reject)
    below = int(search_sorted(negatives, positives, "left").sum())
    up_to = int(search_sorted(negatives, positives, "right").sum())
    return (below + up_to) / (2 * len(negatives) * len(positives))


@untraced
def average_precision(inliers: Array, outliers: Array, *, reject: Reject = "high") -> float:
    """The mean, over outliers, of the precision when flagging from that outlier's score upwards.

    This is scikit-learn's definition, with no interpolation. The arguments are those of `auroc`.

    Examples:
        >>> import bregma as bg
        >>> round(bg.metrics.average_precision([50, 52], [51, 53]), 4)
        0.8333
    """
    negatives, positives = _sorted_keys(inliers, outliers, reject)
    true = len(positives) - search_sorted(positives, positives, "left")
    false = len(negatives) - search_sorted(negatives, positives, "left")
    return float((true / (true + false)).mean())


@untraced
def fpr_at_tpr(
    inliers: Array, outliers: Array, tpr: float = 0.95, *, reject: Reject = "high"
) -> float:
    """The least share of inliers that must be flagged to flag the share `tpr` of outliers.

    It is a point of the ROC curve, not interpolated. The other arguments are those of `auroc`.

    Examples:
        >>> import bregma as bg
        >>> bg.metrics.fpr_at_tpr([50, 52], [51, 53])
        0.5
    """
    share = float(shares(tpr, "tpr"))
    negatives, positives = _sorted_keys(inliers, outliers, reject)
    return fpr_of_sorted(negatives, positives, share)


def fpr_of_sorted(negatives: Array, positives: Array, tpr: float) -> float:
    """`fpr_at_tpr` of sorted scores, whose high end is the uncertain one."""
    caught = count_of(tpr, len(positives))
    if not caught:
        return 0.0
    passed = int(search_sorted(negatives, positives[-caught:][:1], "left")[0])
    return (len(negatives) - passed) / len(negatives)


@standard_arithmetic()
def _sorted_keys(inliers: Array, outliers: Array, reject: Reject) -> list[Array]:
    groups = in_memory(read_scores(inliers, "inliers").data, read_scores(outliers, "outliers").data)
    if _are_labels(*groups):
        raise ValueError(
            "expected the scores of inliers and of outliers, but the first argument looks like "
            "labels: pass scores[labels == 0] and scores[labels == 1]"
        )
    dtype = key_type(*groups)
    ordered = []
    for group, name in zip(groups, ("inliers", "outliers"), strict=True):
        check_numbers(group, name)
        ordered.append(keys(group, reject, dtype))
        ordered[-1].sort()
    return ordered


def _are_labels(first: Array, second: Array) -> bool:
    """Whether the arguments are those of scikit-learn's metrics: 0 and 1, and a score for each."""
    if first.shape != second.shape or first.size < _MANY or first.max() != 1 or first.min() != 0:
        return False
    return not ((first > 0) & (first < 1)).any() and (second != np.floor(second * 1.0)).any()
