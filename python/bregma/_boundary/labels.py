"""Arguments with one entry for each instance of an ensemble: labels, outcomes, a known truth."""

import operator

import numpy as np

from bregma._support.arithmetic import standard_arithmetic

from .description import Ensemble
from .libraries import unwrap
from .masks import lasting
from .names import common_names
from .native import Array, Native, is_lazy, plain, side_by_side, to_numpy


def labelled(members: Ensemble, labels: Array, ignore_index: int | None) -> Ensemble:
    """`members` with a class number for each instance. The back end checks their range."""
    native = unwrap(labels, "labels")
    common_names([labels], True, members.names)
    if native.data.shape != members.instances:
        raise ValueError(
            f"expected one label per instance, shape {members.instances}, got shape "
            f"{native.data.shape}: pass class numbers, such as the argmax of one-hot rows"
        )
    if native.bfloat16 or native.data.dtype.kind == "f":
        digits = 8 if native.bfloat16 else np.finfo(native.data.dtype).nmant + 1
        if members.classes - 1 > 2**digits:
            raise TypeError(
                f"expected integer labels, got floats too narrow to number {members.classes:,} "
                "classes: keep the labels as integers from the start"
            )
        values = native.values()
        if members.mask is not None:
            mask, values = side_by_side(members.mask, values)
            values = np.where(mask, values, 0)
        whole = values.map_blocks(_whole, dtype=np.int64) if is_lazy(values) else _whole(values)
        native = Native(whole, False, plain)
    members = members.with_extras(labels=native.holding(lasting(native.data, members)))
    members.ignore_index = None if ignore_index is None else operator.index(ignore_index)
    return members


def _whole(values: Array) -> Array:
    whole = np.isfinite(values) & (values == np.floor(values))
    if not whole.all():
        raise TypeError(
            f"expected integer labels, got {to_numpy(values[~whole])[0]:g}: round soft labels, or "
            "pass them to decompose as truth=. Mark a missing label with ignore_index"
        )
    with standard_arithmetic():
        return values.astype(np.int64)


def not_ignored(members: Ensemble) -> Array:
    """Whether each instance has a label that counts and is not masked, beside the members."""
    labels, mask, *_ = side_by_side(
        members.extras["labels"].values(), members.mask, *members.arrays
    )
    ignored = members.ignore_index
    kept = np.ones_like(labels, bool) if ignored is None else labels != ignored
    return kept if mask is None else kept & mask


def counted_instances(members: Ensemble) -> Array:
    """The same, or None if that is known to hold for all."""
    if members.ignore_index is None:
        return side_by_side(members.mask, *members.arrays)[0]
    kept = not_ignored(members)
    return kept if is_lazy(kept) or not kept.all() else None


def zero_where_ignored(members: Ensemble, values: Array) -> Array:
    """`values`, but 0 where the label is ignored. Masked instances stay as they are."""
    if members.ignore_index is None or (kept := counted_instances(members)) is None:
        return values
    if members.mask is not None:
        kept = kept | ~side_by_side(members.mask, values)[0]
    return np.where(kept, values, members.dtype(0))


def per_instance(array: Array, name: str, members: Ensemble, tail: tuple[int, ...] = ()) -> Native:
    """An argument that broadcasts to `(*instances, *tail)`, as `(*instances, width)`."""
    native = unwrap(array, name)
    common_names([array], not tail, members.names)
    shape, wanted = native.data.shape, (*members.instances, *tail)
    fits = len(tail) <= len(shape) <= len(wanted) and shape[len(shape) - len(tail) :] == tail
    if not fits or any(a not in (1, b) for a, b in zip(shape[::-1], wanted[::-1], strict=False)):
        raise ValueError(f"expected {name} of shape {wanted} for these predictions, got {shape}")
    data = native.data if shape == wanted else np.broadcast_to(native.data, wanted)
    return native.holding(data if tail else data[..., None])
