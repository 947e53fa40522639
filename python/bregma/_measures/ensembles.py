"""Measures of an ensemble's uncertainty, and its pooled prediction."""

import dataclasses
from collections.abc import Iterable
from typing import Literal

from bregma._backends.dispatch import reduce
from bregma._boundary.ensemble import Input, ensemble
from bregma._boundary.libraries import Array

DISAGREEMENTS = (
    "bregman_information",
    "mutual_information",
    "reverse_mutual_information",
    "pairwise_kl",
)
MEASURES = (*DISAGREEMENTS, "entropy", "expected_entropy", "confidence", "prediction")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Uncertainty:
    """Per-instance measures; None where not asked for. `a` is the mean of the members' `p_i`.

    Attributes:
        bregman_information: mean KL(g‖p_i), for the geometric pool g.
        mutual_information: mean KL(p_i‖a).
        reverse_mutual_information: mean KL(a‖p_i).
        pairwise_kl: The mean KL over all ordered pairs of members, each with itself included.
        entropy: The entropy of a.
        expected_entropy: The mean of the members' entropies.
        confidence: max a, always float64.
        prediction: argmax a, and -1 on a NaN row.
    """

    bregman_information: Array = None
    mutual_information: Array = None
    reverse_mutual_information: Array = None
    pairwise_kl: Array = None
    entropy: Array = None
    expected_entropy: Array = None
    confidence: Array = None
    prediction: Array = None

    def to_dict(self) -> dict[str, Array]:
        """The measures that were computed, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def __repr__(self) -> str:
        fields = "".join(f"    {name}={value!r},\n" for name, value in self.to_dict().items())
        return f"Uncertainty(\n{fields})"


def measure_names(measures: str | Iterable[str] | None) -> list[str]:
    """`measures` checked, in the order given and without repeats. None means all."""
    if measures is None:
        return list(MEASURES)
    names = [measures] if isinstance(measures, str) else list(dict.fromkeys(measures))
    if not names or any(name not in MEASURES for name in names):
        raise ValueError(f"expected measures among {', '.join(MEASURES)}; got {names}")
    return names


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
    members = ensemble(
        logits,
        member_axis=member_axis,
        class_axis=class_axis,
        binary=binary,
        weights=weights,
        input=input,
        least=2 if any(name in DISAGREEMENTS for name in names) else 1,
    )
    return Uncertainty(**dict(zip(names, map(members.wrap, reduce(members, names)), strict=True)))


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
    members = ensemble(
        logits,
        member_axis=member_axis,
        class_axis=class_axis,
        binary=binary,
        weights=weights,
        input=input,
        least=1,
    )
    return members.wrap(reduce(members, [how])[0])
