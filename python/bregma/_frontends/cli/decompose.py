"""`bregma decompose`."""

from collections.abc import Iterator

import click
import numpy as np

from bregma._boundary.description import Ensemble
from bregma._boundary.labels import labelled
from bregma._boundary.native import Array
from bregma._frontends.files.layout import Reading, open_dataset
from bregma._frontends.files.streaming import Columns
from bregma._support.tables import table

from . import options
from .command import Command
from .report import computed, given_labels, print_json, saver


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
    labels: tuple[str, ...],
    labels_key: str | None,
    ignore_index: int,
    score: str,
    output: str | None,
    as_json: bool,
    progress: bool | None,
) -> None:
    """Split the members' mean loss into bias, and the variance that an ensemble removes.

    FILE... is read as by `bregma score`. Labels cannot tell noise from bias, so the two are one
    term. In JSON and in the output file, `bias` holds both and `noise` is 0.
    """
    from bregma._theory.decomposition.terms import TERMS, shown_terms
    from bregma._theory.scores.lookup import resolve

    dataset = open_dataset(files, reading, labels_key)
    dataset.require_members("a variance")
    save = saver(output, [*files, *labels], TERMS)
    truth = given_labels(dataset, labels, labels_key, ignore_index)
    if truth is None:
        raise ValueError("a loss needs the true classes: pass --labels FILE")
    totals = dict.fromkeys(TERMS, 0.0)

    def terms(members: Ensemble, part: np.ndarray | None) -> dict[str, Array]:
        found = resolve(score).observed(labelled(members, part, ignore_index))
        return {name: getattr(found, name) for name in TERMS}

    def summed() -> Iterator[Columns]:
        for block in computed(dataset, terms, truth, progress=progress, aside=as_json):
            for name in TERMS:
                totals[name] += float(block[name].sum(dtype=np.float64))
            yield block

    save(summed())
    count = int(np.count_nonzero(truth != ignore_index))
    means = {name: total / count if count else np.nan for name, total in totals.items()}
    if as_json:
        print_json({"score": score, "count": count, **means})
    else:
        click.echo(table([score, f"mean of {count:,}"], shown_terms(means, observed=True).items()))
