"""Scoring files: the measures, the threshold, and the run over shards."""

import contextlib
import dataclasses
import functools
import logging
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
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

from .cluster import distribute
from .layout import Dataset, Path, Reading, open_dataset, path_list
from .progress import all_results, counted, progress_bar
from .resume import Workspace, encode, part_name, save
from .streaming import Columns, Compute, as_text, joined, results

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
    reading = Reading.take(dict(locals()))
    job = Job(paths, reading, output, measures, threshold, measure, scheduler, resume)
    if output is None:
        return joined(job.blocks())
    save(job.blocks(), output, job.inputs, job.columns)
    return None


def measuring(names: Sequence[str], dataset: Dataset) -> Compute:
    """What computes these measures on a block, if the dataset has the members that they need."""
    for name in names:
        dataset.require_members(name, OUTPUTS[name].least_members)
    return functools.partial(_measured, names)


def _measured(names: Sequence[str], members: Ensemble) -> dict[str, Array]:
    return dict(zip(names, reduce(members, names), strict=True))


class Job:
    """A scoring run, checked as far as is possible without reading any values."""

    def __init__(
        self,
        paths: Path | Sequence[Path],
        reading: Reading,
        output: Path | None,
        measures: str | Iterable[str] | None,
        threshold: Threshold | Path | None,
        measure: str | None,
        scheduler: Any,
        resume: bool,
    ) -> None:
        self.inputs: list[Path] = [*path_list(paths)]
        if scheduler is not None:  # workers have working folders of their own
            self.inputs = [*map(os.path.abspath, self.inputs)]
        self._output, self._scheduler, self._resume = output, scheduler, resume
        self._reading, self.dataset = reading, open_dataset(self.inputs, reading)
        if threshold is not None and not isinstance(threshold, Threshold):
            self.inputs.append(threshold)
            threshold = Threshold.load(threshold)
        self.threshold = threshold and _applicable(threshold, measure, self.dataset)
        judged = self.threshold.measure if self.threshold else measure
        names = [*([] if measures is None else measure_names(measures)), *filter(None, [judged])]
        self.measures = measure_names(names or "bregman_information")
        self._compute = measuring(self.measures, self.dataset)
        ids = [] if reading.id_column is None else [reading.id_column]
        self.columns = [*ids, *self.measures, *["flagged"] * bool(threshold)]

    def blocks(self) -> Iterator[Columns]:
        """The final columns. If there is an output, these must go to `save`, for its workspace."""
        if self._scheduler is None and (self._output is None or len(self.dataset.shards) == 1):
            yield from self._finished(all_results(self.dataset, self._compute))
        elif self._output is not None:
            yield from self._finished(self._in_parts(Workspace(self._output)))
        else:
            with tempfile.TemporaryDirectory() as folder, Workspace(f"{folder}/out") as workspace:
                yield from self._finished(self._in_parts(workspace))

    def _in_parts(self, workspace: Workspace) -> Iterator[Columns]:
        """See that each shard has its part, and then read them all in order."""
        shards, given = self.dataset.shards, self._reading.weights
        weights = None if given is None else member_weights(given, shards[0].members).tolist()
        reading = dataclasses.replace(self._reading, weights=None)
        options = repr([__version__, instruction_set(), reading, self.measures, weights])
        names = [part_name(shard, options) for shard in shards]
        todo = dict(zip(names, shards, strict=True))
        if self._resume and (found := workspace.parts()):
            todo = {name: shard for name, shard in todo.items() if not workspace.is_whole(name)}
            done = sum(name not in todo for name in names)
            _log.info("Resuming: %d of %d shards are already finished", done, len(names))
            if stale := len(found - {*names}):
                _log.info("Not reusing %d finished shards, whose inputs or options changed", stale)
        left = Dataset(list(todo.values())).count
        with progress_bar(self.dataset, self.dataset.count - left) as advance:
            if self._scheduler is None:
                for name, shard in todo.items():
                    workspace.store(name, encode(counted(results(shard, self._compute), advance)))
            elif todo:
                with contextlib.closing(distribute(self._scheduler, todo, self._compute)) as parts:
                    for name, encoded in parts:
                        workspace.store(name, [encoded])
                        advance(math.prod(todo[name].instances))
        for name in names:
            yield from workspace.load(name)

    def _finished(self, blocks: Iterable[Columns]) -> Iterator[Columns]:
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
                        as_text(values) if id_type.kind not in "iu" else values.astype(id_type)
                    )
                elif values.dtype == np.float32:
                    block[name] = values.astype(result_type, copy=False)
            if self.threshold and self.threshold.measure:
                block["flagged"] = self.threshold.flag(block[self.threshold.measure])
            yield block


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
