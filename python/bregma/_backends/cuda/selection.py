"""Order statistics by radix selection, a byte at a time. See source/histogram.cu."""

import functools
from collections.abc import Sequence

import numpy as np

from bregma._boundary.device import refuse_under_capture, require_cupy
from bregma._boundary.native import Array

from .variants import by_value, joined_source, load

_MOST_PREFIXES = 32  # their counts must fit into shared memory
_THREADS, _MOST_BLOCKS = 512, 1024


@functools.cache
def source(size: int) -> str:
    """The kernel for floats of this many bytes."""
    key = "unsigned" if size == 4 else "unsigned long long"
    files = ["hardware.cuh", "histogram.cu"]
    return joined_source([f"using Key = {key};"], {"most_prefixes": _MOST_PREFIXES}, files)


def order_statistics(scores: Array, ranks: Sequence[int]) -> np.ndarray:
    refuse_under_capture("a quantile", "take it outside the graph")
    size = 4 if scores.dtype.char in "ef" else 8
    keys, left = np.zeros(len(ranks), np.uint64), np.array(ranks, np.int64)
    with scores.device:
        values = scores.astype(f"f{size}", order="C", copy=False)
        for shift in range(8 * size - 8, -1, -8):
            prefixes, rows = np.unique(keys, return_inverse=True)
            counts = _histograms(values, prefixes, shift)[rows]
            passed = counts.cumsum(axis=1) <= left[:, None]
            left -= (counts * passed).sum(axis=1)
            keys = keys << 8 | passed.sum(axis=1, dtype=np.uint64)
    bits, sign = keys.astype(f"u{size}"), 1 << 8 * size - 1
    return np.where(bits & sign, bits ^ sign, ~bits).view(f"f{size}").astype(np.float64)


def _histograms(values: Array, prefixes: np.ndarray, shift: int) -> np.ndarray:
    """For each prefix of keys, the counts of the byte that follows it."""
    counts = require_cupy().zeros((len(prefixes), 256), np.int64)
    kernel = load(source(values.itemsize), "histogram")
    blocks = min(values.size // (8 * _THREADS) + 1, _MOST_BLOCKS)
    for first in range(0, len(prefixes), _MOST_PREFIXES):
        some = prefixes[first : first + _MOST_PREFIXES].tolist()
        words = [values.data.ptr, counts[first:].data.ptr, values.size, shift, len(some), *some]
        job = np.array(words + [0] * (_MOST_PREFIXES - len(some)), np.uint64)
        kernel((blocks,), (_THREADS,), by_value(job.tobytes()), shared_mem=1024 * len(some))
    return counts.get()
