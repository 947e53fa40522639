"""A progress bar with the rate and the time left."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from .streaming import Columns, length

Advance: TypeAlias = Callable[[int], object]


@contextlib.contextmanager
def progress_bar(shown: bool | None, total: int, done: int = 0) -> Iterator[Advance]:
    """Counts instances on standard error. None shows it if that is a terminal."""
    if not (sys.stderr.isatty() if shown is None else shown):
        yield lambda count: None
        return
    from tqdm import tqdm

    with tqdm(total=total, initial=done, unit=" instances", unit_scale=True, leave=False) as bar:

        def advance(count: int) -> None:
            bar.total = max(bar.total, bar.n + count)  # the total may have been a guess
            bar.update(count)

        yield advance


def counted(blocks: Iterable[Columns], advance: Advance) -> Iterator[Columns]:
    for block in blocks:
        advance(length(block))
        yield block
