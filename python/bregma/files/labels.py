"""Class labels from files, and computing with them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from .._boundary.libraries import Array, Native, plain
from .._boundary.logits import Logits
from .errors import listing, naming
from .formats import open_arrays
from .formats.request import Request
from .layout import Dataset
from .progress import counted, progress_bar
from .sources import read_all
from .streaming import Columns, results

Labelled: TypeAlias = Callable[[Logits, np.ndarray | None], Mapping[str, Array]]


def read_labels(
    paths: Sequence[str], key: str | None, dataset: Dataset, ignore_index: int
) -> np.ndarray:
    """The labels in `paths`, one file after another, flattened and checked."""
    arrays = [_read(path, key, dataset.classes, ignore_index) for path in paths]
    first, *others = dataset.shards
    shape = np.squeeze(arrays[0]).shape
    expected = tuple(size for size in first.instances if size != 1)
    if len(shape) > 1 and len(arrays) == 1 and not (others or first.estimated or shape == expected):
        raise ValueError(
            f"{paths[0]}: expected one label per instance, shape {first.instances}, got shape "
            f"{arrays[0].shape}: for one-hot rows, save their argmax"
        )
    labels = np.concatenate([array.reshape(-1) for array in arrays])
    if not dataset.estimated and len(labels) != dataset.count:
        raise ValueError(f"{listing(list(paths), 2)}: {_mismatch(len(labels), dataset.count)}")
    return labels


def _read(path: str, key: str | None, classes: int, ignore_index: int) -> np.ndarray:
    [source] = open_arrays(path, Request("labels", key))
    with naming(path):
        values = Native(read_all(source), source.bfloat16, plain).values()
    good = ((values >= 0) & (values < classes)) | (values == ignore_index)
    if values.dtype.kind == "f":
        good &= values == np.floor(values)
    if not good.all():
        at = int(np.argmin(good.reshape(-1)))
        raise ValueError(
            f"{path}: expected labels from 0 to {classes - 1}, got {values.flat[at]:g} at instance "
            f"{at}: number the classes from 0, or set ignore_index= to a label to skip"
        )
    return values.astype(np.int64, copy=False)


def _mismatch(labels: int, instances: int | str) -> str:
    return f"expected one label per instance, got {labels:,} labels and {instances} instances"


def labelled_results(
    dataset: Dataset, compute: Labelled, labels: np.ndarray | None, progress: bool | None
) -> Iterator[Columns]:
    """`compute` on each block of all shards, with that block's labels if there are any."""
    done = 0

    def with_labels(logits: Logits) -> Mapping[str, Array]:
        nonlocal done
        if labels is None:
            return compute(logits, None)
        start, done = done, done + math.prod(logits.instances)
        if done > len(labels):
            raise ValueError(_mismatch(len(labels), "more"))
        return compute(logits, labels[start:done].reshape(logits.instances))

    with progress_bar(progress, dataset.count) as advance:
        for shard in dataset.shards:
            yield from counted(results(shard, with_labels), advance)
    if labels is not None and done < len(labels):
        raise ValueError(_mismatch(len(labels), done))
