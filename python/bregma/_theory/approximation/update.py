"""The least change to a prior that meets new constraints."""

from typing import Any

import numpy as np
from scipy import special

from bregma._boundary.distributions import is_distribution
from bregma._boundary.native import Array
from bregma._support.arithmetic import standard_arithmetic
from bregma._support.compiling import untraced
from bregma._theory.beliefs.base import as_floats
from bregma._theory.beliefs.mixture import as_distribution
from bregma._theory.beliefs.points import Discrete, Grid, trapezoid_weights
from bregma._theory.numerics.solvers import minimise, solve_symmetric
from bregma._theory.numerics.sums import aligned

_MOST_VALUES = 1 << 24
_TOLERANCE = 1e-13  # of a constraint, relative to the range of its statistic


@untraced
def update_belief(prior: Any, statistic: Any, expected: Array) -> Discrete | Grid:
    """The q with the least KL(q‖prior) under which `statistic` has the mean `expected`.

    This is the principle of maximum entropy, and the one place where the new distribution comes
    first in KL. The answer is `prior(x) exp(<λ, statistic(x)>)`, normalised.

    Args:
        prior: A `beliefs.Discrete`, a `beliefs.Grid`, an array of probabilities, or a SciPy
            distribution on finitely many values.
        statistic: A function of the prior's n points, or its values `(n,)`. For m constraints, a
            list of those, or values `(n, m)`.
        expected: The mean of each statistic. Leading axes are a batch, as the prior's are.

    Returns:
        A belief of the prior's kind, with `.probs` or `.density`.

    Raises:
        ValueError: If no distribution on the prior's support meets the constraints.

    Examples:
        >>> import bregma as bg
        >>> die = bg.beliefs.Discrete([1 / 6] * 6)
        >>> bg.update_belief(die, [1, 2, 3, 4, 5, 6], 4.5).probs.round(4)
        array([0.0544, 0.0788, 0.1142, 0.1654, 0.2398, 0.3475])
    """
    table = as_distribution(prior) if is_distribution(prior) else Discrete(prior)
    if table.atomic and not isinstance(table, Discrete):
        low, high = np.min(table.support.low), np.max(table.support.high)
        if table.support.discrete and high - low < _MOST_VALUES:
            points = np.arange(low, high + 1)
            with standard_arithmetic():
                masses = np.exp(table.log_density(aligned(points, table.batch)))
            table = Discrete(np.moveaxis(masses, 0, -1), points)
    if not isinstance(table, Discrete | Grid):
        raise TypeError(
            f"expected a discrete or gridded prior, got {type(prior).__name__}: tabulate it with "
            "beliefs.Grid(points, density) or beliefs.Discrete(probs)"
        )
    values, target = _tabulate(statistic, table.points), as_floats(expected, "expected")
    if values.ndim == 1 or not target.ndim:
        values, target = values.reshape(len(values), -1), target[..., None]
    if target.shape[-1] != values.shape[1] or not np.isfinite(target).all():
        count = values.shape[1]
        raise ValueError(f"expected {count} finite means, one per statistic, got {expected!r}")
    with standard_arithmetic():
        masses = _tilt(table.masses, values, target)
    if isinstance(table, Grid):
        return Grid(table.points, masses / trapezoid_weights(table.points))
    return Discrete(masses, table.points)


def _tabulate(statistic: Any, points: np.ndarray) -> np.ndarray:
    """The statistics as `(n,)` or `(n, m)`."""
    with standard_arithmetic():
        given = statistic(points) if callable(statistic) else statistic
        listed = isinstance(given, list | tuple)
        if listed:
            given = [row(points) if callable(row) else row for row in given]
    values = as_floats(given, "statistic")
    if values.shape[1:] == (len(points),) and (listed or len(values) != len(points)):
        values = values.T
    if values.ndim not in (1, 2) or len(values) != len(points):
        raise ValueError(
            f"expected a statistic with one value for each of the prior's {len(points)} points, "
            f"got shape {values.shape}"
        )
    return values


def _tilt(prior: np.ndarray, values: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Minimise the dual, `log Σ prior exp(<λ, values - target>)`."""
    possible = prior.reshape(-1, len(values)).max(axis=0) > 0
    if not np.isfinite(values[possible]).all():
        raise ValueError("expected a statistic that is finite wherever the prior has mass")
    low, high = values[possible].min(axis=0), values[possible].max(axis=0)
    middle, span = low / 2 + high / 2, np.where(high > low, high - low, np.abs(high) + 1)
    slack = _TOLERANCE + 8 * np.spacing(np.abs(middle)) / span
    basis = np.where(possible[:, None], (values - middle) / span, 0.0)
    goal = (target - middle) / span
    # Statistics such as x and x² far from 0 are nearly the same column until made orthogonal.
    _, lengths, axes = np.linalg.svd(basis[possible] - basis[possible].mean(0), full_matrices=False)
    kept = lengths > 1e-13 * np.sqrt(possible.sum())
    turn = axes[kept].T / lengths[kept]
    offsets = (basis - goal[..., None, :]) @ turn
    log_prior = np.log(prior)

    def exponent(weights: np.ndarray) -> np.ndarray:
        return log_prior + (offsets @ weights[..., None])[..., 0]

    def newton(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        q = special.softmax(exponent(weights), axis=-1)
        gap = (q[..., None, :] @ offsets)[..., 0, :]
        centred = offsets - gap[..., None, :]
        step = -solve_symmetric(centred.mT @ (q[..., None] * centred), gap)
        # Where q has all but collapsed the curvature says nothing, so go downhill instead.
        step = np.where((step * gap).sum(-1, keepdims=True) < 0, step, -gap * 1e100)
        change = (offsets @ step[..., None])[..., 0]
        gain = np.max(np.where(prior > 0, change + np.log(q + 1e-300), -np.inf), -1, keepdims=True)
        reach = np.abs(change).max(axis=-1, keepdims=True)
        step = step * np.where(gain > 50, np.minimum(1, 500 / reach), 1.0)
        return step, (np.abs(q @ basis - goal) <= slack).all(axis=-1)

    batch = np.broadcast_shapes(prior.shape[:-1], target.shape[:-1])
    weights = np.zeros((*batch, kept.sum()))
    if ((goal >= (low - middle) / span - slack) & (goal <= (high - middle) / span + slack)).all():
        weights, _ = minimise(lambda w: special.logsumexp(exponent(w), axis=-1), newton, weights)
    masses = special.softmax(exponent(weights), axis=-1)
    met = (np.abs(masses @ basis - goal) <= 100 * slack).all(axis=-1)
    if not met.all():
        wanted = np.broadcast_to(target, (*batch, len(low)))[~met][0]
        ranges = ", ".join(f"{a:g} to {b:g}" for a, b in zip(low, high, strict=True))
        raise ValueError(
            f"no distribution on the prior's support has the means {wanted.tolist()}: there the "
            f"statistics range over {ranges}, and the means must also be possible together"
        )
    return masses
