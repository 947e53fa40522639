"""The few numbers that a comparison keeps of each instance of two dense models.

| Column | Meaning | Present |
|---|---|---|
| `kl` | KL(reference‖candidate), and NaN where masked | always |
| `agrees` | whether both have one top class | always |
| `confidence` | the reference's largest probability | always |
| `reference_loss`, `candidate_loss` | `-log p[label]` | with labels |
| `counted` | whether it is neither masked nor ignored | with labels or a mask |
| `reference_dropped`, `candidate_dropped` | the mass beyond `classes` | with `classes` |
| `covered` | the reference's mass on classes that are compared singly | with a `TopK` |
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from bregma._backends.blocks import map_blocks
from bregma._backends.dispatch import reduce
from bregma._backends.outputs import COMPARISON
from bregma._boundary.arrangement import as_stack
from bregma._boundary.description import Ensemble, describe
from bregma._boundary.labels import not_ignored
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, Native, plain
from bregma._support.arithmetic import standard_arithmetic

from .records import Columns

SIDES = ("reference", "candidate")


def comparison_columns(models: Ensemble) -> Columns:
    """Those of a pair, or of a block of it."""
    names = ("kl", "agrees", "confidence", *COMPARISON[3:])[: 3 if models.labels is None else 5]
    columns = dict(zip(names, reduce(models, COMPARISON[: len(names)]), strict=True))
    return columns | counted_column(models)


def counted_column(models: Ensemble) -> Columns:
    if models.labels is not None:
        return {"counted": not_ignored(models)}
    return {} if models.mask is None else {"counted": models.mask.copy()}


def without_labels(model: Ensemble, counted: Array) -> Ensemble:
    """`model` without its labels. Instances that they ignore are still not read."""
    model.extras = {} if counted is None else {"mask": Native(counted[...], False, plain)}
    return model


def first_classes(logits: Array, axis: int, classes: int, side: str) -> tuple[Native, Native]:
    """A view of the first `classes`, and a stack of all of them."""
    native = unwrap(logits, side)
    uncut = as_stack(native, axis)
    if (width := uncut.data.shape[-1]) < classes:
        raise ValueError(
            f"expected at least {classes:,} classes in the {side}, got {width:,}: pass "
            f"classes={width}, or check the class axis"
        )
    kept = (*[slice(None)] * (axis % native.data.ndim), slice(classes))
    return native.holding(native.data[kept]), uncut


def dropped_columns(models: Ensemble, uncut: dict[str, Native], classes: int) -> Columns:
    """The mass beyond the first `classes`, from a stack for each side with all of its classes."""
    columns = {}
    for side, stack in uncut.items():
        model = without_labels(describe([stack], models.encoding), models.mask)
        model.temperature = models.temperature
        cost = model.width if model.encoding.kind == "probs" else None  # NumPy sums those
        function = functools.partial(_dropped, classes)
        [columns[f"{side}_dropped"]] = map_blocks(function, model, [((), np.float32)], cost)
    return columns


@standard_arithmetic()
def _dropped(classes: int, model: Ensemble) -> list[Array]:
    [stack] = model.stacks
    if model.width == classes:
        return [np.zeros(model.instances, np.float32)]
    parts = [stack.holding(stack.data[..., part]) for part in (np.s_[:classes], np.s_[classes:])]
    logs: Sequence[Array]
    if model.encoding.kind == "probs":
        logs = [np.log(part.values(0).sum(axis=-1, dtype=np.float64)) for part in parts]
    else:
        logs = [reduce(dataclasses.replace(model, stacks=[p]), ["logsumexp"])[0] for p in parts]
    return [np.exp(logs[1] - np.logaddexp(*logs)).astype(np.float32)]
