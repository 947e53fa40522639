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

from bregma._boundary.ensemble import Logits
from bregma._boundary.libraries import Array, Native, is_lazy, on_device, plain, unwrap
from bregma._support.threads import get_threads

SLAB = 1 << 17
"""Values in a slab on the host. A GPU needs far more to be busy."""
_DEVICE_SLAB = 1 << 23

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

    from .dask import as_lazy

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
