"""The Rust kernels, on NumPy arrays."""

from collections.abc import Sequence

import numpy as np

from bregma import _core
from bregma._boundary.ensemble import Logits
from bregma._boundary.libraries import Array
from bregma._boundary.probabilities import refuse_unnamed

from . import contract


def reduce(
    logits: Logits, outputs: Sequence[str], labels: Array, ignore_index: int | None
) -> list[Array]:
    refuse_unnamed(logits)
    results = [
        np.empty(contract.output_shape(name, logits), contract.output_type(name, logits))
        for name in outputs
    ]
    fault = _core.reduce(
        logits.stacks,
        None if logits.weights is None else logits.weights.tolist(),
        logits.input == "probs",
        logits.binary,
        None if labels is None else np.require(labels, np.int64, ["C", "A"]).reshape(-1),
        ignore_index,
        outputs,
        results,
    )
    if fault is None:
        return results
    kind, instance = fault
    if kind == "label":
        raise contract.bad_label(instance, int(labels.flat[instance]), logits)
    raise contract.not_probabilities(instance, logits)


def order_statistics(scores: Array, ranks: Sequence[int]) -> np.ndarray:
    return np.array(_core.order_statistics(scores, ranks), np.float64)


def count_nan(scores: Array) -> int:
    return _core.count_nan(scores)


def search_sorted(haystack: Array, needles: Array, side: contract.Side) -> Array:
    positions = np.empty(len(needles), np.int64)
    haystack, needles = (
        np.require(array, requirements=["C", "A"]) for array in (haystack, needles)
    )
    _core.search_sorted(haystack, needles, side == "right", positions)
    return positions
