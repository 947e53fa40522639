"""The table that tells the kernels where each member lies."""

import math
from collections.abc import Sequence

import numpy as np

from bregma._boundary.description import Ensemble
from bregma._boundary.native import Array, Native

from .variants import MEMBER, Kind

SIZES = {Kind.F16: 2, Kind.BF16: 2, Kind.F32: 4, Kind.F64: 8}
STATUS_WORDS = 2
_FLOATS = {2: Kind.F16, 4: Kind.F32, 8: Kind.F64}


class MemberTable:
    """The address, type, strides and weight of each member.

    Attributes:
        kind: Their float type, or None if they differ or hold integers.
        aligned: Whether every value's address is a multiple of its size.
        lengths: The instance axes, merged where every member allows.
        run_strides: The strides of those axes, if the members share them, have contiguous classes
            and start at multiples of 16 bytes; else None.
        words: The table as int64: the status, then `Job::layouts`, then `Job::members`.
    """

    def __init__(self, members: Ensemble) -> None:
        stacks = members.stacks
        self.lengths, strides = _merge_axes(members.instances, [s.data for s in stacks])
        layouts = list(self.lengths)
        places: dict[tuple[int, ...], int] = {}
        table = np.empty(members.members, MEMBER)
        kinds, start = set(), 0
        self.aligned = True
        for stack, steps in zip(stacks, strides, strict=True):
            data, kind = stack.data, _kind(stack)
            layout = (*steps, data.itemsize if members.encoding.scalar else data.strides[-1])
            if layout not in places:
                places[layout] = len(layouts)
                layouts += layout
            between = data.strides[0] if len(data) > 1 else 0
            aligned = math.gcd(data.data.ptr, between, *layout) % data.itemsize == 0
            rows = table[start : start + len(data)]
            rows[...] = (0, 0, 0, kind, data.itemsize, aligned, places[layout])
            rows["base"] = data.data.ptr + between * np.arange(len(data))
            start += len(data)
            kinds.add(kind)
            self.aligned &= aligned
        weights = 1 / len(table) if members.weights is None else members.weights
        table["weight"] = table["single_weight"] = weights
        self.kind = kind if len(kinds) == 1 and kind in SIZES else None
        runs = len(places) == 1 and self.kind is not None and layout[-1] == SIZES[kind]
        self.run_strides = layout[:-1] if runs and not (table["base"] & 15).any() else None
        self.members_at = STATUS_WORDS + len(layouts)
        head = np.array([0] * STATUS_WORDS + layouts, np.int64)
        self.words = np.concatenate([head, table.view(np.int64)])


def _kind(stack: Native) -> int:
    dtype = stack.data.dtype
    if stack.bfloat16:
        return Kind.BF16
    if dtype.kind == "f":
        return _FLOATS[dtype.itemsize]
    return Kind.SIGNED if dtype.kind == "i" else Kind.UNSIGNED


def _merge_axes(
    shape: Sequence[int], arrays: list[Array]
) -> tuple[list[int], list[tuple[int, ...]]]:
    """The fewest instance axes, at least one, that describe all arrays; and each one's strides."""
    lengths: list[int] = []
    columns: list[list[int]] = []
    for axis, length in enumerate(shape, 1):
        if length == 1:
            continue
        column = [array.strides[axis] for array in arrays]
        if columns and columns[-1] == [stride * length for stride in column]:
            length *= lengths.pop()
            columns.pop()
        lengths.append(length)
        columns.append(column)
    return lengths or [1], list(zip(*(columns or [[0] * len(arrays)]), strict=True))
