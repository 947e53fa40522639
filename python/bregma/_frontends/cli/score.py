"""`bregma score`."""

from typing import Any

import click

from bregma._backends.outputs import MEASURES
from bregma._frontends.files.jobs.scoring import Scoring
from bregma._frontends.files.layout import Reading
from bregma._frontends.files.places import place
from bregma._frontends.files.runner import Runner
from bregma._measures.thresholds.threshold import Threshold
from bregma._support.tables import table

from . import options
from .command import Command

per_example = click.option(
    "--per-example",
    type=click.Choice(["mean", "sum", "max"]),
    help="One score for each index of the first instance axis, such as a document or an image.",
)


def rule(threshold: Threshold) -> str:
    """What a threshold flags, in words."""
    side = "above" if threshold.reject == "high" else "below"
    if isinstance(threshold.value, dict):
        return f"{threshold.measure} {side} the cut-off of its predicted class"
    return f"{threshold.measure} {side} {threshold.value:.6g}"


@click.command(cls=Command)
@options.files
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    help="A .npy (one measure), .npz, .csv or .parquet file. Without it, print a summary.",
)
@options.measures("the threshold's, or bregman_information")
@click.option("--threshold", metavar="T.json", help="From calibrate. Adds the column flagged.")
@click.option(
    "--measure",
    type=click.Choice(MEASURES),
    metavar="NAME",
    help="The threshold's measure, if its file records none.",
)
@per_example
@options.weights
@options.reading
def score(
    files: tuple[str, ...], reading: Reading, runner: Runner, output: str | None, **choices: Any
) -> None:
    """Measure each instance's uncertainty, and apply a threshold.

    One FILE holds (members, ..., classes), and several 2-D files are one member each. Several with
    more axes need --members or --shards. Each may be a folder of parts or a URL. Formats: .npy,
    .npz, .safetensors, .pt, .parquet, .arrow, .h5, .zarr, .csv and .jsonl. OUT has one row per
    instance, in input order.
    """
    job = Scoring(files, reading, runner, output, **choices)
    summary, threshold = job.run(), job.threshold
    if output is None:
        rows = [[name, *figures] for name, figures in summary.figures.items()]
        click.echo(table(["measure", "mean", "min", "max", "NaN"], rows))
    elif summary.unscored:
        click.echo(
            f"No score for {summary.unscored:,} of {summary.count:,}, which hold NaN or +inf"
        )
    if threshold is not None:
        share = summary.flagged / max(summary.count, 1)
        click.echo(
            f"Flagged {summary.flagged:,} of {summary.count:,} ({share:.1%}): {rule(threshold)}"
        )
    if output is not None:
        lost = threshold is not None and place(output).base.lower().endswith(".npy")
        note = ", which holds the scores only: for the flags, write .npz, .csv or .parquet" * lost
        click.echo(f"Wrote {place(output).name}{note}")
