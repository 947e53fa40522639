"""Measures of an ensemble's uncertainty, and its pooled prediction."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Literal

from bregma._backends.dispatch import reduce
from bregma._backends.outputs import MEASURES, OUTPUTS, least_members, measure_names
from bregma._boundary.description import Input
from bregma._boundary.ensemble import ensemble
from bregma._boundary.native import Array

_Measures: Any = dataclasses.make_dataclass(
    "Measures", [(name, Array, None) for name in MEASURES], frozen=True, eq=False, repr=False
)


class Uncertainty(_Measures):
    """One attribute for each measure, with a value per instance. None if it was not asked for."""

    def to_dict(self) -> dict[str, Array]:
        """The measures that were computed, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def __repr__(self) -> str:
        fields = "".join(f"    {name}={value!r},\n" for name, value in self.to_dict().items())
        return f"Uncertainty(\n{fields})"


Uncertainty.__doc__ = f"""{Uncertainty.__doc__}

Below, a and g are the arithmetic and geometric pools of the members' distributions p_i.

Attributes:
""" + "".join(f"    {name}: {OUTPUTS[name].meaning}.\n" for name in MEASURES)


def uncertainty(
    logits: Array,
    measures: str | Iterable[str] | None = None,
    *,
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    weights: Array = None,
    input: Input = None,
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
    members = ensemble(logits, member_axis, class_axis, binary, weights, input, least)
    return Uncertainty(**dict(zip(names, map(members.wrap, reduce(members, names)), strict=True)))


def is_jackknife(estimator: str, weights: Array) -> bool:
    if estimator not in ("plugin", "jackknife"):
        raise ValueError(f'expected estimator="plugin" or "jackknife", got {estimator!r}')
    if estimator == "jackknife" and weights is not None:
        raise ValueError('a jackknife needs equal members: drop weights= or use estimator="plugin"')
    return estimator == "jackknife"


def pool(
    logits: Array,
    how: Literal["arithmetic", "geometric"] = "arithmetic",
    *,
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    weights: Array = None,
    input: Input = None,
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
    members = ensemble(logits, member_axis, class_axis, binary, weights, input, least=1)
    return members.wrap(reduce(members, [how])[0])
