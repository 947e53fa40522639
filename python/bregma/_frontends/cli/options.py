"""Options that several commands take."""

import functools
import os
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import click

from bregma._backends.outputs import MEASURES, measure_names
from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Reading
from bregma._frontends.files.runner import Runner
from bregma._support.threads import set_threads

from .command import Words, one_line

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda f, wrap: wrap(f), decorators[::-1], function)


def _split(words: tuple[str, ...]) -> list[str]:
    return [part for word in words for part in re.split(r"[,\s]+", word) if part]


def _measures(ctx: click.Context, param: click.Parameter, words: tuple[str, ...]) -> Any:
    names = [name.replace("-", "_") for name in _split(words)]
    try:
        return measure_names(None if names == ["all"] else names) if words else None
    except ValueError as error:
        raise click.ClickException(str(error)) from None


def _weights(ctx: click.Context, param: click.Parameter, words: tuple[str, ...]) -> Any:
    try:
        return [float(part) for part in _split(words)] if words else None
    except ValueError:
        raise click.BadParameter(f"expected numbers, got {' '.join(words)}") from None


def _is_measure(word: str) -> object:
    return word in MEASURES or (re.fullmatch(r"\w[\w,-]*", word) and not os.path.exists(word))


files = click.argument("files", nargs=-1, required=True, metavar="FILE...")


def measures(default: str) -> Decorator:
    return click.option(
        "--measures",
        cls=Words,
        accepts=_is_measure,
        callback=_measures,
        metavar="NAME...",
        help=f"Any of {', '.join(MEASURES)}, with commas or spaces between; or all. "
        f"[default: {default}]",
    )


def per_instance_output(columns: str) -> Decorator:
    return click.option(
        "-o",
        "--output",
        metavar="OUT",
        help=f"Also write each instance's {columns} to a .npz, .csv or .parquet file.",
    )


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")

labels = together(
    click.option(
        "--labels",
        cls=Words,
        metavar="FILE...",
        help="Class numbers, one per instance. Several files follow one another.",
    ),
    click.option(
        "--labels-key",
        metavar="NAME",
        help="The array or column of labels: in --labels, or else beside the logits.",
    ),
    click.option("--ignore-index", default=-100, show_default=True, help="The label to skip."),
)

_READING = together(
    click.option("--members", is_flag=True, help="Each file is one member."),
    click.option("--shards", is_flag=True, help="Each file holds all members for some instances."),
    click.option(
        "--key",
        metavar="NAME",
        help="The array or columns of logits: a name, a pattern with *, or several with commas.",
    ),
    click.option(
        "--id-column",
        "--id",
        metavar="NAME",
        help="The column or array of ids, which files must agree on and OUT carries.",
    ),
    click.option(
        "--by-position",
        is_flag=True,
        help="Match rows and classes as they stand, even if their ids or names differ.",
    ),
    click.option(
        "--input",
        type=click.Choice(["logits", "probs"]),
        help="What the values are. If left out, rows that look like probabilities are an error.",
    ),
    click.option("--member-axis", type=int, help="The axis of the members.  [default: 0]"),
    click.option(
        "--class-axis", default=-1, show_default=True, help="The axis of the classes in each file."
    ),
    click.option("--binary", is_flag=True, help="One logit per instance, and no class axis."),
    click.option(
        "--classes",
        type=click.IntRange(2),
        metavar="N",
        help="Only the first N classes count, as in a padded vocabulary.",
    ),
    click.option(
        "--mask",
        cls=Words,
        metavar="FILE...",
        help="Booleans or 0 and 1, one per instance. Only those that are true count.",
    ),
    click.option(
        "--mask-key",
        metavar="NAME",
        help="The array or column of the mask: in --mask, or else beside the logits.",
    ),
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether a CSV file has a header, where its first line could be either.",
    ),
    click.option(
        "--sparse", is_flag=True, help="Take Zarr or HDF5 rows of the fill value as data."
    ),
    click.option(
        "--device",
        type=click.Choice(["cpu", "cuda"]),
        default="cpu",
        show_default=True,
        help="Where to compute.",
    ),
    click.option("--threads", type=click.IntRange(1), help="The most CPU threads.  [default: all]"),
    click.option("--progress/--no-progress", default=None, help="A bar.  [default: on a terminal]"),
    click.option("--scheduler", metavar="ADDRESS", help="Spread shards over this Dask cluster."),
    click.option(
        "--resume/--no-resume",
        default=True,
        help="Keep the shards that an interrupted run finished.  [default: resume]",
    ),
    click.option("--force", is_flag=True, help="Replace an output that is no earlier result."),
)

weights = click.option(
    "--weights",
    cls=Words,
    accepts=re.compile(r"-?[\d.][\d.,eE+-]*").fullmatch,
    callback=_weights,
    metavar="NUMBER...",
    help="One per member, with commas or spaces between.",
)


def reading(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options on how to read files and run a job.

    They reach `command` as one `reading` and one `runner`, and those of `labels` as one `Labels`.
    """

    @functools.wraps(command)
    def gather(threads: int | None, **options: Any) -> None:
        if threads is not None:
            set_threads(threads)
        if "labels" in options:
            where = (options.pop(name) for name in ("labels", "labels_key", "ignore_index"))
            options["labels"] = Labels(*where)

        def taken(kind: type) -> dict[str, Any]:
            return {name: options.pop(name) for name in kind.__annotations__ if name in options}

        def say(line: str) -> None:
            click.echo(one_line(line), err=options.get("as_json", False))

        reading, runner = Reading(**taken(Reading)), Runner(**taken(Runner), say=say)
        command(reading=reading, runner=runner, **options)

    return _READING(gather)
