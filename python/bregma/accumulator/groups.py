"""All that Bregman Information needs to know of a group of members, and how two groups merge.

By the law of total variance, `BI(A ∪ B) = w_A BI(A) + w_B BI(B) + BI({mean A, mean B})`, and the
last term is the kernel's, with the groups' weights.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from .._backends import reduce
from .._boundary.libraries import Array, Native, plain
from .._boundary.logits import Logits, member_weights
from .._boundary.scores import side_by_side
from . import extended

Index: TypeAlias = tuple[Any, ...]

_BLOCK_VALUES = 1 << 16  # a block's temporaries stay in cache
_DEVICE_BLOCK_VALUES = 1 << 24
_LEVER = 2.0**26


@dataclasses.dataclass(frozen=True)
class Group:
    """Its arrays are float64, and never change once it is made."""

    members: int
    weight: float
    single: bool
    """Whether no member was wider than float32, so that float64 is extra precision enough."""
    information: Array
    mean: Array
    """The mean logits, `(*instances, classes)`."""
    residue: Array = None
    """What rounding took from `mean`, where float64 is not enough."""

    def arrays(self) -> dict[str, Array]:
        names = ("information", "mean", "residue")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def changed(self, change: Callable[[Array], Array]) -> "Group":
        return dataclasses.replace(self, **{n: change(a) for n, a in self.arrays().items()})

    def part(self, index: Index) -> "Group":
        return self.changed(lambda array: array[(*index, ...)])


def from_member(member: Logits, weight: float) -> Group:
    """A group of one, which shares no memory with `member`."""
    single = member.dtype is np.float32
    values, residue = member.stacks[0].values(0).astype(np.float64, order="C"), None
    if member.input != "probs":
        mean = np.concatenate([np.zeros_like(values), values], -1) if member.binary else values
    else:
        with np.errstate(divide="ignore", invalid="ignore"):
            lost: Array = 0.0
            if member.binary:
                rest, error = extended.two_sum(1.0, -values)
                lost = np.concatenate([error / rest, np.zeros_like(values)], -1)
                values = np.concatenate([rest, values], -1)
            mean, residue = (np.log(values), None) if single else extended.log(values, lost)
    return Group(1, weight, single, np.zeros_like(mean[..., 0]), mean, residue)


def merged(first: Group, second: Group) -> Group:
    first, second = sorted([first, second], key=lambda group: -group.weight)
    first = first.changed(lambda array: side_by_side(array, second.mean)[0])
    second = second.changed(lambda array: side_by_side(array, first.mean)[0])
    weight, single = first.weight + second.weight, first.single and second.single
    share = second.weight / weight
    with np.errstate(invalid="ignore", over="ignore"):
        between = _between([(first, 1 - share), (second, share)])
        information = (1 - share) * first.information + share * second.information + between
        mean, residue = second.mean - first.mean, None
        mean *= share
        mean += first.mean
        np.fmax(mean, -np.inf, out=mean)  # a class that one member masks stays masked
        if not single:
            mean, residue = extended.blend(
                (first.mean, first.residue), (second.mean, second.residue), share, mean
            )
    # An inf or NaN result is final. The mean may have no class left, and must not turn inf to NaN.
    if (lost := ~np.isfinite(between)).any():
        mean[lost] = 0
        if residue is not None:
            residue[lost] = 0
    return Group(first.members + second.members, weight, single, information, mean, residue)


def _between(groups: list[tuple[Group, float]]) -> Array:
    """The Bregman Information of the groups' means.

    The kernel reads only float64. So a mean with a residue stands as two points with exactly that
    weighted mean, the far one light, and the little that they add between them is taken off again.
    """
    points: list[tuple[Array, float]] = []
    added = []
    for group, share in groups:
        if group.residue is None:
            points.append((group.mean, share))
        else:
            far = group.mean + _LEVER * group.residue
            two = [(group.mean, share * (1 - 1 / _LEVER)), (far, share / _LEVER)]
            points += two
            added.append(share * _information(two))
    total, excess = _information(points), sum(added)
    return np.where(total <= excess * (1 + 1e-12), 0, total - excess) if added else total


def _information(points: list[tuple[Array, float]]) -> Array:
    stacks = [Native(point[None], False, plain) for point, _ in points]
    weights = member_weights([weight for _, weight in points], len(points))
    return reduce(Logits(stacks, weights), ["bregman_information"])[0]


def blockwise(compute: Callable[[Index], Group], shape: tuple[int, ...]) -> Group:
    """The group of all instances, from `compute` on one block of them at a time."""
    instances = shape[:-1]
    if math.prod(shape) <= _BLOCK_VALUES or not instances:
        return compute(())
    empty = compute((slice(0),) * len(instances))
    whole = empty.changed(lambda a: np.empty_like(a, shape=shape[: a.ndim]))
    on_host = isinstance(whole.mean, np.ndarray)
    for index in _blocks(shape, _BLOCK_VALUES if on_host else _DEVICE_BLOCK_VALUES):
        for name, array in compute(index).arrays().items():
            getattr(whole, name)[index] = array
    return whole


def _blocks(shape: tuple[int, ...], values: int) -> Iterator[Index]:
    """Indices of about that many `values` each, in whole rows."""
    axis = next((i for i in range(len(shape) - 1) if math.prod(shape[i + 1 :]) <= values), -2)
    step = max(1, values // math.prod(shape[axis + 1 :]))
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, start + step))
