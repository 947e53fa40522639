"""Which order statistic keeps a given share of new scores."""

import bisect
import functools
import math
from fractions import Fraction

from bregma._support.options import option


def count_of(share: float, total: int) -> int:
    """`ceil(share * total)` for the share that was meant: 0.55 of 100 is 55, not 56."""
    return max(0, math.ceil((Fraction(share) - Fraction(1, 2**52)) * total))


def conformal_rank(count: int, keep: float, guarantee: float | None, example_size: int) -> int:
    """The 1-based rank among `count` scores that keeps `keep`, on average or with a guarantee.

    The average allows for one more example, all of whose instances lie beyond the threshold.
    """
    if keep == 1:
        raise ValueError(
            "no number of scores lets a conformal threshold keep everything: pass keep below 1, "
            f"or {option('method', 'quantile')}"
        )
    rank_among = functools.partial(_rank, keep, guarantee, example_size)
    if (rank := rank_among(count)) > count:
        needed = bisect.bisect(range(2**62), False, key=lambda n: rank_among(n) <= n)
        promise = "on average" if guarantee is None else f"with probability {guarantee:.6g}"
        promise += f" in examples of {example_size:,}" * (example_size > 1)
        raise ValueError(
            f"expected at least {needed} scores to keep {keep} {promise}, got {count}: "
            f"pass more, lower keep, or use {option('method', 'quantile')}"
        )
    return rank


def _rank(keep: float, guarantee: float | None, example_size: int, count: int) -> int:
    """The least rank that will do, or one above `count` if none does."""
    if guarantee is None:
        return max(1, count_of(keep, count + example_size))
    from scipy.special import betaincc

    # The share of new scores below the k-th smallest of n follows Beta(k, n + 1 - k).
    ranks = range(1, count + 1)
    return 1 + bisect.bisect_left(ranks, guarantee, key=lambda k: betaincc(k, count + 1 - k, keep))
