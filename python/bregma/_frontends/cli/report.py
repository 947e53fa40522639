"""What commands print."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

import click

from bregma._frontends.files.layout import Dataset
from bregma._frontends.files.streaming import Columns, length


def announced(
    dataset: Dataset, blocks: Iterable[Columns], aside: bool = False, title: str = ""
) -> Iterator[Columns]:
    """`blocks`, with a line on how the files were read: first, or last if rows had to be counted.

    `aside` prints it on standard error.
    """
    if not dataset.estimated:
        click.echo(title + dataset.describe(dataset.count), err=aside)
    count = 0
    for block in blocks:
        count += length(block)
        yield block
    if dataset.estimated:
        click.echo(title + dataset.describe(count), err=aside)


def print_json(value: Any) -> None:
    click.echo(json.dumps(_strict(value), indent=2))


def _strict(value: Any) -> Any:
    """JSON has no infinities and no NaN, so they become the text that `float` reads."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
