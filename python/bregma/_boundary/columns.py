"""Arrow, Polars and pandas columns as arrays: one axis of rows, and one per level of lists."""

import math
from typing import Any

import numpy as np

from bregma._support.extras import require

from .piecewise import Piecewise

pa = require("pyarrow", "arrow")
pc = require("pyarrow.compute", "arrow")

# Rows with nulls, and runs of small chunks, are copied a piece at a time.
_PIECE_BYTES = 1 << 22
_ROWS_PER_LOOK = 64
_LISTS = (
    pa.FixedSizeListType,
    pa.ListType,
    pa.LargeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def from_arrow(column: Any, name: str) -> np.ndarray | Piecewise:
    """A view of the column where its memory allows one. Nulls, at any level, read as NaN."""
    if not isinstance(column, pa.ChunkedArray):
        column = pa.chunked_array([column] if isinstance(column, pa.Array) else column)
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        column = pa.chunked_array([chunk.storage for chunk in column.chunks], kind.storage_type)
    levels, stored = _levels(column.type, name)
    row_shape = tuple(_list_length(column, depth, level) for depth, level in enumerate(levels))
    size = math.prod(row_shape) * stored.itemsize
    # Small chunks of floats are copied in any case, so they need no look one by one.
    small = stored.kind == "f" and len(column) * size < (column.num_chunks - 1) * _PIECE_BYTES // 16
    chunks = [column] if small else column.chunks
    whole = [not (small or _has_nulls(chunk)) for chunk in chunks]
    dtype = stored if stored.kind == "f" or all(whole) else np.dtype(np.float64)
    if name in ("labels", "predictions") and dtype != stored:
        raise ValueError(f"expected {name} without nulls: fill them in, or drop those rows")
    shape, axes = _tensor_layout(kind, row_shape)

    def load(start: int, stop: int) -> np.ndarray:
        rows = column.slice(start, stop - start)
        joined = rows.chunk(0) if rows.num_chunks == 1 else rows.combine_chunks()
        values = _dense(joined, row_shape, dtype, name)
        return values.reshape(len(values), *shape).transpose(axes)

    if not levels:  # one number per instance: no larger than a result
        return load(0, len(column))
    step = max(1, _PIECE_BYTES // max(1, math.prod(shape) * dtype.itemsize))
    breaks = _breaks(list(map(len, chunks)), [viewed and dtype == stored for viewed in whole], step)
    if len(breaks) <= 2:
        return load(0, len(column))
    beneath = _beneath(column, shape, axes) if dtype == stored and len(levels) == 1 else None
    whole_shape = tuple((len(column), *shape)[axis] for axis in axes)
    return Piecewise(load, breaks, whole_shape, dtype, beneath=beneath)


def _beneath(column: Any, shape: tuple[int, ...], axes: list[int]) -> Any:
    """A view of one chunk whose few null rows keep their place, and where those rows are."""
    few = column.num_chunks == 1 and column.null_count < len(column) // 8
    if not (few and isinstance(column.type, pa.FixedSizeListType)):
        return None
    rows, size = column.chunk(0), column.type.list_size
    if (items := rows.values.slice(rows.offset * size, len(rows) * size)).null_count:
        return None
    view = _numbers(items).reshape(len(rows), *shape)
    nulls = np.broadcast_to(_numbers(rows.is_null()), view.shape[::-1]).T
    return view.transpose(axes), nulls.transpose(axes)


def _levels(kind: Any, name: str) -> tuple[list[Any], np.dtype]:
    """The list types from the outside in, and the type of the numbers in them."""
    levels = []
    while isinstance(kind, _LISTS):
        levels.append(kind)
        kind = kind.value_type
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        raise TypeError(f"expected {name} of numbers or lists of numbers, got {kind}: cast it")
    return levels, np.dtype(kind.to_pandas_dtype())


def _list_length(column: Any, depth: int, level: Any) -> int:
    """The length of the first list at this depth. `_dense` holds the others to it."""
    if isinstance(level, pa.FixedSizeListType):
        return level.list_size
    for start in range(0, len(column), _ROWS_PER_LOOK):
        lists = column.slice(start, _ROWS_PER_LOOK)
        for _ in range(depth):
            lists = pc.list_flatten(lists)
        if lengths := pc.list_value_length(lists).drop_null():
            return lengths[0].as_py()
    return 2  # there are no values, so the least valid length serves


def _tensor_layout(kind: Any, row_shape: tuple[int, ...]) -> tuple[tuple[int, ...], list[int]]:
    """The shape in which a row is stored, and the order in which to present the column's axes."""
    if isinstance(kind, pa.FixedShapeTensorType):
        order = kind.permutation or range(len(kind.shape))
        return tuple(kind.shape), [0, *(axis + 1 for axis in order)]
    return row_shape, list(range(len(row_shape) + 1))


def _has_nulls(array: Any) -> bool:
    if array.null_count or not isinstance(array.type, _LISTS):
        return array.null_count > 0
    # `values` is far quicker than `flatten`, but reaches beyond a slice.
    return _has_nulls(array.values) and _has_nulls(array.flatten())


def _breaks(lengths: list[int], viewable: list[bool], step: int) -> list[int]:
    """A large chunk that can be viewed is one piece; the rest is cut every `step` rows."""
    breaks, start = [0], 0
    for length, can_view in zip(lengths, viewable, strict=True):
        stop = start + length
        if can_view and length > step // 16:
            breaks += [start, stop]
        else:
            breaks += range(breaks[-1] + step, stop, step)
        start = stop
    return list(dict.fromkeys([*breaks, start]))


def _dense(array: Any, row_shape: tuple[int, ...], dtype: np.dtype, name: str) -> np.ndarray:
    if not row_shape:
        values = _numbers(array).astype(dtype, copy=False)
        return _with_null_rows(array, values) if array.null_count else values
    if isinstance(array.type, pa.FixedSizeListType):  # null rows keep their place
        items = array.values.slice(array.offset * row_shape[0], len(array) * row_shape[0])
        values = _dense(items, row_shape[1:], dtype, name).reshape(len(array), *row_shape)
        return _with_null_rows(array, values) if array.null_count else values
    for length in pc.min_max(pc.list_value_length(array)).as_py().values():
        if length not in (None, row_shape[0]):
            raise ValueError(
                f"expected rows of equal length in {name}, got {row_shape[0]} and {length}: "
                "pad logits with -inf, and make missing rows null"
            )
    count = len(array) - array.null_count
    present = _dense(_items(array, count * row_shape[0]), row_shape[1:], dtype, name)
    present = present.reshape(count, *row_shape)
    if not array.null_count:
        return present
    # Each row takes the last one that is present, and the null ones are then overwritten.
    sources = np.cumsum(_numbers(array.is_valid())) - 1
    return _with_null_rows(array, present, sources)


def _items(lists: Any, count: int) -> Any:
    """The items of the lists that are not null. `flatten` copies them if any list is."""
    if isinstance(lists.type, pa.ListType | pa.LargeListType) and len(lists):
        start, stop = lists.offsets[0].as_py(), lists.offsets[-1].as_py()
        if start is not None and stop - start == count:
            return lists.values.slice(start, count)
    return lists.flatten()


def _numbers(array: Any) -> np.ndarray:
    """The stored numbers, whatever lies under nulls. Arrow's `to_numpy` would import pandas."""
    if pa.types.is_boolean(array.type):
        return _numbers(array.cast(pa.uint8())).view(bool)
    dtype = np.dtype(array.type.to_pandas_dtype())
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _with_null_rows(array: Any, rows: np.ndarray, sources: np.ndarray | None = None) -> np.ndarray:
    """A new array with `rows`, or those at `sources`, and NaN where `array` is null."""
    shape = (len(array), *rows.shape[1:])
    # Arrow's allocator reuses the memory of the last piece, where NumPy's faults in fresh pages.
    values = np.ndarray(shape, rows.dtype, pa.allocate_buffer(math.prod(shape) * rows.itemsize))
    if sources is None:
        values[...] = rows
    elif len(rows):
        rows.take(sources, axis=0, out=values, mode="clip")
    values[np.flatnonzero(_numbers(array.is_null()))] = np.nan
    return values
