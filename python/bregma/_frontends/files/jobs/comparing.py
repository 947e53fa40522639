"""Comparing two models in files."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from bregma._boundary.native import Array
from bregma._frontends.files import sources
from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Reading, Shard, natives
from bregma._frontends.files.paths import expanded
from bregma._frontends.files.runner import Runner
from bregma._frontends.files.streaming import MASK, Block, Columns
from bregma._frontends.files.survey import open_dataset
from bregma._frontends.plot import comparison as plots
from bregma._measures.comparison.columns import SIDES, comparison_columns, dropped_columns
from bregma._measures.comparison.comparison import Comparison, comparison_of
from bregma._measures.comparison.ids import Ids, ids_of_rows
from bregma._measures.comparison.records import Records, records_of
from bregma._support.options import option
from bregma._support.shapes import block_shape

from .pictures import Picture
from .saving import ColumnFile

_COLUMNS = ("kl", "agrees", "reference_loss", "candidate_loss", "counted")
"""Those that are written to a file."""
_SAMPLE_VALUES = 1 << 21
_ALIKE = 0.4  # a correlation that different sequences or images do not reach


def compare_files(
    paths: Sequence[str],
    reading: Reading,
    runner: Runner,
    labels: Labels,
    output: str | None,
    plot: str | None,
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
    picture = None if plot is None else Picture(plot, runner, dataset.places, "bregma compare")
    kept: list[tuple[Columns, Ids | None]] = []
    with runner.running():
        blocks = runner.results(dataset, _Compared(reading.classes), by_example=True)
        file.save(_keeping(blocks, kept, reading.id_column))
        # Ids that vary within an example name its instances, and join no examples.
        with_ids = all(ids is not None for _, ids in kept)
        parts = (records_of(c, ids if with_ids else None, reading.classes) for c, ids in kept)
        result = comparison_of(sum(parts, Records()), reading.classes)
        if picture:
            with picture.panels(2) as (left, right):
                plots.kl_tail(result, ax=left)
                plots.comparison(result, ax=right)
    return result


@dataclasses.dataclass(frozen=True)
class _Compared:
    classes: int | None

    def __call__(self, models: Block) -> dict[str, Array]:
        if self.classes is None:
            return comparison_columns(models)
        stacks = (s.holding(s.data[i : i + 1]) for s in models.uncut for i in range(len(s.data)))
        uncut = dict(zip(SIDES, stacks, strict=True))
        return comparison_columns(models) | dropped_columns(models, uncut, self.classes)


def _keeping(
    blocks: Iterable[Columns], kept: list[tuple[Columns, Ids | None]], id_column: str | None
) -> Iterator[Columns]:
    """Append each block to `kept`, and pass on what is written of it."""
    for block in blocks:
        yield {n: each.reshape(-1) for n, each in block.items() if n in (id_column, *_COLUMNS)}
        block.pop(MASK, None)
        kept.append((block, None if id_column is None else ids_of_rows(block.pop(id_column))))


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
