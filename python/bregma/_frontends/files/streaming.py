"""Computing on a shard block by block, once each block has passed its checks."""

import math
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import TypeAlias

import numpy as np

from bregma._backends.contract import located
from bregma._backends.cuda.cards import upload
from bregma._boundary.description import Encoding, Ensemble, Input
from bregma._boundary.labels import labelled
from bregma._boundary.native import Array, to_numpy

from .errors import FileError
from .formats.columns import check_values
from .formats.stores import check_rows_written
from .ids import Matcher, Named, carried
from .layout import Shard, natives
from .pieces import Piece, read_blocks

Columns: TypeAlias = dict[str, np.ndarray]
"""One value per instance in each. Text has the type `object`."""

Compute: TypeAlias = Callable[[Ensemble], Mapping[str, Array]]
"""It is sent to workers, and its `repr` says all that its results depend on."""


def results(shard: Shard, compute: Compute, overlap: bool = True) -> Generator[Columns, None, None]:
    """`compute` on each block in order, flattened, on the host and after the ids. At least one."""
    reading, truth, done = shard.reading, shard.truth, 0
    input: Input | Encoding = reading.input
    matcher = Matcher(reading.id_column)
    for origin, pieces in read_blocks(shard, overlap):
        instances = shard.instances_in(pieces[0].arrays[0].shape)
        start, done = done, done + math.prod(instances)
        files = [Named(piece.part.place.name, piece.ids) for piece in pieces]
        if truth is not None:
            if done > len(truth.labels):
                raise truth.mismatch("more")
            files.append(Named(truth.name, truth.cut(start, done).ids, truth.total))
        if done and not reading.by_position:
            matcher.check(files, instances, [*origin, 0][0])
        columns = {}
        if (name := reading.id_column) is not None:
            carrier = next(piece for piece in pieces if piece.ids)
            with carrier.part.place.naming():
                columns[name] = carried(carrier.ids[name], instances)
            del carrier
        try:
            with located(origin):
                members = _ensemble(shard, pieces, input)
                if shard.is_first and not start and reading.key is None:
                    _check_columns(pieces, members)
                if truth is not None:
                    labels = truth.labels[start:done].reshape(instances)
                    members = labelled(members, labels, truth.ignore_index)
                computed, input = compute(members), members.encoding
        except FileError:
            raise
        except ValueError as error:
            raise FileError(f"{shard.name}: {error}") from None
        del members, pieces, files  # so that at most two blocks are alive
        yield columns | {name: to_numpy(array).reshape(-1) for name, array in computed.items()}
    if truth is not None and done < len(truth.labels):
        raise truth.mismatch(done)


def _ensemble(shard: Shard, pieces: list[Piece], input: Input | Encoding) -> Ensemble:
    reading, arrays = shard.reading, []
    for piece in pieces:
        for source, array in zip(piece.part.sources, piece.arrays, strict=True):
            if source.suspect_values and array.size:
                axis = [*shard.instance_axes, 0][-1] if reading.binary else reading.class_axis
                with source.place.naming():
                    check_rows_written(source, array, axis, reading.binary, reading.input)
        arrays += natives(piece.arrays, piece.part.sources)
    if reading.device == "cuda":
        arrays = [native.holding(upload(native.data)) for native in arrays]
    return shard.ensemble(arrays, input)


def _check_columns(pieces: list[Piece], members: Ensemble) -> None:
    """Columns that were taken without a key must look like classes. Probabilities have a sum."""
    wide = [piece for piece in pieces if len(piece.part.sources[0].columns) > 1]
    for piece, other in zip(wide, [*wide[1:], None], strict=False):
        rows = piece.arrays[0]
        if members.encoding.kind == "logits" and rows.shape[1] == piece.part.sources[0].shape[1]:
            with piece.part.place.naming():
                check_values(piece.part.sources[0].columns, rows, other and other.arrays[0])


def length(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def joined(blocks: Iterable[Columns]) -> Columns:
    """All blocks as one. They are emptied on the way, so that only one column is held twice."""
    held = list(blocks)
    return {name: np.concatenate([block.pop(name) for block in held]) for name in list(held[0])}
