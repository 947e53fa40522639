"""What the measures need to know of some members, and how more members change it.

A variance round a pool obeys the law of total variance: that of two groups together is the weighted
mean of their own, plus the variance of their two pools. Bregman Information is the variance round
the geometric pool, and mutual information that round the arithmetic pool.

The plain way would merge each member with all before it, in float64. That takes many times as long
as the kernels take for a member. So the kernels get a batch of members at once, which is then
merged as one group. No term is negative, so the batch's own variance needs no extra precision. Only
the pools do.
"""

import dataclasses
from typing import TypeAlias

import numpy as np

from bregma._backends.dispatch import reduce
from bregma._backends.outputs import OUTPUTS
from bregma._boundary.description import LOGITS, Ensemble, describe
from bregma._boundary.ensemble import tempered
from bregma._boundary.native import Array, Native, plain

from . import extended, means

State: TypeAlias = dict[str, Array]
"""float64 arrays `(*instances, width)`, which never change once they are made.

`mean` holds the mean logits, which stand for the geometric pool, and `residue` what rounding took
from them. `pool` holds logits of the arithmetic pool. Like the members' logits, these are yet
to be divided by the temperature. The others have one value per instance.
"""

ROWS = ("mean", "residue", "pool")


def joined(
    states: list[State],
    batch: Ensemble | None,
    shares: list[float],
    names: list[str],
    temperature: float,
    fine_pool: bool,
) -> State:
    """These arrays of the state of one or two parts: the groups' states, and then any batch.

    It works on a slab, whose instances lie along one axis.
    """
    pools = [Native(state["pool"][None], False, plain) for state in states if "pool" in names]
    weights = shares[: len(pools)]
    if batch:
        logits, terms = _logits(batch, "residue" in names)
        states = [*states, _state_of(batch, terms, names)]
        if "pool" in names and batch.in_float32 and not fine_pool:
            pools.append(_own_pool(batch))
            weights.append(shares[-1])
        else:  # the members join the arithmetic pool directly, in float64
            pools += logits
            weights += [shares[-1] * term.share for term in terms]
    state = states[0] if len(states) == 1 else _merged(states, shares, names, temperature)
    if "pool" in names:
        points = tempered(describe(pools, LOGITS, np.array(weights)), temperature)
        _pool(state, points, "arithmetic_variance" in names)
    return state


def _own_pool(batch: Ensemble) -> Native:
    """The batch's arithmetic pool, in its own precision."""
    pool = reduce(batch, ["arithmetic"])[0].reshape(1, -1, batch.classes)
    if batch.temperature != 1:
        pool = pool.astype(np.float64) * batch.temperature
    return Native(pool, False, plain)


def in_float64(members: Ensemble) -> Ensemble:
    """The same members, for the kernels to compute on and report in float64."""
    return dataclasses.replace(members, in_float32=False, dtype=np.float64)


def _logits(batch: Ensemble, with_residue: bool) -> tuple[list[Native], list[means.Term]]:
    """A batch's logits as stacks `(members, instances, classes)`, and member by member."""
    (kind, binary), count, residues = batch.encoding, batch.members, None
    stacks = [s.holding(s.data.reshape(len(s.data), -1, batch.width)) for s in batch.stacks]
    if batch.encoding != LOGITS:
        values = np.concatenate([stack.values() for stack in stacks])
        if kind == "probs":
            values, residues = _logarithms(values.astype(np.float64), binary, with_residue)
        else:
            values = np.concatenate([np.zeros_like(values), values], -1)
        stacks = [Native(values, False, plain)]
    members = [stack.holding(row) for stack in stacks for row in stack.data]
    residues = [None] * count if residues is None else residues
    shares = [1 / count] * count if batch.weights is None else batch.weights.tolist()
    return stacks, list(map(means.Term, members, residues, shares))


def _logarithms(probs: Array, binary: bool, with_residue: bool) -> extended.Pair:
    lost: Array = 0.0
    if binary:
        rest, error = extended.two_sum(1.0, -probs)
        lost = np.concatenate([error / rest, np.zeros_like(probs)], -1)
        probs = np.concatenate([rest, probs], -1)
    return extended.log(probs, lost) if with_residue else (np.log(probs), None)


def _state_of(batch: Ensemble, terms: list[means.Term], names: list[str]) -> State:
    """That of a batch, as far as `_pool` does not add it."""
    own = {name: name for name in names if name in OUTPUTS}
    if "mean" in names:
        own["geometric_variance"] = "bregman_information"
    results = reduce(batch, list(own.values())) if own else []
    state = {n: r.reshape(-1, 1).astype(np.float64) for n, r in zip(own, results, strict=True)}
    if "mean" in names:
        _average(state, terms, "residue" in names)
    return state


def _merged(
    states: list[State], shares: list[float], names: list[str], temperature: float
) -> State:
    """That of two parts together, as far as `_pool` does not add it."""
    sides = sorted(zip(states, shares, strict=True), key=lambda side: -side[1])
    (heavy, major), (light, minor) = sides
    values = (name for name in names if name not in ROWS)
    state = {name: major * heavy.get(name, 0) + minor * light.get(name, 0) for name in values}
    if "mean" in names:
        terms = [
            means.Term(Native(side["mean"], False, plain), side.get("residue"), share)
            for side, share in sides
        ]
        state["geometric_variance"] += means.information(terms, temperature)[:, None]
        _average(state, terms, "residue" in names)
    return state


def _average(state: State, terms: list[means.Term], with_residue: bool) -> None:
    """Gives the state the mean of these logits, once it has the variance round that mean."""
    mean, residue = means.mean(terms, with_residue)
    rows = {"mean": mean, "residue": residue} if with_residue else {"mean": mean}
    # An inf or NaN is final. The mean may have no class left, and must not turn inf to NaN.
    if not (finite := np.isfinite(state["geometric_variance"][:, 0])).all():
        for row in rows.values():
            row[~finite] = 0
    state |= rows


def _pool(state: State, points: Ensemble, with_variance: bool) -> None:
    """Gives the state the arithmetic pool of these points, and adds their variance round it."""
    outputs = ["arithmetic", "mutual_information"] if with_variance else ["arithmetic"]
    pool, *between = reduce(in_float64(points), outputs)
    if points.temperature != 1:
        pool *= points.temperature
    if with_variance:
        state["arithmetic_variance"] = state.get("arithmetic_variance", 0) + between[0][:, None]
    # Equal rows stay as they are, so that equal members give exactly 0. One class rules most rows
    # out. It is not taken from the ends, which are often masked.
    stacks, middle = points.stacks, points.classes // 2
    equal = stacks[0].values((0, ..., middle)) == stacks[-1].values((-1, ..., middle))
    if equal.any():
        rows = np.concatenate([stack.values((slice(None), equal)) for stack in stacks])
        pool[equal] = np.where((rows == rows[0]).all((0, 2))[:, None], rows[0], pool[equal])
    state["pool"] = pool
