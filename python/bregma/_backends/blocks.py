"""The one way to compute on an ensemble a block of instances at a time.

A function of a block sees NumPy or CuPy arrays, so it may branch on values. Blocks are the chunks
of a Dask array, which stays lazy; the pieces of an Arrow column; or slabs, which are small enough
for NumPy's temporary arrays to stay in the cache.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np

from bregma._boundary.description import Ensemble
from bregma._boundary.native import Array, Native, is_lazy, on_device
from bregma._boundary.piecewise import Piecewise
from bregma._support.arithmetic import standard_arithmetic
from bregma._support.shapes import Index, slices
from bregma._support.threads import get_threads

from .contract import located
from .outputs import Layout

SLAB = 1 << 17
"""Values in a slab on the host. A GPU needs far more to be busy."""
_DEVICE_SLAB = 1 << 23

BlockFunction: TypeAlias = Callable[[Ensemble], Sequence[Array]]


def map_blocks(
    function: BlockFunction,
    members: Ensemble,
    layouts: Sequence[Layout],
    cost: int | None = None,
    threads: bool = False,
) -> list[Array]:
    """Native arrays `(*instances, ...)` that hold `function` of every block.

    Args:
        function: Takes a block to its results.
        members: What is cut up.
        layouts: What `function` returns for each instance.
        cost: If given, blocks are cut into slabs, in which an instance counts as so many values.
        threads: Whether slabs may run side by side.
    """
    in_memory = functools.partial(_map_in_memory, function, layouts, cost, threads)
    if not any(map(is_lazy, members.arrays)):
        return in_memory(members)
    from .dask import map_chunks

    return map_chunks(in_memory, members, layouts)


def map_slabs(
    function: Callable[..., Sequence[Array]],
    members: Ensemble,
    extras: Sequence[Native],
    layouts: Sequence[Layout],
    *,
    cost: int = 0,
    threads: bool = True,
) -> list[Array]:
    """`map_blocks` for NumPy work. `function(slab, *rows)` gets each of `extras` as `(n, width)`.

    Those of masked instances are NaN. By default an instance costs its number of values. Pass
    `threads=False` around a user's code.
    """
    named = {f"rows{i}": extra for i, extra in enumerate(extras)}
    cost = cost or members.members * members.width + sum(e.data.shape[-1] for e in extras)
    # NumPy works through one column of a short row at a time, so wider rows get a larger slab.
    cost = max(1, cost // min(members.width, 2))
    with_rows = functools.partial(_with_rows, function, list(named))
    return map_blocks(with_rows, members.with_extras(**named), layouts, cost, threads)


def _with_rows(function: Callable[..., Any], names: list[str], slab: Ensemble) -> Sequence[Array]:
    rows = [slab.extras.pop(name).values() for name in names]
    if slab.mask is not None:
        rows = [np.where(slab.mask[..., None], each, np.nan) for each in rows]
    return function(slab, *(each.reshape(-1, each.shape[-1]) for each in rows))


def in_threads(work: Callable[[Any], None], items: Sequence[Any], threads: bool = True) -> None:
    """Call `work` on each item, under `standard_arithmetic`."""
    quietly = standard_arithmetic()(work)
    if not threads or len(items) < 4 or get_threads() == 1:
        for item in items:
            quietly(item)
        return
    with ThreadPoolExecutor(min(get_threads(), 4)) as pool:  # more only wait for the GIL
        list(pool.map(quietly, items))


def _map_in_memory(
    function: BlockFunction,
    layouts: Sequence[Layout],
    cost: int | None,
    threads: bool,
    members: Ensemble,
) -> list[Array]:
    if cost is None and not any(isinstance(array, Piecewise) for array in members.arrays):
        return list(function(members))
    gpu = any(map(on_device, members.arrays))
    xp = sys.modules["cupy"] if gpu else np
    results = [xp.empty(members.instances + tail, dtype) for tail, dtype in layouts]

    def work(index: Index) -> None:
        stacks = [
            stack.holding(xp.asarray(view))
            for stack in members.stacks
            for view in _views(stack.data[(slice(None), *index)])
        ]
        extras = {
            k: e.holding(xp.asarray(e.data[(*index, ...)])) for k, e in members.extras.items()
        }
        with located([part.start for part in index]):
            values = function(members.holding(stacks, extras))
        for result, value in zip(results, values, strict=True):
            target = result[(*index, ...)]
            target[...] = value.reshape(target.shape)

    most = cost and (_DEVICE_SLAB if gpu else SLAB) // cost
    indices = _pieces(members) if most is None else slices(members.instances, most)
    in_threads(work, list(indices), threads and not gpu)
    return results


def _pieces(members: Ensemble) -> Iterator[Index]:
    """The largest blocks that cross no member's boundary between two pieces."""
    breaks = [{0, length} for length in members.instances]
    for data, *_ in members.stacks:
        if isinstance(data, Piecewise) and 0 < data.axis < data.ndim - 1:
            breaks[data.axis - 1].update(data.breaks)
    cuts = (itertools.starmap(slice, itertools.pairwise(sorted(rows))) for rows in breaks)
    return itertools.product(*cuts)


def _views(data: Array) -> list[Array]:
    """A block's stack, split where its members lie in different pieces."""
    if isinstance(data, Piecewise) and data.axis == 0:
        return [data[start:stop] for start, stop in itertools.pairwise(data.breaks)]
    return [data]
