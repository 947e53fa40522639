"""The law of total variance for Bregman Information."""

import dataclasses
import operator
from typing import Any

import numpy as np

from bregma._backends.slabs import map_slabs, per_instance
from bregma._boundary.ensemble import Input, Logits, is_member_list
from bregma._boundary.libraries import Array, unwrap
from bregma._theory.generators.convex import Generator
from bregma._theory.generators.named import LogSumExp, resolve
from bregma._theory.generators.points import information_of, points_of, read, spread
from bregma._theory.slabs import kernel, load_logits, mean_logits, mean_of, only_where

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
    function = resolve(generator, items[0], class_axis)
    layout: dict[str, Any] = {
        "class_axis": class_axis,
        "binary": binary,
        "weights": weights,
        "input": input,
    }
    groups = [read(item, function, member_axis=member_axis, **layout) for item in items]
    shapes = {(group.members, *group.instances, group.classes) for group in groups}
    if len(shapes) > 1:
        raise ValueError(f"expected groups of one shape, got {', '.join(map(str, sorted(shapes)))}")
    shares = groups[0].weights
    everyone = dataclasses.replace(
        groups[0],
        stacks=[stack for group in groups for stack in group.stacks],
        weights=None if shares is None else np.tile(shares, len(groups)) / len(groups),
    )
    parts = [information_of(group, function) for group in groups]
    within: Array = sum(part.astype(np.float64) / len(groups) for part in parts)
    total = information_of(everyone, function)
    between = _between(everyone, len(groups), function, total)
    results = (within.astype(everyone.dtype), between, total, np.stack(parts))
    return TotalInformation(*map(everyone.wrap, results))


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
    if (
        not in_range
        or group == member
        or (listed and group)
        or (last == group and class_axis != -1)
    ):
        raise ValueError(
            f"expected (groups, members, ..., classes) on different axes, with a list's groups "
            f"first; got {ndim} axes, group_axis={group_axis} and member_axis={member_axis}"
        )
    before = (slice(None),) * group
    count = len(logits) if listed else array.data.shape[group]
    items = [
        logits[i] if listed else array._replace(data=array.data[(*before, i)]) for i in range(count)
    ]
    if len(items) < 2:
        raise ValueError(f"expected at least 2 groups, got {len(items)}: check group_axis=")
    return items, member - (member > group), -1 if class_axis == -1 else last - (last > group)


def _between(everyone: Logits, groups: int, generator: Generator, total: Array) -> Array:
    def means(x: Array, weights: Array, mean: Any) -> Array:
        by_group = x.reshape(groups, len(x) // groups, *x.shape[1:]).swapaxes(0, 1)
        return mean(by_group, None if weights is None else weights[: len(by_group)] * groups)

    def slab(part: Logits, total: Array) -> list[Array]:
        if isinstance(generator, LogSumExp):
            between = kernel(means(*load_logits(part), mean_logits), "bregman_information")
            return [np.where(np.isnan(total[:, 0]), np.nan, between)]
        x, weights, good = points_of(part, generator)
        return only_where(good, lambda x: spread(generator, means(x, weights, mean_of)[0])[:1], x)

    extras = [per_instance(total, "total", everyone)]
    outputs = [((), everyone.dtype)]
    return map_slabs(slab, everyone, extras, outputs, threads=generator.built_in)[0]
