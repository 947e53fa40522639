"""Scoring in-domain, validation and shifted files, to judge the measures by."""

import dataclasses
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence

from bregma._backends.outputs import MEASURES
from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Dataset, Reading
from bregma._frontends.files.paths import expanded
from bregma._frontends.files.places import Place
from bregma._frontends.files.runner import Runner
from bregma._frontends.files.streaming import Columns, joined
from bregma._frontends.files.survey import open_dataset, require_plain_order
from bregma._frontends.plot import evaluation as drawing
from bregma._measures.evaluation.judging import check_predictor, check_request, score_names
from bregma._measures.evaluation.ranking import Scored
from bregma._measures.evaluation.report import Evaluation
from bregma._support.options import option

from .measuring import counted, judge_for
from .pictures import Picture
from .saving import ColumnFile

_LABELLED = ("right", "counted")


def evaluate_files(
    paths: Sequence[str],
    reading: Reading,
    runner: Runner,
    labels: Labels,
    *,
    shifted: Sequence[str],
    validation: Sequence[str],
    keep: float,
    predictor: int | None,
    measures: list[str] | None,
    output: str | None,
    plot: str | None,
) -> Evaluation:
    """The options are those of `bregma evaluate`."""
    check_request(bool(shifted or labels), keep)
    if reading.mask and (shifted or validation):
        raise ValueError(
            f"{option('mask')} is the mask of the in-domain data alone: save each set's beside "
            f"its logits, and pass only {option('mask_key')}"
        )
    inside = open_dataset(paths, reading, labels.key)
    first, size = inside.shards[0], len(inside.places)
    check_predictor(predictor, first.members)
    if predictor is not None and not reading.shards:
        require_plain_order(inside.places, "predictor")

    def opened(others: Sequence[str | Place]) -> Dataset:
        bare = all(file.base.lower().endswith(".npy") for file in expanded(others))
        own = dataclasses.replace(reading, id_column=None) if bare else reading  # ids go unused
        dataset = open_dataset(others, own, labels.key)
        dataset.shards[0].require_like(first)
        inside.places += dataset.places
        return dataset

    sets = _sets(expanded(shifted), size, reading)
    outside = {name: opened(group) for name, group in sets.items()}
    held_out = opened(validation) if validation else None
    labels.attach(inside)
    names = score_names(measures, inside.members)
    judge = judge_for(inside, names, predictor)
    columns = [*names, *(_LABELLED if labels else ())]
    file = ColumnFile(output, runner, inside, columns, [*MEASURES, *_LABELLED])
    picture = None if plot is None else Picture(plot, runner, inside.places, "bregma evaluate")

    def scored(dataset: Dataset, title: str) -> Scored:
        blocks = runner.results(dataset, judge, f"{title}: ", by_example=True)
        if dataset is inside:
            blocks, written = itertools.tee(blocks)
            file.save({name: each.ravel() for name, each in block.items()} for block in written)
        found = joined(_flattened(blocks, [*names, "right"]))
        if all(math.prod(shard.instances[1:]) == 1 for shard in dataset.shards):
            del found["examples"]
        return Scored.of(title, found)

    with runner.running():
        evaluation = Evaluation(
            scored(inside, "in-domain"),
            None if held_out is None else scored(held_out, "validation"),
            {name: scored(dataset, name) for name, dataset in outside.items()},
            keep,
            predictor,
        )
        if picture is not None:
            with picture.panels(drawing.panel_count(evaluation)) as axes:
                drawing.evaluation(evaluation, axes=axes)
    return evaluation


def _sets(places: list[Place], size: int, reading: Reading) -> dict[str, list[Place]]:
    """The files in sets like the in-domain one, by a short name."""
    if reading.shards:
        size = max(1, len(places))
    elif len(places) % size:
        raise ValueError(
            f"expected sets of {size} member files in {option('shifted')}, got {len(places)} files"
        )
    groups = [places[start : start + size] for start in range(0, len(places), size)]
    names = [os.path.splitext(group[0].base)[0] for group in groups]
    if len(set(names)) < len(names):
        names = [group[0].name for group in groups]
    return dict(zip(names, groups, strict=True))


def _flattened(blocks: Iterable[Columns], names: list[str]) -> Iterator[Columns]:
    """These columns of the instances that count, and the numbers of their examples."""
    done = 0
    for block in blocks:
        counts = counted(block)
        columns = {name: block[name][counts] for name in names if name in block}
        yield columns | {"examples": done + counts.nonzero()[0]}
        done += len(counts)
