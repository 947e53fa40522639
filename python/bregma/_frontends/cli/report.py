"""What commands print."""

import collections
import contextlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import click
import numpy as np

from bregma._frontends.files.labels import Labelled, labelled_results, read_labels
from bregma._frontends.files.layout import Dataset
from bregma._frontends.files.outputs import check_output, writer_for
from bregma._frontends.files.resume import Workspace
from bregma._frontends.files.streaming import Columns, length


@contextlib.contextmanager
def announced(
    dataset: Dataset, title: str = "", aside: bool = False
) -> Iterator[Callable[[Columns], None]]:
    """Say how the files were read: at once, or afterwards if their rows had to be counted.

    It yields a function that is to be shown each block. `aside` prints on standard error.
    """
    count = 0

    def see(block: Columns) -> None:
        nonlocal count
        count += length(block)

    if not dataset.estimated:
        click.echo(title + dataset.describe(), err=aside)
    yield see
    if dataset.estimated:
        click.echo(title + dataset.describe(count), err=aside)


def computed(
    dataset: Dataset,
    compute: Labelled,
    labels: np.ndarray | None = None,
    *,
    progress: bool | None,
    title: str = "",
    aside: bool = False,
) -> Iterator[Columns]:
    """The blocks of `compute`, announced."""
    with announced(dataset, title, aside) as see:
        for block in labelled_results(dataset, compute, labels, progress):
            see(block)
            yield block


def given_labels(
    dataset: Dataset, files: Sequence[str], key: str | None, ignore_index: int
) -> np.ndarray | None:
    """What --labels and --labels-key name, if anything."""
    if not files and key is None:
        return None
    beside = [shard.paths[0] for shard in dataset.shards]
    return read_labels(files or beside, key, dataset, ignore_index)


def saver(
    output: str | None, inputs: Sequence[str], columns: Sequence[str]
) -> Callable[[Iterable[Columns]], None]:
    """A function that consumes blocks and writes them to `output`, which is checked now."""
    if output is None:
        return lambda blocks: collections.deque(blocks, maxlen=0).clear()
    check_output(output, inputs)
    write = writer_for(output, columns)

    def save(blocks: Iterable[Columns]) -> None:
        with Workspace(output) as workspace, workspace.output() as file:
            write(file, blocks)

    return save


def print_json(value: Any) -> None:
    click.echo(json.dumps(_strict(value), indent=2))


def _strict(value: Any) -> Any:
    """JSON has no infinities and no NaN, so they become the text that `float` reads."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
