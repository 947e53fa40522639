"""Class labels from files, and computing with them."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from bregma._boundary.description import Ensemble
from bregma._boundary.labels import labelled
from bregma._boundary.native import Array, Native, plain

from .errors import listing, naming
from .formats import open_arrays
from .formats.request import Request
from .layout import Dataset
from .progress import all_results
from .sources import Source, read_all
from .streaming import Columns, Compute


@dataclasses.dataclass(frozen=True)
class Labels:
    """Where the labels are: in `paths`, one file after another, or else beside the logits."""

    paths: Sequence[str] = ()
    key: str | None = None
    ignore_index: int = -100

    def __bool__(self) -> bool:
        return bool(self.paths) or self.key is not None

    def results(self, dataset: Dataset, compute: Compute) -> Iterator[Columns]:
        """`compute` on each block of all shards, labelled if there are any labels."""
        if not self:
            yield from all_results(dataset, compute)
            return
        paths = self.paths or [shard.paths[0] for shard in dataset.shards]
        sources = [open_arrays(path, Request("labels", self.key))[0] for path in paths]
        _check_shapes(sources, dataset)
        labels, done = np.concatenate([self._read(each, dataset.classes) for each in sources]), 0

        def with_labels(members: Ensemble) -> Mapping[str, Array]:
            nonlocal done
            start, done = done, done + math.prod(members.instances)
            if done > len(labels):
                raise ValueError(_mismatch(len(labels), "more"))
            part = labels[start:done].reshape(members.instances)
            return compute(labelled(members, part, self.ignore_index))

        yield from all_results(dataset, with_labels)
        if done < len(labels):
            raise ValueError(_mismatch(len(labels), done))

    def _read(self, source: Source, classes: int) -> np.ndarray:
        with naming(source.path):
            values = Native(read_all(source), source.bfloat16, plain).values().reshape(-1)
        good = np.isin(values, np.append(np.arange(classes), self.ignore_index))
        if not good.all():
            at = int(np.argmin(good))
            raise ValueError(
                f"{source.path}: expected labels from 0 to {classes - 1}, got {values[at]:g} at "
                f"instance {at}: number the classes from 0, or skip a label with ignore_index="
            )
        return values.astype(np.int64, copy=False)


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


def _mismatch(labels: int, instances: int | str) -> str:
    return f"expected one class number per instance, got {labels} labels and {instances} instances"
