"""Numbers as a float64 and the residue that rounding took from it, good to about 1e-21.

Members that agree to 1e-9 need that: in plain float64 their mean, or the logarithms of their
probabilities, would keep only seven digits of the differences between them.
"""

import decimal
import functools
from typing import TypeAlias

import numpy as np

from bregma._boundary.native import Array

Pair: TypeAlias = tuple[Array, Array]


def two_sum(a: Array, b: Array) -> Pair:
    """`a + b`, and exactly its rounding error (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def blend(first: Pair, second: Pair, share: float, rough: Array) -> Pair:
    """`first + share * (second - first)`, or `rough` where that is not finite."""
    low, other_low = (0.0 if residue is None else residue for _, residue in (first, second))
    gap, gap_low = two_sum(second[0], -first[0])
    head, share_head = _upper_half(gap), _upper_half(share)  # their product is exact
    high, error = two_sum(first[0], head * share_head)
    rest = head * (share - share_head) + ((gap - head) + (gap_low + (other_low - low))) * share
    return _finite_or(two_sum(high, error + low + rest), rough)


def log(values: Array, extra: Array) -> Pair:
    """`log(values) + extra`, for a tiny `extra`.

    A value is `2ⁿ · c · f · (1 + t)`, with `c` a multiple of 2⁻⁸ and `f` one of 2⁻¹⁶. Their
    logarithms come from tables, and `|t| < 2⁻¹⁶` makes the rounding of `log1p(t)` negligible.
    """
    ordinary = (values > 0) & (values < np.inf)
    mantissa, exponent = np.frexp(np.where(ordinary, values, 1))
    coarse = np.rint(mantissa * 2**8)
    fine = np.rint(mantissa / coarse * 2**24)
    near = coarse * fine / 2**24
    high, low = (
        exponent * -table[0]
        + table[coarse.astype(np.int64) - 128]
        + table[fine.astype(np.int64) - (2**16 - 256) + 129]
        for table in np.asarray(_log_tables(), like=values)
    )
    low += extra + np.log1p((mantissa - near) / near)
    return _finite_or(two_sum(high, np.where(ordinary, low, np.nan)), np.log(values))


@functools.cache
def _log_tables() -> np.ndarray:
    """The logarithms of each `c`, from 1/2 up, then of each `f`, in two rows to be added.

    The first row is in multiples of 2⁻⁴⁰, so that its sums are exact.
    """
    context = decimal.Context(prec=30)
    points = [*(np.arange(128, 257) / 2**8), *(1 + np.arange(-256, 257) / 2**16)]
    logs = [context.ln(decimal.Decimal(point)) for point in points]
    highs = [round(float(exact) * 2**40) / 2**40 for exact in logs]
    lows = [context.subtract(a, decimal.Decimal(b)) for a, b in zip(logs, highs, strict=True)]
    return np.array([highs, lows], np.float64)


def _upper_half(value: Array) -> Array:
    """`value` rounded to 26 bits (Veltkamp)."""
    scaled = value * (2.0**27 + 1)
    return scaled - (scaled - value)


def _finite_or(pair: Pair, rough: Array) -> Pair:
    high, low = pair
    finite = np.isfinite(low)
    return pair if finite.all() else (np.where(finite, high, rough), np.where(finite, low, 0))
