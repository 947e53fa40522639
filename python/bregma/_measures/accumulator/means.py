"""The mean of logits, which stands for the geometric pool, and the variance of two such means."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bregma import _core
from bregma._backends.dispatch import reduce
from bregma._boundary.description import LOGITS, Ensemble, describe
from bregma._boundary.ensemble import tempered
from bregma._boundary.native import Array, Native, on_device, plain

from . import extended

_FAR = 2.0**20  # from 0, for a whole row of logits
_LEVER = 2.0**26  # by which a residue is lengthened so that float64 can hold it


class Term(NamedTuple):
    """One member's logits, or one group's mean logits."""

    logits: Native
    """`(instances, classes)`, in C order."""
    residue: Array
    """What rounding took from them, or None."""
    share: float


def mean(terms: Sequence[Term], with_residue: bool) -> extended.Pair:
    """The weighted mean of terms whose shares sum to 1, and of which the first is the heaviest.

    Equal terms give exactly that term. A class that one masks stays masked.
    """
    if on_device(terms[0].logits.data):
        return _mean_on_device([_levelled(term) for term in terms], with_residue)
    shape = terms[0].logits.data.shape
    high, low = np.empty(shape), np.empty(shape if with_residue else 0)

    def fill(terms: Sequence[Term]) -> bool:
        members = [(t.logits.data, t.logits.bfloat16, t.residue, t.share) for t in terms]
        return _core.mean(members, high.ravel(), low.ravel(), _FAR)

    # Looking for far rows would take as long as the mean, which says whether there may be any.
    if fill(terms):
        levelled = [_levelled(term) for term in terms]
        if any(new is not old for new, old in zip(levelled, terms, strict=True)):
            fill(levelled)
    return high, low if with_residue else None


def _mean_on_device(terms: Sequence[Term], with_residue: bool) -> extended.Pair:
    """What `rust/running.rs` computes, as a running mean in CuPy's operations."""
    (first, low, total), *others = terms
    high = first.values().astype(np.float64)
    if with_residue and low is None:
        low = np.zeros_like(high)
    for logits, residue, share in others:
        total += share
        other, step = logits.values().astype(np.float64, copy=False), share / total
        rough = np.fmax(high + (other - high) * step, -np.inf)
        if with_residue:
            high, low = extended.blend((high, low), (other, residue), step, rough)
        else:
            high = rough
    return high, low


def _levelled(term: Term) -> Term:
    """Shift rows that lie wholly far from 0, or they would swamp the others in the mean."""
    far = abs(term.logits.values((..., slice(1))).astype(np.float64)) > _FAR
    if not far.any():
        return term
    logits = term.logits.values()
    top = logits.max(-1, keepdims=True).astype(np.float64)
    far &= (abs(top) > _FAR) & np.isfinite(top)
    if not far.any():
        return term
    return term._replace(logits=Native(logits - np.where(far, top, 0), False, plain))


def points(rows: Sequence[Array], temperature: float, weights: Array = None) -> Ensemble:
    """Rows of logits, such as a state's, as one member each."""
    stacks = [Native(each[None], False, plain) for each in rows]
    return tempered(describe(stacks, LOGITS, weights), temperature)


def information(terms: Sequence[Term], temperature: float) -> Array:
    """The Bregman Information of the groups' mean logits.

    The kernel reads only float64, which cannot hold `mean + residue`. So that point is replaced by
    two whose weighted mean it is: `mean` itself, and `mean + _LEVER * residue` with a weight of
    `1 / _LEVER`. The Bregman Information of those two alone is then subtracted from the total.
    """

    def variance(rows: list[Array], weights: Array) -> Array:
        return reduce(points(rows, temperature, weights), ["bregman_information"])[0]

    rows, weights, excess = [], [], []
    for (logits, *_), residue, share in terms:
        if residue is None:
            rows.append(logits)
            weights.append(share)
            continue
        two = [logits, logits + _LEVER * residue]
        split = np.array([_LEVER - 1, 1]) / _LEVER
        rows += two
        weights += list(share * split)
        excess.append(share * variance(two, split))
    total = variance(rows, np.divide(weights, sum(weights)))
    added = sum(excess)
    return np.where(total <= added * (1 + 1e-12), 0, total - added) if excess else total
