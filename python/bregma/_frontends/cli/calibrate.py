"""`bregma calibrate`."""

from typing import Any

import click

from bregma._backends.outputs import SCORES
from bregma._frontends.files.layout import Reading, open_dataset
from bregma._frontends.files.outputs import check_output
from bregma._frontends.files.progress import all_results
from bregma._frontends.files.scoring import measuring
from bregma._frontends.files.streaming import joined
from bregma._measures.thresholds.threshold import Threshold

from . import options
from .command import Command
from .report import announced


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
def calibrate(files: tuple[str, ...], reading: Reading, output: str, **fitting: Any) -> None:
    """Fit a threshold on in-domain validation data, for `bregma score --threshold`.

    FILE... is read as by `bregma score`.
    """
    Threshold(0, **fitting)  # checks them before the work
    measure = fitting["measure"]
    dataset = open_dataset(files, reading)
    compute = measuring([measure], dataset)
    check_output(output, files)
    scores = joined(announced(dataset, all_results(dataset, compute)))[measure]
    threshold = Threshold.fit(scores, members=dataset.members, classes=dataset.classes, **fitting)
    threshold.save(output)
    side = "above" if threshold.reject == "high" else "below"
    kept = 1 - threshold.flag(scores).mean()
    click.echo(f"Flag {measure} {side} {threshold.value:.6g}, which keeps {kept:.1%} of these")
    click.echo(f"Wrote {output}")
