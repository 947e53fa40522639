"""Newton's method for a batch of convex problems."""

from collections.abc import Callable

import numpy as np

_ITERATIONS = 200
_HALVINGS = 60


def minimise(
    value: Callable[[np.ndarray], np.ndarray],
    newton: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    start: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The minimisers `(*batch, size)`, and which of them converged.

    Args:
        value: The objective `(*batch,)`, not finite outside its domain.
        newton: The step from each point, and whether the point is already a solution.
        start: Points inside the domain.
    """
    x, current = start, value(start)
    for _ in range(_ITERATIONS):
        step, done = newton(x)
        if done.all():
            break
        # Near the optimum the objective changes by less than its rounding error.
        allowed = current + 1e-12 * (1 + np.abs(current))
        waiting = ~done
        for _ in range(_HALVINGS):
            trial = np.where(waiting[..., None], x + step, x)
            reached = value(trial)
            taken = waiting & np.isfinite(reached) & (reached <= allowed)
            x, current = np.where(taken[..., None], trial, x), np.where(taken, reached, current)
            waiting, step = waiting & ~taken, step / 2
            if not waiting.any():
                break
        if (waiting | done).all():
            break
    return x, done


def solve_symmetric(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """`matrix⁺ vector` for semi-definite matrices, whatever the units of the coordinates."""
    diagonal = np.einsum("...ii->...i", matrix)
    scale = np.where(diagonal > 1e-300, 1 / np.sqrt(np.abs(diagonal) + 1e-300), 0.0)
    balanced = np.nan_to_num(matrix * scale[..., None] * scale[..., None, :], posinf=0, neginf=0)
    inverse = np.linalg.pinv(balanced, rcond=1e-13, hermitian=True)
    return scale * np.einsum("...ij,...j->...i", inverse, scale * vector)
