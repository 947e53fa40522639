"""`bregma calibrate`."""

from typing import Any

import click

from bregma._backends.outputs import SCORES
from bregma._frontends.files.jobs.calibrating import calibrate_files
from bregma._frontends.files.layout import Reading
from bregma._frontends.files.places import place
from bregma._frontends.files.runner import Runner

from . import options
from .command import Command


@click.command(cls=Command)
@options.files
@click.option("-o", "--output", required=True, metavar="T.json", help="The threshold file.")
@click.option("--keep", default=0.9, show_default=True, help="The share of such data to keep.")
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
    default="quantile",
    show_default=True,
    help="A conformal threshold keeps that share of new data on average.",
)
@click.option(
    "--guarantee",
    type=float,
    help="With --method conformal, keep at least that share with this probability.",
)
@options.weights
@options.reading
def calibrate(
    files: tuple[str, ...], reading: Reading, runner: Runner, output: str, **fitting: Any
) -> None:
    """Fit a threshold on in-domain validation data, for `bregma score --threshold`.

    FILE... is read as by `bregma score`.
    """
    threshold, kept = calibrate_files(files, reading, runner, output, **fitting)
    side = "above" if threshold.reject == "high" else "below"
    click.echo(
        f"Flag {threshold.measure} {side} {threshold.value:.6g}, which keeps {kept:.1%} of these"
    )
    click.echo(f"Wrote {place(output).name}")
