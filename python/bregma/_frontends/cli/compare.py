"""`bregma compare`."""

import click

from bregma._frontends.files.jobs.comparing import compare_files
from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Reading
from bregma._frontends.files.runner import Runner
from bregma._support.tables import table

from . import options
from .command import Command, one_line
from .report import print_json


@click.command(cls=Command)
@click.argument("files", nargs=-1, required=True, metavar="REFERENCE CANDIDATE")
@options.labels
@click.option(
    "--worst",
    type=click.IntRange(0),
    default=5,
    show_default=True,
    metavar="N",
    help="List the N instances with the largest KL.",
)
@click.option("--plot", metavar="FILE", help="Also draw KL in a .png, .svg or .pdf file.")
@options.per_instance_output("kl, agrees and, with labels, both losses")
@options.as_json
@options.reading
def compare(
    files: tuple[str, ...],
    reading: Reading,
    runner: Runner,
    labels: Labels,
    worst: int,
    plot: str | None,
    output: str | None,
    as_json: bool,
) -> None:
    """Report what a quantised or distilled model lost.

    The report has KL, top-1 agreement and perplexity.

    Each file holds one model's (..., classes). One file may also hold both, as (2, ..., classes)
    with the reference first, and so may each of several --shards. Intervals take the entries of
    the first axis as independent, and join those that share a value of --id-column.
    """
    result = compare_files(files, reading, runner, labels, output, plot)
    instances = result.worst(worst)
    if as_json:
        print_json(result.to_dict() | {"worst": [each._asdict() for each in instances]})
        return
    click.echo(result)
    if instances:
        rows = [(one_line(str(example)), position, kl) for example, position, kl in instances]
        click.echo("\n" + table(["worst example", "position", "KL"], rows))
