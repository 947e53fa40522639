"""Reducing one block of a larger ensemble's instances."""

import dataclasses
import re
from collections.abc import Sequence

from .._boundary.libraries import Array
from .._boundary.logits import Logits
from . import reduce

_POSITION = re.compile(r"(?<=instance )(\d+|\([\d, ]+\))")


def reduce_block(
    block: Logits,
    origin: Sequence[int],
    outputs: Sequence[str],
    labels: Array,
    ignore_index: int | None,
) -> list[Array]:
    """`reduce` for the block whose first instance has the index `origin` in the whole.

    Only the first block is sampled for probabilities, and errors name positions in the whole.
    """
    if block.input is None and any(origin):
        block = dataclasses.replace(block, input="logits")
    try:
        return reduce(block, outputs, labels, ignore_index)
    except ValueError as error:
        if not any(origin):
            raise
        raise ValueError(
            _POSITION.sub(lambda found: _shift(found[0], origin), str(error))
        ) from None


def _shift(position: str, origin: Sequence[int]) -> str:
    starts = iter(origin)
    return re.sub(r"\d+", lambda index: str(int(index[0]) + next(starts)), position)
