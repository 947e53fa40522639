"""Which axes hold the members and the classes. Only shapes are looked at, never values.

So `view` may also give the arrays of a framework that is tracing them.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from bregma._support.options import option
from bregma._support.shapes import Shape

from .description import Encoding
from .libraries import unwrap
from .native import Array, Native

View: TypeAlias = Callable[[Array, str], Native]

_NESTED = (list, tuple, int, float, np.generic)


def member_stacks(
    logits: Array,
    member_axis: int | None,
    class_axis: int,
    encoding: Encoding,
    least: int,
    view: View = unwrap,
) -> tuple[list[Native], Sequence[Array]]:
    """An array or list of at least so many members as stacks, and the caller's arrays."""
    if type(logits) is not np.ndarray and is_member_list(logits):
        if member_axis not in (None, 0):
            raise ValueError(
                f"a list holds one array per member, so expected {option('member_axis', 0)}, got "
                f"{member_axis}: leave it out, or stack the list"
            )
        items = [view(item, "logits") for item in logits]
        if class_axis == 1 and items and (axes := items[0].data.ndim) > 1:
            raise ValueError(
                "in a list, class_axis=1 could count in each member or with the members first: "
                f"pass class_axis={1 - axes} for a member's second axis, or {-axes} for its first"
            )
        stacks = [_arrange(i.holding(i.data[None]), 0, class_axis, encoding) for i in items]
        if any(item.data.shape != items[0].data.shape for item in items):
            shapes = ", ".join(map(str, dict.fromkeys(tuple(item.data.shape) for item in items)))
            raise ValueError(f"expected members of one shape, got {shapes}")
        members, arrays = len(items), logits
    else:
        array = view(logits, "logits")
        flat = array.data.ndim == 2 and not encoding.scalar and encoding.kind != "values"
        if flat and member_axis is None:
            raise ValueError(
                f"expected (members, ..., classes), got the 2-D shape {tuple(array.data.shape)}, "
                "which is "
                "probably one model's output: pass all members, or member_axis=0 if this is one "
                "instance, or binary=True if it is (members, instances)"
            )
        stacks = [_arrange(array, member_axis or 0, class_axis, encoding)]
        members, arrays = stacks[0].data.shape[0], (logits,)
    if members < least:
        raise ValueError(
            f"expected at least {least} member{'s' * (least > 1)}, got {members}: pass more, or "
            f"set {option('member_axis')} to the axis that holds them"
        )
    return stacks, arrays


def pair_stacks(
    p: Array, q: Array, axis: int, scalar: bool, broadcast: bool, view: View = unwrap
) -> tuple[list[Native], Shape]:
    """Two predictions as stacks, and the instance axes that they have or `broadcast` to."""
    stacks = [as_stack(p, axis, scalar, "p", view), as_stack(q, axis, scalar, "q", view)]
    first, second = tuple(stacks[0].data.shape[1:]), tuple(stacks[1].data.shape[1:])
    if first == second:
        return stacks, first[:-1]
    if first[-1] != second[-1]:
        raise ValueError(
            f"expected rows of one length in both arguments, got {first[-1]} and {second[-1]}: if "
            "one vocabulary is padded, slice it to the other's length, or pass classes= to compare"
        )
    return stacks, common_instances(first[:-1], second[:-1], broadcast)


def common_instances(first: Shape, second: Shape, broadcast: bool) -> Shape:
    """`np.broadcast_shapes` would make a compiler fix lengths that may vary."""
    padded = [(1,) * (len(b) - len(a)) + a for a, b in [(first, second), (second, first)]]
    lengths = list(zip(*padded, strict=True))
    if first == second or (broadcast and all(a == b or a == 1 or b == 1 for a, b in lengths)):
        return tuple([b if a == 1 else a for a, b in lengths])
    shapes = f"got {first} and {second}"
    raise ValueError(
        f"expected instance axes that broadcast, {shapes}"
        if broadcast
        else f"expected the same instances in both, {shapes}: pass logits of one shape"
    )


def as_stack(
    array: Array, axis: int = -1, scalar: bool = False, name: str = "logits", view: View = unwrap
) -> Native:
    """One prediction as a stack of one member, with its classes last."""
    data, bfloat16, wrap = view(array, name)
    if scalar:
        return Native(data[None, ..., None], bfloat16, wrap)
    if axis != -1 or not data.ndim:
        last = axis_number(axis, data.shape)
        data = _permuted(data, (*[i for i in range(data.ndim) if i != last], last))
    return Native(data[None], bfloat16, wrap)


def is_member_list(logits: Array) -> bool:
    """Whether this is a list of arrays. Nested lists of numbers are one array."""
    if not isinstance(logits, (list, tuple)) or isinstance(logits, Native):
        return False
    return any(type(item) is Native or not isinstance(item, _NESTED) for item in logits)


def check_classes(stack: Native, encoding: Encoding) -> None:
    """Raise if the rows are too short for what they stand for."""
    (kind, scalar), width = encoding, stack.data.shape[-1]
    if width < 2 and not scalar and (kind in ("logits", "probs") or not width):
        raise ValueError(
            f"expected at least 2 classes, got {width}: for one logit per instance, drop "
            f"the class axis and pass {option('binary', True)}"
            if kind in ("logits", "probs")
            else "expected vectors of length 1 or more, got an empty last axis"
        )


def _arrange(array: Native, member_axis: int, class_axis: int, encoding: Encoding) -> Native:
    data = array.data
    if member_axis == 0 and class_axis == -1 and data.ndim > 1 and not encoding.scalar:
        return array
    first = axis_number(member_axis, data.shape, "member_axis")
    if encoding.scalar:
        if class_axis != -1:
            raise ValueError(
                "expected one number per instance and no class axis, got "
                + option("class_axis", class_axis)
            )
        data = data[..., None]
    last = axis_number(class_axis, data.shape, "class_axis")
    if first == last and encoding.kind == "values":
        raise ValueError(
            "expected (members, ..., values), with each member's parameters, densities or draws "
            f"along the last axis, got axis {first} of shape {data.shape} for both"
        )
    if first == last:
        raise ValueError(
            f"expected members and classes on different axes, got axis {first} of shape "
            f"{data.shape} for both: set {option('member_axis')} and {option('class_axis')}, or "
            f"pass {option('binary', True)} for one logit per instance"
        )
    between = [i for i in range(data.ndim) if i not in (first, last)]
    return array.holding(_permuted(data, (first, *between, last)))


def axis_number(axis: int, shape: Shape, name: str = "axis") -> int:
    """The axis, counted from the first."""
    if not -len(shape) <= operator.index(axis) < len(shape):
        raise ValueError(
            f"{option(name, axis)} is out of range for an array of shape {tuple(shape)}"
        )
    return axis % len(shape)


def _permuted(data: Array, axes: tuple[int, ...]) -> Array:
    """PyTorch has another name for it."""
    return data.permute(axes) if hasattr(type(data), "permute") else data.transpose(axes)
