"""A group of members, of which only a state is kept, and the measures that it gives."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bregma._backends.blocks import map_slabs
from bregma._backends.dispatch import reduce
from bregma._backends.outputs import OUTPUTS
from bregma._boundary.description import LOGITS, Ensemble
from bregma._boundary.native import Array, Native, plain
from bregma._support.arithmetic import standard_arithmetic

from .means import points
from .states import ROWS, State, joined

_NEEDS = {
    "geometric_variance": ("geometric_variance", "mean"),
    "arithmetic_variance": ("arithmetic_variance", "pool"),
    "pool_gap": ("geometric_variance", "mean", "pool"),
    "of_pool": ("pool",),
}


class Group(NamedTuple):
    members: int
    weight: float
    dtype: type[np.floating]
    """The type of results. For float32 members, float64 is precise enough without a residue."""
    rounded: bool
    """Whether some terms are only as precise as float32, whatever members follow."""
    temperature: float
    state: State
    """Empty for a batch that has yet to be read."""


@standard_arithmetic()
def measures_of(group: Group, names: Sequence[str]) -> list[Array]:
    """Measures of the group's members, each as the sum of the terms that the table names."""
    state, temperature = group.state, group.temperature
    terms = {name: values[..., 0] for name, values in state.items() if name not in ROWS}
    if of_pool := [name for name in names if "of_pool" in OUTPUTS[name].streaming]:
        terms |= zip(of_pool, reduce(points([state["pool"]], temperature), of_pool), strict=True)
    if any("pool_gap" in OUTPUTS[name].streaming for name in names):
        pools = points([state["pool"], state["mean"]], temperature)
        [terms["pool_gap"]] = reduce(pools, ["kl_divergence"])

    def measure(name: str) -> Array:
        keys = (name if kind in ("mean", "of_pool") else kind for kind in OUTPUTS[name].streaming)
        total = functools.reduce(np.add, (terms[key] for key in keys))
        return total.astype(OUTPUTS[name].dtype or group.dtype)

    return [measure(name) for name in names]


def combined(
    groups: list[Group],
    measures: Sequence[str],
    batch: Ensemble | None = None,
    fine_pool: bool = True,
) -> Group:
    """One or two groups as one. If `batch` is given, the last group is to be read from it.

    Without `fine_pool`, a float32 batch is pooled in float32 and in larger slabs, which takes a
    quarter of the time.
    """
    weight, rounded = sum(g.weight for g in groups), any(g.rounded for g in groups)
    shares, temperature = [group.weight / weight for group in groups], groups[0].temperature
    dtype = np.float32 if rounded else np.result_type(*(group.dtype for group in groups)).type
    terms = [(name, kind) for name in measures for kind in OUTPUTS[name].streaming]
    names = list(dict.fromkeys(need for name, kind in terms for need in _NEEDS.get(kind, [name])))
    names += ["residue"] * ("mean" in names and dtype is np.float64)
    held = [Native(array, False, plain) for group in groups for array in group.state.values()]

    def slab(part: Ensemble, *rows: Array) -> list[Array]:
        given = iter(rows)
        states = [{name: next(given) for name in group.state} for group in groups if group.state]
        state = joined(states, part if batch else None, shares, names, temperature, fine_pool)
        return [state[name] for name in names]

    instances = batch or points([held[0].data], temperature)
    classes = batch.classes if batch else max(array.data.shape[-1] for array in held)
    layouts = [((classes if name in ROWS else 1,), np.float64) for name in names]
    # Logits are read where they lie. Other values are first converted, which takes room.
    copies = batch.members if batch and batch.encoding != LOGITS else 1
    cost = 2 * classes * copies if fine_pool else classes * copies // 2
    arrays = map_slabs(slab, instances, held, layouts, cost=cost)
    state = dict(zip(names, arrays, strict=True))
    return Group(sum(group.members for group in groups), weight, dtype, rounded, temperature, state)
