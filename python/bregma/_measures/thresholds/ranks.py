"""Which order statistic keeps a given share of new scores."""

import bisect
import math
from fractions import Fraction

from bregma._support.options import option


def count_of(share: float, total: int) -> int:
    """`ceil(share * total)` for the share that was meant: 0.55 of 100 is 55, not 56."""
    return max(0, math.ceil((Fraction(share) - Fraction(1, 2**52)) * total))


def conformal_rank(count: int, keep: float, guarantee: float | None) -> int:
    """The 1-based rank among `count` scores that keeps `keep`, on average or with a guarantee."""
    if keep == 1:
        raise ValueError(
            "no number of scores lets a conformal threshold keep everything: pass keep below 1, "
            f"or {option('method', 'quantile')}"
        )
    rank = _rank(count, keep, guarantee)
    if rank > count:
        needed = bisect.bisect(range(2**62), False, key=lambda n: _rank(n, keep, guarantee) <= n)
        promise = "on average" if guarantee is None else f"with probability {guarantee}"
        raise ValueError(
            f"expected at least {needed} scores to keep {keep} {promise}, got {count}: "
            f"pass more, lower keep, or use {option('method', 'quantile')}"
        )
    return rank


def _rank(count: int, keep: float, guarantee: float | None) -> int:
    """The least rank that will do, or `count + 1` if none does."""
    if guarantee is None:
        return max(1, count_of(keep, count + 1))
    from scipy.special import betaincc

    # The share of new scores below the k-th smallest of n follows Beta(k, n + 1 - k).
    ranks = range(1, count + 1)
    return 1 + bisect.bisect_left(ranks, guarantee, key=lambda k: betaincc(k, count + 1 - k, keep))
