"""Files with one value for each instance: labels or a mask. They are loaded whole."""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from bregma._boundary.native import Native, plain
from bregma._support.options import option
from bregma._support.shapes import Shape

from .agreement import check_partitions
from .errors import FileError, listing
from .formats import check_unchanged
from .formats.request import Part, Request
from .ids import as_ids, has_own_ids, identifying
from .layout import Annotation, Dataset
from .parts import count_rows, open_parts
from .paths import expanded, in_natural_order, sorted_by_shell
from .places import Path
from .sources import Scratch, Source


def annotate(
    dataset: Dataset,
    paths: Path | Sequence[Path],
    request: Request,
    checked: Callable[[np.ndarray, int], np.ndarray],
) -> None:
    """Give each shard its share of the values in `paths`, or else of those beside the logits.

    `checked` takes one file's values, flattened, and the number of its first instance. It returns
    them in their final type, or raises a `Refusal`.
    """
    shards, reading = dataset.shards, dataset.shards[0].reading
    places = expanded(paths)
    places = in_natural_order(places) if sorted_by_shell(places) else places
    dataset.places += places
    beside = [part.place for shard in shards for part in shard.inputs[0]]
    if not places and not shards[0].parts[0].names:
        raise FileError(
            f"{beside[0].name}: holds one unnamed array, and so no {request.key!r}: pass "
            + option(request.role, "FILE")
        )
    parts = open_parts(places or beside, request)
    arrays = [values_of(part) for part in parts]
    with_ids = places and not reading.by_position and any(p.ids for p in shards[0].parts)
    pairs = list(zip(parts, arrays, strict=True))
    ids = [_ids(part, each.shape, reading.id_column) if with_ids else {} for part, each in pairs]
    whole = Annotation(
        request.role,
        listing([place.name for place in places or beside], 2),
        np.broadcast_to(0, total := sum(each.size for each in arrays)),
        {n: np.concatenate([i[n] for i in ids]) for n in ids[0] if all(n in i for i in ids)},
        total,
    )
    if places and not reading.by_position:
        _check_order(parts, dataset, has_own_ids(whole.ids))
    for shard in shards if len(shards) > 1 else ():
        count_rows(shard)
    if not dataset.estimated:
        _check_shapes([each.shape for each in arrays], dataset, whole)
    values, start = [], 0
    for part, each in pairs:
        with part.place.naming():
            values.append(checked(each.reshape(-1), start))
        start += each.size
    whole = whole._replace(values=np.concatenate(values))
    ends = [*itertools.accumulate(math.prod(shard.instances) for shard in shards[:-1])]
    for shard, start, stop in zip(shards, [0, *ends], [*ends, total], strict=True):
        shard.annotations[request.role] = whole.cut(start, stop)
    if len(parts[0].names) > 1 and (columns := parts[0].sources[0].columns):
        dataset.asides.append(f"{request.role.capitalize()} taken from the column {columns[0]!r}")


def values_of(part: Part) -> np.ndarray:
    source = part.sources[0]
    values: np.ndarray = Native(source.whole(), source.bfloat16, plain).values()
    check_unchanged(part)
    return values


def _ids(part: Part, shape: tuple[int, ...], id_column: str | None) -> dict[str, np.ndarray]:
    found = identifying(part, shape, id_column)
    return {name: _all_ids(source, shape) for name, source in found.items()} if shape[0] else {}


def _all_ids(source: Source, shape: tuple[int, ...]) -> np.ndarray:
    """One for each value. NumPy's strings take a quarter of the memory of Python's."""
    with source.place.naming(), contextlib.closing(Scratch()) as scratch:
        source.verify()
        blocks = map(as_ids, source.blocks((1 << 16, *source.shape[1:]), scratch))
        ids = np.concatenate([b.astype("T") if b.dtype.hasobject else b for b in blocks])
    return np.repeat(ids.reshape(-1), math.prod(shape[ids.ndim :]))


def _check_order(parts: list[Part], dataset: Dataset, with_ids: bool) -> None:
    """Refuse values of which it is unclear what instances they belong to."""
    first = dataset.shards[0]
    if not with_ids:
        check_partitions([parts, [part for shard in dataset.shards for part in shard.inputs[0]]])
    names = first.sources[0].dimensions
    wanted = [names[axis] for axis in first.instance_axes if names]
    given = list(parts[0].sources[0].dimensions)
    if given != wanted and sorted(given) == sorted(wanted):
        raise FileError(
            f"{parts[0].place.name}: expected axes in the order {listing(wanted)}, got "
            f"{listing(given)}: transpose it"
        )


def _check_shapes(shapes: list[Shape], dataset: Dataset, annotation: Annotation) -> None:
    """Values may be flat. If they are not, they must have the instances' axes in their order."""
    wanted = [shard.instances for shard in dataset.shards]
    if len(shapes) != len(wanted):  # the files are cut elsewhere, so only later axes must agree
        wanted = [(shape[0], *dataset.example_shape) for shape in shapes]
    long = ([[size for size in shape if size != 1] for shape in side] for side in (shapes, wanted))
    swapped = any(min(len(a), len(b)) > 1 and a != b for a, b in zip(*long, strict=True))
    if len(annotation.values) != dataset.count or swapped:
        detail = f", of shapes {shapes[0]} and {dataset.shards[0].instances}"
        raise annotation.mismatch(dataset.count, detail)
