"""The mask that says which instances count."""

from collections.abc import Iterator

import numpy as np

from .description import Ensemble
from .device import refuse_under_capture
from .libraries import unwrap
from .names import common_names
from .native import Array, Native, is_lazy, on_device, plain, to_numpy

_WINDOW = 1 << 12  # instances that are searched at a time, so that their indices take little room


def masked(members: Ensemble, mask: Array) -> Ensemble:
    """`members` with a boolean for each instance, which is true if that instance counts."""
    native = unwrap(mask, "mask")
    names = common_names([mask], True, members.names)
    if native.data.shape != members.instances:
        raise ValueError(
            f"expected a mask with one entry per instance, shape {members.instances}, got shape "
            f"{native.data.shape}: slice it as the logits were. To mask classes, set their logits "
            "to -inf"
        )
    values = native.values()
    if values.dtype.kind != "b":
        values = values.map_blocks(_booleans, dtype=bool) if is_lazy(values) else _booleans(values)
    members = members.with_extras(mask=Native(lasting(values, members), False, plain))
    members.names = names
    return members


def lasting(values: Array, members: Ensemble) -> Array:
    """`values`, or a copy if they will be read only when the members are computed."""
    waits = any(is_lazy(stack.data) for stack in members.stacks)
    return values.copy() if waits and not is_lazy(values) else values


def _booleans(values: Array) -> Array:
    if on_device(values):
        refuse_under_capture("the check of a mask's numbers", "pass a mask of booleans")
    ones = values == 1
    if (others := ~ones & (values != 0)).any():
        raise ValueError(
            f"expected a mask of booleans or of 0 and 1, got {to_numpy(values[others])[0]:g}: pass "
            "true for the instances that count, such as labels != -100"
        )
    return ones


def unmasked_runs(mask: Array, length: int) -> Iterator[list[int]]:
    """Up to `length` numbers of instances that count, from the start, the middle and near the end.

    There may be fewer runs. Instances are numbered in C order.
    """
    flat, done = mask.reshape(-1), 0
    for start in (0, flat.size // 2, flat.size - length):
        if (start := max(start, done)) < flat.size:
            start += int(flat[start:].argmax())
            found = to_numpy(np.flatnonzero(flat[start : start + _WINDOW])[:length]) + start
            if not len(found):
                return
            done = int(found[-1]) + 1
            yield found.tolist()
