"""Ids: what identifies the instances in a file, and whether several files agree on it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from bregma._boundary.names import in_words, meaning
from bregma._support.options import option
from bregma._support.shapes import Shape

from .errors import FileError, Refusal
from .formats.request import Part
from .sources import Source

Ids: TypeAlias = Mapping[str, Any]
"""A block of each, as a NumPy array or an Arrow column."""

_INDEX = "(index)"
_FIRST_ROWS = 1000
_TIME = re.compile(r"\d{4}-\d\d-\d\d")


def identifying(part: Part, instances: Shape, id_column: str | None) -> dict[str, Source]:
    """The part's arrays that may identify its instances, by names that are alike in all files."""
    fitting = {name: ids for name, ids in part.others.items() if fits(ids, instances)}
    if id_column is not None:
        return {name: ids for name, ids in fitting.items() if name == id_column}
    named = reversed(fitting.items())  # so that the first index counts
    return {_INDEX if meaning(name) == "index" else in_words(name): ids for name, ids in named}


def fits(ids: Source, instances: Shape) -> bool:
    """One id may stand for a whole sequence or image."""
    skipped = int(ids.estimated)  # a table's columns have its length
    expected = instances[: len(ids.shape)]
    return 0 < len(ids.shape) == len(expected) and ids.shape[skipped:] == expected[skipped:]


class Matcher:
    """Holds files to the same ids, block by block. The first block shows which columns are ids."""

    def __init__(self, id_column: str | None) -> None:
        self._id_column = id_column
        self._pairs: dict[int, list[tuple[str, str]]] = {}

    def check(self, files: Sequence[tuple[str, Ids]], instances: Shape, row: int) -> None:
        """Raise unless the named `files` agree on a block of `instances`, which starts at `row`."""
        first, ours = max(files, key=lambda file: len(file[1]))
        for at, (second, theirs) in enumerate(files):
            if theirs is ours or not theirs:
                continue
            if at not in self._pairs:
                self._pairs[at] = self._choose(ours, theirs)
            for a, b in self._pairs[at]:
                if a not in ours or b not in theirs or _identical(ours[a], theirs[b]):
                    continue
                left, right = _alike(*(_per_instance(x, instances) for x in (ours[a], theirs[b])))
                differs = left != right
                if a == _INDEX and differs.any():
                    differs &= ~(_counts(left, row) & _counts(right, row))
                if differs.any():
                    i = int(differs.argmax())
                    raise FileError(
                        f"expected the same instances in the same order, but {a!r} is "
                        f"{left.item(i)!r} in {first} and {right.item(i)!r} in {second} at row "
                        f"{row + int(np.unravel_index(i, instances)[0]) + 1:,}: sort the files "
                        f"alike, or pass {option('by_position', True)} if their rows do match"
                    )

    def _choose(self, ours: Ids, theirs: Ids) -> list[tuple[str, str]]:
        """Columns named as ids or, without any, an index, labels, and text that never repeats."""
        if self._id_column is not None:
            return [(self._id_column, self._id_column)]
        left, right = ({name: _head(ids) for name, ids in side.items()} for side in (ours, theirs))
        varying = {n for side in (left, right) for n, head in side.items() if len(set(head)) > 1}
        # Two constants that differ, as under `run_id`, tell the files apart and not their rows.
        shared = [
            name
            for name in left
            if name in right
            and (name in varying or left[name] == right[name] or not left[name][1:])
        ]
        ids = [(name, name) for name in shared if meaning(name) == "id"]
        # Ids that merely count the rows may have been given out after a shuffle.
        counters = [[str(i) for i in range(start, start + _FIRST_ROWS)] for start in (0, 1)]
        counting = [n for n in left if any(left[n] == c[: len(left[n])] for c in counters)]
        if any(name in varying and name not in counting for name, _ in ids):
            return ids
        own = [[n for n in side if meaning(n) == "id" and n in varying] for side in (left, right)]
        if (
            len(own[0]) == len(own[1]) == 1 and own[0] != own[1]
        ):  # each file has its own name for them
            return [*ids, (own[0][0], own[1][0])]
        distinct = [name for name in shared if 1 < len(set(left[name])) == len(left[name])]
        # Times may be those of each member's run, and each writer has its own way to spell them.
        times = [
            n for n in distinct if _TIME.match(left[n][0]) and set(left[n]).isdisjoint(right[n])
        ]
        shared = [name for name in shared if name not in times]
        return [(n, n) for n in shared if n == _INDEX or meaning(n) or n in distinct]


def _head(ids: Any) -> list[str]:
    return as_text(as_ids(ids[:_FIRST_ROWS]).reshape(-1)[:_FIRST_ROWS]).tolist()


def _identical(ours: Any, theirs: Any) -> bool:
    """A quick way to say yes."""
    if isinstance(ours, np.ndarray) or isinstance(theirs, np.ndarray):
        return False
    return bool(ours.type == theirs.type and ours.equals(theirs))


def _alike(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both as whole numbers or both as text, in which 7.0 is 7."""
    if (ours.dtype.kind in "iu" and theirs.dtype.kind in "iu") or np.array_equal(ours, theirs):
        return ours, theirs
    first, second = (side.astype(np.dtypes.StringDType()) for side in (ours, theirs))
    if np.array_equal(first, second):
        return first, second
    return _without_point(first), _without_point(second)


def _without_point(text: np.ndarray) -> np.ndarray:
    return np.array([re.sub(r"[.,]0$", "", item.strip()) for item in text.tolist()], object)


def _counts(index: np.ndarray, row: int) -> np.ndarray:
    """Where an index merely counts rows. It may start again at 0, as it does in each part."""
    numbers = np.array([int(i) if str(i).isdecimal() else -2 for i in index.tolist()])
    follows = np.diff(numbers, prepend=numbers[0] - 1 if row else -1) == 1
    return follows | (numbers == 0)


def carried(ids: Any, instances: Shape) -> np.ndarray:
    """The ids for an output, in which they must stand as they were meant."""
    if not isinstance(ids, np.ndarray):
        try:
            ids.validate(full=True)
        except ValueError:
            raise Refusal("its ids are no UTF-8 text: save it in UTF-8") from None
    return _per_instance(ids, instances)


def _per_instance(ids: Any, instances: Shape) -> np.ndarray:
    """One id for each instance, flattened."""
    values = as_ids(ids)
    if values.shape == (np.prod(instances),):
        return values
    spread = values.reshape(values.shape + (1,) * (len(instances) - values.ndim))
    return np.broadcast_to(spread, instances).flatten()


def as_ids(ids: Any) -> np.ndarray:
    """Whole numbers as they are, and all else as text, which has the type `object`."""
    if not isinstance(ids, np.ndarray):
        ids = _from_arrow(ids)
    if ids.dtype.kind in "iu":
        return ids.astype(ids.dtype.newbyteorder("="), copy=False)
    return as_text(ids.reshape(-1)).reshape(ids.shape)


def _from_arrow(column: Any) -> np.ndarray:
    from bregma._boundary.columns import from_arrow, pa

    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_integer(column.type) and not column.null_count:
        return np.asarray(from_arrow(column, "ids"))
    if pa.types.is_primitive(column.type):  # Arrow writes 7.0 as 7, and times to the nanosecond
        column = column.cast("large_string")
    try:
        items = column.to_pylist()
    except UnicodeDecodeError:  # such text can still be compared
        items = column.cast("binary").to_pylist()
    return np.fromiter(items, object, len(column))


def as_text(values: np.ndarray) -> np.ndarray:
    items = values.astype(str).tolist() if values.dtype.kind == "M" else values.tolist()
    return np.array([item if type(item) is str else _text(item) for item in items], object)


def _text(item: object) -> str:
    """Bytes that are no readable text, such as a hash, are written in hexadecimal."""
    if not isinstance(item, bytes):
        return "" if item is None else str(item)
    text = item.decode(errors="replace")
    readable = "\ufffd" not in text and "".join(text.split()).isprintable()
    return text if readable else item.hex()
