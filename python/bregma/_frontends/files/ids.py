"""Ids: what identifies the instances in a file, and whether several files agree on it."""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bregma._boundary.names import in_words, meaning
from bregma._support.options import option
from bregma._support.shapes import Shape

from .errors import FileError, Refusal
from .formats.request import Part
from .sources import Source

Ids: TypeAlias = Mapping[str, Any]
"""A block of each, as a NumPy array or an Arrow column."""
Heads: TypeAlias = dict[str, list[str]]
"""The first rows of each, as text."""

_INDEX = "(index)"
_LEAST_ROWS, _FIRST_ROWS = 32, 1000
_OF_THE_FILE = re.compile(r"run|model|member|seed|fold|job|experiment|checkpoint")
# What one writer adds to a whole number or a time and another does not.
_DRESS = re.compile(r"[ T]00:00:00(\.0*)?$|[.,]0+$|(?<=\d\d)T(?=\d\d:)")


class Named(NamedTuple):
    """A block of one file's ids."""

    name: str
    ids: Ids
    labels: int | None = None
    """For a file of labels or a mask, how many there are in all."""


def identifying(part: Part, instances: Shape, id_column: str | None) -> dict[str, Source]:
    """The part's arrays that may identify its instances, by names that are alike in all files."""
    fitting = {name: ids for name, ids in part.others.items() if fits(ids, instances)}
    if id_column in fitting:
        return {id_column: fitting[id_column]}
    index = next((name for name in fitting if meaning(name) == "index"), None)
    return {_INDEX if name == index else in_words(name): ids for name, ids in fitting.items()}


def has_own_ids(names: Iterable[str]) -> bool:
    """A pandas index is often given out anew."""
    return any(name != _INDEX for name in names)


def fits(ids: Source, instances: Shape) -> bool:
    """One id may stand for a whole sequence or image."""
    skipped = int(ids.estimated)  # a table's columns have its length
    expected = instances[: len(ids.shape)]
    return 0 < len(ids.shape) == len(expected) and ids.shape[skipped:] == expected[skipped:]


class Matcher:
    """Holds files to the same ids, block by block. The first rows show which columns are ids."""

    def __init__(self, id_column: str | None) -> None:
        self._id_column = id_column
        self._pairs: dict[int, list[tuple[str, str]]] = {}
        self._heads: dict[int, Heads] = collections.defaultdict(dict)
        self._row = -1

    def check(self, files: Sequence[Named], instances: Shape, row: int) -> None:
        """Raise unless `files` agree on a block of `instances`, which starts at `row`."""
        having = [at for at, file in enumerate(files) if file.ids]
        if len(having) < 2:
            return
        lead = max(having, key=lambda at: (files[at].labels is None, len(files[at].ids)))
        first = files[lead]
        undecided = self._row < row < _LEAST_ROWS or not self._pairs  # a row may take many blocks
        self._row = row
        for at in having if undecided else ():
            for name, ids in files[at].ids.items():
                head = self._heads[at].setdefault(name, [])
                head += _head(ids)[: _FIRST_ROWS - len(head)]
        for at, second in ((at, files[at]) for at in having if at != lead):
            if undecided:
                heads = self._heads[lead], self._heads[at]
                self._pairs[at] = _pairs(*heads, second.labels, self._id_column)
            for a, b in self._pairs.get(at, ()):
                ours, theirs = first.ids.get(a), second.ids.get(b)
                if ours is None or theirs is None or _identical(ours, theirs):
                    continue
                left, right = _alike(*(_per_instance(ids, instances) for ids in (ours, theirs)))
                differs = left != right
                if a == b == _INDEX and differs.any():
                    differs &= ~(_counts(left, row) & _counts(right, row))
                if differs.any():
                    i = int(differs.argmax())
                    raise FileError(
                        f"expected the same instances in the same order, but {a!r} is "
                        f"{left.item(i)!r} in {first.name} and {right.item(i)!r} in {second.name} "
                        f"at row {row + int(np.unravel_index(i, instances)[0]) + 1:,}: sort the "
                        f"files alike, name other ids with {option('id_column')}, or pass "
                        f"{option('by_position', True)} if their rows do match"
                    )


def _pairs(
    left: Heads, right: Heads, labels: int | None, id_column: str | None
) -> list[tuple[str, str]]:
    """The columns of two files that must agree. `labels` is as the right one's `Named` has it."""
    pairs = [(a, b) for a in left for b in right if a == b or in_words(a) == b]
    if id_column is not None and pairs:
        return pairs
    pairs = [(a, b) for a, b in pairs if _identifies(a, left[a], right[b])]
    ids = [(a, b) for a, b in pairs if meaning(a) == "id"]
    # Ids that merely count the rows may have been given out after a shuffle.
    if any(_distinct(left[a]) and not _is_counter(left[a]) for a, _ in ids):
        return ids
    if any(_distinct(left[a]) for a, _ in ids):  # then a `label` may be each member's prediction
        pairs = [(a, b) for a, b in pairs if meaning(a) != "label"]
    # Labels that were split off a larger table keep its numbers, where the members count from 0.
    if labels and (_INDEX, _INDEX) in pairs and _is_counter(left[_INDEX]):
        numbers = (int(text) for text in right[_INDEX] if text.isdecimal())
        pairs = [pair for pair in pairs if pair[0] != _INDEX or max(numbers, default=0) < labels]
    # Each file may have its own name for the ids.
    own = [
        [n for n, head in side.items() if _names_rows(n, head, id_column)] for side in (left, right)
    ]
    if len(own[0]) == len(own[1]) == 1:
        pairs.append((own[0][0], own[1][0]))
    words = [
        [n for n, h in side.items() if _distinct(h) and not h[0].isdecimal()]
        for side in (left, right)
    ]
    shared = [(a, b) for a in words[0] for b in words[1] if len({*left[a]} & {*right[b]}) > 1]
    return list(dict.fromkeys(pairs + shared))


def _identifies(name: str, ours: list[str], theirs: list[str]) -> bool:
    """Whether a column that both files have says which instance a row is."""
    if meaning(name) == "id":  # but not one like `run_id`, which tells the files apart
        return not (_OF_THE_FILE.search(name) and len({*ours}) == len({*theirs}) == 1)
    varied = 1 < len(ours) < 2 * len(set(ours)) and len(set(ours)) > 1
    return name == _INDEX or meaning(name) == "label" or varied


def _names_rows(name: str, head: list[str], id_column: str | None) -> bool:
    is_id = name == id_column or meaning(name) == "id" or (name == _INDEX and not _is_counter(head))
    return is_id and len(set(head)) > 1


def _distinct(head: list[str]) -> bool:
    return 1 < len(set(head)) == len(head)


def _is_counter(head: list[str]) -> bool:
    return any(head == [str(i + start) for i in range(len(head))] for start in (0, 1))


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
    return _undressed(first), _undressed(second)


def _undressed(text: np.ndarray) -> np.ndarray:
    return np.array([_DRESS.sub(" ", item).strip() for item in text.tolist()], object)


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
