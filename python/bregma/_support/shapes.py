"""Cutting a shape into blocks."""

import math
from collections.abc import Iterator
from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = tuple[slice, ...]


def block_shape(shape: Shape, most: int, grain: Shape | None = None) -> Shape:
    """The largest block of at most `most` elements, or else one `grain`, made of whole grains."""
    steps = [max(1, min(pair)) for pair in zip(grain or (1,) * len(shape), shape, strict=True)]
    for axis in reversed(range(len(shape))):
        times = max(1, most // math.prod(steps))
        steps[axis] = max(1, min(shape[axis], steps[axis] * times))
        if steps[axis] < shape[axis]:
            break
    return tuple(steps)


def blocks(shape: Shape, steps: Shape) -> Iterator[Index]:
    """The blocks of shape `steps` that cover `shape`, in C order."""
    if not shape:
        yield ()
        return
    for start in range(0, shape[0], steps[0]):
        for rest in blocks(shape[1:], steps[1:]):
            yield (slice(start, min(start + steps[0], shape[0])), *rest)


def slices(shape: Shape, most: int) -> Iterator[Index]:
    """Blocks that cover `shape` in C order, each with at most `most` elements and at least one."""
    return blocks(shape, block_shape(shape, most))
