"""Measures of an ensemble's uncertainty, and its pooled prediction."""

import math
from collections.abc import Iterable
from typing import Literal

from bregma._backends.dispatch import reduce
from bregma._backends.outputs import least_members, measure_names
from bregma._boundary.description import Ensemble, Input
from bregma._boundary.ensemble import ensemble
from bregma._boundary.names import column_names
from bregma._boundary.native import Array
from bregma._support.compiling import untraced

from .uncertainty import Uncertainty


@untraced
def uncertainty(
    logits: Array,
    measures: str | Iterable[str] | None = None,
    *,
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    weights: Array = None,
    input: Input = None,
    mask: Array = None,
    temperature: float = 1.0,
) -> Uncertainty:
    """Several measures of uncertainty from one read of the logits.

    Only the `measures` named are computed (all by default), and none depends on which others are.
    The other arguments are those of `bregman_information`.

    Examples:
        >>> import bregma as bg
        >>> result = bg.uncertainty([[[2, 0]], [[0, 3]]], ["entropy", "prediction"])
        >>> result.entropy.round(4), result.prediction
        (array([0.6906]), array([1]))
    """
    names = measure_names(measures)
    least = least_members(names)
    members = ensemble(
        logits, member_axis, class_axis, binary, weights, input, least, mask, temperature
    )
    return measure(members, names)


def measure(members: Ensemble, names: list[str]) -> Uncertainty:
    """`uncertainty` of an ensemble that has been described."""
    members.blank, mask, shares = math.nan, members.mask, members.shares
    equal = shares is None or len(set(shares)) == 1
    return Uncertainty(
        **dict(zip(names, map(members.wrap, reduce(members, names)), strict=True)),
        mask=None if mask is None else members.wrap(mask.copy()),
        members=members.members,
        classes=members.classes,
        class_names=column_names(members.names),
        weights=None if equal else tuple(shares or ()),
        temperature=members.temperature,
    )


def is_jackknife(estimator: str, weights: Array) -> bool:
    if estimator not in ("plugin", "jackknife"):
        raise ValueError(f'expected estimator="plugin" or "jackknife", got {estimator!r}')
    if estimator == "jackknife" and weights is not None:
        raise ValueError('a jackknife needs equal members: drop weights= or use estimator="plugin"')
    return estimator == "jackknife"


@untraced
def pool(
    logits: Array,
    how: Literal["arithmetic", "geometric"] = "arithmetic",
    *,
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    weights: Array = None,
    input: Input = None,
    temperature: float = 1.0,
) -> Array:
    """The ensemble's prediction, as log-probabilities `(..., classes)`.

    `"arithmetic"` averages probabilities. `"geometric"` averages logits, and is NaN where the
    members have no class in common. Classes come last in the result, and `binary=True` gives two.
    The other arguments are those of `bregman_information`.

    Examples:
        >>> import bregma as bg, numpy as np
        >>> np.exp(bg.pool([[[0.9, 0.1]], [[0.5, 0.5]]], input="probs")).round(4)
        array([[0.7, 0.3]])
    """
    if how not in ("arithmetic", "geometric"):
        raise ValueError(f'expected how="arithmetic" or "geometric", got {how!r}')
    members = ensemble(
        logits, member_axis, class_axis, binary, weights, input, 1, None, temperature
    )
    return members.wrap(reduce(members, [how])[0])
