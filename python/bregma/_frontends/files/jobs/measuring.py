"""What `score`, `calibrate` and `evaluate` compute, and the record of how they did."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bregma._backends.outputs import OUTPUTS, SCORES
from bregma._boundary.ensemble import member_weights
from bregma._frontends.files.agreement import class_names
from bregma._frontends.files.layout import Dataset
from bregma._frontends.files.streaming import MASK, Columns
from bregma._measures.evaluation.judging import Judge
from bregma._measures.thresholds.records import record
from bregma._measures.uncertainty import Reduction, Uncertainty
from bregma._support.options import option
from bregma._support.shapes import Shape


class Examples(Dataset):
    """A dataset as an output sees it that has one row for each example."""

    @property
    def count(self) -> int:
        return sum(math.prod(shard.instances[:1]) for shard in self.shards)

    @property
    def example_shape(self) -> Shape:
        return ()


def judge_for(dataset: Dataset, measures: Sequence[str], predictor: int | None = None) -> Judge:
    """What computes these measures on each block, if there are members enough."""
    for name in measures:
        dataset.require_members(name, OUTPUTS[name].least_members)
    return Judge(tuple(measures), predictor)


def record_for(dataset: Dataset, how: Reduction | None, per_class: bool = False) -> dict[str, Any]:
    first = dataset.shards[0]
    weights = first.reading.weights
    shares = None if weights is None else member_weights(weights, first.members).tolist()
    made = record(dataset.members, dataset.classes, shares, reduced=how)
    return made | {"by": "prediction", "class_names": class_names(dataset)} if per_class else made


def reduced(block: Columns, how: Reduction, id_column: str | None = None) -> Columns:
    """The ids, scores and mask of a block of whole examples, with one value for each example."""
    columns = {}
    if id_column is not None:
        ids = block[id_column].reshape(len(block[id_column]), -1 if block[id_column].size else 1)
        if (ids != ids[:, :1]).any():
            raise ValueError(
                f"expected one id for each example with {option('per_example')}, but those in "
                f"{id_column!r} differ within one: name other ids, or leave out "
                + option("id_column")
            )
        columns[id_column] = ids[:, 0]
    scores: dict[str, Any] = {name: values for name, values in block.items() if name in SCORES}
    result = Uncertainty(**scores, mask=block.get(MASK)).per_example(how)
    columns |= {name: getattr(result, name) for name in scores}
    return columns if result.mask is None else columns | {MASK: result.mask}


def counted(block: Columns) -> np.ndarray:
    """Whether each instance is unmasked and, if there are labels, has one."""
    everything = np.ones(next(iter(block.values())).shape, bool)
    return block.get("counted", block.get(MASK, everything))
