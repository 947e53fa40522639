"""`bregma evaluate`."""

from typing import Any

import click

from bregma._frontends.files.jobs.evaluating import evaluate_files
from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Reading
from bregma._frontends.files.runner import Runner

from . import options
from .command import Command, Words
from .report import print_json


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
@click.option("--keep", default=0.9, show_default=True, help="The share to answer.")
@click.option(
    "--predictor",
    type=click.IntRange(min=0),
    metavar="MEMBER",
    help="Judge this member's predictions, counted from 0.  [default: the ensemble's]",
)
@options.measures("all but prediction")
@click.option("--plot", metavar="FILE", help="Also draw the curves in a .png, .svg or .pdf file.")
@options.per_instance_output("in-domain measures and, with labels, whether it is right")
@options.as_json
@options.weights
@options.reading
def evaluate(
    files: tuple[str, ...],
    reading: Reading,
    runner: Runner,
    labels: Labels,
    as_json: bool,
    **choices: Any,
) -> None:
    """Show which measure suits your data.

    FILE... is in-domain data, read as by `bregma score`. With --shifted, the table says how well
    each measure tells shifted data from it; with --labels, how well it finds its wrong predictions.
    Each figure has a 95% interval.
    """
    evaluation = evaluate_files(files, reading, runner, labels, **choices)
    if as_json:
        print_json(evaluation.to_dict())
    else:
        click.echo(f"\n{evaluation}")
