"""Comparing where a side lists only its top classes.

Both sides become short rows of logits, with the classes that both know and then one class for all
others. The usual kernel takes those. Joining classes cannot raise KL, so the result is a lower
bound. The work goes slab by slab in float64, so that close models keep their digits.

A pair is an `Ensemble` of two stacks that differ in width. A `TopK` on side i has its
log-probabilities in stack i, and its other fields in the extras `ids{i}` and `rest{i}`.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bregma._backends.blocks import map_blocks
from bregma._backends.contract import InstanceError
from bregma._backends.dispatch import kernel, reduce
from bregma._backends.outputs import Layout
from bregma._boundary.description import SUM_TOLERANCE, Ensemble
from bregma._boundary.labels import counted_instances
from bregma._boundary.native import Array, Native

from .columns import SIDES, counted_column, without_labels
from .outside import Outside, closest, exactly, remainder
from .records import Columns

_BFLOAT16_STEP = 2.0**-7


class Listed(NamedTuple):
    """The rows of a `TopK` in a slab. Those that do not count or hold NaN are NaN throughout."""

    ids: Array
    logprobs: Array
    rest: Outside


def in_slabs(
    function: Callable[[Ensemble], Sequence[Array]], members: Ensemble, layouts: Sequence[Layout]
) -> list[Array]:
    """Slabs are four times the usual size, which would hold only two rows of a vocabulary."""
    cost = max(1, sum(stack.data.shape[-1] for stack in members.stacks) // 4)
    return map_blocks(function, members, layouts, cost, threads=True)


def coarse_kl(models: Ensemble) -> Array:
    return in_slabs(_kl, models, [((), models.dtype)])[0]


def coarse_columns(models: Ensemble) -> Columns:
    """As `comparison_columns`. The loss of a label that is not listed is NaN."""
    types = {"kl": models.dtype, "agrees": bool, "confidence": np.float32, "covered": np.float32}
    if models.labels is not None:
        types |= {f"{side}_loss": models.dtype for side in SIDES}
    columns = in_slabs(_columns, models, [((), dtype) for dtype in types.values()])
    return dict(zip(types, columns, strict=True)) | counted_column(models)


def _kl(slab: Ensemble) -> list[Array]:
    return [_divergence(slab, _coarse_rows(slab, listed_sides(slab)))]


def _divergence(slab: Ensemble, rows: Array) -> Array:
    kl = kernel(rows, "kl_divergence")
    return kl if slab.mask is None else np.where(slab.mask.reshape(-1), kl, slab.blank)


def _columns(slab: Ensemble) -> list[Array]:
    sides = listed_sides(slab)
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


def listed_sides(slab: Ensemble) -> list[Listed | None]:
    """Each side's checked rows, or None for a dense side."""
    return [_listed(slab, i) if f"ids{i}" in slab.extras else None for i in range(2)]


def _listed(slab: Ensemble, i: int) -> Listed:
    stack = slab.stacks[i]
    logprobs = _wide(stack)
    ids = slab.extras[f"ids{i}"].data.astype(np.int64).reshape(logprobs.shape)
    mass = np.exp(logprobs).sum(axis=-1)
    if given := slab.extras.get(f"rest{i}"):
        rest = exactly(given.values().astype(np.float64).reshape(-1))
        mass += np.exp(rest.low)
    else:
        rest = remainder(np, logprobs, step_of(stack))
    top = logprobs.max(axis=-1)
    usable = np.isfinite(top) & ~np.isnan(mass)
    counted = counted_instances(slab)
    ordered = np.sort(ids, axis=-1)
    classes = math.inf if f"ids{1 - i}" in slab.extras else slab.stacks[1 - i].data.shape[-1]
    faults = {
        "log-probabilities of a whole distribution in a TopK, but those of {} do not sum to 1: "
        "pass the largest of log_softmax, or use TopK.from_logits": (mass > 1 + SUM_TOLERANCE)
        | ((mass < 1 - SUM_TOLERANCE) & bool(given)),
        "distinct classes in each row of a TopK, but {} repeats one: fill a short row with the id "
        "-1 and -inf": ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any(axis=-1),
        "ids from 0 in a TopK, but {} has a negative one: give an empty place -inf": (
            (ids < 0) & (logprobs > -np.inf)
        ).any(axis=-1),
        f"ids below {classes:,}, the other side's number of classes, but {{}} has a larger one: "
        "make the TopK from the same vocabulary": ordered[:, -1] >= classes,
    }
    for fault, rows in faults.items():
        if (wrong := rows & usable & (True if counted is None else counted.reshape(-1))).any():
            position = np.unravel_index(int(wrong.argmax()), slab.instances)
            raise InstanceError(f"expected {fault}", position)
        usable &= ~rows
    return Listed(
        np.where(usable[:, None], ids, 0), np.where(usable[:, None], logprobs, np.nan), rest
    )


def step_of(stack: Native) -> float:
    """The spacing at 1 of the type that `stack` is stored in."""
    dtype = stack.data.dtype if stack.data.dtype.kind == "f" else np.float64
    return _BFLOAT16_STEP if stack.bfloat16 else float(np.finfo(dtype).eps)


def _wide(stack: Native) -> Array:
    values = stack.values(0)
    return values.astype(np.float64, order="C").reshape(-1, values.shape[-1])


def dense_logits(slab: Ensemble, i: int) -> Array:
    """A float64 copy of a dense side's rows."""
    if slab.encoding.kind == "logits":
        return _wide(slab.stacks[i])
    reduce(without_labels(slab.member(i), counted_instances(slab)), ["logsumexp"])  # checks them
    return np.log(_wide(slab.stacks[i]))


def split(logits: Array, ids: Array) -> Array:
    """The logits at `ids`, then the log-sum-exp of all others, as log-probabilities.

    The others are summed by themselves, since `1 - sum` would lose their digits where they are
    few. `logits` is overwritten. A negative id is an empty place.
    """
    at = np.arange(len(ids), like=ids)[:, None], np.where(ids < 0, ids.max(axis=-1)[:, None], ids)
    chosen = np.where(ids < 0, -np.inf, logits[at])
    logits[at] = -np.inf
    rows = np.concatenate([chosen, kernel(logits[None], "logsumexp")[:, None]], axis=-1)
    rows -= rows.max(axis=-1, keepdims=True)
    return rows - kernel(rows[None], "logsumexp")[:, None]


def _coarse_rows(slab: Ensemble, sides: list[Listed | None]) -> Array:
    """`(2, instances, classes that both know + 1)`."""
    p, q = sides
    if p and q:
        parts = _shared(p, q)
    else:
        [(i, side)] = ((i, side) for i, side in enumerate(sides) if side)
        dense = split(dense_logits(slab, 1 - i), side.ids)
        parts = [(side.logprobs, side.rest), (dense[:, :-1], exactly(dense[:, -1]))][:: 1 - 2 * i]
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
