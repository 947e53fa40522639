"""Running totals of losses, from the surest instance to the least sure."""

import numpy as np

from bregma._backends import cpu
from bregma._boundary.native import Array, on_device
from bregma._boundary.scores import Reject, key_type, keys
from bregma._support.arithmetic import standard_arithmetic


@standard_arithmetic()
def running_losses(scores: Array, losses: Array, reject: Reject) -> tuple[Array, Array]:
    """The number of instances and their total loss, up to and including each group of ties.

    Both arrays are native, side by side in memory, and without NaN.
    """
    dtype = key_type(scores)
    if on_device(scores):
        return _on_device(keys(scores, reject, dtype), losses)
    return cpu.running_losses(keys(scores, reject, np.dtype(f"{dtype.kind}8")), losses)


def _on_device(ranked: Array, losses: Array) -> tuple[Array, Array]:
    order = np.argsort(ranked)
    ranked, losses = ranked[order], losses.reshape(-1)[order]
    boundary = np.ones_like(ranked, bool, shape=len(ranked) + 1)
    boundary[1:-1] = ranked[1:] != ranked[:-1]
    if losses.dtype.kind == "f":
        _sort_within_groups(losses, boundary)
    last = np.flatnonzero(boundary[1:])
    return last + 1, np.cumsum(losses, dtype=np.float64)[last]


def _sort_within_groups(losses: Array, boundary: Array) -> None:
    """Fix the order of tied instances, on which the rounding of their sum would depend."""
    tied = np.flatnonzero(~(boundary[:-1] & boundary[1:]))
    if count := len(tied):
        # This is the order by group and then by loss, from sorts that need not be stable.
        values = losses[tied]
        by_loss = np.argsort(values)
        packed = np.cumsum(boundary[tied])[by_loss] * count + np.arange(count, like=tied)
        packed.sort()
        losses[tied] = values[by_loss][packed % count]
