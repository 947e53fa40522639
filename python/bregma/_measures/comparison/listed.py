"""The rows of a `TopK`, checked. `xp` is NumPy, `torch` or `jax.numpy`."""

import math
from typing import Any, NamedTuple

import numpy as np

from bregma._backends.contract import InstanceError
from bregma._boundary.description import SUM_TOLERANCE
from bregma._boundary.native import Array
from bregma._boundary.tracing import framework_of

from .outside import Outside, exactly, remainder

_MOST_CLASSES = 1 << 26  # that are assumed where neither side shows the vocabulary


class Listed(NamedTuple):
    """A row that holds NaN, or is no distribution, is NaN throughout and has ids of 0."""

    ids: Array
    logprobs: Array
    rest: Outside


def checked(
    xp: Any, ids: Array, logprobs: Array, rest: Array, step: float, classes: float, counted: Array
) -> Listed:
    """Raise for the first instance that counts and is no distribution, if values can be seen.

    `step` is the spacing at 1 of the type that `logprobs` were stored in, and `classes` the number
    that the other side has. `rest` and `counted` may be None.
    """
    probs = xp.exp(logprobs)
    mass = probs.sum(-1) + (0 if rest is None else xp.exp(rest))
    unnormalised = (mass - 1 if rest is None else abs(mass - 1)) > SUM_TOLERANCE
    # Logits far below 0 would pass that check, but no top class has under half an equal share.
    too_small = xp.amax(probs, -1) * min(classes, _MOST_CLASSES) < 0.5
    ordered = xp.sort(ids).values if xp.__name__ == "torch" else xp.sort(ids)
    repeated = (ordered[..., 1:] == ordered[..., :-1]) & (ordered[..., 1:] >= 0)
    faults = [
        (
            unnormalised | too_small,
            "{} is not the top of a distribution that sums to 1: pass the largest of log_softmax, "
            "or use TopK.from_logits",
        ),
        (repeated.any(-1), "{} repeats a class: fill a short row with the id -1 and -inf"),
        (
            ((ids < 0) & (logprobs > -math.inf)).any(-1),
            "{} has a negative id: give an empty place -inf",
        ),
        (
            ordered[..., -1] >= classes,
            "{} has an id beyond the other side's classes: make both from one vocabulary",
        ),
    ]
    usable = (logprobs > -math.inf).any(-1) & (logprobs < math.inf).all(-1) & ~xp.isnan(mass)
    for rows, fault in faults:
        wrong = rows & usable if counted is None else rows & usable & counted
        if not framework_of(wrong) and wrong.any():
            position = np.unravel_index(int((wrong * 1).argmax()), tuple(wrong.shape))
            raise InstanceError(
                f"expected log-probabilities of distinct classes in a TopK, but {fault}", position
            )
        usable = usable & ~rows
    logprobs = xp.where(usable[..., None], logprobs, math.nan)
    outside = remainder(xp, logprobs, step) if rest is None else exactly(rest)
    return Listed(xp.where(usable[..., None], ids, 0), logprobs, outside)


def without_empty_places(xp: Any, ids: Array) -> Array:
    """`ids` to gather and scatter by: a negative one repeats another of its row."""
    return xp.where(ids < 0, xp.amax(ids, -1)[..., None], ids)
