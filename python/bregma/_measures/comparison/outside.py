"""The mass outside the classes that both sides know, which rounding may leave in doubt.

`xp` is NumPy, `torch` or `jax.numpy`: the same few steps serve results with and without gradients.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bregma._boundary.native import Array

_SOFTMAX_ERROR = 4  # in steps of the type that a softmax was computed in
_FLOAT32_STEP = float(np.finfo(np.float32).eps)
_DECIMALS_ERROR = 1e-3  # of the sum of probabilities whose logarithms were written as text


class Outside(NamedTuple):
    """Bounds on the log of each row's mass outside some classes."""

    low: Array
    high: Array
    unless_impossible: Array
    """What it is taken for if the other side has no mass there at all."""


def exactly(log_mass: Array) -> Outside:
    return Outside(log_mass, log_mass, log_mass)


def remainder(xp: Any, logprobs: Array, step: float) -> Outside:
    """What `logprobs` leave of 1. `step` is the spacing at 1 of the type they were stored in.

    A remainder that is no larger than their rounding error may be anything from 0 to that error.
    """
    probs = xp.exp(logprobs)
    left = 1 - probs.sum(-1)
    stored = step * xp.abs(probs * xp.where(probs > 0, logprobs, 0)).sum(-1)
    swallowed = left <= stored + _SOFTMAX_ERROR * min(step, _FLOAT32_STEP)
    # Wide numbers may have been computed as float32, and a sum above 1 shows an error of its own.
    most = xp.maximum(stored + _SOFTMAX_ERROR * _FLOAT32_STEP, -left)
    high = xp.log(xp.where(swallowed, most, left))
    low = xp.where(swallowed, -math.inf, high)
    return Outside(low, high, xp.where(left <= _DECIMALS_ERROR, -math.inf, low))


def closest(xp: Any, p: Outside, q: Outside) -> tuple[Array, Array]:
    """The two masses within their bounds that lie closest, so that KL stays a lower bound."""
    ours = xp.minimum(xp.maximum(q.low, p.low), p.high)
    ours = xp.where(q.high == -math.inf, p.unless_impossible, ours)
    return ours, xp.minimum(xp.maximum(ours, q.low), q.high)
