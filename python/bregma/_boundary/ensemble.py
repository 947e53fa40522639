"""One description of logits, whatever their library, layout and kind, and the guards on it."""

import dataclasses
import operator
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from .libraries import Array, Native, Wrap, common_wrap, to_numpy, unwrap

Input: TypeAlias = Literal["logits", "probs"] | None


@dataclasses.dataclass(slots=True)
class Logits:
    """The members of an ensemble. One prediction is an ensemble of one, a pair one of two."""

    stacks: list[Native]
    """Views `(members, *instances, classes)`, whose members follow one another: one stack for an
    array, one per item for a list. With `binary`, the last axis has length 1."""
    weights: np.ndarray | None = None
    """float64, one per member, summing to 1. Members of weight 0 are never read."""
    input: Input = "logits"
    """None means logits, once a sample of rows has shown that they are no probabilities."""
    binary: bool = False
    """A value z stands for the logits [0, z], a probability p for [1 - p, p]."""

    @property
    def members(self) -> int:
        count = 0
        for stack in self.stacks:
            count += stack.data.shape[0]
        return count

    @property
    def instances(self) -> tuple[int, ...]:
        return self.stacks[0].data.shape[1:-1]

    @property
    def classes(self) -> int:
        return 2 if self.binary else self.stacks[0].data.shape[-1]

    @property
    def dtype(self) -> type[np.floating]:
        """The type of results."""
        for stack in self.stacks:
            if not stack.single:
                return np.float64
        return np.float32

    @property
    def wrap(self) -> Wrap:
        return self.stacks[0].wrap if len(self.stacks) == 1 else common_wrap(self.stacks)

    def each_member(self) -> Iterator[Native]:
        """Each member as a stack of its own, in order."""
        for stack in self.stacks:
            for i in range(stack.data.shape[0]):
                yield stack._replace(data=stack.data[i : i + 1])

    def part(self, index: tuple[Any, ...]) -> "Logits":
        """The instances that `index` picks from the instance axes."""
        stacks = [s._replace(data=s.data[(slice(None), *index)]) for s in self.stacks]
        return dataclasses.replace(self, stacks=stacks)


def ensemble(
    logits: Array,
    *,
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    weights: Array = None,
    input: Input = None,
    least: int = 2,
) -> Logits:
    """Describe an array or list of members. `least` is the fewest members that make sense."""
    if is_member_list(logits):
        if member_axis not in (None, 0):
            raise ValueError(
                f"a list holds one array per member, so expected member_axis=0, got {member_axis}: "
                "leave it out, or stack the list"
            )
        items = [unwrap(item) for item in logits]
        stacks = [_arrange(i._replace(data=i.data[None]), 0, class_axis, binary) for i in items]
        if len({item.data.shape for item in items}) > 1:
            shapes = ", ".join(map(str, dict.fromkeys(item.data.shape for item in items)))
            raise ValueError(f"expected members of one shape, got {shapes}")
    else:
        array = unwrap(logits)
        if member_axis is None and array.data.ndim == 2 and not binary:
            raise ValueError(
                f"expected (members, ..., classes), got the 2-D shape {array.data.shape}, which is "
                "probably one model's output: pass all members, or member_axis=0 if this is one "
                "instance, or binary=True if it is (members, instances)"
            )
        stacks = [_arrange(array, member_axis or 0, class_axis, binary)]
    described = _describe(stacks, input, binary)
    members = described.members
    if members < least:
        raise ValueError(
            f"expected at least {least} member{'s' * (least > 1)}, got {members}: pass more, or "
            "set member_axis= to the axis that holds them"
        )
    if weights is not None:
        described.weights = member_weights(weights, members)
    return described


def single(logits: Array, *, axis: int = -1, binary: bool = False, input: Input = None) -> Logits:
    """Describe one model's predictions."""
    return _describe([as_stack(logits, axis, binary)], input, binary)


def pair(
    p: Array, q: Array, *, axis: int = -1, binary: bool = False, input: Input = None
) -> Logits:
    """Describe two predictions, with their instance axes broadcast."""
    stacks = [as_stack(p, axis, binary, "p"), as_stack(q, axis, binary, "q")]
    (_, *first, p_classes), (_, *second, q_classes) = (stack.data.shape for stack in stacks)
    if p_classes != q_classes:
        raise ValueError(
            f"expected the same classes in both arguments, got {p_classes} and {q_classes}: if one "
            "vocabulary is padded, slice it to the other's length"
        )
    if first != second:
        try:
            shape = (*np.broadcast_shapes(tuple(first), tuple(second)), p_classes)
        except ValueError:
            raise ValueError(
                f"expected instance axes that broadcast, got {tuple(first)} and {tuple(second)}"
            ) from None
        stacks = [s._replace(data=np.broadcast_to(s.data[0], shape)[None]) for s in stacks]
    return _describe(stacks, input, binary)


def as_stack(array: Array, axis: int = -1, binary: bool = False, name: str = "logits") -> Native:
    """One prediction as a stack of one member, with its classes last."""
    data, bfloat16, wrap = unwrap(array, name)
    if binary:
        return Native(data[None, ..., None], bfloat16, wrap)
    last = _axis(axis, data.shape, "axis")
    if last != data.ndim - 1:
        data = data.transpose((*(i for i in range(data.ndim) if i != last), last))
    return Native(data[None], bfloat16, wrap)


def class_labels(labels: Array, logits: Logits) -> Array:
    """One integer per instance, as a native array. The back end checks their range."""
    data, bfloat16, _ = unwrap(labels, "labels")
    if bfloat16 or (data.dtype.kind == "f" and data.size):
        raise TypeError(
            f"expected integer labels, got {'bfloat16' if bfloat16 else data.dtype}: convert class "
            "numbers to integers, or take the argmax of one-hot rows"
        )
    if data.shape != logits.instances:
        raise ValueError(
            f"expected one label per instance, shape {logits.instances}, got shape {data.shape}"
        )
    return data


def member_weights(weights: Array, members: int) -> np.ndarray:
    """`weights` checked and normalised, on the host."""
    values = to_numpy(unwrap(weights, "weights").values()).astype(np.float64)
    if values.shape != (members,):
        raise ValueError(f"expected {members} weights, one per member, got shape {values.shape}")
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError(f"expected finite, non-negative weights that are not all 0, got {values}")
    values /= values.max()  # the plain sum may overflow
    return values / values.sum()


def is_member_list(logits: Array) -> bool:
    """Whether this is a list of arrays. Nested lists of numbers are one array."""
    if not isinstance(logits, (list, tuple)) or isinstance(logits, Native):
        return False
    return any(not isinstance(item, list | tuple | int | float | np.generic) for item in logits)


def _describe(stacks: list[Native], input: Input, binary: bool) -> Logits:
    if input not in (None, "logits", "probs"):
        raise ValueError(f'expected input="logits" or input="probs", got {input!r}')
    classes = stacks[0].data.shape[-1]
    if classes < 2 and not binary:
        raise ValueError(
            f"expected at least 2 classes, got {classes}: for one logit per instance, drop the "
            "class axis and pass binary=True"
        )
    return Logits(stacks, None, input, bool(binary))


def _arrange(array: Native, member_axis: int, class_axis: int, binary: bool) -> Native:
    data = array.data
    if member_axis == 0 and class_axis == -1 and data.ndim > 1 and not binary:
        return array
    first = _axis(member_axis, data.shape, "member_axis")
    if binary:
        if class_axis != -1:
            raise ValueError(f"binary=True means no class axis, got class_axis={class_axis}")
        data = data[..., None]
    last = _axis(class_axis, data.shape, "class_axis")
    if first == last:
        raise ValueError(
            f"expected members and classes on different axes, got axis {first} of shape "
            f"{data.shape} for both: set member_axis= and class_axis=, or pass binary=True for "
            "one logit per instance"
        )
    between = (i for i in range(data.ndim) if i not in (first, last))
    return array._replace(data=data.transpose((first, *between, last)))


def _axis(axis: int, shape: tuple[int, ...], name: str) -> int:
    if not -len(shape) <= operator.index(axis) < len(shape):
        raise ValueError(f"{name}={axis} is out of range for an array of shape {shape}")
    return axis % len(shape)
