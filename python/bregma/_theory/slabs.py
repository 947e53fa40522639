"""The members of one slab: loading them, averaging them, and putting them to the kernels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bregma._backends.dispatch import reduce
from bregma._boundary.ensemble import Logits
from bregma._boundary.libraries import Array, Native, plain

_FEW = 8  # NumPy adds fewer terms than this in order, whatever the layout


def load(part: Logits) -> tuple[Array, Array]:
    """A slab's members that count, as a float64 copy `(members, n, width)`, and their weights."""
    weights, stacks = part.weights, part.stacks
    if weights is not None and not weights.all():
        stacks = [member for member, w in zip(part.each_member(), weights, strict=True) if w]
        weights = weights[weights > 0]
    like = stacks[0].data
    count, width = sum(len(stack.data) for stack in stacks), like.shape[-1]
    if width < _FEW:  # each column in one piece: NumPy is slow along a short last axis
        x = np.moveaxis(np.empty((width, count, math.prod(part.instances)), like=like), 0, -1)
    else:
        x = np.empty((count, math.prod(part.instances), width), like=like)
    start = 0
    for stack in stacks:
        values = stack.values()
        x[start : start + len(values)] = values.reshape(len(values), -1, width)
        start += len(values)
    return x, weights


def load_logits(part: Logits) -> tuple[Array, Array]:
    """As `load`, for logits or probabilities: logits with a class axis, also where binary."""
    x, weights = load(part)
    if part.input == "probs":
        x = np.concatenate([np.log1p(-x), np.log(x)], axis=-1) if part.binary else np.log(x)
    elif part.binary:
        x = two_logits(x)
    return x, weights


def two_logits(z: Array) -> Array:
    """Binary logits `(..., 1)` as the rows `[0, z]`; `+inf` becomes `[-inf, 0]`."""
    certain, zero = z == np.inf, np.zeros_like(z)
    return np.concatenate([np.where(certain, -np.inf, zero), np.where(certain, zero, z)], axis=-1)


def kernel(z: Array | list[Array], output: str, weights: Array = None, **kind: Any) -> Array:
    """One kernel output for a slab's own `(members, n, classes)`, or a list of such stacks."""
    stacks = [Native(stack, False, plain) for stack in (z if isinstance(z, list) else [z])]
    return reduce(Logits(stacks, weights, **kind), [output])[0]


def average(x: Array, weights: Array = None) -> Array:
    """The mean over axis 0, added pairwise in an order that does not depend on the other axes."""
    count = len(x)
    if weights is None:
        x = x * (1 / count)
    else:
        x = x * np.asarray(weights, like=x).reshape(-1, *[1] * (x.ndim - 1))
    while count > 1:
        half = count // 2
        x[:half] += x[count - half : count]
        count -= half
    return x[0]


def mean_of(x: Array, weights: Array = None) -> tuple[Array, Array]:
    """The mean over axis 0, exact for equal members, and the error of rounding it."""
    pivot = x[0] if weights is None else x[int(weights.argmax())]
    pivot = np.where(np.isfinite(pivot), pivot, 0.0)
    step = average(x - pivot, weights)
    mean = pivot + step
    return mean, (pivot - mean) + step


def mean_logits(z: Array, weights: Array = None) -> Array:
    """The mean of logits, less a shift per row that keeps a large offset from costing digits."""
    top = z.max(axis=-1, keepdims=True)
    return mean_of(z - np.where(np.abs(top) > 1e3, top, 0.0), weights)[0]


def only_where(
    good: Array, function: Callable[..., Sequence[Array]], *arrays: Array
) -> list[Array]:
    """`function` of the `good` instances, on axis 1 of each array. The others give NaN."""
    if good.all():
        return list(function(*arrays))
    results = []
    for value in function(*(array[:, good] for array in arrays)):
        results.append(
            np.full_like(value, np.nan, np.float64, "C", shape=(len(good), *value.shape[1:]))
        )
        results[-1][good] = value
    return results
