"""Where the members lie in memory, as the kernel's table says it. See source/job.cuh."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bregma._boundary.native import Native
from bregma._support.shapes import Shape

from .variants import Kind

SIZES: dict[int, int] = {Kind.F16: 2, Kind.BF16: 2, Kind.F32: 4, Kind.F64: 8}
_FLOATS = {2: Kind.F16, 4: Kind.F32, 8: Kind.F64}


class Form(NamedTuple):
    """All about a stack but its address."""

    shape: Shape
    strides: tuple[int, ...]
    dtype: np.dtype
    bfloat16: bool
    misalignment: int

    @property
    def kind(self) -> int:
        if self.bfloat16:
            return Kind.BF16
        if self.dtype.kind == "f":
            return _FLOATS[self.dtype.itemsize]
        return Kind.SIGNED if self.dtype.kind == "i" else Kind.UNSIGNED


def form_of(stack: Native) -> tuple[object, ...]:
    """The fields of its `Form` as a plain tuple, which is quicker to make."""
    data = stack.data
    return data.shape, data.strides, data.dtype, stack.bfloat16, data.data.ptr % data.itemsize


class Layout(NamedTuple):
    members: int
    instances: int
    width: int
    axes: int
    """The instance axes, merged where every member allows."""
    kind: int | None
    """The float type, if the members share it and their strides, and rows are aligned runs."""
    pitch: int
    """The bytes from row to row, or 0 if there are several axes."""
    words: list[int]
    """The end of the table: the lengths of the axes, and then the layouts."""


def lay_out(forms: Sequence[Form]) -> Layout:
    *instances, width = forms[0].shape[1:]
    lengths, strides = _merge_axes(instances, forms)
    layouts, aligned = [], True
    for form, steps in zip(forms, strides, strict=True):
        size = form.dtype.itemsize
        layouts.append((form.kind, size, form.strides[-1] if width > 1 else size, *steps))
        aligned &= math.gcd(form.misalignment, form.strides[0], *steps) % size == 0
    kind, size, step, pitch, *_ = layouts[0]
    runs = aligned and len(set(layouts)) == 1 and kind in SIZES and step == size
    if runs or len(forms) == 1:
        words = list(layouts[0])
    else:
        words = [w for f, each in zip(forms, layouts, strict=True) for w in each * f.shape[0]]
    return Layout(
        sum(form.shape[0] for form in forms),
        math.prod(instances),
        width,
        len(lengths),
        kind if runs else None,
        pitch if len(lengths) == 1 else 0,
        lengths + words,
    )


def addresses(stacks: Sequence[Native]) -> list[int]:
    """The start of the table: the address of the only stack, or else that of each member."""
    if len(stacks) == 1:
        return [stacks[0].data.data.ptr]
    return [data.data.ptr + i * data.strides[0] for data, *_ in stacks for i in range(len(data))]


def _merge_axes(
    shape: Sequence[int], forms: Sequence[Form]
) -> tuple[list[int], list[tuple[int, ...]]]:
    """The fewest instance axes, at least one, that describe all stacks; and each one's strides."""
    lengths: list[int] = []
    columns: list[list[int]] = []
    for axis, length in enumerate(shape, 1):
        if length == 1:
            continue
        column = [form.strides[axis] for form in forms]
        if columns and columns[-1] == [stride * length for stride in column]:
            length *= lengths.pop()
            columns.pop()
        lengths.append(length)
        columns.append(column)
    return lengths or [1], list(zip(*(columns or [[0] * len(forms)]), strict=True))
