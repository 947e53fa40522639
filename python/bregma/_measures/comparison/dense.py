"""Reducing a model's logits to a few chosen classes, and one class for all others.

The work goes slab by slab in float64, so that close models keep their digits.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from bregma._backends.blocks import BlockFunction, map_blocks
from bregma._backends.dispatch import kernel, reduce
from bregma._backends.outputs import Layout
from bregma._boundary.description import Ensemble
from bregma._boundary.native import Array, Native, plain

from .listed import without_empty_places


def top_classes(model: Ensemble, k: int) -> list[Array]:
    """The fields of a `TopK`."""
    layouts = [((k,), np.int64), ((k,), model.dtype), ((), model.dtype)]
    return _in_slabs(functools.partial(_top_of_slab, k), model, layouts)


def at_classes(model: Ensemble, ids: Array) -> Array:
    """For `ids` of shape `(instances, k)`: their log-probabilities, and then that of all others."""
    k = ids.shape[-1]
    model = model.with_extras(ids=Native(ids.reshape(*model.instances, k), False, plain))

    def of_slab(slab: Ensemble) -> list[Array]:
        return [_split(_logits(slab), slab.extras["ids"].data.reshape(-1, k))]

    return _normalised(_in_slabs(of_slab, model, [((k + 1,), np.float64)])[0].reshape(-1, k + 1))


def _in_slabs(function: BlockFunction, model: Ensemble, layouts: Sequence[Layout]) -> list[Array]:
    """Slabs are four times the usual size, which would hold only two rows of a vocabulary."""
    return map_blocks(function, model, layouts, max(1, model.width // 4), threads=True)


def _logits(slab: Ensemble) -> Array:
    """A float64 copy of the rows."""
    rows = slab.stacks[0].values(0).astype(np.float64, order="C").reshape(-1, slab.width)
    if slab.encoding.kind == "logits":
        return rows
    reduce(slab, ["logsumexp"])  # checks the probabilities
    return np.log(rows)


def _top_of_slab(k: int, slab: Ensemble) -> list[Array]:
    logits = _logits(slab)
    if slab.mask is not None:
        logits[~slab.mask.reshape(-1), 0] = np.nan
    # Of many equal classes, the first is the prediction, so that one must be among the chosen.
    row = np.arange(len(logits), like=logits)[:, None]
    top = row, logits.argmax(axis=-1)[:, None]
    largest, logits[top] = logits[top], np.inf
    ids = _candidates(logits, k)
    ids = np.sort(ids[row, _largest(logits[row, ids], k)], axis=-1)
    logits[top] = largest
    ids = ids[row, np.argsort(-logits[row, ids], axis=-1, kind="stable")]
    rows = _normalised(_split(logits, ids))
    return [ids, rows[:, :-1], rows[:, -1]]


def _largest(values: Array, k: int) -> Array:
    return np.argpartition(values, -k, axis=-1)[:, -k:]


def _candidates(logits: Array, k: int) -> Array:
    """A few classes of each row, among which are its k largest.

    The classes are dealt into groups. Only the k groups with the largest maxima need a closer look,
    and a maximum costs a tenth of a partition.
    """
    rows, classes = logits.shape
    size = math.isqrt(classes // k)
    groups, every = classes // size, np.arange(classes, like=logits)
    dealt = size * groups
    best = _largest(logits[:, :dealt].reshape(rows, size, groups).max(axis=1), k)
    within = (best[:, None] + every[:dealt:groups, None]).reshape(rows, -1)
    return np.concatenate([within, np.broadcast_to(every[dealt:], (rows, classes - dealt))], -1)


def _split(logits: Array, ids: Array) -> Array:
    """The logits at `ids`, then the log-sum-exp of all others.

    The others are summed by themselves, since `1 - sum` would lose their digits where they are
    few. `logits` is overwritten. A negative id is an empty place.
    """
    at = np.arange(len(ids), like=ids)[:, None], without_empty_places(np, ids)
    chosen = np.where(ids < 0, -np.inf, logits[at])
    logits[at] = -np.inf
    return np.concatenate([chosen, kernel(logits[None], "logsumexp")[:, None]], axis=-1)


def _normalised(rows: Array) -> Array:
    rows -= rows.max(axis=-1, keepdims=True)
    return rows - kernel(rows[None], "logsumexp")[:, None]
