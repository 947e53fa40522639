"""`bregma decompose`."""

import click
import numpy as np

from bregma._boundary.description import Ensemble
from bregma._boundary.native import Array
from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Reading, open_dataset
from bregma._frontends.files.resume import save
from bregma._support.tables import table

from . import options
from .command import Command
from .report import announced, print_json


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
    labels: Labels,
    score: str,
    output: str | None,
    as_json: bool,
) -> None:
    """Split the members' mean loss into bias, and the variance that an ensemble removes.

    FILE... is read as by `bregma score`. Labels cannot tell noise from bias, so the two are one
    term. In JSON and in the output file, `bias` holds both and `noise` is 0.
    """
    from bregma._theory.decomposition.terms import TERMS, shown_terms  # `--help` needs no SciPy
    from bregma._theory.scores.lookup import resolve

    dataset = open_dataset(files, reading, labels.key)
    dataset.require_members("a variance")
    if not labels:
        raise ValueError("a loss needs the true classes: pass --labels FILE")
    totals, count = dict.fromkeys(TERMS, 0.0), 0

    def terms(members: Ensemble) -> dict[str, Array]:
        nonlocal count
        count += int((members.labels != labels.ignore_index).sum())
        found = resolve(score).observed(members)
        columns = {name: getattr(found, name) for name in TERMS}
        for name, values in columns.items():
            totals[name] += float(values.sum(dtype=np.float64))
        return columns

    blocks = announced(dataset, labels.results(dataset, terms), as_json)
    save(blocks, output, [*files, *labels.paths], TERMS)
    means = {name: total / count if count else np.nan for name, total in totals.items()}
    if as_json:
        print_json({"score": score, "count": count, **means})
    else:
        click.echo(table([score, f"mean of {count:,}"], shown_terms(means, observed=True).items()))
