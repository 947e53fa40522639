"""`bregma compare`."""

import dataclasses
import itertools

import click

from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Reading, open_dataset
from bregma._frontends.files.resume import save
from bregma._frontends.files.streaming import joined
from bregma._measures.comparison import Comparison, comparison_columns

from . import options
from .command import Command
from .report import announced, print_json

_FIGURES = [name for name, value in vars(Comparison).items() if isinstance(value, property)]


@click.command(cls=Command)
@click.argument("files", nargs=-1, required=True, metavar="REFERENCE CANDIDATE")
@options.labels
@options.per_instance_output("kl, agrees and, with labels, both losses")
@options.as_json
@options.reading
def compare(
    files: tuple[str, ...], reading: Reading, labels: Labels, output: str | None, as_json: bool
) -> None:
    """Report what a quantised or distilled model lost: KL, top-1 agreement and perplexity.

    Each file holds one model's (..., classes). One file may also hold both, as (2, ..., classes)
    with the reference first, and so may each of several --shards.
    """
    if len(files) > 1 and not reading.shards:
        reading = dataclasses.replace(reading, members=True)
    dataset = open_dataset(files, reading, labels.key)
    if dataset.members != 2:
        raise ValueError(
            f"expected two models, a reference and a candidate, got {dataset.members}: pass two "
            "files, or one of shape (2, ..., classes)"
        )
    blocks = announced(dataset, labels.results(dataset, comparison_columns), as_json)
    kept, written = itertools.tee(blocks)
    save(written, output, [*files, *labels.paths], ["kl", "agrees"])
    result = Comparison(joined(kept))
    if as_json:
        print_json({name: getattr(result, name) for name in _FIGURES})
    else:
        click.echo(result)
