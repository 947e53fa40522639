"""What the measures need to know of a group of members, and how two groups merge.

A variance round a pool obeys the law of total variance: that of two groups together is the weighted
mean of their own, plus the variance of their two pools. The kernels compute that last term.
Bregman Information is the variance round the geometric pool, and mutual information that round the
arithmetic pool.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from bregma._backends.blocks import map_slabs
from bregma._backends.dispatch import kernel, reduce
from bregma._backends.outputs import OUTPUTS, Streaming
from bregma._boundary.description import LOGITS, Ensemble, describe
from bregma._boundary.native import Array, Native, plain
from bregma._support.arithmetic import standard_arithmetic
from bregma._support.shapes import Shape

from . import extended

State: TypeAlias = dict[str, Array]
"""float64 arrays `(*instances, width)`, which never change once they are made.

`mean` holds the mean logits, which stand for the geometric pool, and `residue` what rounding took
from them. `pool` holds logits of the arithmetic pool. The others have one value per instance.
"""

_ROWS = ("mean", "residue", "pool")
_NEEDS = {
    "geometric_variance": ("geometric_variance", "mean"),
    "arithmetic_variance": ("arithmetic_variance", "pool"),
    "pool_gap": ("geometric_variance", "mean", "pool"),
    "of_pool": ("pool",),
}
_FAR = 2.0**20  # from 0, for a whole row of logits
_LEVER = 2.0**26  # by which a residue is lengthened so that float64 can hold it


class Group(NamedTuple):
    members: int
    weight: float
    dtype: type[np.floating]
    """The type of results. For float32 members, float64 is precise enough without a residue."""
    shape: Shape
    """Of one member: `(*instances, classes)`."""
    state: State
    """Empty for a member that has yet to be read."""


@standard_arithmetic()
def measure_of(group: Group, name: str) -> Array:
    """A measure of the group's members, as the sum of the terms that the table names."""
    state = group.state

    def term(kind: Streaming) -> Array:
        if kind == "of_pool":
            return kernel(state["pool"][None], name)
        if kind == "pool_gap":
            return kernel([state["pool"][None], state["mean"][None]], "kl_divergence")
        return state[name if kind == "mean" else kind][..., 0]

    total = functools.reduce(np.add, map(term, OUTPUTS[name].streaming))
    return total.astype(OUTPUTS[name].dtype or group.dtype)


def combined(groups: list[Group], measures: Sequence[str], member: Ensemble | None = None) -> Group:
    """One or two groups as one. If `member` is given, the last group is to be read from it."""
    weight, shape = sum(group.weight for group in groups), groups[0].shape
    if weight == math.inf:
        raise ValueError("expected weights with a finite sum: scale them all down")
    dtype = np.result_type(*(group.dtype for group in groups)).type
    terms = [(name, kind) for name in measures for kind in OUTPUTS[name].streaming]
    names = list(dict.fromkeys(need for name, kind in terms for need in _NEEDS.get(kind, [name])))
    names += ["residue"] * ("mean" in names and dtype is np.float64)
    held = [Native(array, False, plain) for group in groups for array in group.state.values()]

    def slab(part: Ensemble, *rows: Array) -> list[Array]:
        given = iter(rows)
        states = [{name: next(given) for name in g.state} or _state_of(part, names) for g in groups]
        state, *others = states
        if others:
            heavy, light = (0, 1) if groups[0].weight >= groups[1].weight else (1, 0)
            state = _merged(states[heavy], states[light], groups[light].weight / weight, names)
        return [state[name] if name in state else np.zeros_like(state["mean"]) for name in names]

    layouts = [((shape[-1] if name in _ROWS else 1,), np.float64) for name in names]
    instances = member or describe([held[0].holding(held[0].data[None])])
    arrays = map_slabs(slab, instances, held, layouts, cost=2 * shape[-1])
    state = dict(zip(names, arrays, strict=True))
    return Group(sum(group.members for group in groups), weight, dtype, shape, state)


def _state_of(member: Ensemble, names: list[str]) -> State:
    """That of one member's slab."""
    kind, binary = member.encoding
    values = member.stacks[0].values(0).astype(np.float64, order="C").reshape(-1, member.width)
    residue = None
    if kind == "probs":
        reduce(member, ["logsumexp"])  # for the kernel's check of every row
        logits, residue = _logarithms(values, binary, "residue" in names)
    else:
        logits = np.hstack([np.zeros_like(values), values]) if binary else _levelled(values)
    state = {"mean": logits, "pool": logits} | ({} if residue is None else {"residue": residue})
    for name in set(names) - set(_ROWS):
        own = name in OUTPUTS  # and not a variance, which is 0 for one member
        state[name] = kernel(logits[None], name)[:, None] if own else np.zeros_like(logits[:, :1])
    return state


def _logarithms(probs: Array, binary: bool, with_residue: bool) -> extended.Pair:
    lost: Array = 0.0
    if binary:
        rest, error = extended.two_sum(1.0, -probs)
        lost = np.concatenate([error / rest, np.zeros_like(probs)], -1)
        probs = np.concatenate([rest, probs], -1)
    return extended.log(probs, lost) if with_residue else (np.log(probs), None)


def _levelled(logits: Array) -> Array:
    """Shift rows that lie wholly far from 0, or they would swamp the others in the mean."""
    far = abs(logits[..., :1]) > _FAR
    if not far.any():
        return logits
    top = logits.max(-1, keepdims=True)
    return logits - np.where(far & (abs(top) > _FAR) & np.isfinite(top), top, 0)


def _merged(heavy: State, light: State, share: float, names: list[str]) -> State:
    """The state of two groups together, of which the lighter has this share of the weight."""
    state = {n: (1 - share) * heavy[n] + share * light[n] for n in names if n not in _ROWS}
    if "pool" in names:
        first, second = heavy["pool"], light["pool"]
        stacks = [Native(pool[None], False, plain) for pool in (first, second)]
        outputs = ["arithmetic", *["mutual_information"] * ("arithmetic_variance" in names)]
        pool, *between = reduce(describe(stacks, LOGITS, np.array([1 - share, share])), outputs)
        # Equal rows stay as they are, so that equal members give exactly 0.
        state["pool"] = np.where((first == second).all(axis=-1, keepdims=True), first, pool)
        if between:
            state["arithmetic_variance"] += between[0][:, None]
    if "mean" in names:
        pairs = [(side["mean"], side.get("residue")) for side in (heavy, light)]
        information = _information_between(pairs, [1 - share, share])
        state["geometric_variance"] += information[:, None]
        mean = light["mean"] - heavy["mean"]
        mean *= share
        mean += heavy["mean"]
        state["mean"] = np.fmax(mean, -np.inf, out=mean)  # a class that one masks stays masked
        if "residue" in names:
            state["mean"], state["residue"] = extended.blend(pairs[0], pairs[1], share, mean)
        # An inf or NaN is final. The mean may have no class left, and must not turn inf to NaN.
        if (lost := ~np.isfinite(information)).any():
            for name in state.keys() & {"mean", "residue"}:
                state[name][lost] = 0
    return state


def _information_between(means: list[extended.Pair], shares: list[float]) -> Array:
    """The Bregman Information of the groups' mean logits.

    The kernel reads only float64, which cannot hold `mean + residue`. So that point is replaced by
    two whose weighted mean it is: `mean` itself, and `mean + _LEVER * residue` with a weight of
    `1 / _LEVER`. The Bregman Information of those two alone is then subtracted from the total.
    """
    points, weights, excess = [], [], []
    for (mean, residue), share in zip(means, shares, strict=True):
        if residue is None:
            points.append(mean[None])
            weights.append(share)
            continue
        two = [mean[None], (mean + _LEVER * residue)[None]]
        split = np.array([_LEVER - 1, 1]) / _LEVER
        points += two
        weights += list(share * split)
        excess.append(share * kernel(two, "bregman_information", split))
    total = kernel(points, "bregman_information", np.divide(weights, sum(weights)))
    added = sum(excess)
    return np.where(total <= added * (1 + 1e-12), 0, total - added) if excess else total
