"""Array work that no kernel does, in slabs of instances small enough to stay in cache.

A function of one slab sees NumPy or CuPy arrays, so it may branch on values and index with masks.
Dask arrays stay lazy: each of their blocks is cut into slabs when it is computed.
"""

import dataclasses
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ._backends import reduce
from ._boundary.libraries import Array, Native, is_lazy, on_device, plain, unwrap
from ._boundary.logits import Logits
from .runtime import get_threads

SLAB = 1 << 17
"""Values in a slab on the host. A GPU needs far more to be busy."""
_DEVICE_SLAB = 1 << 23
_FEW = 8  # NumPy adds fewer terms than this in order, whatever the layout

Output: TypeAlias = tuple[tuple[int, ...], Any]
"""The shape of one instance's result, with at most one axis, and its type."""


def map_slabs(
    function: Callable[..., Sequence[Array]],
    members: Logits,
    extras: Sequence[Native],
    outputs: Sequence[Output],
    *,
    cost: int = 0,
    threads: bool = True,
) -> list[Array]:
    """Native arrays `(*instances, ...)` of `function(part, *rows)` over all slabs.

    Args:
        function: Gets the members of `n` instances, and each extra as `(n, width)`.
        members: What is cut up.
        extras: Arrays `(*instances, width)` that are cut along with it.
        outputs: What `function` returns for each instance.
        cost: What one instance counts for in a slab, if not the number of its values.
        threads: Whether slabs may run side by side. Users' functions never do.
    """
    stacks = [*members.stacks, *(extra._replace(data=extra.data[None]) for extra in extras)]
    template = dataclasses.replace(members, stacks=[])
    flags = [stack.bfloat16 for stack in stacks]
    run = partial(_run, function, template, len(members.stacks), flags, outputs, cost, threads)
    arrays = [stack.data for stack in stacks]
    return _lazily(run, arrays, outputs) if any(map(is_lazy, arrays)) else run(arrays)


def slices(shape: tuple[int, ...], most: int) -> Iterator[tuple[slice, ...]]:
    """Indices that cover `shape` in C order, each with at most `most` elements and at least one."""
    if not math.prod(shape):
        return
    if not shape:
        yield ()
        return
    inner = math.prod(shape[1:])
    step = max(1, most // inner)
    for start in range(0, shape[0], step):
        for rest in slices(shape[1:], most) if inner > most else [()]:
            yield (slice(start, start + step), *rest)


def in_threads(work: Callable[[Any], None], items: Sequence[Any], threads: bool = True) -> None:
    """Call `work` on each item. NumPy's floating-point warnings are off: infinities are meant."""

    def quietly(item: Any) -> None:
        with np.errstate(all="ignore"):
            work(item)

    if not threads or len(items) < 4 or get_threads() == 1:
        for item in items:
            quietly(item)
        return
    with ThreadPoolExecutor(min(get_threads(), 4)) as pool:  # more only wait for the GIL
        list(pool.map(quietly, items))


def _run(
    function: Callable[..., Sequence[Array]],
    template: Logits,
    count: int,
    flags: list[bool],
    outputs: Sequence[Output],
    cost: int,
    threads: bool,
    arrays: Sequence[Array],
) -> list[Array]:
    instances = arrays[0].shape[1:-1]
    gpu = any(map(on_device, arrays))
    xp = sys.modules["cupy"] if gpu else np
    results = [xp.empty((*instances, *tail), dtype) for tail, dtype in outputs]

    def work(index: tuple[slice, ...]) -> None:
        parts = [
            Native(xp.asarray(array[(slice(None), *index)]), bfloat16, plain)
            for array, bfloat16 in zip(arrays, flags, strict=True)
        ]
        rows = [part.values().reshape(-1, part.data.shape[-1]) for part in parts[count:]]
        values = function(dataclasses.replace(template, stacks=parts[:count]), *rows)
        for result, value in zip(results, values, strict=True):
            target = result[(*index, ...)]
            target[...] = value.reshape(target.shape)

    cost = cost or sum(array.shape[0] * array.shape[-1] for array in arrays)
    # A scalar family's slab is as long as the columns of a two-parameter one.
    budget = _DEVICE_SLAB if gpu else SLAB * min(arrays[0].shape[-1], 2)
    in_threads(work, list(slices(instances, budget // cost)), threads and not gpu)
    return results


def _lazily(
    run: Callable[[Sequence[Array]], list[Array]], arrays: list[Array], outputs: Sequence[Output]
) -> list[Array]:
    import dask.array as da

    from ._backends.dask import as_lazy

    def block(*blocks: Array) -> Any:
        results = run([np.moveaxis(block, -2, 0) for block in blocks])
        return tuple(results) if len(results) > 1 else results[0]

    moved = [da.moveaxis(as_lazy(array), 0, -2) for array in arrays]
    # Whole rows of whole ensembles, in blocks no larger than those of the first lazy array.
    first = next(new for new, old in zip(moved, arrays, strict=True) if is_lazy(old))
    if math.prod(first.numblocks[-2:]) > 1:
        first = first.rechunk(("auto",) * (first.ndim - 2) + (-1, -1))
    moved = [array.rechunk((*first.chunks[:-2], -1, -1)) for array in moved]
    given = ",".join(f"(m{i},k{i})" for i in range(len(arrays)))
    taken = ",".join(f"(o{i})" if tail else "()" for i, (tail, _) in enumerate(outputs))
    metas = tuple(np.empty(0, dtype) for _, dtype in outputs)
    results = da.apply_gufunc(
        block,
        f"{given}->{taken}",
        *moved,
        output_sizes={f"o{i}": tail[0] for i, (tail, _) in enumerate(outputs) if tail},
        meta=metas if len(metas) > 1 else metas[0],
    )
    return list(results) if len(outputs) > 1 else [results]


def per_instance(array: Array, name: str, members: Logits, tail: tuple[int, ...] = ()) -> Native:
    """An argument of shape `(*instances, *tail)`, or one that broadcasts to it, as an extra."""
    native = unwrap(array, name)
    shape, wanted = native.data.shape, (*members.instances, *tail)
    fits = len(tail) <= len(shape) <= len(wanted) and shape[len(shape) - len(tail) :] == tail
    if not fits or any(a not in (1, b) for a, b in zip(shape[::-1], wanted[::-1], strict=False)):
        raise ValueError(
            f"expected {name} of shape {wanted} to go with the predictions, got shape {shape}"
        )
    data = native.data if shape == wanted else np.broadcast_to(native.data, wanted)
    return native._replace(data=data if tail else data[..., None])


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
