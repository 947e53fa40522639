"""Dask arrays: lazy, with each block handed to the back end of its own kind."""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from bregma._boundary.ensemble import Logits
from bregma._boundary.libraries import Array, Native, plain, to_numpy, unwrap

from . import contract
from .blocks import reduce_block


def reduce(
    logits: Logits, outputs: Sequence[str], labels: Array, ignore_index: int | None
) -> list[Array]:
    axes = tuple(f"instance{i}" for i in range(len(logits.instances)))
    operands: list[Any] = []
    for i, stack in enumerate(logits.stacks):
        operands += [_whole_rows(as_lazy(stack.data)), (f"member{i}", *axes, f"class{i}")]
    if labels is not None:
        operands += [as_lazy(labels), axes]
    chunks, operands[::2] = da.unify_chunks(*operands, warn=False)
    for axis in axes:
        operands += [da.from_array(np.cumsum([0, *chunks[axis][:-1]]), chunks=1), (axis,)]
    task = functools.partial(
        _reduce_blocks,
        dataclasses.replace(logits, stacks=[]),
        [stack.bfloat16 for stack in logits.stacks],
        tuple(outputs),
        labels is not None,
        ignore_index,
    )
    # Every output of a block comes from one task, so the logits are read once for all of them.
    bundles = da.blockwise(
        task,
        axes,
        *operands,
        align_arrays=False,
        meta=np.empty((0,) * len(axes), object),
        token="bregma",
    )
    results = []
    for i, name in enumerate(outputs):
        extra = {"class": logits.classes} if name in contract.PER_CLASS else {}
        index, dtype = (*axes, *extra), contract.output_type(name, logits)
        meta = meta_from_array(operands[0], len(index), dtype)
        results.append(
            da.blockwise(operator.getitem, index, bundles, axes, i, None, new_axes=extra, meta=meta)
        )
    return results


def as_lazy(data: Array) -> Array:
    """Any native array as Dask's. `da.from_array` would copy it."""
    if isinstance(data, da.Array):
        return data
    return da.from_delayed(dask.delayed(data, traverse=False), data.shape, data.dtype)


def _whole_rows(data: Array) -> Array:
    """Join the classes, with fewer instances to a block if blocks would grow too large."""
    if data.numblocks[-1] == 1:
        return data
    return data.rechunk({**dict.fromkeys(range(1, data.ndim - 1), "auto"), data.ndim - 1: -1})


def _reduce_blocks(
    template: Logits,
    bfloat16: list[bool],
    outputs: Sequence[str],
    labelled: bool,
    ignore_index: int | None,
    *blocks: Any,
) -> list[Array]:
    """`blocks` holds a list over member chunks for each stack, any labels, then the origin."""
    stacks = [
        Native(unwrap(block).data, flag, plain)
        for flag, members in zip(bfloat16, blocks, strict=False)
        for [block] in members
    ]
    rest = list(blocks[len(bfloat16) :])
    labels = unwrap(rest.pop(0), "labels").data if labelled else None
    origin = [int(start[0]) for start in rest]
    logits = dataclasses.replace(template, stacks=stacks)
    return reduce_block(logits, origin, outputs, labels, ignore_index)


def count_nan(scores: Array) -> int:
    return int(np.isnan(scores).sum().compute())


def order_statistics(scores: Array, ranks: Sequence[int]) -> np.ndarray:
    """Exact, in two passes that each gather about `sqrt(scores × blocks × ranks)` values.

    The first takes every `stride`-th value of each sorted block. That places any rank to within a
    stride per block, so the second need only count up to a lower bound and gather what lies
    strictly below an upper one. Ties are counted, never gathered.
    """
    blocks = scores.to_delayed().ravel().tolist()
    stride = max(1, math.isqrt(scores.size // (len(blocks) * max(1, len(ranks)))))
    samples = dask.compute(*[dask.delayed(_sample)(block, stride) for block in blocks])
    bounds = np.concatenate([[-np.inf], np.sort(np.concatenate(samples)), [np.nan]])
    wanted = np.array(ranks, np.int64)
    lows = bounds[np.maximum((wanted - len(blocks) * (stride - 1)) // stride + 1, 0)]
    highs = bounds[np.minimum(wanted // stride + 1, len(bounds) - 1)]
    census = dask.compute(*[dask.delayed(_census)(b, stride, lows, highs) for b in blocks])
    samples_again, counts, betweens = zip(*census, strict=True)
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


def _sorted(block: Array) -> Array:
    return np.sort(unwrap(block, "scores").data, axis=None).astype(np.float64, copy=False)


def _every(stride: int, ordered: Array) -> np.ndarray:
    return to_numpy(ordered[stride - 1 :: stride].copy())


def _sample(block: Array, stride: int) -> np.ndarray:
    return _every(stride, _sorted(block))


def _census(
    block: Array, stride: int, lows: np.ndarray, highs: np.ndarray
) -> tuple[np.ndarray, list[int], list[np.ndarray]]:
    """The sample again, the number of values up to each low, and those between it and its high."""
    ordered = _sorted(block)
    starts = np.searchsorted(ordered, np.asarray(lows, like=ordered), "right").tolist()
    stops = np.searchsorted(ordered, np.asarray(highs, like=ordered), "left").tolist()
    between = [to_numpy(ordered[a:b].copy()) for a, b in zip(starts, stops, strict=True)]
    return _every(stride, ordered), starts, between
