"""A local minimum of KL(q‖belief), by Newton's method in a trust region.

With t = T - E[T] and l = log q - log belief - KL, the gradient in the natural parameters is
E[t l] and the Hessian E[t tᵀ (1 + l)]. One quadrature under q gives both.
"""

from typing import NamedTuple

import numpy as np

from bregma._theory.beliefs.base import Belief
from bregma._theory.beliefs.member import FamilyMember, member_of
from bregma._theory.beliefs.samples import Samples
from bregma._theory.families.base import Family, Params
from bregma._theory.families.discrete import Bernoulli, Categorical
from bregma._theory.families.multivariate_normal import MultivariateNormal

_ITERATIONS = 300
# Lengths of steps, in coordinates where the Fisher information is 1.
_CONVERGED, _LAST_STEP, _SADDLE_STEP, _LEAST_RADIUS = 1e-8, 1e-5, 1e-3, 1e-9
_FLAT = 1e-6  # the least curvature that is trusted
_ROUNDING = 1e-12  # of the loss, and of an eigenvalue of the Fisher information


class _Point(NamedTuple):
    """A member, and the loss around it in coordinates where its Fisher information is 1."""

    params: Params
    loss: float
    theta: np.ndarray
    """Its natural parameters with the location, if it has one, moved to 0."""
    basis: np.ndarray
    """Columns of natural parameters, along the Hessian's eigenvectors."""
    slope: np.ndarray
    curvature: np.ndarray


def descend(belief: Belief, family: Family, start: Params) -> Params:
    """The usual parameters of the local optimum that `start` leads to."""
    if isinstance(belief, Samples):
        raise ValueError(
            "the reverse divergence needs the belief's density, and samples have none: use "
            'direction="forward"'
        )
    exact = _closed_form(belief, family)
    if exact is not None:
        return exact
    point, radius = _measure(_first_member(belief, family, start), belief), 1.0
    if point is None:
        raise ValueError(
            "KL(start‖belief) is infinite, since the start has mass where the belief has none or "
            "too little: start nearer the belief's mass, or choose a family with lighter tails"
        )
    for _ in range(_ITERATIONS):
        # Far from the optimum the Hessian misleads, and the natural gradient does not.
        near = np.linalg.norm(point.slope) < 1
        step = -point.slope / (np.maximum(np.abs(point.curvature), _FLAT) if near else 1.0)
        if point.curvature[0] < -_FLAT and np.linalg.norm(step) < _SADDLE_STEP:  # leave a saddle
            step[0] = np.copysign(0.1, step[0])
        length = float(np.linalg.norm(step))
        if length < _CONVERGED:
            return point.params
        params = _moved(point, family, step * min(1.0, radius / length))
        if params is not None and length < _LAST_STEP:  # the next step would be length²
            return params
        trial = params and _measure(member_of(family, params, belief.event), belief)
        if trial and trial.loss <= point.loss + _ROUNDING * (1 + abs(point.loss)):
            point, radius = trial, 2 * radius if length > radius else radius
            continue
        radius = min(radius, length) / 4
        if radius < _LEAST_RADIUS:
            break
        # What is left to gain is below the error of quadrature in several dimensions.
        if length < (1e-2 if belief.event else 1e-4) and radius < length / 50:
            return point.params
    raise ValueError(
        f"the reverse search did not converge; it stopped at {point.params} with KL "
        f"{point.loss:.6g}: try another start"
    )


def _closed_form(belief: Belief, family: Family) -> Params | None:
    """Where the family holds the belief, or factorises a normal one."""
    holds = isinstance(family, Categorical | Bernoulli) and not belief.misfit(family)
    if holds or belief.params_in(family):
        return belief.nearest_in(family)
    params = belief.params_in(MultivariateNormal())
    if params is not None and family == MultivariateNormal("diagonal"):
        precision = np.einsum("...ii->...i", np.linalg.inv(params["covariance"]))
        return {"mean": np.array(params["mean"]), "variance": 1 / precision}
    return None


def _first_member(belief: Belief, family: Family, start: Params) -> FamilyMember:
    member = member_of(family, start, belief.event)
    size = member.theta.shape[-1] if family.parameter_ndim else 1
    if belief.batch or member.batch:
        raise ValueError(
            f"the reverse search takes one belief and one start, got batches of shape "
            f"{belief.batch} and {member.batch}: search for one at a time"
        )
    event = family.event_shape(size)
    if belief.kind != member.kind or (event is not None and event != belief.event):
        raise ValueError(f"the belief is {belief.kind}, and the start in {family!r} is not")
    own = belief.support
    if own.low > family.support.low or own.high < family.support.high:
        raise ValueError(
            f"KL(q‖belief) is infinite for every member of {family!r}, which takes "
            f"{family.support}, while the belief takes only {own}: choose a family with no wider "
            "support"
        )
    return member


def _measure(member: FamilyMember, belief: Belief) -> _Point | None:
    """None where the loss is infinite."""
    family, params = member.family, member.params
    origin = params[family.location] if family.location else 0.0
    centred = params | {family.location: 0 * origin} if family.location else params
    theta = family.natural(**centred)
    expected = np.atleast_1d(family.gradient(theta))
    size = len(expected)

    def products(x: np.ndarray) -> np.ndarray:
        t = np.reshape(family.statistic(x - origin), (len(x), size)) - expected
        t = np.concatenate([np.ones((len(x), 1)), t], axis=1)
        square = t[:, :, None] * t[:, None, :]
        ratio = member.log_density(x) - belief.log_density(x)
        return np.stack([square, square * ratio[:, None, None]], axis=1)

    plain, scored = member.average(products, (), belief)
    if not np.isfinite(scored).all():
        return None
    loss = float(scored[0, 0])
    scored = scored - loss * plain
    fisher = plain[1:, 1:]
    scale = 1 / np.sqrt(np.diag(fisher))
    variances, axes = np.linalg.eigh(fisher * scale * scale[:, None])
    free = variances > _ROUNDING  # a full covariance repeats its entries
    whiten = scale[:, None] * axes[:, free] / np.sqrt(variances[free])
    curvature, turn = np.linalg.eigh(whiten.T @ (fisher + scored[1:, 1:]) @ whiten)
    basis = whiten @ turn
    return _Point(params, loss, theta, basis, basis.T @ scored[0, 1:], curvature)


def _moved(point: _Point, family: Family, step: np.ndarray) -> Params | None:
    theta = point.theta + (point.basis @ step).reshape(np.shape(point.theta))
    if not np.all(family.in_domain(theta)):
        return None
    params = family.params(theta)
    if family.location:
        params[family.location] = params[family.location] + point.params[family.location]
    return params
