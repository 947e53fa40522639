"""Telling probabilities from logits."""

import math

import numpy as np

from .libraries import Native, to_numpy
from .logits import Logits

_SAMPLED_ROWS = 16
_SAMPLED_MEMBERS = 4


def sum_tolerance(stack: Native) -> float:
    """How far a row of probabilities may miss 1."""
    dtype = stack.data.dtype
    return 2e-2 if stack.bfloat16 or (dtype.kind == "f" and dtype.itemsize == 2) else 1e-3


def refuse_unnamed(logits: Logits) -> None:
    """Raise if `input` was left out and the sampled rows of an array all look like probabilities."""
    if logits.input is not None or not math.prod(logits.instances):
        return
    start = 0
    for stack in logits.stacks:
        count = stack.data.shape[0]
        members = (
            range(count)
            if logits.weights is None
            else np.flatnonzero(logits.weights[start : start + count]).tolist()
        )
        start += count
        if _look_like_probabilities(stack, list(members[:_SAMPLED_MEMBERS]), logits.binary):
            raise ValueError(
                "the rows look like probabilities, and read as logits they would give a wrong "
                'result: pass input="probs", or input="logits" if they are logits'
            )


def _look_like_probabilities(stack: Native, members: list[int], binary: bool) -> bool:
    if not members:
        return False
    _, *instances, classes = stack.data.shape
    tolerance = sum_tolerance(stack)
    # Nearly all logits give themselves away in their first few values, which keeps small calls fast.
    head = stack.values((members[0], *[0] * len(instances), slice(8))).tolist()
    if not math.isnan(sum(head)) and (min(head) < 0 or sum(head) > 1 + tolerance):
        return False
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
