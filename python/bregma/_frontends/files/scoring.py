"""Scoring files: the measures, the threshold, and the run over shards."""

import contextlib
import dataclasses
import functools
import logging
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bregma._backends.dispatch import reduce
from bregma._backends.outputs import OUTPUTS, measure_names
from bregma._boundary.description import Ensemble, Input
from bregma._boundary.ensemble import member_weights
from bregma._boundary.native import Array
from bregma._core import __version__
from bregma._measures.thresholds.threshold import Threshold
from bregma._support.threads import instruction_set

from .layout import Dataset, Path, Reading, Shard, open_dataset, path_list
from .outputs import check_output, writer_for
from .progress import counted, progress_bar
from .resume import Workspace, encode, part_name
from .streaming import Columns, as_text, joined, results

_log = logging.getLogger("bregma")


def score_files(
    paths: Path | Sequence[Path],
    output: Path | None = None,
    *,
    measures: str | Iterable[str] | None = None,
    threshold: Threshold | Path | None = None,
    measure: str | None = None,
    members: bool = False,
    shards: bool = False,
    key: str | None = None,
    id_column: str | None = None,
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    weights: Sequence[float] | None = None,
    input: Input = None,
    header: bool | None = None,
    sparse: bool = False,
    device: str = "cpu",
    scheduler: Any = None,
    resume: bool = True,
    progress: bool | None = False,
) -> Columns | None:
    """Score an ensemble's logits in files of any size, as `bregma score` does.

    Args:
        paths: One file `(members, ..., classes)`, one file per member, or shards. Several 2-D
            files are members; several with more axes need `members` or `shards`.
        output: A `.npy` (one measure), `.npz`, `.csv` or `.parquet` file, which appears whole or
            not at all. Without it the columns are returned.
        measures: Names as for `uncertainty`. The default is the threshold's measure, or else
            `"bregman_information"`.
        threshold: A `Threshold` or its file, which adds the column `flagged`.
        measure: The threshold's measure, if it does not record one.
        members: Each file is one member.
        shards: Each file holds all members for some of the instances.
        key: Which array or columns hold the logits: a name, a pattern with `*`, or several with
            commas between. Several arrays are one member each, and several plain columns classes.
        id_column: A column or array that is carried to the output. Members must agree on it.
        member_axis: Where the members are in a file that holds them all, if not first.
        class_axis: Where the classes are in each file.
        binary: One logit per instance, and no class axis.
        weights: One non-negative number per member.
        input: `"logits"` or `"probs"`. If left out, rows that look like probabilities are an error.
        header: Whether a CSV file has a header, where its first line could be either.
        sparse: Read the chunks that a Zarr or HDF5 array lacks as its fill value.
        device: `"cpu"` or `"cuda"`.
        scheduler: The address of a `dask.distributed` scheduler, or a `Client`, to run shards on.
        resume: Keep the shards that an interrupted run with this output finished.
        progress: Whether to show a bar; None shows it on a terminal.

    Returns:
        None if there is an `output`. Otherwise NumPy arrays by name, with one value per instance
        in input order: the ids, the measures and `flagged`.

    Examples:
        >>> import bregma as bg, numpy as np, os, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = os.path.join(folder, "logits.npy")
        ...     np.save(path, [[[2, 0], [5, 0]], [[0, 2], [5, 0]]])
        ...     bg.score_files(path)["bregman_information"].round(4)
        array([0.4338, 0.    ])
    """
    reading = Reading(
        members=members,
        shards=shards,
        key=key,
        id_column=id_column,
        member_axis=member_axis,
        class_axis=class_axis,
        binary=binary,
        weights=weights,
        input=input,
        header=header,
        sparse=sparse,
        device=device,
    )
    job = Job(paths, reading, output, measures, threshold, measure, scheduler, resume)
    kept: list[Columns] = []
    job.run(kept.append if output is None else lambda block: None, progress)
    return joined(kept) if kept else None


def compute_measures(names: Sequence[str], members: Ensemble) -> dict[str, Array]:
    return dict(zip(names, reduce(members, names), strict=True))


def check_measures(names: Sequence[str], dataset: Dataset) -> None:
    for name in names:
        if OUTPUTS[name].least_members > 1:
            dataset.require_members(name)


class Job:
    """A scoring run, checked as far as is possible without reading any values."""

    def __init__(
        self,
        paths: Path | Sequence[Path],
        reading: Reading,
        output: Path | None = None,
        measures: str | Iterable[str] | None = None,
        threshold: Threshold | Path | None = None,
        measure: str | None = None,
        scheduler: Any = None,
        resume: bool = True,
    ) -> None:
        inputs: list[Path] = [*path_list(paths)]
        if scheduler is not None:  # workers have working folders of their own
            inputs = [*map(os.path.abspath, inputs)]
        self.output, self._scheduler, self._resume = output, scheduler, resume
        self.dataset = open_dataset(inputs, reading)
        if threshold is not None and not isinstance(threshold, Threshold):
            inputs.append(threshold)
            threshold = Threshold.load(threshold)
        self.threshold = threshold and _applicable(threshold, measure, self.dataset)
        judged = self.threshold.measure if self.threshold else measure
        names = [*([] if measures is None else measure_names(measures)), *filter(None, [judged])]
        self.measures = measure_names(names or "bregman_information")
        check_measures(self.measures, self.dataset)
        self._reading = reading
        self._compute = functools.partial(compute_measures, self.measures)
        if output is not None:
            check_output(output, inputs)
            ids = [] if reading.id_column is None else [reading.id_column]
            self._write = writer_for(output, [*ids, *self.measures, *["flagged"] * bool(threshold)])

    def run(self, watch: Callable[[Columns], object], progress: bool | None) -> None:
        """Show each block of the final columns to `watch`, and write the output if there is one."""
        with contextlib.ExitStack() as stack:
            shards = self.dataset.shards
            in_parts = self._scheduler is not None or (len(shards) > 1 and self.output is not None)
            if self.output is not None:
                workspace = stack.enter_context(Workspace(self.output))
            elif in_parts:
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                workspace = stack.enter_context(Workspace(os.path.join(folder, "scores")))
            blocks: Iterable[Columns]
            if in_parts:
                names = self._score_parts(workspace, progress)
                blocks = (block for name in names for block in workspace.load(name))
            else:
                advance = stack.enter_context(progress_bar(progress, self.dataset.count))
                blocks = (b for s in shards for b in counted(results(s, self._compute), advance))
            finished = self._finished(blocks, watch)
            if self.output is None:
                for _ in finished:
                    pass
            else:
                with workspace.output() as file:
                    self._write(file, finished)

    def _score_parts(self, workspace: Workspace, progress: bool | None) -> list[str]:
        """See that each shard has its part, and return their names in order."""
        shards = self.dataset.shards
        given = self._reading.weights
        weights = None if given is None else member_weights(given, shards[0].members).tolist()
        reading = dataclasses.replace(self._reading, weights=None)
        options = repr([__version__, instruction_set(), reading, self.measures, weights])
        names = [part_name(shard, options) for shard in shards]
        todo: dict[str, Shard] = {
            name: shard
            for name, shard in zip(names, shards, strict=True)
            if not (self._resume and workspace.is_whole(name))
        }
        if self._resume and (found := workspace.parts()):
            _report_resumption(
                sum(name not in todo for name in names), len(names), found - {*names}
            )
        left = Dataset(list(todo.values())).count
        with progress_bar(progress, self.dataset.count, self.dataset.count - left) as advance:
            if self._scheduler is None:
                for name, shard in todo.items():
                    workspace.store(name, encode(counted(results(shard, self._compute), advance)))
            elif todo:
                from .cluster import distribute

                with contextlib.closing(distribute(self._scheduler, todo, self._compute)) as parts:
                    for name, encoded in parts:
                        workspace.store(name, [encoded])
                        advance(math.prod(todo[name].instances))
        return names

    def _finished(
        self, blocks: Iterable[Columns], watch: Callable[[Columns], object]
    ) -> Iterator[Columns]:
        """Give every shard's columns one type, and add the flags."""
        shards, id_column = self.dataset.shards, self._reading.id_column
        result_type = np.result_type(*{shard.result_type for shard in shards})
        id_types = {shard.ids[0].dtype.newbyteorder("=") for shard in shards if shard.ids}
        whole = all(dtype.kind in "iu" for dtype in id_types)
        id_type = np.result_type(np.uint8, *id_types) if whole else np.dtype(object)
        for block in blocks:
            for name, values in block.items():
                if name == id_column and not values.dtype.hasobject:
                    block[name] = (
                        values.astype(id_type) if id_type.kind in "iu" else as_text(values)
                    )
                elif values.dtype == np.float32:
                    block[name] = values.astype(result_type, copy=False)
            if self.threshold and self.threshold.measure:
                block["flagged"] = self.threshold.flag(block[self.threshold.measure])
            watch(block)
            yield block


def _report_resumption(done: int, total: int, stale: set[str]) -> None:
    _log.info("Resuming: %d of %d shards are already finished", done, total)
    if stale:
        _log.info("Not reusing %d finished shards, whose inputs or options changed", len(stale))


def _applicable(threshold: Threshold, measure: str | None, dataset: Dataset) -> Threshold:
    """`threshold` with its measure, if it was fitted on scores like those of `dataset`."""
    if threshold.measure is None and measure is None:
        raise ValueError(
            "the threshold does not record which measure it was fitted on: name it with measure="
        )
    if threshold.measure and measure not in (None, threshold.measure):
        raise ValueError(
            f"the threshold was fitted on {threshold.measure}, not {measure}: leave out measure=, "
            "or calibrate again"
        )
    for name in ("members", "classes"):
        fitted, given = getattr(threshold, name), getattr(dataset, name)
        if fitted not in (None, given):
            raise ValueError(
                f"the threshold was fitted on {fitted:,} {name} and the input has {given:,}, whose "
                "scores are on another scale: calibrate again with this ensemble"
            )
    return dataclasses.replace(threshold, measure=threshold.measure or measure)
