"""Points that bracket the mass of a density at every scale, for quadrature to start from."""

import math
import warnings

import numpy as np
from numpy.typing import ArrayLike

from bregma._support.shapes import Shape

from .solvers import boundary
from .sums import UNDERFLOW, Ends, Function, aligned

_MOST_PEAKS = 512
_OFFSETS = np.exp2(np.arange(-960.0, 300))
_NEGLIGIBLE = 45  # in nats, below the largest share of the mass
_LEVELS = np.array([1e-14, 1e-10, 1e-6, 1e-3, 0.05])  # of the quantiles in each tail
_HUGE = 1e300
_PEAK_FALL = 0.25  # in nats: the points around a peak start where the density has fallen this far
_JUMP, _JUMP_STEEPNESS = 1e-6, 8  # the least rise of a jump, and its slope over its neighbours'


def from_quantiles(lower: Function, upper: Function, batch: Shape) -> np.ndarray:
    """Breakpoints from the inverses of a distribution function and of its complement."""
    with warnings.catch_warnings(action="ignore"):  # rough quantiles will do
        sides = [lower(aligned(np.r_[0.5, _LEVELS], batch)), upper(aligned(_LEVELS, batch))]
    points = np.concatenate(sides)
    return distinct(np.where(np.abs(points) < 1e200, points, points[0]))


def search(
    log_density: Function, low: float, high: float, hints: ArrayLike = ()
) -> tuple[np.ndarray, Ends]:
    """Breakpoints for a density that is known only as a function, and where it starts and stops.

    A log-density points to its peaks from far away, so every local maximum of a wide scan is
    climbed. Around each, points at doubling distances are kept while they hold any mass.
    """

    def height(x: np.ndarray) -> np.ndarray:
        values = log_density(x.ravel()).reshape(x.shape)
        return np.where(values < np.inf, values, -np.inf)

    for fineness in (1, 40):
        x = _scan(low, high, hints, fineness)
        values = np.concatenate([height(part) for part in np.array_split(x, 8 * fineness)])
        if values.max() > -np.inf:
            break
    else:
        raise ValueError(
            f"found no point between {low:g} and {high:g} where the log-density is finite: pass "
            "modes= to say where its mass is, and compute the logarithm directly, not as log(pdf)"
        )
    held = np.flatnonzero(values > -np.inf)
    if held[0] > 0:
        low = float(_jumps(height, x[held[:1]], x[held[:1] - 1])[0])
    if held[-1] < len(x) - 1:
        high = float(_jumps(height, x[held[-1:]], x[held[-1:] + 1])[0])
    peaks, heights = _peaks(height, x, values)
    order = np.argsort(-heights)[:_MOST_PEAKS]
    order = order[heights[order] >= heights.max() + UNDERFLOW]
    surroundings = [_around(height, peaks[i], heights[i], low, high) for i in order]
    most = max(mass.max() for _, mass in surroundings)
    groups = []
    for points, mass in surroundings:
        holds = np.flatnonzero(mass >= most - _NEGLIGIBLE)
        if len(holds):
            groups.append(points[max(holds[0] - 1, 0) : holds[-1] + 2])
    breaks = np.clip(merged(groups, [peaks[order[0]]], ()), low, high)
    # Quadrature can overlook a jump that lies just beside one of its own cuts.
    rises = np.nan_to_num(np.abs(np.diff(values)))
    slopes = np.r_[0, rises / np.diff(x), 0]
    steep = slopes[1:-1] / _JUMP_STEEPNESS > np.maximum(slopes[:-2], slopes[2:])
    sudden = steep & (rises > _JUMP)
    sudden = np.flatnonzero(sudden & (x[1:] > breaks[0]) & (x[:-1] < breaks[-1]))[:_MOST_PEAKS]
    if len(sudden):
        breaks = distinct(np.r_[breaks, _jumps(height, x[sudden], x[sudden + 1])])
    return np.clip(breaks, low, high), (low, high)


def _peaks(height: Function, x: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The local maxima of a scan, each climbed to its top, and their heights."""
    rounded = np.round(values * 256)  # so that rounding noise on a level stretch makes no peaks
    starts = np.flatnonzero(np.r_[True, rounded[1:] != rounded[:-1], True])
    levels = np.r_[-np.inf, rounded[starts[:-1]], -np.inf]
    tops = np.flatnonzero((levels[1:-1] > levels[:-2]) & (levels[1:-1] > levels[2:]))
    first, after = starts[tops], starts[tops + 1]
    peaks, heights = climb(height, x[np.maximum(first - 1, 0)], x[np.minimum(after, len(x) - 1)])
    better = heights > values[first]
    return np.where(better, peaks, x[first]), np.where(better, heights, values[first])


def _jumps(height: Function, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Where the height jumps between each pair of points, by bisection."""
    at_first, at_second = (np.maximum(height(x), -_HUGE) for x in (first, second))

    def before(x: np.ndarray) -> np.ndarray:
        level = np.maximum(height(x), -_HUGE)
        return np.abs(level - at_first) <= np.abs(level - at_second)

    second = boundary(before, first, second)[1]
    return np.where(np.abs(second) < 1e-270, 0.0, second)


def climb(
    height: Function, low: np.ndarray, high: np.ndarray, precision: float = 1e-17
) -> tuple[np.ndarray, np.ndarray]:
    """The highest point of each interval `(n, *batch)`, and its height.

    Each round tries 17 points and zooms in 8 times, down to `precision` of the interval's length.
    """
    fractions = aligned(np.linspace(0, 1, 17), low.shape)
    for _ in range(math.ceil(-math.log(precision, 8))):
        x = np.minimum(low + (high - low) * fractions, high)
        values = height(x.reshape(-1, *low.shape[1:])).reshape(x.shape)
        top = values.max(axis=0)
        # The middle of a flat top, which rounding makes of every smooth peak.
        level = values == top
        best = ((level.argmax(axis=0) + 16 - level[::-1].argmax(axis=0)) // 2)[None]
        best = np.where(np.take_along_axis(level, best, 0), best, level.argmax(axis=0))
        around = np.clip(np.concatenate([best - 1, best, best + 1]), 0, 16)
        low, peak, high = np.take_along_axis(x, around, 0)
    return peak, top


def _scan(low: float, high: float, hints: ArrayLike, fineness: int) -> np.ndarray:
    """Distances from 0 and from each end in steps of 0.1% at ordinary sizes, and any hints."""
    exponents = np.r_[-280:-20:2.0, -20:60:0.02, np.arange(-3, 10, 5e-4 / fineness)]
    distances = 10.0**exponents
    parts = [hints, np.zeros(1)]
    for anchor in {0.0, *(end for end in (low, high) if np.isfinite(end))}:
        parts += [anchor - distances, anchor + distances]
    if np.isfinite(high - low):
        parts.append(np.linspace(low, high, 8192 * fineness + 1))
    x = np.concatenate(parts)
    return np.unique(x[(x > low) & (x < high)])


def _around(
    height: Function, peak: float, top: float, low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """Sorted points around a peak, and the log of the mass per doubling of distance at each."""
    sides = []
    for sign, end in ((-1, low), (1, high)):
        x = np.unique(peak + sign * _OFFSETS)[::sign]
        x = x[(x != peak) & (sign * x < sign * end)]
        values = height(x) if len(x) else x
        fallen = np.flatnonzero(values < top - _PEAK_FALL)
        start = max(fallen[0] - 1, 0) if len(fallen) else max(len(x) - 2, 0)
        sides.append((x[start:], (values + np.log(np.abs(x - peak)))[start:]))
    (left, left_mass), (right, right_mass) = sides
    return np.r_[left[::-1], peak, right], np.r_[left_mass[::-1], -np.inf, right_mass]


def merged(groups: list[np.ndarray], exact: list[np.ndarray], batch: Shape) -> np.ndarray:
    """One sorted set of breakpoints for several densities, without near repeats.

    Each point moves to a multiple of a power of two below the distance to its neighbours, so that
    the points of overlapping densities coincide. The finite `exact` points stay where they are.
    """
    snapped = []
    for group in (aligned(each, batch) for each in groups):
        gaps = np.diff(group, axis=0, prepend=-np.inf, append=np.inf)
        step = np.exp2(np.floor(np.log2(np.minimum(gaps[:-1], gaps[1:]))))
        moved = np.round(group / step) * step
        moved = np.where(np.isfinite(moved), moved, group)
        snapped.append(np.broadcast_to(moved, (len(group), *batch)))
    snapped += [np.where(np.isfinite(x), x, snapped[0][:1]) for x in exact if np.isfinite(x).any()]
    return distinct(np.concatenate(snapped))


def distinct(points: np.ndarray) -> np.ndarray:
    """Sorted along axis 0 without repeats. Shorter members of a batch repeat their last point."""
    points = np.sort(points, axis=0)
    repeat = np.diff(points, axis=0, prepend=-np.inf) == 0
    count = int(np.max((~repeat).sum(axis=0), initial=2))
    return np.sort(np.where(repeat, points[-1], points), axis=0)[:count]
