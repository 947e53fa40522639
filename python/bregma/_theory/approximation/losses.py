"""KL divergence and cross entropy between beliefs: closed forms first, else quadrature."""

from typing import Any

import numpy as np

from bregma._backends.dispatch import reduce
from bregma._boundary.ensemble import pair
from bregma._boundary.native import plain
from bregma._support.arithmetic import standard_arithmetic
from bregma._support.shapes import Shape
from bregma._theory.beliefs.base import Belief
from bregma._theory.beliefs.mixture import as_distribution, common_batch
from bregma._theory.beliefs.points import Discrete
from bregma._theory.beliefs.samples import Samples
from bregma._theory.families.base import Family, Params
from bregma._theory.families.multivariate_normal import MultivariateNormal
from bregma._theory.families.normal import Normal
from bregma._theory.families.positive import Exponential
from bregma._theory.numerics.solvers import boundary
from bregma._theory.numerics.sums import LogRatio, aligned

_FAR, _OVERFLOW = 1e100, 1e300
_NEGATIVE_BY_ROUNDING = 1e-2  # above the error of the coarsest rule, that for many dimensions


def divergence(p: Any, q: Any) -> Any:
    """KL(p‖q) for two `scipy.stats` distributions or belief objects, whose batches broadcast."""
    with standard_arithmetic():
        return plain(np.asarray(kl(as_distribution(p), as_distribution(q))))


def kl(p: Belief, q: Belief) -> np.ndarray:
    batch = common_batch(p, q)
    if isinstance(p, Samples):
        return np.maximum(cross_entropy(p, q) - p.entropy(), 0.0)
    if p.kind != q.kind:
        raise ValueError(f"expected two distributions of the same kind, got {p.kind} and {q.kind}")
    exact = _closed_form(p, q)
    if exact is not None:
        return exact
    escapes = _escapes(p, q, batch) | _outgrows(p, q, batch)
    if np.all(escapes):
        return np.full(batch, np.inf)
    log_ratio = LogRatio(p.log_density, q.confirmed_log_density)
    result = _confirmed(np.where(escapes, np.inf, p.average(log_ratio, batch, q)))
    if (result < -_NEGATIVE_BY_ROUNDING).any():
        raise ValueError(
            f"the divergence comes out as {result.min():.3g}, so the second density's integral is "
            "above 1: normalise it, or pass its logarithm as a beliefs.LogDensity"
        )
    return np.maximum(result, 0.0)


def cross_entropy(p: Belief, q: Belief) -> np.ndarray:
    """The mean of -log q under p."""
    if not isinstance(p, Samples):
        return p.entropy() + kl(p, q)
    if p.event != q.event:
        raise ValueError(f"expected a distribution of outcomes of shape {p.event}, got {q.kind}")
    return _confirmed(-p.average(q.confirmed_log_density, common_batch(p, q), None))


def _escapes(p: Belief, q: Belief, batch: Shape) -> Any:
    """Where p has mass, however little, just beyond an end of q or in a gap between its parts."""
    ends = np.stack([np.broadcast_to(end, batch) for part in q.parts for end in part.ends])
    sides = aligned(np.resize([-1.0, 1.0], len(ends)), batch)
    x = ends + sides * (1 if p.atomic else 4 * np.spacing(np.abs(ends)))  # past any rounding
    possible = (x >= p.ends[0]) & (x <= p.ends[1]) & np.isfinite(x)
    if p.event or not possible.any():
        return np.zeros(batch, bool)
    x = np.where(possible, x, np.clip(0.0, *p.ends))
    ruled_out = possible & (q.confirmed_log_density(x, possible) == -np.inf)
    heights = np.where(ruled_out, p.confirmed_log_density(x, ruled_out), -np.inf)
    escapes = (heights > -np.inf).any(axis=0)
    _confirmed(np.where(escapes, 0.0, heights))
    return escapes


def _outgrows(p: Belief, q: Belief, batch: Shape) -> Any:
    """Where log q overflows in a long tail of p, before p log q has begun to fall."""
    if p.atomic or p.event or q.memberships:
        return False
    far = np.broadcast_to(aligned(np.array([-_FAR, _FAR]), batch), (2, *batch))
    overflows = (p.log_density(far) > -(_FAR**1.5)) & ~(q.log_density(far) > -_OVERFLOW)
    if not overflows.any():
        return False
    edge = boundary(lambda x: q.log_density(x) > -_OVERFLOW, q.middle + 0 * far, far)[0]
    x = np.concatenate([edge, (edge + q.middle) / 2])
    terms = p.log_density(x) + np.log(-q.log_density(x))
    rising = terms[:2] > terms[2:] - 1e-9
    return (overflows & rising & (q.log_density(edge) < -_OVERFLOW / 2)).any(axis=0)


def _confirmed(result: np.ndarray) -> np.ndarray:
    if np.isnan(result).any():
        raise ValueError(
            "the divergence cannot be confirmed, because a density rounds to 0, overflows or is "
            "NaN where the other has mass: write its logarithm directly, as a beliefs.LogDensity "
            "or the _logpmf of a scipy.stats.rv_discrete, or give the first a narrower support"
        )
    return result


def between_members(family: Family, first: Params, second: Params) -> np.ndarray:
    """KL between two members, measured from the first one's location to keep its digits."""
    if family.location:
        origin, name = first[family.location], family.location
        first, second = ({**p, name: p[name] - origin} for p in (first, second))
    return family.divergence(family.natural(**first), family.natural(**second))


def _closed_form(p: Belief, q: Belief) -> np.ndarray | None:
    if isinstance(p, Discrete) and isinstance(q, Discrete):
        if len(p.points) > 1 and np.array_equal(p.points, q.points):
            return reduce(pair(p.probs, q.probs, input="probs"), ["kl_divergence"])[0]
        return None
    for family, params in q.memberships:
        own = p.params_in(family)
        if own is not None:
            return between_members(family, own, params)
    if not (p.memberships and q.memberships):
        return None
    family, params = q.memberships[0]
    by_moments = family in (Normal(), Exponential()) or type(family) is MultivariateNormal
    if not (by_moments and p.memberships[0].family.built_in) or p.misfit(family):
        return None
    # By way of the member with p's moments, whose cross entropy is its own entropy.
    nearest = family.fit(p)
    lost = family.entropy(family.natural(**nearest)) - p.entropy()
    return np.maximum(lost, 0.0) + between_members(family, nearest, params)
