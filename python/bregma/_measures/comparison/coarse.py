"""Comparing where a side lists only its top classes.

Both sides become short rows of logits, with the classes that both know and then one class for all
others. The usual kernel takes those. Joining classes cannot raise KL, so the result is a lower
bound.

A pair is an `Ensemble` of two stacks that differ in width. A `TopK` on side i has its
log-probabilities in stack i, and its other fields in the extras `ids{i}` and `rest{i}`.
"""

import math
from collections.abc import Sequence

import numpy as np

from bregma._backends.blocks import BlockFunction, map_blocks
from bregma._backends.dispatch import kernel, reduce
from bregma._backends.outputs import Layout
from bregma._boundary.description import Ensemble
from bregma._boundary.labels import counted_instances
from bregma._boundary.native import Array

from .columns import SIDES, counted_column, without_labels
from .dense import at_classes
from .listed import Listed, checked
from .outside import Outside, closest, exactly
from .records import Columns

_BFLOAT16_STEP = 2.0**-7


def _in_slabs(function: BlockFunction, models: Ensemble, layouts: Sequence[Layout]) -> list[Array]:
    """A dense side counts for little, since `at_classes` cuts it up again for the threads."""
    listed = [f"ids{i}" in models.extras for i in range(2)]
    widths = [stack.data.shape[-1] for stack in models.stacks]
    cost = sum(width // (4 if short else 64) for width, short in zip(widths, listed, strict=True))
    return map_blocks(function, models, layouts, max(1, cost), threads=all(listed))


def coarse_kl(models: Ensemble) -> Array:
    return _in_slabs(_kl, models, [((), models.dtype)])[0]


def coarse_columns(models: Ensemble) -> Columns:
    """As `comparison_columns`. The loss of a label that is not listed is NaN."""
    types = {"kl": models.dtype, "agrees": bool, "confidence": np.float32, "covered": np.float32}
    if models.labels is not None:
        types |= {f"{side}_loss": models.dtype for side in SIDES}
    columns = _in_slabs(_columns, models, [((), dtype) for dtype in types.values()])
    return dict(zip(types, columns, strict=True)) | counted_column(models)


def _kl(slab: Ensemble) -> list[Array]:
    return [_divergence(slab, _coarse_rows(slab, _listed_sides(slab)))]


def _divergence(slab: Ensemble, rows: Array) -> Array:
    kl = kernel(rows, "kl_divergence")
    return kl if slab.mask is None else np.where(slab.mask.reshape(-1), kl, slab.blank)


def _columns(slab: Ensemble) -> list[Array]:
    sides = _listed_sides(slab)
    kl = _divergence(slab, rows := _coarse_rows(slab, sides))
    covered = -np.expm1(rows[0, :, -1] - kernel(rows[:1], "logsumexp"))
    p, q = (_top(side, slab) if side else _dense_top(slab, i) for i, side in enumerate(sides))
    losses = [np.where(np.isnan(kl), np.nan, loss) for loss in (*p[2:], *q[2:])]
    return [kl, (p[0] == q[0]) & ~np.isnan(kl), p[1], covered, *losses]


def _top(side: Listed, slab: Ensemble) -> list[Array]:
    """The top class, the first of equals; its probability; and with labels the loss."""
    top = side.logprobs.max(axis=-1, keepdims=True)
    first = np.where(side.logprobs == top, side.ids, side.ids.max()).min(axis=-1)
    total = np.logaddexp(kernel(side.logprobs[None], "logsumexp"), side.rest.low)
    found = [first, np.exp(top[:, 0] - total)]
    if slab.labels is not None:
        is_label = (side.ids == slab.labels.reshape(-1, 1)) & (side.ids >= 0)
        loss = total - np.where(is_label, side.logprobs, 0).sum(axis=-1)
        found.append(np.where(is_label.any(axis=-1), loss, np.nan))
    return found


def _dense_top(slab: Ensemble, i: int) -> list[Array]:
    outputs = ["prediction", "confidence", "log_error"][: 2 + (slab.labels is not None)]
    model = slab.member(i)
    model.extras = {name: e for name, e in slab.extras.items() if name in ("labels", "mask")}
    return [each.reshape(-1) for each in reduce(model, outputs)]


def _listed_sides(slab: Ensemble) -> list[Listed | None]:
    """Each side's checked rows, or None for a dense side."""
    return [_listed(slab, i) if f"ids{i}" in slab.extras else None for i in range(2)]


def _listed(slab: Ensemble, i: int) -> Listed:
    stack, rest = slab.stacks[i], slab.extras.get(f"rest{i}")
    ids, logprobs, outside = checked(
        np,
        slab.extras[f"ids{i}"].data.astype(np.int64),
        stack.values(0).astype(np.float64),
        None if rest is None else rest.values().astype(np.float64),
        _BFLOAT16_STEP if stack.bfloat16 else float(np.finfo(stack.data.dtype).eps),
        math.inf if f"ids{1 - i}" in slab.extras else slab.stacks[1 - i].data.shape[-1],
        counted_instances(slab),
    )
    flat = (-1, ids.shape[-1])
    return Listed(ids.reshape(flat), logprobs.reshape(flat), Outside(*map(np.ravel, outside)))


def _coarse_rows(slab: Ensemble, sides: list[Listed | None]) -> Array:
    """`(2, instances, classes that both know + 1)`."""
    p, q = sides
    if p and q:
        parts = _shared(p, q)
    else:
        [(i, side)] = ((i, side) for i, side in enumerate(sides) if side)
        dense = at_classes(without_labels(slab.member(1 - i), counted_instances(slab)), side.ids)
        parts = [(dense[:, :-1], exactly(dense[:, -1]))]
        parts.insert(i, (side.logprobs, side.rest))
    known, bounds = zip(*parts, strict=True)
    outside = np.stack(closest(np, *bounds))
    return np.concatenate([np.stack(known), outside[..., None]], axis=-1)


def _shared(p: Listed, q: Listed) -> list[tuple[Array, Outside]]:
    """Each side's log-probabilities of the classes that both list, and its mass outside those."""
    ids = np.concatenate([p.ids, q.ids], axis=-1)
    # In the order of the ids, a shared class stands twice in a row: first p's, then q's.
    order = np.argsort(ids, axis=-1, kind="stable")
    ids = np.take_along_axis(ids, order, -1)
    logprobs = np.take_along_axis(np.concatenate([p.logprobs, q.logprobs], axis=-1), order, -1)
    twice, alone = ids[:, 1:] == ids[:, :-1], np.ones_like(ids, bool)
    alone[:, 1:] &= ~twice
    alone[:, :-1] &= ~twice
    of_p, parts = order < p.ids.shape[-1], []
    for side, own, values in ((p, of_p, logprobs[:, :-1]), (q, ~of_p, logprobs[:, 1:])):
        unshared = kernel(np.where(own & alone, logprobs, -np.inf)[None], "logsumexp")
        outside = Outside(*(np.logaddexp(unshared, bound) for bound in side.rest))
        parts.append((np.where(twice, values, -np.inf), outside))
    return parts
