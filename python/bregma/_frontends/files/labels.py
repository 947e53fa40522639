"""Class labels from files, and computing with them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from bregma._boundary.description import Ensemble
from bregma._boundary.native import Array, Native, plain, side_by_side

from .errors import listing, naming
from .formats import open_arrays
from .formats.request import Request
from .layout import Dataset
from .progress import counted, progress_bar
from .sources import Source, read_all
from .streaming import Columns, results

Labelled: TypeAlias = Callable[[Ensemble, np.ndarray | None], Mapping[str, Array]]


def read_labels(
    paths: Sequence[str], key: str | None, dataset: Dataset, ignore_index: int
) -> np.ndarray:
    """The labels in `paths`, one file after another, flattened and checked."""
    sources = [open_arrays(path, Request("labels", key))[0] for path in paths]
    _check_shapes(sources, dataset)
    return np.concatenate([_read(source, dataset.classes, ignore_index) for source in sources])


def _check_shapes(sources: list[Source], dataset: Dataset) -> None:
    """Lengths that are guesses are checked as the labels are used."""
    if dataset.estimated or any(source.estimated for source in sources):
        return
    shapes = [[size for size in source.shape if size != 1] for source in sources]
    instances = [[size for size in shard.instances if size != 1] for shard in dataset.shards]
    paired = zip(shapes, instances, strict=True) if len(shapes) == len(instances) else ()
    count = sum(map(math.prod, shapes))
    if count != dataset.count or any(min(len(a), len(b)) > 1 and a != b for a, b in paired):
        raise ValueError(
            f"{listing([source.path for source in sources], 2)}: {_mismatch(count, dataset.count)}"
            f", of shapes {sources[0].shape} and {dataset.shards[0].instances}"
        )


def _read(source: Source, classes: int, ignore_index: int) -> np.ndarray:
    with naming(source.path):
        values = Native(read_all(source), source.bfloat16, plain).values().reshape(-1)
    good = ((values >= 0) & (values < classes)) | (values == ignore_index)
    if values.dtype.kind == "f":
        good &= values == np.floor(values)
    if not good.all():
        at = int(np.argmin(good))
        raise ValueError(
            f"{source.path}: expected labels from 0 to {classes - 1}, got {values[at]:g} at "
            f"instance {at}: number the classes from 0, or skip a label with ignore_index="
        )
    return values.astype(np.int64, copy=False)


def _mismatch(labels: int, instances: int | str) -> str:
    return f"expected one class number per instance, got {labels} labels and {instances} instances"


def labelled_results(
    dataset: Dataset, compute: Labelled, labels: np.ndarray | None, progress: bool | None
) -> Iterator[Columns]:
    """`compute` on each block of all shards, with that block's labels if there are any."""
    done = 0

    def with_labels(members: Ensemble) -> Mapping[str, Array]:
        nonlocal done
        if labels is None:
            return compute(members, None)
        start, done = done, done + math.prod(members.instances)
        if done > len(labels):
            raise ValueError(_mismatch(len(labels), "more"))
        part = labels[start:done].reshape(members.instances)
        return compute(members, side_by_side(part, members.stacks[0].data)[0])

    with progress_bar(progress, dataset.count) as advance:
        for shard in dataset.shards:
            yield from counted(results(shard, with_labels), advance)
    if labels is not None and done < len(labels):
        raise ValueError(_mismatch(len(labels), done))
