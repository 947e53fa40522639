"""Columns in several pieces: the CPU kernels, a piece at a time."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from bregma._boundary.chunked import Chunked
from bregma._boundary.ensemble import Logits
from bregma._boundary.libraries import Array, Native
from bregma._boundary.probabilities import refuse_unnamed

from . import contract
from .blocks import reduce_block


def reduce(
    logits: Logits, outputs: Sequence[str], labels: Array, ignore_index: int | None
) -> list[Array]:
    refuse_unnamed(logits)
    logits = dataclasses.replace(logits, input=logits.input or "logits")
    labels = None if labels is None else np.asarray(labels)
    results = [
        np.empty(contract.output_shape(name, logits), contract.output_type(name, logits))
        for name in outputs
    ]
    for index in itertools.product(*_cuts(logits)):
        block = logits.part(index)
        block.stacks = [view for stack in block.stacks for view in _views(stack)]
        origin = [cut.start for cut in index]
        known = None if labels is None else labels[(*index, ...)]
        parts = reduce_block(block, origin, outputs, known, ignore_index)
        for result, part in zip(results, parts, strict=True):
            result[index] = part
    return results


def _cuts(logits: Logits) -> list[list[slice]]:
    """For each instance axis, the slices that cross no member's boundary between pieces."""
    breaks = [{0, length} for length in logits.instances]
    for data, *_ in logits.stacks:
        if isinstance(data, Chunked) and 0 < data.axis < data.ndim - 1:
            breaks[data.axis - 1].update(data.breaks)
    return [list(itertools.starmap(slice, itertools.pairwise(sorted(rows)))) for rows in breaks]


def _views(stack: Native) -> list[Native]:
    """A block's stack as NumPy. It is still in pieces if the rows are members or classes."""
    data = stack.data
    if isinstance(data, Chunked) and data.axis == 0:
        return [stack._replace(data=data[a:b]) for a, b in itertools.pairwise(data.breaks)]
    return [stack._replace(data=np.asarray(data))]
