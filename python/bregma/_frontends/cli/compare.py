"""`bregma compare`."""

import click

from bregma._frontends.files.jobs.comparing import compare_files
from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Reading
from bregma._frontends.files.runner import Runner
from bregma._measures.comparison import Comparison

from . import options
from .command import Command
from .report import print_json

_FIGURES = [name for name, value in vars(Comparison).items() if isinstance(value, property)]


@click.command(cls=Command)
@click.argument("files", nargs=-1, required=True, metavar="REFERENCE CANDIDATE")
@options.labels
@options.per_instance_output("kl, agrees and, with labels, both losses")
@options.as_json
@options.reading
def compare(
    files: tuple[str, ...],
    reading: Reading,
    runner: Runner,
    labels: Labels,
    output: str | None,
    as_json: bool,
) -> None:
    """Report what a quantised or distilled model lost: KL, top-1 agreement and perplexity.

    Each file holds one model's (..., classes). One file may also hold both, as (2, ..., classes)
    with the reference first, and so may each of several --shards.
    """
    result = compare_files(files, reading, runner, labels, output)
    if as_json:
        print_json({name: getattr(result, name) for name in _FIGURES})
    else:
        click.echo(result)
