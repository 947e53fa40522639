"""Tables whose columns have Arrow types: structs, pandas indexes, and what each column holds."""

import abc
import collections
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from bregma._boundary.names import meaning
from bregma._frontends.files.errors import Refusal

from .cells import Kind, kind_of
from .tables import Table, is_number, nesting, pa

FIRST_ROWS = 100
_SPARK_VECTOR = ["type", "size", "indices", "values"]
_RANGE_INDEX = "__index_level_0__"


@dataclasses.dataclass(kw_only=True)
class Typed(Table):
    """A struct's fields count as columns named `struct.field`, and a Spark vector as a list."""

    kinds: dict[str, Kind] = dataclasses.field(default_factory=dict)
    homes: dict[str, str] = dataclasses.field(default_factory=dict)
    """The stored column that holds each column."""
    nested: bool = False

    @abc.abstractmethod
    def stored(self, columns: list[str], rows: int) -> Iterator[Any]:
        """Arrow tables with these stored columns."""

    def survey(self, schema: Any) -> None:
        """Fill in the columns' types and kinds."""
        found = [(*leaf, f.name) for f in schema for leaf in _leaf_types(f.name, f.type)]
        counts = collections.Counter(name for name, *_ in found)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise Refusal(f"expected columns of different names, got {repeated[0]!r} twice")
        self.types = {name: of for name, of, _ in found}
        self.homes = {name: home for name, _, home in found}
        self.nested = any(map(pa.types.is_struct, schema.types))
        by_type = {of: _kind(of) for of in set(self.types.values())}
        self.kinds = {name: by_type[of] for name, of in self.types.items()}
        if self.length:
            self._look_at_values()
        for index in (schema.pandas_metadata or {}).get("index_columns", []):
            if not isinstance(index, dict):
                self.kinds |= {index: "index"} if index in self.kinds else {}
            elif (name := index["name"] or _RANGE_INDEX) not in self.kinds:
                numbers = range(index["start"], index["stop"], index["step"])
                if len(numbers) == self.length:  # the note may outlive a change to the table
                    self.ranges[name], self.types[name] = numbers, pa.int64()
                    self.kinds[name] = "index"

    def _look_at_values(self) -> None:
        """Types do not show labels that are stored as floats, counters, or numbers as text."""
        decimals = not {"decimals", "lists"}.isdisjoint(self.kinds.values())
        unclear = [
            name
            for name, kind in self.kinds.items()
            if (kind == "decimals" and meaning(name))
            or (kind == "whole" and not decimals)
            or (kind == "text" and "string" in str(self.types[name])[:12] and not meaning(name))
        ]
        for rows in itertools.islice(self.scan([], unclear, FIRST_ROWS), bool(unclear)):
            for name in unclear:
                cells = rows.column(name)[:FIRST_ROWS].drop_null().to_pylist()
                kind = kind_of(list(map(str, cells)), named=self.kinds[name] != "text")
                if self.kinds[name] != "text" or kind == "decimals" or not cells:
                    self.kinds[name] = kind

    def scan(self, numbers: list[str], ids: list[str], rows: int) -> Iterator[Any]:
        names = [name for name in (*numbers, *ids) if name in self.homes]
        homes = list(dict.fromkeys(self.homes[name] for name in names))
        start = 0
        for batch in self.stored(homes or [next(iter(self.homes.values()))], rows):
            if self.nested:
                batch = _flattened(batch, set(names))
            for name in self.ranges.keys() & ids:
                part = self.ranges[name][start : start + batch.num_rows]
                batch = batch.append_column(
                    name, _column(np.arange(part.start, part.stop, part.step))
                )
            start += batch.num_rows
            yield batch
            del batch


def _column(values: np.ndarray) -> Any:
    """`pa.array` would import pandas."""
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(values)])


def _is_vector(of: Any) -> bool:
    return bool(pa.types.is_struct(of) and of.names == _SPARK_VECTOR)


def _leaf_types(name: str, of: Any) -> Iterator[tuple[str, Any]]:
    if _is_vector(of):
        yield name, of["values"].type
    elif pa.types.is_struct(of):
        for field in of:
            yield from _leaf_types(f"{name}.{field.name}", field.type)
    else:
        yield name, of


def _flattened(table: Any, wanted: set[str]) -> Any:
    columns, waiting = {}, list(zip(table.column_names, table.columns, strict=True))
    while waiting:
        name, column = waiting.pop()
        if _is_vector(column.type):
            _, _, indices, columns[name] = column.flatten()
            if indices.null_count < len(indices) and name in wanted:
                raise Refusal(f"column {name!r} holds sparse vectors: make them dense")
        elif pa.types.is_struct(column.type):
            waiting += zip(
                (f"{name}.{n}" for n in column.type.names), column.flatten(), strict=True
            )
        else:
            columns[name] = column
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _kind(of: Any) -> Kind:
    sizes, leaf = nesting(of.value_type if pa.types.is_dictionary(of) else of)
    if pa.types.is_null(of):
        return "empty"
    if not is_number(leaf):
        return "text"
    if pa.types.is_integer(leaf) or (pa.types.is_decimal(leaf) and leaf.scale <= 0):
        return "whole lists" if sizes else "whole"
    return "lists" if sizes else "decimals"
