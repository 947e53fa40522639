"""`bregma decompose`."""

import click

from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Reading
from bregma._frontends.files.runner import Runner
from bregma._support.tables import table

from . import options
from .command import Command
from .report import print_json


@click.command(cls=Command)
@options.files
@options.labels
@click.option(
    "--score",
    type=click.Choice(["log", "brier", "spherical"]),
    default="log",
    show_default=True,
    help="The loss to decompose.",
)
@options.per_instance_output("four terms")
@options.as_json
@options.weights
@options.reading
def decompose(
    files: tuple[str, ...],
    reading: Reading,
    runner: Runner,
    labels: Labels,
    score: str,
    output: str | None,
    as_json: bool,
) -> None:
    """Split the members' mean loss into bias and variance.

    Variance is the part that pooling the members removes.

    FILE... is read as by `bregma score`. Labels cannot tell noise from bias, so the two are one
    term. In JSON and in the output file, `bias` holds both and `noise` is 0.
    """
    # These import SciPy, which `--help` need not wait for.
    from bregma._frontends.files.jobs.decomposing import decompose_files
    from bregma._theory.decomposition.terms import shown_terms

    count, means = decompose_files(files, reading, runner, labels, score, output)
    if as_json:
        print_json({"score": score, "count": count, **means})
    else:
        click.echo(table([score, f"mean of {count:,}"], shown_terms(means, observed=True).items()))
