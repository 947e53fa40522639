"""Computing on a shard block by block, once each block has passed its checks."""

import dataclasses
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from bregma._backends.contract import InstanceError, located
from bregma._backends.cuda.cards import upload
from bregma._boundary.description import Encoding, Ensemble, Input
from bregma._boundary.labels import labelled
from bregma._boundary.native import Array, Native, to_numpy
from bregma._support.options import option
from bregma._support.shapes import Shape

from .errors import FileError
from .formats.columns import check_values
from .formats.stores import check_rows_written
from .ids import Matcher, Named, carried
from .layout import Shard, natives
from .pieces import Piece, read_blocks

Columns: TypeAlias = dict[str, np.ndarray]
"""One value per instance in each. Text has the type `object`."""

MASK = "(mask)"
"""The last column of results, if there is a mask: whether each instance counts."""


@dataclasses.dataclass(slots=True)
class Block(Ensemble):
    """Some instances of a shard, with their mask and labels, cut to the classes that count.

    Its masked instances give NaN.
    """

    uncut: list[Native] = dataclasses.field(default_factory=list)
    """The stacks of `given` with all their classes, so that they may differ in width."""


Compute: TypeAlias = Callable[[Block], Mapping[str, Array]]
"""It is sent to workers, and its `repr` says all that its results depend on."""


def results(shard: Shard, compute: Compute, overlap: bool = True) -> Generator[Columns, None, None]:
    """`compute` on each block in order, flattened, on the host and after the ids. At least one."""
    reading, done, unseen = shard.reading, 0, True
    input: Input | Encoding = reading.input
    matcher = Matcher(reading.id_column)
    for origin, pieces in read_blocks(shard, overlap):
        instances = shard.instances_in(pieces[0].arrays[0].shape)
        start, done = done, done + math.prod(instances)
        files = [Named(piece.part.place.name, piece.ids) for piece in pieces]
        given = {}
        for role, whole in shard.annotations.items():
            if done > len(whole.values):
                raise whole.mismatch("more")
            share = whole.cut(start, done)
            files.append(Named(whole.name, share.ids, whole.total))
            given[role] = share.values.reshape(instances)
        if done and not reading.by_position:
            matcher.check(files, instances, [*origin, 0][0])
        columns = {}
        if (name := reading.id_column) is not None:
            carrier = next(piece for piece in pieces if piece.ids)
            with carrier.part.place.naming():
                columns[name] = carried(carrier.ids[name], instances)
            del carrier
        mask = given.get("mask")
        try:
            with located(origin):
                block = _block(shard, pieces, input, mask, given.get("labels"))
                if unseen and (mask is None or mask.any()):  # else the guard has seen nothing
                    if shard.is_first and reading.key is None:
                        _check_columns(shard, pieces, block)
                    input, unseen = block.encoding, False
                computed = dict(compute(block))
        except FileError:
            raise
        except ValueError as error:
            cut = isinstance(error, InstanceError) and reading.classes is not None
            note = f". If {option('classes')} cut off that mass, save log-probabilities" * cut
            raise FileError(f"{shard.name}: {error}{note}") from None
        del block, pieces, files  # so that at most two blocks are alive
        computed |= {} if mask is None else {MASK: mask}
        yield columns | {name: to_numpy(array).reshape(-1) for name, array in computed.items()}
    for whole in shard.annotations.values():
        if done < len(whole.values):
            raise whole.mismatch(done)


def _block(
    shard: Shard, pieces: list[Piece], input: Input | Encoding, mask: Array, labels: Array
) -> Block:
    arrays = []
    for piece in pieces:
        _check_written(shard, piece, mask)
        arrays += natives(piece.arrays, piece.part.sources)
    if shard.reading.device == "cuda":
        arrays = [native.holding(upload(native.data)) for native in arrays]
    uncut = []
    if shard.reading.classes is not None:  # the guard must see whole rows too
        uncut = [shard.described([array], input, mask=mask).given[0] for array in arrays]
    members = shard.ensemble(arrays, input, mask)
    if labels is not None:
        members = labelled(members, labels, shard.ignore_index)
    block = Block(*(getattr(members, field.name) for field in dataclasses.fields(members)))
    block.blank, block.uncut = math.nan, uncut or members.given
    return block


def _check_written(shard: Shard, piece: Piece, mask: Array) -> None:
    reading, axes = shard.reading, shard.instance_axes
    for source, array in zip(piece.part.sources, piece.arrays, strict=True):
        if source.suspect_values and array.size:
            axis = [*axes, 0][-1] if reading.binary else reading.class_axis
            others = [i for i in range(array.ndim) if i not in axes]
            counts = True if mask is None else np.expand_dims(mask, others)
            with source.place.naming():
                check_rows_written(source, array, axis, reading.binary, reading.input, counts)


def _check_columns(shard: Shard, pieces: list[Piece], members: Ensemble) -> None:
    """Columns that were taken without a key must look like classes.

    For probabilities a sum of 1 shows that. Without it, this error may name the cause.
    """
    wide = [piece for piece in pieces if len(piece.part.sources[0].columns) > 1]
    for piece, other in zip(wide, [*wide[1:], None], strict=False):
        source, rows = piece.part.sources[0], piece.arrays[0]
        in_doubt = members.encoding.kind == "logits"
        if not (in_doubt or members.encoding.scalar):
            in_doubt = (abs(rows.sum(axis=-1) - 1) > members.sum_tolerance).all()
        if in_doubt and rows.shape[1] == source.shape[1]:
            by_row = members.mask is not None and members.mask.shape == rows.shape[:1]
            at = (members.mask if by_row else slice(None), slice(shard.reading.classes))
            with source.place.naming():
                check_values(source.columns, rows[at], other and other.arrays[0][at])


def length(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def whole_examples(blocks: Iterable[Columns], example: Shape) -> Iterator[Columns]:
    """One shard's flat blocks again, cut between examples and of shape `(examples, *example)`."""
    size, held, count = math.prod(example), [], 0
    for block in blocks:
        held.append(block)
        count += length(block)
        if count >= size or not count:
            columns, examples = joined(held), count // max(size, 1)
            held = [{name: values[examples * size :] for name, values in columns.items()}]
            count -= examples * size
            yield {n: v[: examples * size].reshape(examples, *example) for n, v in columns.items()}


def joined(blocks: Iterable[Columns]) -> Columns:
    """All blocks as one. They are emptied on the way, so that only one column is held twice."""
    held = list(blocks)
    return {name: np.concatenate([block.pop(name) for block in held]) for name in list(held[0])}
