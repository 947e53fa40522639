"""The one way to run a job on files: with ids, progress, resuming, a cluster and a safe output."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import pathlib
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .cluster import distribute
from .ids import as_text
from .layout import Dataset
from .overwriting import check_output, check_replaceable
from .places import Path, Place, place
from .resume import Workspace, encode, saved_name
from .streaming import Columns, Compute, length, results, whole_examples

_log = logging.getLogger("bregma")


@dataclasses.dataclass(kw_only=True)
class Runner:
    """One run of a job. `score_files` describes the fields.

    A job first claims its outputs, then enters `running`, and there asks for `results`.
    """

    scheduler: Any = None
    resume: bool = True
    force: bool = False
    progress: bool | None = False
    say: Callable[[str], object] = lambda line: None
    """Takes each line on how the files were read."""
    _workspace: Workspace | None = dataclasses.field(default=None, init=False)
    _asked: bool = dataclasses.field(default=False, init=False)

    def claim(
        self, path: Path, inputs: Iterable[Place], is_result: Callable[[Place], bool], kind: str
    ) -> Place:
        """An output that may be written. Finished shards wait beside the first one."""
        check_output(output := place(path), inputs)
        if not self.force:
            check_replaceable(output, is_result, kind)
        self._workspace = self._workspace or Workspace(output)
        return output

    def replacing(self, output: Place) -> AbstractContextManager[pathlib.Path]:
        """The first output grows in the workspace, where the next run clears up after a kill."""
        own = self._workspace is not None and self._workspace.output == output
        return output.replacing(self._workspace.folder if self._workspace and own else None)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._workspace is None and self.scheduler is not None:
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                self._workspace = Workspace(place(f"{folder}/output"))
            if self._workspace is not None:
                stack.enter_context(self._workspace.held())
            yield

    def results(
        self, dataset: Dataset, compute: Compute, title: str = "", *, by_example: bool = False
    ) -> Iterator[Columns]:
        """The ids, `compute`'s columns and the `MASK` of all instances, in order, each in one type.

        Columns are flat. With `by_example` they hold whole examples, and have the instances' axes.
        """
        if not dataset.estimated:
            self._describe(dataset, dataset.count, title)
        if self._workspace and (self.scheduler is not None or len(dataset.shards) > 1):
            shards = self._resumable(dataset, compute, self._workspace)
        else:
            shards = self._direct(dataset, compute)
        if by_example:
            pairs = zip(shards, dataset.shards, strict=True)
            shards = (whole_examples(blocks, shard.instances[1:]) for blocks, shard in pairs)
        id_column, count, scored = dataset.shards[0].reading.id_column, 0, False
        id_type, result_type = _id_type(dataset), dataset.result_type
        for block in itertools.chain.from_iterable(shards):
            for name, values in block.items():
                if name == id_column:
                    block[name] = _as(values, id_type)
                elif values.dtype == np.float32:
                    block[name] = values.astype(result_type, copy=False)
            # Neither NaN nor the prediction -1 that stands for it passes.
            scored = scored or bool((list(block.values())[id_column is not None] > -0.5).any())
            count += next(iter(block.values())).size
            yield block
        if count and not scored:
            raise ValueError(
                f"{dataset.shards[0].name}: no instance has a score, since each has a member that "
                "holds NaN or +inf or masks every class: look for a missing member or column"
            )
        if dataset.estimated:
            self._describe(dataset, count, title)
        for line in dataset.asides:
            _log.info("%s", line)

    def _describe(self, dataset: Dataset, count: int, title: str) -> None:
        for line in (dataset.describe(count), *dataset.notes):
            self.say(title + line)

    def _direct(self, dataset: Dataset, compute: Compute) -> Iterator[Iterator[Columns]]:
        with self._bar(dataset, 0) as advance:
            for shard in dataset.shards:
                yield _counted(results(shard, compute), advance)

    def _resumable(
        self, dataset: Dataset, compute: Compute, at: Workspace
    ) -> Iterator[Iterator[Columns]]:
        """See that each shard's results are saved, and then read them all in order."""
        names = [saved_name(shard, compute) for shard in dataset.shards]
        todo = dict(zip(names, dataset.shards, strict=True))
        if (found := at.saved()) and self.resume:
            todo = {n: shard for n, shard in todo.items() if not (n in found and at.is_whole(n))}
            done = sum(name not in todo for name in names)
            if done or not self._asked:  # those of this run's earlier datasets are no news
                _log.info("Resuming: %d of %d shards are already finished", done, len(names))
        self._asked = True
        left = sum(math.prod(shard.instances) for shard in todo.values())
        with self._bar(dataset, dataset.count - left) as advance:
            if self.scheduler is None:
                for name, shard in todo.items():
                    at.store(name, encode(_counted(results(shard, compute), advance)))
            elif todo:
                with contextlib.closing(distribute(self.scheduler, todo, compute)) as finished:
                    for name, encoded in finished:
                        at.store(name, [encoded])
                        advance(math.prod(todo[name].instances))
        for name in names:
            yield at.load(name)

    @contextlib.contextmanager
    def _bar(self, dataset: Dataset, done: int) -> Iterator[Callable[[int], object]]:
        """Counts instances on standard error, if that was asked for or is a terminal."""
        if not (sys.stderr.isatty() if self.progress is None else self.progress):
            yield lambda count: None
            return
        from tqdm import tqdm

        # Past a total that was a guess, tqdm shows the count and the rate alone.
        bar = functools.partial(tqdm, unit=" instances", unit_scale=True, leave=False)
        with bar(total=dataset.count, initial=done) as shown:
            yield shown.update


def _counted(blocks: Iterable[Columns], advance: Callable[[int], object]) -> Iterator[Columns]:
    for block in blocks:
        advance(length(block))
        yield block


def _id_type(dataset: Dataset) -> np.dtype:
    """Whole numbers if all files' ids are, and one type holds them all. Otherwise text."""
    carriers = (next(filter(lambda parts: parts[0].ids, s.inputs), []) for s in dataset.shards)
    types = {ids.dtype for parts in carriers for part in parts for ids in part.ids.values()}
    whole = all(dtype.kind in "iu" for dtype in types)
    common = np.result_type(np.uint8, *types) if whole else np.dtype(object)
    return common if common.kind in "iu" else np.dtype(object)


def _as(ids: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.hasobject:
        return ids if ids.dtype.hasobject else as_text(ids.reshape(-1)).reshape(ids.shape)
    if ids.dtype.hasobject:
        raise ValueError("a column of ids has missing values: fill them in")
    return ids.astype(dtype, copy=False)
