"""The result of `uncertainty`: the measures, and a record of how they were made."""

import dataclasses
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from bregma._backends.outputs import MEASURES, OUTPUTS, SCORES
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, side_by_side
from bregma._support.compiling import untraced

Reduction: TypeAlias = Literal["mean", "sum", "max"]

_Measures: Any = dataclasses.make_dataclass(
    "Measures", [(name, Array, None) for name in MEASURES], frozen=True, eq=False, repr=False
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Uncertainty(_Measures):
    """One attribute for each measure, with a value per instance. None if it was not asked for.

    A masked instance holds NaN, and its `prediction` is -1. Below, a and g are the arithmetic and
    geometric pools of the members' distributions p_i.

    Attributes:
        mask: Whether each instance counts, or None if all do.
        members: The size of the ensemble, without members of weight 0.
        classes: The number of classes.
        class_names: The columns of the logits, if those were tables.
        weights: Each member's share, also where it is 0, or None if all are equal.
        temperature: What the logits were divided by.
        reduced: How `per_example` made these values, or None if it did not.
    """

    mask: Array = None
    members: int | None = None
    classes: int | None = None
    class_names: tuple[str, ...] | None = None
    weights: tuple[float, ...] | None = None
    temperature: float = 1.0
    reduced: Reduction | None = None

    def to_dict(self) -> dict[str, Array]:
        """The measures that were computed, by name."""
        return {name: value for name in MEASURES if (value := getattr(self, name)) is not None}

    @untraced
    def per_example(self, how: Reduction = "mean") -> Self:
        """One value for each index of the first axis, such as a document or an image.

        It is the mean, sum or maximum over that example's unmasked instances. An example that has
        none is masked. `prediction` cannot be reduced, and is left out.

        Examples:
            >>> import bregma as bg, numpy as np
            >>> tokens = np.array([[[2, 0], [9, 9]], [[5, 0], [5, 0]]])
            >>> result = bg.uncertainty([tokens, tokens[..., ::-1]], mask=[[1, 0], [1, 1]])
            >>> result.per_example("sum").bregman_information.round(4)
            array([0.4338, 3.6271])
        """
        if how not in ("mean", "sum", "max"):
            raise ValueError(f'expected how="mean", "sum" or "max", got {how!r}')
        if self.reduced:
            raise ValueError(f"these values are already the {self.reduced} of each example")
        scores = {name: unwrap(value) for name, value in self.to_dict().items() if name in SCORES}
        first = next(iter(scores.values()), None)
        if first is None or not first.data.ndim:
            raise ValueError("expected an axis of examples, and a measure besides prediction")
        axes, mask = tuple(range(1, first.data.ndim)), self.mask
        mask = np.ones_like(first.data, bool) if mask is None else unwrap(mask).data
        mask = side_by_side(mask, first.data)[0]
        values: dict[str, Array] = {"prediction": None}
        values |= {k: first.wrap(_reduce(v.data, mask, axes, how)) for k, v in scores.items()}
        mask = None if self.mask is None else first.wrap(mask.any(axis=axes))
        return dataclasses.replace(self, **values, mask=mask, reduced=how)

    def __repr__(self) -> str:
        fields = "".join(f"    {name}={value!r},\n" for name, value in self.to_dict().items())
        return f"Uncertainty(\n{fields})"


Uncertainty.__doc__ = (Uncertainty.__doc__ or "").rstrip() + "".join(
    f"\n        {name}: {OUTPUTS[name].meaning}." for name in MEASURES
)


def _reduce(values: Array, mask: Array, axes: tuple[int, ...], how: Reduction) -> Array:
    count = mask.sum(axis=axes)
    counted = np.where(mask, values, 0)  # no measure is negative, so 0 leaves a maximum as it is
    if how == "max" and values.size:
        total = counted.max(axis=axes)
    else:
        total = counted.sum(axis=axes, dtype=np.float64)
    total = total / np.maximum(count, 1) if how == "mean" else total
    return np.where(count > 0, total, np.nan).astype(values.dtype)
