"""What all formats of tables share: from their columns, in Arrow's batches, to arrays."""

import abc
import contextlib
import dataclasses
import functools
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bregma._boundary.columns import from_arrow
from bregma._boundary.names import meaning
from bregma._frontends.files.errors import Empty, Refusal
from bregma._frontends.files.places import Place
from bregma._frontends.files.sources import MAX_ROW, Stream
from bregma._support.extras import require
from bregma._support.shapes import Shape

from .cells import Kind
from .columns import choose
from .request import Part, Request

pa = require("pyarrow", "arrow")

_DESCRIPTORS = threading.Semaphore(64)


@contextlib.contextmanager
def arrow_file(place: Place) -> Iterator[Any]:
    """Arrow's own file is twice as fast as ours, but it holds one of the process's descriptors."""
    if place.remote or not _DESCRIPTORS.acquire(blocking=False):
        yield place.open(1 << 12)
        return
    try:
        with pa.OSFile(place.path) as file:
            yield file
    finally:
        _DESCRIPTORS.release()


_CONTENTS = {"logits": "numbers", "labels": "class numbers", "mask": "0 and 1"}


@dataclasses.dataclass(kw_only=True)
class Table(abc.ABC):
    """A file of named columns."""

    place: Place
    kinds: dict[str, Kind]
    """Every column, in order."""
    types: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Their Arrow types. Without them, columns are read as float64 or as text."""
    length: int
    estimated: bool = False
    ranges: dict[str, range] = dataclasses.field(default_factory=dict)
    """A pandas index that is stored only as its start and step."""
    named: bool = True
    """Whether the file names its columns. If not, the names are made up."""
    doubt: Refusal | None = None
    """Set by a scan that dropped last rows which may be instances. Only another file can tell."""

    @abc.abstractmethod
    def scan(self, numbers: list[str], ids: list[str], rows: int) -> Iterator[Any]:
        """Arrow tables or batches with these columns, best of about so many rows."""

    def least_rows(self) -> int:
        """Fewer rows at a time would take longer, and save next to no memory."""
        return 1

    def held_bytes(self, columns: int) -> int:
        """About how much its library holds while it reads, however few rows are asked for."""
        return 0

    def blocks(self, sources: Sequence["Columns"], rows: int) -> Iterator[list[Any]]:
        """The same `rows` rows of several of its arrays at a time, from one pass over the file."""
        numbers = [name for source in sources if not source.is_id for name in source.columns]
        ids = [source.columns[0] for source in sources if source.is_id]
        for batch in _rebatched(self.scan(numbers, ids, rows), rows):
            yield [source.values(batch) for source in sources]
            del batch  # so that it is freed before the next is decoded


def _rebatched(batches: Iterator[Any], rows: int) -> Iterator[Any]:
    """Exactly so many rows at a time, until the last. Nothing is copied."""
    held: list[Any] = []
    count = 0
    for batch in batches:
        held.append(batch)
        count += batch.num_rows
        del batch
        while count >= rows:
            whole = _joined(held)
            held, count = [whole.slice(rows)] if count > rows else [], count - rows
            yield whole.slice(0, rows) if held else whole
            del whole
    if count:
        yield _joined(held)


def _joined(batches: list[Any]) -> Any:
    if len(batches) == 1:
        return batches[0]
    tables = (b if isinstance(b, pa.Table) else pa.Table.from_batches([b]) for b in batches)
    return pa.concat_tables(tables)


@dataclasses.dataclass(kw_only=True)
class Columns(Stream):
    """An array in a table: one column of lists, one column per class, or the ids."""

    table: Table
    is_id: bool = False
    """Ids stay Arrow's columns, which are quicker to compare than Python's strings."""

    def rows(self, count: int) -> Iterator[np.ndarray]:
        return (values for [values] in self.table.blocks([self], count))

    @property
    def rows_per_block(self) -> int:
        wide = len(self.columns) > 1
        return max(super().rows_per_block, self.table.least_rows() if wide else 1)

    def values(self, rows: Any) -> Any:
        name = self.columns[0]
        if self.is_id:
            ids = rows.column(name)
            return pa.chunked_array([ids]) if isinstance(ids, pa.Array) else ids
        if 1 < len(self.columns) <= rows.num_columns:  # else the scan gave them as one list
            chosen = rows.select(self.columns)
            if self._schema is not None:
                chosen = chosen.cast(self._schema, safe=False)
            return chosen.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        column = rows.column(name)
        if column.null_count == len(column) and self.dtype.kind == "f":
            return np.full((len(column), *self.shape[1:]), np.nan, self.dtype)
        values = _array(column, name)
        if self.dtype.kind != "f" and values.dtype.kind == "f":
            raise Refusal(f"column {name!r} has missing values: fill them in")
        if values.shape[1:] != self.shape[1:]:
            raise Refusal(
                f"expected rows of one shape in column {name!r}, got {self.shape[1:]} and then "
                f"{values.shape[1:]}"
            )
        return values.astype(self.dtype, copy=False)

    @functools.cached_property
    def _schema(self) -> Any:
        """One type for all classes, or None if they have it already."""
        common = pa.from_numpy_dtype(self.dtype)
        if all(self.table.types.get(name, common) == common for name in self.columns):
            return None
        return pa.schema([(name, common) for name in self.columns])


def _array(column: Any, name: str) -> np.ndarray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    try:
        return np.asarray(from_arrow(column, f"column {name!r}"))
    except (TypeError, ValueError) as error:
        raise Refusal(str(error)) from error


def part_of(table: Table, request: Request) -> Part:
    """The arrays that `request` asks for, and the columns that may identify their rows."""
    try:
        return _part_of(table, request)
    except Refusal:
        if table.length:
            raise
        raise Empty("has no rows") from None  # and so, often, no types


def _part_of(table: Table, request: Request) -> Part:
    kinds = table.kinds
    if isinstance(request.like, Columns) and kinds.keys() == request.like.table.kinds.keys():
        kinds = request.like.table.kinds
    chosen = choose(kinds, request, table.named)
    taken = {name for columns in chosen for name in columns}
    others = {
        name: Columns(
            **_sized(table, ()), dtype=_id_type(table.types.get(name)), columns=[name], is_id=True
        )
        for name, kind in kinds.items()
        if name not in taken
        and (name == request.id_column or _may_identify(name, kind, table.types.get(name)))
    }
    stored = [name for name in kinds if name not in table.ranges]
    return Part([_numbers(table, columns, request) for columns in chosen], stored, {**others})


def _may_identify(name: str, kind: Kind, of: Any) -> bool:
    if of is not None and (pa.types.is_nested(of) or pa.types.is_null(of)):
        return False
    blobs = of is not None and str(of).endswith("binary")  # such as whole images
    if meaning(name) is not None:
        return meaning(name) != "prediction"
    return kind in ("index", "text", "mixed", "whole", "counter") and not blobs


def _sized(table: Table, row: Shape) -> dict[str, Any]:
    shape = (table.length, *row)
    return {"place": table.place, "table": table, "shape": shape, "estimated": table.estimated}


def _id_type(of: Any) -> np.dtype:
    return np.dtype(of.to_pandas_dtype() if of is not None and pa.types.is_integer(of) else object)


def _numbers(table: Table, columns: list[str], request: Request) -> Columns:
    types = {_plain(table.types.get(name, pa.float64()), request): name for name in columns}
    for of, name in types.items():
        wordy = request.role != "logits" and table.kinds[name] == "text" and not table.types
        if wordy or not (is_number(nesting(of)[1]) or pa.types.is_null(of)):
            raise Refusal(
                f"expected {_CONTENTS[request.role]} in column "
                f"{name!r}, got {'text' if wordy else of}: convert it, or choose another with "
                f"{request.option()}"
            )
    dtype = np.result_type(*(_dtype(nesting(of)[1]) for of in types))
    if request.role == "logits" and dtype.kind != "f":
        dtype = np.dtype(np.float64)  # as results will be, and a null needs a NaN
    if len(columns) == 1:
        row = _row_shape(table, columns[0], request)
    else:
        row, dtype = (len(columns),), np.promote_types(dtype, np.float32)
    return Columns(**_sized(table, row), dtype=dtype, columns=columns)


def _plain(of: Any, request: Request) -> Any:
    """Labels and masks may also be categories or truth values."""
    of = of.value_type if pa.types.is_dictionary(of) else of
    return pa.uint8() if request.role != "logits" and pa.types.is_boolean(nesting(of)[1]) else of


def _dtype(leaf: Any) -> np.dtype:
    native = pa.types.is_floating(leaf) or pa.types.is_integer(leaf)
    return np.dtype(leaf.to_pandas_dtype() if native else np.float64)


def is_number(of: Any) -> bool:
    return bool(pa.types.is_floating(of) or pa.types.is_integer(of) or pa.types.is_decimal(of))


def nesting(of: Any) -> tuple[list[int | None], Any]:
    """The length of each level of lists, None where the type leaves it open, and the leaf type."""
    if isinstance(of, pa.FixedShapeTensorType):
        return [None] * len(of.shape), of.value_type
    of = getattr(of, "storage_type", of)
    if not hasattr(of, "value_field"):
        return [], of
    sizes, leaf = nesting(of.value_type)
    return [getattr(of, "list_size", None), *sizes], leaf


def _row_shape(table: Table, name: str, request: Request) -> Shape:
    sizes = nesting(table.types.get(name))[0]
    known = tuple(size for size in sizes if size is not None)
    if len(known) == len(sizes) or math.prod(known) > MAX_ROW:
        return known
    for rows in table.scan([name], [], 16):
        if len(present := rows.column(name).drop_null()):
            return _array(present.slice(0, 1), name).shape[1:]
    if request.like is None:
        raise Refusal(f"column {name!r} holds no list to tell the number of classes by")
    return request.like.shape[1:]
