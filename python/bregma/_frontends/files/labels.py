"""Class labels from files. They are loaded whole, and each shard gets its own."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from bregma._boundary.native import Native, plain
from bregma._support.options import option

from .agreement import check_partitions
from .errors import FileError, listing
from .formats import check_unchanged
from .formats.request import Part, Request
from .ids import as_ids, has_own_ids, identifying
from .layout import Dataset, Truth
from .paths import expanded, in_natural_order, sorted_by_shell
from .sources import Scratch, Source
from .survey import count_rows, open_parts


@dataclasses.dataclass(frozen=True)
class Labels:
    """Where the labels are: in `paths`, one file after another, or else beside the logits."""

    paths: Sequence[str] = ()
    key: str | None = None
    ignore_index: int = -100

    def __bool__(self) -> bool:
        return bool(self.paths) or self.key is not None

    def attach(self, dataset: Dataset) -> None:
        """Give each shard its labels, if there are any."""
        if not self:
            return
        shards, reading = dataset.shards, dataset.shards[0].reading
        if dataset.reordered:
            raise FileError(
                f"{shards[0].name}: the tables have their classes in different orders, so it is "
                "unclear which one the labels count in: name the classes in that order, as in "
                + option("key", ",".join(shards[0].sources[0].columns))
            )
        places = expanded(self.paths)
        places = in_natural_order(places) if sorted_by_shell(places) else places
        dataset.places += places
        beside = [part.place for shard in shards for part in shard.inputs[0]]
        request = Request("labels", self.key, reading.id_column, sparse=reading.sparse)
        parts = open_parts(places or beside, request)
        labels = [_values(part) for part in parts]
        with_ids = places and not reading.by_position and any(p.ids for p in shards[0].parts)
        pairs = list(zip(parts, labels, strict=True))
        ids = [
            _ids(part, each.shape, reading.id_column) if with_ids else {} for part, each in pairs
        ]
        truth = Truth(
            listing([place.name for place in places or beside], 2),
            np.concatenate([each.reshape(-1) for each in labels]),
            {n: np.concatenate([i[n] for i in ids]) for n in ids[0] if all(n in i for i in ids)},
            self.ignore_index,
            sum(each.size for each in labels),
        )
        if places and not reading.by_position:
            _check_order(parts, dataset, has_own_ids(truth.ids))
        for shard in shards if len(shards) > 1 else ():
            count_rows(shard)
        if not dataset.estimated:
            _check_shapes([each.shape for each in labels], dataset, truth)
        for part, values in pairs:
            self._check_range(part, values.reshape(-1), dataset.classes)
        truth = truth._replace(labels=truth.labels.astype(np.int64, copy=False))
        ends = [*itertools.accumulate(math.prod(shard.instances) for shard in shards[:-1])]
        for shard, start, stop in zip(shards, [0, *ends], [*ends, len(truth.labels)], strict=True):
            shard.truth = truth.cut(start, stop)
        if len(parts[0].names) > 1 and (columns := parts[0].sources[0].columns):
            dataset.asides.append(f"Labels taken from the column {columns[0]!r}")

    def _check_range(self, part: Part, values: np.ndarray, classes: int) -> None:
        good = np.isin(values, np.append(np.arange(classes), self.ignore_index))
        if not good.all():
            at = int(np.argmin(good))
            raise FileError(
                f"{part.place.name}: expected labels from 0 to {classes - 1}, got {values[at]:g} "
                f"at instance {at}: number the classes from 0, or skip a label with "
                f"{option('ignore_index')}"
            )


def _values(part: Part) -> np.ndarray:
    source = part.sources[0]
    values: np.ndarray = Native(source.whole(), source.bfloat16, plain).values()
    check_unchanged(part)
    return values


def _ids(part: Part, shape: tuple[int, ...], id_column: str | None) -> dict[str, np.ndarray]:
    found = identifying(part, shape, id_column)
    return {name: _all_ids(source, shape) for name, source in found.items()} if shape[0] else {}


def _all_ids(source: Source, shape: tuple[int, ...]) -> np.ndarray:
    """One for each label. NumPy's strings take a quarter of the memory of Python's."""
    with source.place.naming(), contextlib.closing(Scratch()) as scratch:
        source.verify()
        blocks = map(as_ids, source.blocks((1 << 16, *source.shape[1:]), scratch))
        ids = np.concatenate([b.astype("T") if b.dtype.hasobject else b for b in blocks])
    return np.repeat(ids.reshape(-1), math.prod(shape[ids.ndim :]))


def _check_order(parts: list[Part], dataset: Dataset, with_ids: bool) -> None:
    """Refuse labels of which it is unclear what instances they belong to."""
    first = dataset.shards[0]
    if not with_ids:
        check_partitions([parts, [part for shard in dataset.shards for part in shard.inputs[0]]])
    names = first.sources[0].dimensions
    wanted = [names[axis] for axis in first.instance_axes if names]
    given = list(parts[0].sources[0].dimensions)
    if given != wanted and sorted(given) == sorted(wanted):
        raise FileError(
            f"{parts[0].place.name}: expected axes in the order {listing(wanted)}, got "
            f"{listing(given)}: transpose the labels"
        )


def _check_shapes(shapes: list[tuple[int, ...]], dataset: Dataset, truth: Truth) -> None:
    """Labels may be flat. If they are not, they must have the instances' axes in their order."""
    given = [[size for size in shape if size != 1] for shape in shapes]
    wanted = [[size for size in shard.instances if size != 1] for shard in dataset.shards]
    paired = zip(given, wanted, strict=True) if len(given) == len(wanted) else ()
    swapped = any(min(len(a), len(b)) > 1 and a != b for a, b in paired)
    if len(truth.labels) != dataset.count or swapped:
        detail = f", of shapes {shapes[0]} and {dataset.shards[0].instances}"
        raise truth.mismatch(dataset.count, detail)
