"""Measures of an ensemble's uncertainty, and its pooled prediction."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Literal

from ._backends import reduce
from ._boundary.libraries import Array
from ._boundary.logits import Input, ensemble

DISAGREEMENTS = (
    "bregman_information",
    "mutual_information",
    "reverse_mutual_information",
    "pairwise_kl",
)
MEASURES = (*DISAGREEMENTS, "entropy", "expected_entropy", "confidence", "prediction")


def bregman_information(
    logits: Array,
    *,
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    weights: Array = None,
    input: Input = None,
    estimator: Literal["plugin", "jackknife"] = "plugin",
    generator: Any = "logsumexp",
) -> Array:
    """How much the members disagree on each instance, in nats.

    This is `mean LSE(z_i) - LSE(mean z_i)`, the variance term of the log loss (Gruber and
    Buettner, Corollary 3.6), computed without that formula's cancellation.

    Args:
        logits: `(members, ..., classes)`, or a list of one array per member. `-inf` masks a class.
        member_axis: Where the members are, if not first. A 2-D array must say so.
        class_axis: Where the classes are. For a list, count axes as if it were stacked.
        binary: One logit per instance, and no class axis.
        weights: One non-negative number per member. A member of weight 0 is not read.
        input: `"logits"` or `"probs"`. If left out, rows that look like probabilities are an error.
        estimator: The plug-in reads low by about 1/members; `"jackknife"` corrects that.
        generator: Another convex function; see `bregman_divergence`.

    Returns:
        One value per instance: NaN where a member holds NaN or `+inf` or masks every class, and
        `inf` where the members have no class in common.

    Examples:
        >>> import bregma as bg
        >>> bg.bregman_information([[[2, 0], [5, 0]], [[0, 2], [5, 0]]]).round(4)
        array([0.4338, 0.    ])
    """
    if estimator not in ("plugin", "jackknife"):
        raise ValueError(f'expected estimator="plugin" or "jackknife", got {estimator!r}')
    if estimator == "jackknife" and weights is not None:
        raise ValueError(
            'the jackknife needs equal members: drop weights= or use estimator="plugin"'
        )
    if not (isinstance(generator, str) and generator == "logsumexp"):
        from .generators import information

        return information(
            logits,
            generator,
            member_axis=member_axis,
            class_axis=class_axis,
            binary=binary,
            weights=weights,
            input=input,
            jackknife=estimator == "jackknife",
        )
    members = ensemble(
        logits,
        member_axis=member_axis,
        class_axis=class_axis,
        binary=binary,
        weights=weights,
        input=input,
    )
    name = "bregman_information" if estimator == "plugin" else "jackknife"
    return members.wrap(reduce(members, [name])[0])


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
