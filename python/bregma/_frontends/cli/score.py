"""`bregma score`."""

from collections.abc import Iterator
from typing import Any

import click
import numpy as np

from bregma._backends.outputs import MEASURES, SCORES
from bregma._frontends.files.layout import Reading
from bregma._frontends.files.resume import save
from bregma._frontends.files.scoring import Job
from bregma._frontends.files.streaming import Columns, length
from bregma._support.tables import table

from . import options
from .command import Command
from .report import announced

_Figures = tuple[int, float, float, float]  # a block's count, sum, least and greatest value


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
@click.option("--id-column", "--id", metavar="NAME", help="A column or array to carry to OUT.")
@click.option("--scheduler", metavar="ADDRESS", help="Spread shards over this Dask cluster.")
@click.option(
    "--resume/--no-resume",
    default=True,
    help="Keep the shards that an interrupted run finished.  [default: resume]",
)
@options.weights
@options.reading
def score(files: tuple[str, ...], reading: Reading, output: str | None, **choices: Any) -> None:
    """Measure the uncertainty of each instance, and flag those past a threshold.

    One FILE holds (members, ..., classes), and several 2-D files are one member each. Several with
    more axes need --members or --shards. Formats: .npy, .npz, .safetensors, .pt, .parquet, .arrow,
    .h5, .zarr and .csv. OUT has one row per instance, in input order.
    """
    job = Job(files, reading, output, **choices)
    figures: dict[str, list[_Figures]] = {name: [] for name in job.measures if output is None}
    count = flagged = 0

    def watched() -> Iterator[Columns]:
        nonlocal count, flagged
        for block in announced(job.dataset, job.blocks()):
            count += length(block)
            flagged += int(np.count_nonzero(block.get("flagged", 0)))
            for name, parts in figures.items():
                # Neither NaN nor the prediction -1 that stands for it passes.
                if len(values := block[name][block[name] >= 0]):
                    with np.errstate(over="ignore"):
                        total = float(values.sum(dtype=np.float64))
                    parts.append((len(values), total, values.min(), values.max()))
            yield block

    save(watched(), output, job.inputs, job.columns)
    if output is None:
        rows = [[name, *_summary(name, parts, count)] for name, parts in figures.items()]
        click.echo(table(["measure", "mean", "min", "max", "NaN"], rows))
    if job.threshold is not None:
        side = "above" if job.threshold.reject == "high" else "below"
        click.echo(
            f"Flagged {flagged:,} of {count:,} ({flagged / max(count, 1):.1%}): "
            f"{job.threshold.measure} {side} {job.threshold.value:.6g}"
        )
    if output is not None:
        lost = job.threshold is not None and output.lower().endswith(".npy")
        note = ", which holds the scores only: for the flags, write .npz, .csv or .parquet" * lost
        click.echo(f"Wrote {output}{note}")


def _summary(name: str, parts: list[_Figures], instances: int) -> list[object]:
    if not parts:
        return [None, None, None, instances]
    counts, totals, lows, highs = zip(*parts, strict=True)
    mean = sum(totals) / sum(counts) if name in SCORES else None
    return [mean, min(lows), max(highs), instances - sum(counts)]
