"""`bregma calibrate`."""

from typing import Any

import click

from bregma._backends.outputs import SCORES
from bregma._frontends.files.jobs.calibrating import calibrate_files
from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Reading
from bregma._frontends.files.places import place
from bregma._frontends.files.runner import Runner
from bregma._support.tables import table

from . import options
from .command import Command
from .score import per_example, rule

_MOST_LISTED = 30


@click.command(cls=Command)
@options.files
@click.option("-o", "--output", required=True, metavar="T.json", help="The threshold file.")
@click.option("--keep", type=float, help="The share of such data to keep.  [default: 0.9]")
@click.option(
    "--max-error",
    type=float,
    help="With --labels, keep all that can be certified to have at most this share of mistakes.",
)
@options.labels
@click.option("--per-class", is_flag=True, help="Fit a cut-off for each predicted class.")
@per_example
@click.option(
    "--measure",
    type=click.Choice(SCORES),
    default="bregman_information",
    show_default=True,
    help="Low confidence is flagged, and high values of the others.",
)
@click.option(
    "--method",
    type=click.Choice(["quantile", "conformal"]),
    help="A conformal threshold keeps --keep of new data on average.  [default: quantile]",
)
@click.option(
    "--guarantee",
    type=float,
    help="The probability with which --max-error holds (by default 0.95), or with which --method "
    "conformal keeps at least --keep.",
)
@options.weights
@options.reading
def calibrate(
    files: tuple[str, ...], reading: Reading, runner: Runner, labels: Labels, **choices: Any
) -> None:
    """Fit a threshold on in-domain validation data.

    FILE... is read as by `bregma score`, whose --threshold takes the result.
    """
    threshold, kept = calibrate_files(files, reading, runner, labels, **choices)
    if threshold.by and len(threshold.value) <= _MOST_LISTED:
        click.echo(table(["class", "cut-off"], threshold.value.items()))
    click.echo(f"Flag {rule(threshold)}, which keeps {kept:.1%} of these")
    if threshold.risk is not None:
        bound = f"at most {100 * threshold.risk:g}%"
        promise = f"{bound} of what it keeps of such data is wrong"
        if choices["per_example"]:
            promise = f"the error rates of the examples that it keeps have a mean of {bound}"
        scope = ", in every class at once" if threshold.by else ""
        click.echo(f"With probability {threshold.guarantee}, {promise}{scope}")
    click.echo(f"Wrote {place(choices['output']).name}")
