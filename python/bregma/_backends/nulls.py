"""Arrow columns with a few null rows, without a copy.

The kernels read what is stored, whatever lies beneath the nulls. Then the instances that have a
null are computed again, from copies with NaN.
"""

from collections.abc import Sequence

import numpy as np

from bregma._boundary.description import Ensemble
from bregma._boundary.native import Array, Native

from . import cpu

_COPIED_VALUES = 1 << 20


def has_few_nulls(members: Ensemble) -> bool:
    """Probabilities are checked as they are read, so what lies beneath their nulls may not be."""
    others = [array for array in members.arrays if type(array) is not np.ndarray]
    viewable = all(getattr(array, "beneath", None) for array in others)
    return viewable and members.encoding.kind == "logits" and bool(members.instances)


def reduce_around_nulls(members: Ensemble, outputs: Sequence[str]) -> list[Array]:
    views, missing = [], np.zeros(members.instances, bool)
    for stack in members.stacks:
        view, nulls = getattr(stack.data, "beneath", (stack.data, None))
        views.append(stack.holding(view))
        if nulls is not None:  # it is broadcast along all axes but one
            missing |= nulls[tuple(slice(None if s else 1) for s in nulls.strides)].any((0, -1))
    results = cpu.reduce(members.holding(views, members.extras), outputs)
    found, step = np.nonzero(missing), max(1, _COPIED_VALUES // (members.members * members.width))
    for start in range(0, len(found[0]), step):
        at = tuple(axis[start : start + step] for axis in found)
        stacks = [_with_nan(stack, (slice(None), *at)) for stack in members.stacks]
        extras = {name: extra.holding(extra.data[at]) for name, extra in members.extras.items()}
        redone = cpu.reduce(members.holding(stacks, extras), outputs)
        for result, values in zip(results, redone, strict=True):
            result[at] = values
    return results


def _with_nan(stack: Native, index: tuple[slice | np.ndarray, ...]) -> Native:
    if type(stack.data) is np.ndarray:
        return stack.holding(stack.data[index])
    view, nulls = stack.data.beneath
    return stack.holding(np.where(nulls[index], np.nan, view[index]))
