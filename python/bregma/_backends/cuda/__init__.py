"""Fused CUDA kernels, on CuPy arrays. Importing this package needs no CuPy."""

from collections.abc import Sequence

import numpy as np

from bregma._backends import contract
from bregma._backends.outputs import allocate
from bregma._boundary.description import Ensemble
from bregma._boundary.device import CallersStream, finish_fetching, require_cupy, start_fetching
from bregma._boundary.native import Array

from .cards import upload
from .launcher import Backward, launch
from .selection import order_statistics as order_statistics


def reduce(members: Ensemble, outputs: Sequence[str]) -> list[Array]:
    """Queue the work on the caller's stream, and wait only if there are values to check."""
    cupy = require_cupy()
    with CallersStream(members.stacks, members.extras.values()) as capturing:
        results = allocate(outputs, members, cupy.empty)
        if 0 in members.instances:
            return results
        if not all(isinstance(stack.data, cupy.ndarray) for stack in members.stacks):
            stacks = [stack.holding(upload(stack.data)) for stack in members.stacks]
            members = members.holding(stacks, members.extras)
        extras, faults = _extras(members), None
        if ("labels" in extras or members.encoding.kind == "probs") and not capturing:
            faults = cupy.zeros(2, np.int64)
        launch(members, dict(zip(outputs, results, strict=True)), extras, faults)
        if faults is not None:
            _check(members, faults)
    return results


def differentiate(members: Ensemble, output: str, gradients: Sequence[Array]) -> None:
    with CallersStream(members.stacks, members.extras.values()):
        doubts = require_cupy().empty(members.instances, members.dtype)
        launch(members, {"gradient": doubts}, _extras(members), None, Backward(output, gradients))


def _extras(members: Ensemble) -> dict[str, Array]:
    """Those that the kernel reads, on the card, in C order and in the types that it expects."""
    types = {"labels": np.int64, "mask": np.bool_, "normalisers": np.float32}
    return {
        name: upload(members.extras[name].values()).astype(dtype, "C", copy=False)
        for name, dtype in (types | {"upstream": members.dtype}).items()
        if name in members.extras
    }


def _check(members: Ensemble, faults: Array) -> None:
    """Wait once. Each fault is 0, or the complement of the first instance that has it."""
    found, wait = start_fetching(faults), members.guard or (lambda: finish_fetching([faults]))
    wait()
    bad_label, not_probabilities = found.tolist()
    if bad_label:
        label = members.labels[np.unravel_index(~bad_label, members.instances)]
        raise contract.bad_label(~bad_label, int(label), members)
    if not_probabilities:
        raise contract.not_probabilities(~not_probabilities, members)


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
