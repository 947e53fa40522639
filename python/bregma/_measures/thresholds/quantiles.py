"""Exact quantiles, by selection."""

from typing import Literal

import numpy as np

from bregma._backends.dispatch import count_nan, order_statistics
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, to_numpy
from bregma._boundary.scores import Reject, read_scores
from bregma._support.arithmetic import standard_arithmetic
from bregma._support.compiling import untraced


@untraced
def quantile(
    scores: Array, q: Array, *, nan_policy: Literal["raise", "omit", "propagate"] = "raise"
) -> Array:
    """The exact `q`-quantile of all of `scores`: NumPy's `linear` method, in float64.

    With the scores sorted, this interpolates at position `q * (n - 1)`. Between a finite score and
    an infinite one it is the infinite one, and between `-inf` and `inf` the nearer.

    Args:
        scores: Any shape. They are neither sorted nor copied, and Dask's are not gathered.
        q: A share from 0 to 1, or an array of them.
        nan_policy: Whether NaN scores are an error, are left out, or make the result NaN.

    Returns:
        A NumPy float64, or an array of them of the shape of `q`.

    Examples:
        >>> import bregma as bg
        >>> bg.quantile([0, 1, 2, 7, float("inf")], [0.125, 0.75, 0.8])
        array([0.5, 7. , inf])
    """
    if nan_policy not in ("raise", "omit", "propagate"):
        raise ValueError(f'expected nan_policy="raise", "omit" or "propagate", got {nan_policy!r}')
    wanted = shares(q, "q")
    values = read_scores(scores).data
    count = values.size - (count_nan(values) if nan_policy == "omit" else 0)
    result, has_nan = at_positions(values, wanted * (count - 1), count)
    if has_nan and nan_policy == "raise":
        check_numbers(values, "scores", ', or pass nan_policy="omit"')
    return (np.full_like(result, np.nan) if has_nan else result)[()]


def check_numbers(values: Array, name: str, other_cure: str = "") -> None:
    """Raise if there is nothing to rank, or a NaN, which has no rank."""
    if not values.size:
        raise ValueError(f"expected at least one value in {name}, got none")
    if count := count_nan(values):
        cure = f"repair or drop those instances{other_cure}"
        raise ValueError(f"expected {name} without NaN, got {count:,} NaN: {cure}")


def shares(q: Array, name: str) -> np.ndarray:
    """`q` checked, as float64 on the host."""
    values = to_numpy(unwrap(q, name).values()).astype(np.float64)
    outside = values[~((values >= 0) & (values <= 1))]
    if outside.size:
        raise ValueError(f"expected {name} from 0 to 1, got {outside[0]}: for 90%, write 0.9")
    return values


def share_below(keep: Array, reject: Reject) -> Array:
    """The quantile that keeps the share `keep`. Rounding makes `1 - 0.9` the 0.1 that was meant."""
    return keep if reject == "high" else np.round(1 - keep, 15)


def at_positions(values: Array, positions: np.ndarray, count: int) -> tuple[np.ndarray, bool]:
    """Interpolate among the `count` smallest `values`, and say whether those include a NaN."""
    if not count:
        raise ValueError("expected at least one score that is not NaN, got none")
    below = np.floor(positions).astype(np.int64).ravel()
    above = np.ceil(positions).astype(np.int64).ravel()
    # NaN sorts last, so the last rank finds it without another pass.
    ranks, slots = np.unique(np.concatenate([below, above, [count - 1]]), return_inverse=True)
    found = order_statistics(values, ranks.tolist())
    low, high = found[slots[:-1]].reshape(2, len(below))
    result = _interpolate(low, high, np.ravel(positions)).reshape(np.shape(positions))
    return result, bool(np.isnan(found[-1]))


@standard_arithmetic()
def _interpolate(low: np.ndarray, high: np.ndarray, positions: np.ndarray) -> np.ndarray:
    t = positions % 1
    nearer = np.where(t < 0.5, low, high)
    gap = high - low
    ordinary = nearer + gap * np.where(t < 0.5, t, t - 1)
    extreme = low * (1 - t) + high * t
    # 0.07 * 100 is 7.000000000000001, and that excess must not pull in an infinite neighbour.
    on_a_score = np.minimum(t, 1 - t) <= 2 * np.spacing(positions)
    extreme = np.where(on_a_score | np.isnan(extreme), nearer, extreme)
    return np.where(np.isfinite(gap), ordinary, extreme)
