"""Bisection and Newton's method, each for a whole batch of problems at once.

SciPy's root finders need a continuous function and a tolerance. These callers have a yes-or-no
test, or need the last digit, or run on a GPU.
"""

from collections.abc import Callable

import numpy as np

from bregma._boundary.native import Array

from .remainders import Map

_ITERATIONS = 200
_HALVINGS = 60
_OBJECTIVE_NOISE = 1e-12  # near the optimum, an objective changes by less than its rounding error
_LAST_DIGITS = 1e-15
_SINGULAR = 1e-13  # the share of the largest eigenvalue below which one counts as 0
_SIGN = np.int64(-(2**63))


def boundary(holds: Map, inside: Array, outside: Array) -> tuple[Array, Array]:
    """Two neighbouring floats between `inside` and `outside`, where a test stops holding.

    Floats are ordered as their bits are, so 64 halvings reach the last digit from any interval.
    """

    def flipped(bits: Array) -> Array:
        return np.where(bits < 0, _SIGN - bits, bits)

    ends = (inside + np.zeros_like(inside), outside + np.zeros_like(inside))
    first, second = (flipped(end.view(np.int64)) for end in ends)
    for _ in range(64):
        middle = (first >> 1) + (second >> 1) + (first & second & 1)
        held = holds(flipped(middle).view(np.float64))
        first, second = np.where(held, middle, first), np.where(held, second, middle)
    return flipped(first).view(np.float64), flipped(second).view(np.float64)


def root_from_above(newton_step: Map, start: Array, scale: float = 0) -> Array:
    """The root of a rising, convex function. From a `start` above it, no step overshoots.

    `newton_step` is the function over its slope. Digits far below `scale` are not sought.
    """
    x = start
    for _ in range(_ITERATIONS):
        step = newton_step(x)
        step = np.where((step > _LAST_DIGITS * (scale + np.abs(x))) & (step < np.inf), step, 0.0)
        if not step.any():
            break
        x = x - step
    return x


def backtrack(value: Map, x: Array, step: Array, allowed: Array) -> tuple[Array, Array]:
    """`x + step`, with each step halved until the value is `allowed`; and where one was taken."""
    taken = np.zeros_like(allowed, bool)
    for _ in range(_HALVINGS):
        trial = np.where(taken[..., None], x, x + step)
        reached = value(trial)
        fits = np.isfinite(reached) & (reached <= allowed)
        x, taken, step = np.where(fits[..., None], trial, x), taken | fits, step / 2
        if taken.all():
            break
    return x, taken


def minimise(
    value: Map, newton: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The minimisers `(*batch, size)`, and which of them converged.

    Args:
        value: The objective `(*batch,)`, not finite outside its domain.
        newton: The step from each point, and whether the point is already a solution.
        start: Points inside the domain.
    """
    x = start
    for _ in range(_ITERATIONS):
        step, done = newton(x)
        if done.all():
            break
        current = value(x)
        allowed = current + _OBJECTIVE_NOISE * (1 + np.abs(current))
        x, taken = backtrack(value, x, np.where(done[..., None], 0.0, step), allowed)
        if (done | ~taken).all():
            break
    return x, done


def solve_symmetric(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """`matrix⁺ vector` for semi-definite matrices, whatever the units of the coordinates."""
    diagonal = np.einsum("...ii->...i", matrix)
    scale = np.where(diagonal > 1e-300, 1 / np.sqrt(np.abs(diagonal) + 1e-300), 0.0)
    balanced = np.nan_to_num(matrix * scale[..., None] * scale[..., None, :], posinf=0, neginf=0)
    inverse = np.linalg.pinv(balanced, rcond=_SINGULAR, hermitian=True)
    return scale * np.einsum("...ij,...j->...i", inverse, scale * vector)
