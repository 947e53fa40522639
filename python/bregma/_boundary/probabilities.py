"""Telling probabilities from logits."""

import math
from collections.abc import Sequence

import numpy as np

from .ensemble import Logits
from .libraries import Native, to_numpy

_HEAD = slice(8)
_SAMPLED_ROWS = 16
_SAMPLED_MEMBERS = 4


def sum_tolerance(stack: Native) -> float:
    """How far a row of probabilities may miss 1."""
    dtype = stack.data.dtype
    return 2e-2 if stack.bfloat16 or (dtype.kind == "f" and dtype.itemsize == 2) else 1e-3


def refuse_unnamed(logits: Logits) -> None:
    """Raise if `input` was left out and sampled rows of an array all look like probabilities."""
    if logits.input is not None:
        return
    start = 0
    for stack in logits.stacks:
        members: Sequence[int] = range(len(stack.data))
        if logits.weights is not None:
            members = [i for i in members if logits.weights[start + i]]
            start += len(stack.data)
        if members and stack.data.size and _look_like_probabilities(stack, members, logits.binary):
            raise ValueError(
                "the rows look like probabilities, and read as logits they would give a wrong "
                'result: pass input="probs", or input="logits" if they are logits'
            )


def _look_like_probabilities(stack: Native, members: Sequence[int], binary: bool) -> bool:
    # Nearly all logits give themselves away in their first few values, which keeps calls fast.
    head = stack.values((members[0],) + (0,) * (stack.data.ndim - 2) + (_HEAD,)).tolist()
    total = sum(head)
    if total > 1.1 or (min(head) < 0 and not math.isnan(total)):
        return False
    _, *instances, classes = stack.data.shape
    tolerance, members = sum_tolerance(stack), members[:_SAMPLED_MEMBERS]
    count = math.prod(instances)
    rows = np.linspace(0, count - 1, min(count, _SAMPLED_ROWS * (4 if binary else 1)), dtype=int)
    seen = False
    for turn, row in enumerate(rows):
        index = np.unravel_index(row, instances) if instances else ()
        # With few rows every member is looked at; with many, the members take turns.
        for member in members if count < _SAMPLED_ROWS else [members[turn % len(members)]]:
            total, least = 0.0, 0.0
            for first in range(0, classes, 1 << 20):
                values = stack.values((member, *map(int, index), slice(first, first + (1 << 20))))
                with np.errstate(invalid="ignore", over="ignore"):
                    total += float(to_numpy(values.sum(dtype=np.float64)))
                least = min(least, float(to_numpy(values.min())))
            if math.isnan(total):
                continue
            if least < 0 or (total > 1 if binary else abs(total - 1) > tolerance):
                return False
            seen = True
    return seen
