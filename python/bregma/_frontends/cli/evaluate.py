"""`bregma evaluate`."""

import functools
import os
from collections.abc import Sequence

import click
import numpy as np

from bregma._backends.dispatch import reduce
from bregma._backends.outputs import OUTPUTS, SCORES
from bregma._boundary.description import Ensemble
from bregma._boundary.native import Array
from bregma._frontends.files.layout import Dataset, Reading, open_dataset
from bregma._frontends.files.outputs import check_output
from bregma._frontends.files.scoring import check_measures, compute_measures
from bregma._frontends.files.streaming import Columns, joined
from bregma._measures.thresholds.threshold import Threshold

from . import options
from .command import Command, Words
from .evaluation import Evaluation, check_picture
from .report import computed, given_labels, print_json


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
    labels: tuple[str, ...],
    labels_key: str | None,
    ignore_index: int,
    validation: tuple[str, ...],
    keep: float,
    predictor: int | None,
    measures: list[str] | None,
    plot: str | None,
    as_json: bool,
    progress: bool | None,
) -> None:
    """Show which measure suits your data, in one table with a row for each.

    FILE... is in-domain data, read as by `bregma score`. With --shifted, the table says how well
    each measure tells shifted data from it; with --labels, how well it finds its wrong predictions.
    """
    if not (shifted or labels or labels_key):
        raise ValueError("nothing to judge the measures by: pass --shifted, --labels or both")
    Threshold(0, keep)  # checks it before the work
    if plot is not None:
        check_output(plot, [*files, *shifted, *labels, *validation])
        check_picture(plot)
    inside = open_dataset(files, reading, labels_key)
    sets = _shifted_sets(shifted, len(files), reading)
    outside = {name: _like(inside, group, reading, labels_key) for name, group in sets.items()}
    held_out = _like(inside, validation, reading, labels_key) if validation else None
    names = _measures(measures, inside)
    if predictor is not None and predictor >= inside.shards[0].members:
        raise ValueError(f"expected a predictor= below {inside.shards[0].members}, got {predictor}")
    truth = given_labels(inside, labels, labels_key, ignore_index)

    def scored(dataset: Dataset, title: str, labelled: np.ndarray | None = None) -> Columns:
        compute = functools.partial(_scores, names, predictor)
        blocks = computed(
            dataset, compute, labelled, progress=progress, title=f"{title}: ", aside=as_json
        )
        return _counted(joined(blocks), names[0], ignore_index, title)

    scores = scored(inside, "in-domain", truth)
    evaluation = Evaluation(
        measures=names,
        inside=scores,
        validation=None if held_out is None else scored(held_out, "validation"),
        shifted={name: scored(dataset, name) for name, dataset in outside.items()},
        keep=keep,
        predictor="the arithmetic pool" if predictor is None else f"member {predictor}",
    )
    if as_json:
        print_json(evaluation.report())
    else:
        click.echo(f"\n{evaluation.text()}")
    if plot is not None:
        evaluation.draw(plot)


def _shifted_sets(paths: Sequence[str], size: int, reading: Reading) -> dict[str, Sequence[str]]:
    """The files in sets like the in-domain one, by a short name."""
    if reading.shards:
        size = max(1, len(paths))
    elif len(paths) % size:
        raise ValueError(
            f"expected sets of {size} files in shifted=, one for each member, got {len(paths)}"
        )
    groups = [paths[start : start + size] for start in range(0, len(paths), size)]
    names = [os.path.splitext(os.path.basename(os.path.normpath(g[0])))[0] for g in groups]
    if len(set(names)) < len(names):
        names = [group[0] for group in groups]
    return dict(zip(names, groups, strict=True))


def _like(inside: Dataset, paths: Sequence[str], reading: Reading, skip: str | None) -> Dataset:
    other = open_dataset(paths, reading, skip)
    if (other.members, other.classes) != (inside.members, inside.classes):
        raise ValueError(
            f"{paths[0]}: expected {inside.members:,} members and {inside.classes:,} classes as in "
            f"the in-domain data, got {other.members:,} and {other.classes:,}"
        )
    return other


def _measures(asked: list[str] | None, dataset: Dataset) -> list[str]:
    possible = [name for name in SCORES if dataset.members >= OUTPUTS[name].least_members]
    names = [name for name in asked or possible if name in SCORES]
    if not names:
        raise ValueError(f"a prediction is no score: choose measures= among {', '.join(possible)}")
    check_measures(names, dataset)
    return names


def _scores(
    names: list[str], predictor: int | None, members: Ensemble, labels: np.ndarray | None
) -> dict[str, Array]:
    if labels is None:
        return compute_measures(names, members)
    columns = compute_measures([*names, "prediction"], members)
    if predictor is not None:
        [columns["prediction"]] = reduce(members.member(predictor), ["prediction"])
    return columns | {"label": labels}


def _counted(columns: Columns, measure: str, ignore_index: int, title: str) -> Columns:
    """The instances that are not ignored, and whether each prediction is right."""
    if "label" in columns:
        label = columns.pop("label")
        columns["right"] = columns.pop("prediction") == label
        if not (counted := label != ignore_index).all():
            columns = {name: values[counted] for name, values in columns.items()}
    if not len(columns[measure]):
        raise ValueError(f"{title}: expected at least one instance that is not ignored, got none")
    if missing := int(np.isnan(columns[measure]).sum()):
        raise ValueError(
            f"{title}: {missing:,} instances hold NaN or +inf, or mask every class, and so have no "
            "score: repair or drop them"
        )
    return columns
