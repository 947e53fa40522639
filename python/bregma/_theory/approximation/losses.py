"""KL divergence and cross entropy between beliefs: closed forms first, else quadrature."""

from typing import Any

import numpy as np

from bregma._backends.dispatch import reduce
from bregma._boundary.ensemble import pair
from bregma._boundary.libraries import plain
from bregma._theory.beliefs.base import Belief
from bregma._theory.beliefs.member import Member
from bregma._theory.beliefs.mixture import as_distribution, common_batch
from bregma._theory.beliefs.points import Discrete
from bregma._theory.beliefs.samples import Samples
from bregma._theory.beliefs.scipy_stats import Frozen
from bregma._theory.families.base import Family, Params
from bregma._theory.families.multivariate_normal import MultivariateNormal
from bregma._theory.families.normal import Normal
from bregma._theory.families.positive import Exponential
from bregma._theory.numerics.sums import LogRatio


def divergence(p: Any, q: Any) -> Any:
    """KL(p‖q) for two `scipy.stats` distributions or belief objects, whose batches broadcast."""
    with np.errstate(all="ignore"):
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
    escapes = (p.ends[0] < q.support.low) | (p.ends[1] > q.support.high)
    if np.all(escapes):
        return np.full(batch, np.inf)

    log_ratio = LogRatio(p.log_density, q.log_density)
    result = np.where(escapes, np.inf, p.average(log_ratio, batch, q))
    if isinstance(q, Frozen) and q.underflows and (np.isinf(result) & ~escapes).any():
        raise ValueError(
            f"SciPy's density of {q.source.dist.name} rounds to 0 where the first distribution "
            "still has mass: pass its logarithm as a beliefs.LogDensity"
        )
    if np.isnan(result).any():
        raise ValueError("the divergence is undefined, because a density is NaN or infinite")
    return np.maximum(result, 0.0)


def cross_entropy(p: Belief, q: Belief) -> np.ndarray:
    """The mean of -log q under p."""
    if not isinstance(p, Samples):
        return p.entropy() + kl(p, q)
    if p.event != q.event:
        raise ValueError(f"expected a distribution of outcomes of shape {p.event}, got {q.kind}")
    return -p.average(q.log_density, common_batch(p, q))


def between_members(family: Family, first: Params, second: Params) -> np.ndarray:
    """KL between two members, measured from the first one's location to keep its digits."""
    if family.location:
        origin = first[family.location]
        first, second = (
            {**p, family.location: p[family.location] - origin} for p in (first, second)
        )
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
    if isinstance(family, MultivariateNormal) and isinstance(p, Member) and isinstance(q, Member):
        if isinstance(p.family, MultivariateNormal):
            full = [{"mean": member.mean(), "covariance": member.covariance()} for member in (p, q)]
            return between_members(MultivariateNormal(), *full)
    elif family in (Normal(), Exponential()) and p.memberships[0].family.built_in:
        if p.misfit(family):
            return None
        # By way of the member with p's moments, whose cross entropy is its own entropy.
        nearest = family.fit(p)
        lost = family.entropy(family.natural(**nearest)) - p.entropy()
        return np.maximum(lost, 0.0) + between_members(family, nearest, params)
    return None
