"""Decomposing the loss of an ensemble in files."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from bregma._boundary.description import Ensemble
from bregma._boundary.labels import not_ignored
from bregma._boundary.native import Array
from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Reading
from bregma._frontends.files.runner import Runner
from bregma._frontends.files.streaming import Columns
from bregma._frontends.files.survey import open_dataset
from bregma._support.options import option
from bregma._theory.decomposition.terms import TERMS
from bregma._theory.scores.lookup import resolve

from .saving import ColumnFile


def decompose_files(
    paths: Sequence[str],
    reading: Reading,
    runner: Runner,
    labels: Labels,
    score: str,
    output: str | None,
) -> tuple[int, dict[str, float]]:
    """The number of instances that count, and the mean of each term over them."""
    dataset = open_dataset(paths, reading, labels.key)
    dataset.require_members("a variance")
    if not labels:
        raise ValueError(f"a loss needs the true classes: pass {option('labels', 'FILE')}")
    labels.attach(dataset)
    file = ColumnFile(output, runner, dataset, TERMS, TERMS)
    totals, count = dict.fromkeys(TERMS, 0.0), 0

    def summed() -> Iterator[Columns]:
        nonlocal count
        for block in runner.results(dataset, _Terms(score)):
            counted = block.pop("counted")
            count += int(np.count_nonzero(counted))
            for name in TERMS:
                totals[name] += float(block[name].sum(dtype=np.float64, where=counted))
            yield block

    with runner.running():
        file.save(summed())
    return count, {name: total / count if count else math.nan for name, total in totals.items()}


@dataclasses.dataclass(frozen=True)
class _Terms:
    score: str

    def __call__(self, members: Ensemble) -> dict[str, Array]:
        found = resolve(self.score).observed(members)
        return {name: getattr(found, name) for name in TERMS} | {"counted": not_ignored(members)}
