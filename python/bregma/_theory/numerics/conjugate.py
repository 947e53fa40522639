"""The distribution q that maximises `<s, q> - G(q)`, for a convex G with a known gradient."""

import numpy as np

from bregma._boundary.native import Array

from .remainders import Map, inner
from .solvers import backtrack

_MOST_CLASSES = 1024
_AIM, _ACCEPTED = 1e-14, 1e-9  # of the duality gap, relative to the size of the scores
_HESSIANS = 1 << 21  # values held at a time


def maximise(value: Map, gradient: Map, s: Array, guesses: list[Array]) -> Array:
    """q for each row of `s`, where `-inf` rules a class out. A guess that is optimal is kept."""
    best = np.full_like(s, np.nan)
    todo = (s > -np.inf).any(axis=-1)
    size = np.where(np.isfinite(s), np.abs(s), 0.0).max(axis=-1)
    size = np.where(size > 0, size, 1.0)
    for guess in guesses:
        solved = todo & (_gap(gradient, s, guess) <= _AIM * size)
        best[solved], todo = guess[solved], todo & ~solved
    rows, classes = np.flatnonzero(todo), s.shape[-1]
    if len(rows) and classes > _MOST_CLASSES:
        raise ValueError(
            f"the centre of this scoring rule takes a numerical search, which handles up to "
            f"{_MOST_CLASSES:,} classes; got {classes:,}: merge rare classes, or use a named rule"
        )
    step = max(1, _HESSIANS // classes**2)
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        best[part] = _interior_point(value, gradient, s[part], guesses[0][part], size[part, None])
    return best


def _gap(gradient: Map, s: Array, q: Array) -> Array:
    """An upper bound on how far the objective at q is from its maximum."""
    slope = np.where(s > -np.inf, gradient(q) - s, np.inf)
    return inner(slope, q, 1) - slope.min(axis=-1)


def _interior_point(value: Map, gradient: Map, s: Array, q: Array, size: Array) -> Array:
    """Primal-dual Newton steps. The optimum may lie on the boundary, or very near it."""
    free = s > -np.inf
    count = free.sum(axis=-1, keepdims=True)
    q = np.where(free, q + 0.01 / count, 0.0)
    q /= q.sum(axis=-1, keepdims=True)
    dual = np.where(free, 0.01 * size / (count * q), 0.0)
    result, rows = q.copy(), np.arange(len(q), like=q)
    for _ in range(200):
        slack = (q * dual).sum(axis=-1, keepdims=True)
        barrier = np.maximum(slack, _AIM * size) / (10 * count[rows])
        pull = np.where(free, barrier / q, 0.0)
        slope = np.where(free, gradient(q) - s, 0.0)
        slope = np.where(free, slope - (slope * q).sum(axis=-1, keepdims=True), 0.0)
        step = _newton_step(gradient, q, dual, pull - slope, free)
        dual_step = np.where(free, pull - dual - dual * step / q, 0.0)

        def objective(q: Array, s: Array = s, barrier: Array = barrier) -> Array:
            return value(q) - inner(s, q, 1) - inner(barrier * (s > -np.inf), np.log(q), 1)

        allowed = objective(q) + 10 * _AIM * size[:, 0]
        q = backtrack(objective, q, _room(q, step) * step, allowed)[0]
        dual = dual + _room(dual, dual_step) * dual_step
        q /= q.sum(axis=-1, keepdims=True)
        result[rows], gap = q, _gap(gradient, s, q) / size[:, 0]
        at_floor = (q * dual).sum(axis=-1) <= _AIM * size[:, 0]
        going = ~((gap <= _AIM) | (at_floor & (gap <= 100 * _AIM)))
        if not going.any():
            return result
        rows, q, dual, s, size, free = (a[going] for a in (rows, q, dual, s, size, free))
    if not (gap <= _ACCEPTED).all():
        raise ValueError(
            "the search for the centre did not converge: check that the negative entropy is "
            "strictly convex, and that the subgradient is its derivative"
        )
    return result


def _newton_step(gradient: Map, q: Array, dual: Array, force: Array, free: Array) -> Array:
    """Solve `(H + dual/q) step + ν = force` with `Σ step = 0`, in units of √q."""
    n, classes = q.shape
    identity = np.asarray(np.eye(classes), like=q)
    # Row j of `moved` is q with a little more of class j, so it stays a distribution.
    nudge = 1e-5 * q[:, :, None]
    moved = (q[:, None, :] + nudge * identity) / (1 + nudge)
    hessian = ((gradient(moved) - gradient(q)[:, None, :]) / nudge).swapaxes(1, 2)
    hessian = np.where(free[:, None, :] & free[:, :, None], hessian, 0.0)
    root = np.sqrt(q)
    system = np.zeros((n, classes + 1, classes + 1), like=q)
    system[:, :-1, :-1] = hessian * root[:, :, None] * root[:, None, :]
    system[:, :-1, :-1] += identity * np.where(free, dual, 1.0)[:, None, :]
    system[:, :-1, -1] = system[:, -1, :-1] = root
    right = np.concatenate([force * root, np.zeros((n, 1), like=q)], axis=-1)
    return root * np.linalg.solve(system, right[..., None])[:, :-1, 0]


def _room(x: Array, step: Array) -> Array:
    """The longest part of a step, up to all of it, that leaves `x` positive."""
    return np.minimum(np.where(step < 0, -0.995 * x / step, 1.0).min(axis=-1, keepdims=True), 1.0)
