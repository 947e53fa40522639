"""Comparing two models in files."""

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from bregma._boundary.description import Ensemble
from bregma._boundary.native import Array
from bregma._frontends.files import sources
from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Reading, Shard, natives
from bregma._frontends.files.paths import expanded
from bregma._frontends.files.runner import Runner
from bregma._frontends.files.streaming import MASK, joined
from bregma._frontends.files.survey import open_dataset
from bregma._measures.comparison import Comparison, comparison_columns
from bregma._support.options import option
from bregma._support.shapes import block_shape

from .saving import ColumnFile

_COLUMNS = ("kl", "agrees", "reference_loss", "candidate_loss", "counted")
_SAMPLE_VALUES = 1 << 21
_ALIKE = 0.4  # a correlation that different sequences or images do not reach


def compare_files(
    paths: Sequence[str], reading: Reading, runner: Runner, labels: Labels, output: str | None
) -> Comparison:
    assumed = len(expanded(paths)) > 1 and not (reading.shards or reading.members)
    reading = dataclasses.replace(reading, members=True) if assumed else reading
    dataset = open_dataset(paths, reading, labels.key)
    first = dataset.shards[0]
    if dataset.members != 2:
        raise ValueError(
            f"expected two models, a reference and a candidate, got {dataset.members}: pass two "
            "files, or one of shape (2, ..., classes)"
        )
    if not first.stacked and (reading.member_axis is not None or (assumed and _is_ensemble(first))):
        raise ValueError(
            f"{first.name}: expected one model in each file, but they look like ensembles of "
            f"{first.shape[0]} members: save each one's pool, or pass {option('members', True)} if "
            "the first axis holds sequences or images"
        )
    labels.attach(dataset)
    file = ColumnFile(output, runner, dataset, _COLUMNS[:2], _COLUMNS)
    with runner.running():
        kept, written = itertools.tee(runner.results(dataset, _Compared()))
        file.save(written)
    columns = joined({n: block[n] for n in (*_COLUMNS, MASK) if n in block} for block in kept)
    if MASK in columns:
        columns.setdefault("counted", columns.pop(MASK))
    return Comparison(columns)


@dataclasses.dataclass(frozen=True)
class _Compared:
    def __call__(self, models: Ensemble) -> dict[str, Array]:
        return comparison_columns(models)


def _is_ensemble(shard: Shard) -> bool:
    """Whether the first two entries along the reference's first axis rise and fall together.

    Members do, since they see the same instances. Sequences do only where they hold the same text,
    and such rows are equal.
    """
    source, axes = shard.sources[0], shard.instance_axes
    if len(axes) < 2 or axes[0] != 0 or source.shape[0] < 2 or 0 in source.shape:
        return False
    most = _SAMPLE_VALUES // shard.classes
    steps = shard.block_of(source, (2, *block_shape(shard.instances[1:], most)))
    with source.place.naming(), contextlib.closing(sources.Scratch()) as scratch:
        [sample] = natives([next(source.blocks(steps, scratch))], [source])
    values = sample.values().astype(np.float64)
    if not shard.reading.binary:
        values = np.moveaxis(values, shard.reading.class_axis, -1)[..., : shard.classes]
    rows = values.reshape(2, -1, 1 if shard.reading.binary else shard.classes)
    rows = np.where(np.abs(rows) < 1e4, rows, 0)  # without masks
    rows = rows[:, (rows[0] != rows[1]).any(axis=-1)]
    if rows.shape[1] < 8:
        return False
    rows = rows - rows.mean(axis=1, keepdims=True)
    rows -= rows.mean(axis=2, keepdims=True) * (rows.shape[2] > 1)
    chance = 4 / np.sqrt((rows.shape[1] - 1) * max(1, rows.shape[2] - 1))  # four standard errors
    return bool(np.vdot(*rows) > max(_ALIKE, chance) * np.prod(np.linalg.norm(rows, axis=(1, 2))))
