"""Fused CUDA kernels, on CuPy arrays. Importing this package needs no CuPy."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from bregma._backends import contract, cpu
from bregma._boundary.device import require_cupy
from bregma._boundary.ensemble import Logits
from bregma._boundary.libraries import Array
from bregma._boundary.probabilities import refuse_unnamed

from .cards import describe
from .launcher import Launcher
from .outputs import fill
from .uploads import Uploader, upload

__all__ = ["Uploader", "count_nan", "describe", "order_statistics", "reduce", "search_sorted"]


def reduce(
    logits: Logits, outputs: Sequence[str], labels: Array, ignore_index: int | None
) -> list[Array]:
    cupy = require_cupy()
    devices = {s.data.device.id for s in logits.stacks if isinstance(s.data, cupy.ndarray)}
    if not devices:
        return cpu.reduce(logits, outputs, labels.get(), ignore_index)
    if len(devices) > 1:
        raise ValueError(
            f"expected logits on one GPU, got GPUs {sorted(devices)}: move them to the same one"
        )
    with cupy.cuda.Device(devices.pop()):
        refuse_unnamed(logits)
        results = [
            cupy.empty(contract.output_shape(name, logits), contract.output_type(name, logits))
            for name in outputs
        ]
        if math.prod(logits.instances):
            stacks = [stack._replace(data=upload(stack.data)) for stack in logits.stacks]
            logits = dataclasses.replace(logits, stacks=stacks)
            if labels is not None:
                labels = _checked_labels(labels, ignore_index, logits)
            fill(Launcher(logits, labels, ignore_index), dict(zip(outputs, results, strict=True)))
    return results


def _checked_labels(labels: Array, ignore_index: int | None, logits: Logits) -> Array:
    """Flat int64 labels on the current device."""
    given = require_cupy().asarray(labels).reshape(-1)
    flat = given.astype(np.int64, order="C", copy=False)
    bad = (flat < 0) | (flat >= logits.classes)
    if ignore_index is not None:
        bad &= flat != ignore_index
    if bad.any():
        instance = int(bad.argmax())
        raise contract.bad_label(instance, int(given[instance]), logits)
    return flat


def order_statistics(scores: Array, ranks: Sequence[int]) -> np.ndarray:
    with scores.device:
        ordered = scores.flatten()
        ordered.sort()
        return ordered[require_cupy().asarray(ranks, np.int64)].get().astype(np.float64)


def count_nan(scores: Array) -> int:
    with scores.device:
        return int(np.count_nonzero(np.isnan(scores))) if scores.dtype.kind == "f" else 0


def search_sorted(haystack: Array, needles: Array, side: contract.Side) -> Array:
    with haystack.device:
        return np.searchsorted(_in_order(haystack), _in_order(needles), side)


def _in_order(values: Array) -> Array:
    """Keys that compare as the values do. CuPy's kernels take subnormal float32 for 0."""
    if values.dtype != np.float32:
        return values
    bits = values.view(np.int32)
    return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
