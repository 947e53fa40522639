"""Fused CUDA kernels, on CuPy arrays. Importing this package needs no CuPy."""

import math
from collections.abc import Sequence

import numpy as np

from bregma._backends import contract
from bregma._backends.outputs import allocate
from bregma._boundary.description import Ensemble
from bregma._boundary.device import require_cupy
from bregma._boundary.native import Array, on_device

from .launcher import Launcher
from .outputs import fill
from .uploads import upload


def reduce(members: Ensemble, outputs: Sequence[str]) -> list[Array]:
    cupy = require_cupy()
    devices = {stack.data.device.id for stack in members.stacks if on_device(stack.data)}
    if len(devices) > 1:
        raise ValueError(
            f"expected logits on one GPU, got GPUs {sorted(devices)}: move them to the same one"
        )
    with cupy.cuda.Device(devices.pop()):
        results = allocate(outputs, members, cupy.empty)
        if math.prod(members.instances):
            labels = None if members.labels is None else _checked_labels(members)
            stacks = [stack.holding(upload(stack.data)) for stack in members.stacks]
            launcher = Launcher(members.holding(stacks, {}), labels)
            fill(launcher, dict(zip(outputs, results, strict=True)))
    return results


def _checked_labels(members: Ensemble) -> Array:
    """Flat int64 labels on the current device."""
    given = require_cupy().asarray(members.labels).reshape(-1)
    flat = given.astype(np.int64, order="C", copy=False)
    bad = (flat < 0) | (flat >= members.classes)
    if members.ignore_index is not None:
        bad &= flat != members.ignore_index
    if bad.any():
        instance = int(bad.argmax())
        raise contract.bad_label(instance, int(given[instance]), members)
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
