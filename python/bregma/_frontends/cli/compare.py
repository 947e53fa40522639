"""`bregma compare`."""

import dataclasses

import click

from bregma._frontends.files.layout import Reading, open_dataset
from bregma._frontends.files.streaming import joined

from . import options
from .command import Command
from .report import computed, given_labels, print_json, saver

_FIGURES = (
    "count",
    "mean_kl",
    "standard_error",
    "percentiles",
    "top1_agreement",
    "reference_perplexity",
    "candidate_perplexity",
)


@click.command(cls=Command)
@click.argument("files", nargs=-1, required=True, metavar="REFERENCE CANDIDATE")
@options.labels
@options.per_instance_output("kl, agrees and, with labels, both losses")
@options.as_json
@options.reading
def compare(
    files: tuple[str, ...],
    reading: Reading,
    labels: tuple[str, ...],
    labels_key: str | None,
    ignore_index: int,
    output: str | None,
    as_json: bool,
    progress: bool | None,
) -> None:
    """Report what a quantised or distilled model lost: KL, top-1 agreement and perplexity.

    Each file holds one model's (..., classes). One file may also hold both, as (2, ..., classes)
    with the reference first, and so may each of several --shards.
    """
    from bregma._measures.comparison import Comparison, comparison_columns

    if len(files) > 1 and not reading.shards:
        reading = dataclasses.replace(reading, members=True)
    dataset = open_dataset(files, reading, labels_key)
    if dataset.members != 2:
        raise ValueError(
            f"expected two models, a reference and a candidate, got {dataset.members}: pass two "
            "files, or one of shape (2, ..., classes)"
        )
    save = saver(output, [*files, *labels], ["kl", "agrees"])
    truth = given_labels(dataset, labels, labels_key, ignore_index)
    columns = joined(
        computed(
            dataset,
            lambda logits, part: comparison_columns(logits, part, ignore_index),
            truth,
            progress=progress,
            aside=as_json,
        )
    )
    save([columns])
    result = Comparison(columns)
    if as_json:
        print_json({name: getattr(result, name) for name in _FIGURES})
    else:
        click.echo(result)
