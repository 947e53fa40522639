"""`bregma evaluate`."""

import os
from collections.abc import Mapping, Sequence

import click
import numpy as np

from bregma._backends.dispatch import reduce
from bregma._backends.outputs import OUTPUTS, SCORES
from bregma._boundary.description import Ensemble
from bregma._boundary.native import Array, to_numpy
from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Dataset, Reading, open_dataset
from bregma._frontends.files.outputs import check_output
from bregma._frontends.files.scoring import measuring
from bregma._frontends.files.streaming import Columns, joined
from bregma._measures.thresholds.threshold import Threshold

from . import options
from .command import Command, Words
from .evaluation import Evaluation, check_picture
from .report import announced, print_json


@click.command(cls=Command)
@options.files
@click.option(
    "--shifted",
    cls=Words,
    metavar="FILE...",
    help="Logits of shifted data. Each file, or each set of member files, is judged by itself; "
    "with --shards all are one set.",
)
@options.labels
@click.option(
    "--validation",
    cls=Words,
    metavar="FILE...",
    help="In-domain logits to fit the thresholds on.  [default: FILE...]",
)
@click.option("--keep", default=0.9, show_default=True, help="The share that thresholds keep.")
@click.option(
    "--predictor",
    type=click.IntRange(min=0),
    metavar="MEMBER",
    help="Judge this member's predictions, counted from 0.  [default: the ensemble's]",
)
@options.measures("all but prediction")
@click.option("--plot", metavar="FILE", help="Also draw the curves in a .png, .svg or .pdf file.")
@options.as_json
@options.weights
@options.reading
def evaluate(
    files: tuple[str, ...],
    reading: Reading,
    shifted: tuple[str, ...],
    labels: Labels,
    validation: tuple[str, ...],
    keep: float,
    predictor: int | None,
    measures: list[str] | None,
    plot: str | None,
    as_json: bool,
) -> None:
    """Show which measure suits your data, in one table with a row for each.

    FILE... is in-domain data, read as by `bregma score`. With --shifted, the table says how well
    each measure tells shifted data from it; with --labels, how well it finds its wrong predictions.
    """
    if not (shifted or labels):
        raise ValueError("nothing to judge the measures by: pass --shifted, --labels or both")
    Threshold(0, keep)  # checks it before the work
    if plot is not None:
        check_output(plot, [*files, *shifted, *labels.paths, *validation])
        check_picture(plot)
    inside = open_dataset(files, reading, labels.key)
    first = inside.shards[0]

    def opened(paths: Sequence[str]) -> Dataset:
        dataset = open_dataset(paths, reading, labels.key)
        dataset.shards[0].require_like(first)
        return dataset

    outside = {name: opened(group) for name, group in _sets(shifted, len(files), reading).items()}
    held_out = opened(validation) if validation else None
    possible = [name for name in SCORES if inside.members >= OUTPUTS[name].least_members]
    if not (names := [name for name in measures or possible if name in SCORES]):
        raise ValueError(f"a prediction is no score: choose measures= among {', '.join(possible)}")
    if predictor is not None and predictor >= first.members:
        raise ValueError(f"expected a predictor= below {first.members}, got {predictor}")
    measured = measuring([*names, *["prediction"] * bool(labels)], inside)

    def compute(members: Ensemble) -> Mapping[str, Array]:
        if members.labels is None:
            return measured(members)
        columns = dict(measured(members), counted=members.labels != labels.ignore_index)
        top = columns.pop("prediction", None)
        if predictor is not None:
            [top] = reduce(members.member(predictor), ["prediction"])
        return columns | {"right": to_numpy(top) == members.labels}

    def scored(dataset: Dataset, title: str, truth: Labels) -> Columns:
        blocks = announced(dataset, truth.results(dataset, compute), as_json, f"{title}: ")
        return _counted(joined(blocks), names[0], title)

    evaluation = Evaluation(
        measures=names,
        inside=scored(inside, "in-domain", labels),
        validation=None if held_out is None else scored(held_out, "validation", Labels()),
        shifted={name: scored(dataset, name, Labels()) for name, dataset in outside.items()},
        keep=keep,
        predictor="the arithmetic pool" if predictor is None else f"member {predictor}",
    )
    if as_json:
        print_json(evaluation.report())
    else:
        click.echo(f"\n{evaluation.text()}")
    if plot is not None:
        evaluation.draw(plot)


def _sets(paths: Sequence[str], size: int, reading: Reading) -> dict[str, Sequence[str]]:
    """The files in sets like the in-domain one, by a short name."""
    if reading.shards:
        size = max(1, len(paths))
    elif len(paths) % size:
        raise ValueError(
            f"expected sets of {size} member files in shifted=, got {len(paths)} files"
        )
    groups = [paths[start : start + size] for start in range(0, len(paths), size)]
    names = [os.path.splitext(os.path.basename(os.path.normpath(g[0])))[0] for g in groups]
    if len(set(names)) < len(names):
        names = [group[0] for group in groups]
    return dict(zip(names, groups, strict=True))


def _counted(columns: Columns, measure: str, title: str) -> Columns:
    """The instances that are not ignored, if they all have a score."""
    if not np.all(counted := columns.pop("counted", True)):
        columns = {name: values[counted] for name, values in columns.items()}
    if not len(columns[measure]):
        raise ValueError(f"{title}: expected at least one instance that is not ignored, got none")
    if missing := int(np.isnan(columns[measure]).sum()):
        raise ValueError(
            f"{title}: {missing:,} instances hold NaN or +inf, or mask every class, and so have no "
            "score: repair or drop them"
        )
    return columns
