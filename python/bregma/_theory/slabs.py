"""The members of one slab: loading them and averaging them."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from bregma._boundary.description import Ensemble
from bregma._boundary.native import Array
from bregma._support.shapes import Shape

_FEW = 8  # NumPy adds fewer terms than this in order, whatever the layout
_LARGE_OFFSET = 1e3


def empty_rows(shape: Shape, like: Array) -> Array:
    """Room for float64 rows. NumPy is slow along a short last axis, so those lie by column."""
    if shape[-1] >= _FEW:
        return np.empty(shape, like=like)
    return np.moveaxis(np.empty((shape[-1], *shape[:-1]), like=like), 0, -1)


def joined(parts: Sequence[Array], axis: int) -> Array:
    """`np.concatenate` into `empty_rows`."""
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return np.concatenate(parts, axis, out=empty_rows(tuple(shape), parts[0]))


def load(part: Ensemble) -> Array:
    """A slab's members as a float64 copy `(members, n, width)`. Masked instances are NaN."""
    width, start = part.width, 0
    x = empty_rows((part.members, math.prod(part.instances), width), part.stacks[0].data)
    for stack in part.stacks:
        values = stack.values()
        x[start : start + len(values)] = values.reshape(len(values), -1, width)
        start += len(values)
    if part.mask is not None:
        x[:, ~part.mask.ravel()] = np.nan
    return x


def load_logits(part: Ensemble) -> Array:
    """As `load`, for logits or probabilities: logits with a class axis, also where binary."""
    x, (kind, binary) = load(part), part.encoding
    if kind == "probs":
        return joined([np.log1p(-x), np.log(x)], -1) if binary else np.log(x)
    z = joined(_two_columns(x), -1) if binary else x
    return z if part.temperature == 1 else levelled(z) / part.temperature


def two_logits(z: Array) -> Array:
    """Binary logits `(..., 1)` as the rows `[0, z]`; `+inf` becomes `[-inf, 0]`."""
    return np.concatenate(_two_columns(z), axis=-1)


def _two_columns(z: Array) -> list[Array]:
    certain, zero = z == np.inf, np.zeros_like(z)
    return [np.where(certain, -np.inf, zero), np.where(certain, zero, z)]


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
    pivot = np.where(np.isfinite(x[0]), x[0], 0.0)  # the heaviest member is first
    step = average(x - pivot, weights)
    mean = pivot + step
    return mean, (pivot - mean) + step


def levelled(z: Array) -> Array:
    """Logits less a shift per row, so that a large offset costs their mean no digits."""
    top = z.max(axis=-1, keepdims=True)
    return z - np.where(np.abs(top) > _LARGE_OFFSET, top, 0.0)


def only_where(
    good: Array, function: Callable[..., Sequence[Array]], x: Array, *rows: Array
) -> list[Array]:
    """`function` of members `(members, n, ...)` and rows `(n, ...)`, or NaN where not `good`."""
    if good.all():
        return list(function(x, *rows))
    values = function(x[:, good], *(each[good] for each in rows))
    results = [np.full((len(good), *value.shape[1:]), np.nan, like=value) for value in values]
    for result, value in zip(results, values, strict=True):
        result[good] = value
    return results
