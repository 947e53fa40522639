"""Reducing one block of a larger ensemble's instances."""

import dataclasses
from collections.abc import Sequence

from bregma._boundary.ensemble import Logits
from bregma._boundary.libraries import Array

from .contract import InstanceError
from .dispatch import reduce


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
    except InstanceError as error:
        raise error.shifted(origin) from None
