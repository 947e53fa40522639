"""All that Bregman Information needs to know of a group of members, and how two groups merge.

By the law of total variance, `BI(A ∪ B) = w_A BI(A) + w_B BI(B) + BI({mean A, mean B})`, and the
last term is the kernel's, with the groups' weights.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from bregma._backends.dispatch import reduce
from bregma._backends.slabs import SLAB, slices
from bregma._boundary.ensemble import Logits
from bregma._boundary.libraries import Array, Native, plain
from bregma._boundary.scores import side_by_side

from . import extended

Index: TypeAlias = tuple[Any, ...]

_DEVICE_SLAB = 1 << 24
_FAR = 2.0**20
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
    values = member.stacks[0].values(0).astype(np.float64, order="C")
    if member.input == "probs":
        mean, residue = _logarithms(values, member.binary, single)
    elif member.binary:
        mean, residue = np.concatenate([np.zeros_like(values), values], -1), None
    else:
        mean, residue = _levelled(values), None
    return Group(1, weight, single, np.zeros_like(mean[..., 0]), mean, residue)


def _logarithms(probs: Array, binary: bool, single: bool) -> extended.Pair:
    lost: Array = 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        if binary:
            rest, error = extended.two_sum(1.0, -probs)
            lost = np.concatenate([error / rest, np.zeros_like(probs)], -1)
            probs = np.concatenate([rest, probs], -1)
        return (np.log(probs), None) if single else extended.log(probs, lost)


def _levelled(logits: Array) -> Array:
    """Shift rows that lie wholly far from 0, or they would swamp the others in the mean."""
    far = abs(logits[..., :1]) > _FAR
    if not far.any():
        return logits
    top = logits.max(-1, keepdims=True)
    with np.errstate(over="ignore"):
        return logits - np.where(far & (abs(top) > _FAR) & np.isfinite(top), top, 0)


def merged(first: Group, second: Group) -> Group:
    first, second = sorted([first, second], key=lambda group: -group.weight)
    if type(first.mean) is not type(second.mean):
        first = first.changed(lambda array: side_by_side(array, second.mean)[0])
        second = second.changed(lambda array: side_by_side(array, first.mean)[0])
    weight, single = first.weight + second.weight, first.single and second.single
    if weight == math.inf:
        raise ValueError("expected weights with a finite sum: scale them all down")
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
            two = [(group.mean, 1 - 1 / _LEVER), (far, 1 / _LEVER)]
            points += [(point, share * weight) for point, weight in two]
            added.append(share * _information(two))
    total, excess = _information(points), sum(added)
    return np.where(total <= excess * (1 + 1e-12), 0, total - excess) if added else total


def _information(points: list[tuple[Array, float]]) -> Array:
    stacks = [Native(point[None], False, plain) for point, _ in points]
    weights = np.array([weight for _, weight in points])
    return reduce(Logits(stacks, weights / weights.sum()), ["bregman_information"])[0]


def blockwise(compute: Callable[[Index], Group], shape: tuple[int, ...]) -> Group:
    """The group of all instances, from `compute` on one block of them at a time."""
    instances = shape[:-1]
    if math.prod(shape) <= SLAB or not instances:
        return compute(())
    empty = compute((slice(0),) * len(instances))
    whole = empty.changed(lambda a: np.empty_like(a, shape=shape[: a.ndim]))
    values = SLAB if isinstance(whole.mean, np.ndarray) else _DEVICE_SLAB
    for index in slices(instances, max(1, values // shape[-1])):
        for name, array in compute(index).arrays().items():
            getattr(whole, name)[index] = array
    return whole
