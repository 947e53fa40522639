"""The law of total variance for Bregman Information."""

import dataclasses
import functools
import operator
from typing import Any

import numpy as np

from bregma._boundary.arrangement import is_member_list
from bregma._boundary.description import Input, describe
from bregma._boundary.libraries import unwrap
from bregma._boundary.names import agreed
from bregma._boundary.native import Array
from bregma._support.compiling import untraced
from bregma._theory.generators.spaces import space_of

from .summary import summary


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TotalInformation:
    """`total = within + between`, for each instance.

    Attributes:
        within: The mean of `conditional`: what an ensemble within one group removes.
        between: The Bregman Information of the groups' means: what remains.
        total: The Bregman Information of all members together.
        conditional: That of each group's members, `(groups, ...)`.
    """

    within: Array
    between: Array
    total: Array
    conditional: Array

    def __repr__(self) -> str:
        terms = {"within": self.within, "between": self.between, "total": self.total}
        return summary("information", terms)


@untraced
def total_information(
    logits: Array,
    *,
    group_axis: int = 0,
    member_axis: int = 1,
    class_axis: int = -1,
    binary: bool = False,
    weights: Array = None,
    input: Input = None,
    generator: Any = "logsumexp",
) -> TotalInformation:
    """Split Bregman Information between two sources, such as training sets and seeds.

    Args:
        logits: `(groups, members, ..., classes)`, or a list of one ensemble per group.
        group_axis: Where the groups are. For a list, count axes as if it were stacked.
        member_axis: Where each group's members are.
        class_axis: Where the classes are.
        binary: One logit per instance, and no class axis.
        weights: One non-negative number per member, the same in every group.
        input: `"logits"` or `"probs"`.
        generator: A family or another convex function; see `bregman_divergence`.

    Examples:
        >>> import bregma as bg
        >>> bg.total_information([[0, 2], [4, 6]], generator="squared")
        information  value
        within           1
        between          4
        total            5
    """
    items, member_axis, class_axis = _groups(logits, group_axis, member_axis, class_axis)
    space = space_of(generator, items[0], class_axis)
    groups = [space.read(item, member_axis, class_axis, binary, weights, input) for item in items]
    shapes = {(group.members, *group.instances, group.classes) for group in groups}
    if len(shapes) > 1:
        raise ValueError(f"expected groups of one shape, got {', '.join(map(str, sorted(shapes)))}")
    functools.reduce(agreed, (group.names for group in groups))
    shares, count = groups[0].weights, len(groups)
    stacks = [stack for group in groups for stack in group.stacks]
    all_shares = None if shares is None else np.tile(shares, count) / count
    everyone = describe(stacks, groups[0].encoding, all_shares)

    def between(x: Array) -> Array:
        return space.between(x.reshape(count, len(x) // count, *x.shape[1:]).swapaxes(0, 1), shares)

    parts = [space.information(group) for group in groups]
    within: Array = sum(part.astype(np.float64) / count for part in parts)
    within, total = within.astype(everyone.dtype), space.information(everyone)
    terms = within, space.apply(between, everyone), total, np.stack(parts)
    return TotalInformation(*map(everyone.wrap, terms))


def _groups(
    logits: Array, group_axis: int, member_axis: int, class_axis: int
) -> tuple[list[Array], int, int]:
    """Each group, and its own member and class axes."""
    listed = isinstance(logits, list | tuple) and any(map(is_member_list, [logits, *logits]))
    if listed:
        nested = is_member_list(logits[0])
        ndim = 1 + nested + unwrap(logits[0][0] if nested else logits[0]).data.ndim
    else:
        array = unwrap(logits)
        ndim = array.data.ndim
    axes = [operator.index(axis) for axis in (group_axis, member_axis, class_axis)]
    in_range = all(-ndim <= axis < ndim for axis in axes)
    group, member, last = (axis % max(ndim, 1) for axis in axes)
    clash = group == member or (last == group and class_axis != -1)
    if not in_range or clash or (listed and group):
        raise ValueError(
            f"expected (groups, members, ..., classes) on different axes, with a list's groups "
            f"first; got {ndim} axes, group_axis={group_axis} and member_axis={member_axis}"
        )
    before = (slice(None),) * group
    count = len(logits) if listed else array.data.shape[group]
    items = [logits[i] if listed else array.holding(array.data[(*before, i)]) for i in range(count)]
    if len(items) < 2:
        raise ValueError(f"expected at least 2 groups, got {len(items)}: check group_axis=")
    return items, member - (member > group), -1 if class_axis == -1 else last - (last > group)
