"""What a comparison keeps of its batches, and which example each instance belongs to."""

import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bregma._boundary.native import Array, to_numpy
from bregma._boundary.scores import in_memory

from .ids import Ids, joined_ids

Columns: TypeAlias = dict[str, Array]
"""Native arrays with one value for each instance. `columns.py` lists them."""

_LOOSE = 128  # batches are then joined, since each array's own header takes 100 bytes or more


class Kind(NamedTuple):
    """What all batches of a comparison must have in common."""

    instance_axes: int
    labels: bool
    ids: bool
    top_k: tuple[str, ...]
    temperature: float
    classes: int | None


class Batch(NamedTuple):
    """One batch, or several that were joined, whose columns are then flat and on the host."""

    columns: Columns
    shapes: np.ndarray
    """A row for each batch with its instance axes, padded with ones to two axes or more."""
    ids: Ids | None


def _batch(columns: Columns, ids: Ids | None = None) -> Batch:
    shape = columns["kl"].shape
    if "counted" not in columns:
        columns = columns | {"counted": np.ones(shape, bool)}
    return Batch(columns, np.array([(*shape, 1, 1)[: max(len(shape), 2)]]), ids)


def records_of(
    columns: Columns,
    ids: Ids | None,
    classes: int | None,
    top_k: tuple[str, ...] = (),
    temperature: float = 1.0,
) -> "Records":
    """Those of one batch. `top_k` names the sides that were a `TopK`."""
    given = "reference_loss" in columns, ids is not None
    kind = Kind(columns["kl"].ndim, *given, top_k, temperature, classes)
    return Records(kind, (), (_batch(columns, ids),))


def _joined(batches: tuple[Batch, ...]) -> Batch:
    names = list(batches[0].columns)
    arrays = in_memory(*(batch.columns[name] for batch in batches for name in names))
    flat = [to_numpy(array).reshape(-1) for array in arrays]
    parts = {name: flat[i :: len(names)] for i, name in enumerate(names)}
    ids = [batch.ids for batch in batches if batch.ids is not None]
    return Batch(
        {name: np.concatenate(each) if each[1:] else each[0] for name, each in parts.items()},
        np.concatenate([batch.shapes for batch in batches]),
        joined_ids(ids) if ids else None,
    )


class Records:
    """Batches in the order in which they came. Its content never changes, so it may be shared.

    The latest stay where they were computed until a figure is asked for, so that adding one neither
    waits for a GPU nor computes a Dask array.
    """

    def __init__(
        self,
        kind: Kind | None = None,
        joined: tuple[Batch, ...] = (),
        loose: tuple[Batch, ...] = (),
    ) -> None:
        self.kind, self._joined, self._loose = kind, joined, loose

    def __add__(self, other: "Records") -> "Records":
        if not (self.kind and other.kind):
            return other if other.kind else self
        if self.kind != other.kind:
            pairs = zip(Kind._fields, self.kind, other.kind, strict=True)
            name, ours, theirs = next(each for each in pairs if each[1] != each[2])
            raise ValueError(
                f"expected batches of one kind, got {name}={theirs} after {name}={ours}: pass "
                "them alike, or start another Comparison"
            )
        if other._joined or len(self._loose) >= _LOOSE:
            return Records(self.kind, self._settled() + other._joined, other._loose)
        return Records(self.kind, self._joined, self._loose + other._loose)

    def __reduce__(self) -> tuple[Any, ...]:
        return Records, (self.kind, self._settled())

    def _settled(self) -> tuple[Batch, ...]:
        return (*self._joined, _joined(self._loose)) if self._loose else self._joined

    @functools.cached_property
    def whole(self) -> Batch:
        if not self.kind:
            return _batch(dict.fromkeys(("kl", "agrees", "confidence"), np.empty(0)))
        self._joined, self._loose = (_joined(self._joined + self._loose),), ()
        return self._joined[0]

    def __contains__(self, name: str) -> bool:
        return name in self.whole.columns

    def __getitem__(self, name: str) -> np.ndarray:
        """A column, for the instances that count."""
        columns = self.whole.columns
        return columns[name][columns["counted"]]

    @functools.cached_property
    def examples(self) -> np.ndarray:
        """For each instance that counts, the number of its example."""
        sizes = self._of_rows(self.whole.shapes[:, 1:].prod(axis=1))
        return np.repeat(self._row_examples()[1], sizes)[self.whole.columns["counted"]]

    @property
    def example_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.examples)))

    def _of_rows(self, values: np.ndarray) -> np.ndarray:
        """From a value for each batch, one for each row of the first axis."""
        return np.repeat(values, self.whole.shapes[:, 0])

    def _row_examples(self) -> tuple[np.ndarray, np.ndarray]:
        """The name of each example, and for each row the number of its example."""
        if (ids := self.whole.ids) is None:
            rows = np.arange(self.whole.shapes[:, 0].sum())
            return rows, rows
        names, examples = np.unique(ids.names, return_inverse=True)
        return names, np.repeat(examples, ids.repeats)

    def places(self, instances: np.ndarray) -> list[tuple[Any, int | tuple[int, ...]]]:
        """The example and position of these instances, which are numbered among those that count.

        Where rows share an id, positions go on from one to the next.
        """
        shapes, (names, examples) = self.whole.shapes, self._row_examples()
        order = np.argsort(examples, kind="stable")
        lengths = self._of_rows(shapes[:, 1])[order]
        passed, earlier = np.cumsum(lengths) - lengths, np.empty_like(lengths)
        earlier[order] = passed - passed[np.searchsorted(examples[order], examples[order])]
        starts = np.cumsum(sizes := shapes.prod(axis=1)) - sizes
        first_rows, places = np.cumsum(shapes[:, 0]) - shapes[:, 0], []
        for instance in np.flatnonzero(self.whole.columns["counted"])[instances]:
            batch = np.searchsorted(starts, instance, "right") - 1
            row, along, *rest = map(int, np.unravel_index(instance - starts[batch], shapes[batch]))
            row += first_rows[batch]
            along += int(earlier[row])
            places.append((names.item(examples[row]), (along, *rest) if rest else along))
        return places

    def padded_kl(self) -> Array:
        """KL with the batches' rows under one another, and NaN after the end of shorter ones."""
        if not self._joined and len(self._loose) == 1:
            return self._loose[0].columns["kl"].copy()
        kl, shapes = self.whole.columns["kl"], self.whole.shapes
        padded = np.full((shapes[:, 0].sum(), *shapes[:, 1:].max(axis=0)), np.nan, kl.dtype)
        row = 0
        for shape, part in zip(shapes, np.split(kl, np.cumsum(shapes.prod(axis=1))), strict=False):
            padded[(slice(row, row + shape[0]), *map(slice, shape[1:]))] = part.reshape(shape)
            row += shape[0]
        axes = self.kind.instance_axes if self.kind else 1
        return padded.reshape(padded.shape[: max(axes, len(shapes) > 1)])
