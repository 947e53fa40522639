"""Scoring in-domain, validation and shifted files, to judge the measures by."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Sequence

import numpy as np

from bregma._backends.dispatch import reduce
from bregma._backends.outputs import MEASURES, OUTPUTS, SCORES
from bregma._boundary.description import Ensemble
from bregma._boundary.labels import not_ignored
from bregma._boundary.native import Array, to_numpy
from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Dataset, Reading
from bregma._frontends.files.paths import expanded
from bregma._frontends.files.places import Place, place
from bregma._frontends.files.runner import Runner
from bregma._frontends.files.streaming import MASK, Columns, joined
from bregma._frontends.files.survey import open_dataset, require_plain_order
from bregma._measures.thresholds.threshold import Threshold
from bregma._support.options import option

from .evaluation import Evaluation, check_picture, is_picture
from .saving import ColumnFile
from .scoring import Measures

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
    if not (shifted or labels):
        raise ValueError(
            "nothing to judge the measures by: pass "
            f"{option('shifted')}, {option('labels')} or both"
        )
    if reading.mask and (shifted or validation):
        raise ValueError(
            f"{option('mask')} is the mask of the in-domain data alone: save each set's beside "
            f"its logits, and pass only {option('mask_key')}"
        )
    Threshold(0, keep)  # checks it before the work
    inside = open_dataset(paths, reading, labels.key)
    first, size = inside.shards[0], len(inside.places)
    if predictor is not None and predictor >= first.members:
        raise ValueError(f"expected a {option('predictor')} below {first.members}, got {predictor}")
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
    possible = [name for name in SCORES if inside.members >= OUTPUTS[name].least_members]
    if not (names := [name for name in measures or possible if name in SCORES]):
        raise ValueError(
            f"a prediction is no score: choose {option('measures')} among {', '.join(possible)}"
        )
    compute = _Judged(Measures.of(names, inside), predictor)
    columns = [*names, *(_LABELLED if labels else ())]
    file = ColumnFile(output, runner, inside, columns, [*MEASURES, *_LABELLED])
    if plot is not None:
        check_picture(place(plot).base)
        picture = runner.claim(plot, inside.places, is_picture, "a picture from bregma")

    def scored(dataset: Dataset, title: str) -> Columns:
        blocks = runner.results(dataset, compute, f"{title}: ")
        if dataset is inside:
            blocks, written = itertools.tee(blocks)
            file.save(written)
        return _counted(blocks, columns, title)

    with runner.running():
        evaluation = Evaluation(
            measures=names,
            inside=scored(inside, "in-domain"),
            validation=None if held_out is None else scored(held_out, "validation"),
            shifted={name: scored(dataset, name) for name, dataset in outside.items()},
            keep=keep,
            predictor="the arithmetic pool" if predictor is None else f"member {predictor}",
        )
        if plot is not None:
            with runner.replacing(picture) as path:
                evaluation.draw(path)
    return evaluation


@dataclasses.dataclass(frozen=True)
class _Judged:
    """The measures and, where there are labels, whether the predictor's top class is right."""

    measures: Measures
    predictor: int | None

    def __call__(self, members: Ensemble) -> dict[str, Array]:
        if members.labels is None:
            return self.measures(members)
        if self.predictor is None:
            columns = Measures((*self.measures.names, "prediction"))(members)
            top = columns.pop("prediction")
        else:
            columns = self.measures(members)
            [top] = reduce(members.member(self.predictor), ["prediction"])
        return columns | {"right": to_numpy(top) == members.labels, "counted": not_ignored(members)}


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


def _counted(blocks: Iterable[Columns], names: list[str], title: str) -> Columns:
    """These columns for the instances that are not ignored, if they all have a score."""
    columns = joined(
        {name: block[name][block.get(MASK, ...)] for name in names if name in block}
        for block in blocks
    )
    if not np.all(counted := columns.pop("counted", True)):
        columns = {name: values[counted] for name, values in columns.items()}
    if not len(columns[names[0]]):
        raise ValueError(f"{title}: expected at least one instance that is not ignored, got none")
    if missing := int(np.isnan(columns[names[0]]).sum()):
        raise ValueError(
            f"{title}: {missing:,} instances hold NaN or +inf, or mask every class, and so have no "
            "score: repair or drop them"
        )
    return columns
