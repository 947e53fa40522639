"""Dask arrays: a lazy map over their chunks, and order statistics without gathering them."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from bregma._boundary.description import Ensemble
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, Native, plain, to_numpy

from .contract import located
from .outputs import Layout


def map_chunks(
    function: Callable[[Ensemble], Sequence[Array]], members: Ensemble, layouts: Sequence[Layout]
) -> list[Array]:
    """`map_blocks` over the chunks of the instances, each with all of its members and classes."""
    axes = tuple(f"instance{i}" for i in range(len(members.instances)))
    operands: list[Any] = []
    for i, stack in enumerate(members.stacks):
        operands += [_whole_rows(_as_lazy(stack.data)), (f"member{i}", *axes, f"class{i}")]
    for name, (data, *_) in members.extras.items():
        lazy, tail = _as_lazy(data), (name,) * (data.ndim - len(axes))
        operands += [lazy.rechunk({-1: -1}) if tail else lazy, (*axes, *tail)]
    chunks, operands[::2] = da.unify_chunks(*operands, warn=False)
    for axis in axes:
        operands += [da.from_array(np.cumsum([0, *chunks[axis][:-1]]), chunks=1), (axis,)]
    outline = members.holding(
        [Native(None, stack.bfloat16, plain) for stack in members.stacks],
        {name: Native(None, extra.bfloat16, plain) for name, extra in members.extras.items()},
    )
    # Every result of a chunk comes from one task, so the logits are read once for all of them.
    bundles = da.blockwise(
        functools.partial(_run, function, outline),
        axes,
        *operands,
        align_arrays=False,
        meta=np.empty((0,) * len(axes), object),
        token="bregma",
    )
    results = []
    for i, (tail, dtype) in enumerate(layouts):
        new = {f"tail{axis}": length for axis, length in enumerate(tail)}
        index, meta = (*axes, *new), meta_from_array(operands[0], len(axes) + len(tail), dtype)
        results.append(
            da.blockwise(operator.getitem, index, bundles, axes, i, None, new_axes=new, meta=meta)
        )
    return results


def _as_lazy(data: Array) -> Array:
    """Any native array as Dask's. `da.from_array` would copy it."""
    if isinstance(data, da.Array):
        return data
    return da.from_delayed(dask.delayed(data, traverse=False), data.shape, data.dtype)


def _whole_rows(data: Array) -> Array:
    """Join the classes, with fewer instances to a block if blocks would grow too large."""
    if data.numblocks[-1] == 1:
        return data
    return data.rechunk({**dict.fromkeys(range(1, data.ndim - 1), "auto"), data.ndim - 1: -1})


def _run(
    function: Callable[[Ensemble], Sequence[Array]], outline: Ensemble, *operands: Any
) -> Sequence[Array]:
    """`operands` holds a list of member chunks for each stack, the extras, and then the origin."""
    rest = iter(operands)
    stacks = [s.holding(unwrap(chunk).data) for s in outline.stacks for [chunk] in next(rest)]
    extras = {
        name: extra.holding(unwrap(chunk[0] if isinstance(chunk, list) else chunk, name).data)
        for (name, extra), chunk in zip(outline.extras.items(), rest, strict=False)
    }
    with located([int(start[0]) for start in rest]):
        return function(outline.holding(stacks, extras))


def order_statistics(scores: Array, ranks: Sequence[int]) -> np.ndarray:
    """Exact, in two passes that each gather about `sqrt(scores × blocks × ranks)` values.

    The first takes every `stride`-th value of each sorted block. That places any rank to within a
    stride per block, so the second need only count up to a lower bound and gather what lies
    strictly below an upper one. Ties are counted, never gathered.
    """
    blocks = scores.to_delayed().ravel().tolist()
    stride = max(1, math.isqrt(scores.size // (len(blocks) * max(1, len(ranks)))))

    def census(lows: np.ndarray, highs: np.ndarray) -> list[Any]:
        found = dask.compute(*[dask.delayed(_census)(b, stride, lows, highs) for b in blocks])
        return list(zip(*found, strict=True))

    samples = census(np.empty(0), np.empty(0))[0]
    bounds = np.concatenate([[-np.inf], np.sort(np.concatenate(samples)), [np.nan]])
    wanted = np.array(ranks, np.int64)
    lows = bounds[np.maximum((wanted - len(blocks) * (stride - 1)) // stride + 1, 0)]
    highs = bounds[np.minimum(wanted // stride + 1, len(bounds) - 1)]
    samples_again, counts, betweens = census(lows, highs)
    if not np.array_equal(np.concatenate(samples), np.concatenate(samples_again), equal_nan=True):
        raise ValueError(
            "expected the same scores each time the Dask array is computed, but they changed: "
            "pass scores.persist()"
        )
    places = wanted - np.sum(counts, axis=0)
    found = np.empty(len(wanted))
    for i, between in enumerate(zip(*betweens, strict=True)):
        ordered = np.concatenate([[lows[i]], np.sort(np.concatenate(between)), [highs[i]]])
        found[i] = ordered[np.clip(places[i] + 1, 0, len(ordered) - 1)]
    return found


def _census(
    block: Array, stride: int, lows: np.ndarray, highs: np.ndarray
) -> tuple[np.ndarray, list[int], list[np.ndarray]]:
    """A sample, the number of values up to each low, and those between it and its high."""
    ordered = np.sort(unwrap(block, "scores").data, axis=None).astype(np.float64, copy=False)
    starts = np.searchsorted(ordered, np.asarray(lows, like=ordered), "right").tolist()
    stops = np.searchsorted(ordered, np.asarray(highs, like=ordered), "left").tolist()
    between = [to_numpy(ordered[a:b].copy()) for a, b in zip(starts, stops, strict=True)]
    return to_numpy(ordered[stride - 1 :: stride].copy()), starts, between
