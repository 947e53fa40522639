"""Computing on a whole dataset, behind a progress bar with the rate and the time left."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from .layout import Dataset
from .streaming import Columns, Compute, length, results

Advance: TypeAlias = Callable[[int], object]


def all_results(dataset: Dataset, compute: Compute) -> Iterator[Columns]:
    """`compute` on each block of each shard, in order."""
    with progress_bar(dataset) as advance:
        for shard in dataset.shards:
            yield from counted(results(shard, compute), advance)


@contextlib.contextmanager
def progress_bar(dataset: Dataset, done: int = 0) -> Iterator[Advance]:
    """Counts instances on standard error, if that was asked for or is a terminal."""
    shown = dataset.shards[0].reading.progress
    if not (sys.stderr.isatty() if shown is None else shown):
        yield lambda count: None
        return
    from tqdm import tqdm

    # Past a total that was a guess, tqdm shows the count and the rate alone.
    total = dataset.count
    with tqdm(total=total, initial=done, unit=" instances", unit_scale=True, leave=False) as bar:
        yield bar.update


def counted(blocks: Iterable[Columns], advance: Advance) -> Iterator[Columns]:
    for block in blocks:
        advance(length(block))
        yield block
