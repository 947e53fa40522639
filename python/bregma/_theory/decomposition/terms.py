"""The bias-variance decomposition of any strictly proper scoring rule (Gruber and Buettner)."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

from bregma._boundary.description import Ensemble, Input
from bregma._boundary.labels import counted_instances
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array
from bregma._support.compiling import untraced
from bregma._theory.scores.base import Terms
from bregma._theory.scores.lookup import resolve

from .summary import NOISE_AND_BIAS, mean_over, summary

TERMS = ("error", "noise", "bias", "variance")


def shown_terms(terms: Mapping[str, Array], observed: bool) -> dict[str, Array]:
    """The terms as they are printed and drawn, under the names that say what they hold."""
    if not observed:
        return dict(terms)
    return {"error": terms["error"], NOISE_AND_BIAS: terms["bias"], "variance": terms["variance"]}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MeanTerms(Mapping[str, Array]):
    """The four terms averaged over instances, as attributes and as a mapping."""

    error: Array
    noise: Array
    bias: Array
    variance: Array
    observed: bool = False
    """Whether they come from observed outcomes, so that `bias` includes the noise."""

    def __getitem__(self, name: str) -> Array:
        return {term: getattr(self, term) for term in TERMS}[name]

    def __iter__(self) -> Iterator[str]:
        return iter(TERMS)

    def __len__(self) -> int:
        return len(TERMS)

    def to_dict(self) -> dict[str, Array]:
        """The four terms by name."""
        return dict(self)

    def __repr__(self) -> str:
        return summary("mean", shown_terms(self, self.observed))


class Decomposition:
    """`error = noise + bias + variance`, for each instance.

    Attributes:
        error: The members' mean loss.
        noise: The loss of predicting the truth itself. Observed outcomes cannot tell it from bias,
            so with them it is 0, and `bias` holds both.
        bias: What averaging the members cannot remove.
        variance: What it does remove: the Bregman Information of the members.
        center: The central prediction, in the form of one member's.
        observed: Whether the terms come from observed outcomes, and not from `truth`.
    """

    def __init__(self, score: str, terms: Terms, members: Ensemble, observed: bool) -> None:
        self.error, self.noise, self.bias, self.variance, self.center = map(members.wrap, terms)
        self._score, self._counted, self.observed = score, counted_instances(members), observed

    @untraced
    def mean(self) -> MeanTerms:
        """The terms averaged in float64. Masked instances and ignored labels do not count."""
        natives = {name: unwrap(term) for name, term in self.to_dict().items()}
        means = {k: n.wrap(mean_over(n.data, self._counted)) for k, n in natives.items()}
        return MeanTerms(**means, observed=self.observed)

    def to_dict(self) -> dict[str, Array]:
        """The four per-instance terms by name."""
        return {name: getattr(self, name) for name in TERMS}

    def __repr__(self) -> str:
        return summary(self._score, shown_terms(self.to_dict(), self.observed), self._counted)


@untraced
def decompose(
    predictions: Array,
    outcomes: Array = None,
    *,
    truth: Any = None,
    score: Any = "log",
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    weights: Array = None,
    input: Input = None,
    ignore_index: int | None = -100,
    mask: Array = None,
    temperature: float = 1.0,
) -> Decomposition:
    """Split an ensemble's mean loss into noise, bias and variance, each from its own formula.

    | `score` | `predictions` | `truth` |
    |---|---|---|
    | `"log"`, `"brier"`, `"spherical"` | logits `(members, ..., classes)` | class probabilities |
    | `"squared"` | numbers `(members, ...)` | the true value, or a distribution |
    | a family | natural parameters | its natural parameter, or a distribution |
    | `scores.GridLogScore(points)` | log-densities `(members, ..., points)` | a log-density |
    | `"crps"` | samples `(members, ..., draws)` | samples |
    | `scores.ProperScore(...)` | probabilities | class probabilities |

    Args:
        predictions: An array with the members first, or a list of one array per member.
        outcomes: What was observed, one per instance. Noise then counts as bias.
        truth: The distribution of outcomes, if it is known. Give this or `outcomes`. For
            `Categorical()` and `Bernoulli()` it is probabilities too, never logits.
        score: See the table.
        member_axis: Where the members are, if not first.
        class_axis: Where the classes, parameters, points or draws are. In `truth` and in the
            centre they come last.
        binary: One logit per instance. `truth` is then the probability of class 1.
        weights: One non-negative number per member.
        input: `"logits"` or `"probs"`, for classifiers.
        ignore_index: A class label whose instances give 0 and count in no mean.
        mask: Whether each instance counts. The others give NaN, and count in no mean.
        temperature: What a classifier's logits are divided by. It does not apply to `truth`.

    Returns:
        Per-instance `.error`, `.noise`, `.bias`, `.variance` and `.center`, and `.mean()`. An
        instance with NaN in a member or in its outcome gives NaN.

    Examples:
        >>> import bregma as bg
        >>> bg.decompose([[0.2], [0.6]], [0], score="squared")
        squared       mean of 1
        error               0.2
        noise + bias       0.16
        variance           0.04
    """
    if (outcomes is None) == (truth is None):
        raise ValueError(
            "expected exactly one of outcomes (what was observed) and truth= (its distribution), "
            f"got {'neither' if truth is None else 'both'}"
        )
    rule = resolve(score)
    axes = {"member_axis": member_axis, "class_axis": class_axis}
    settings = {"weights": weights, "input": input, "mask": mask, "temperature": temperature}
    members = rule.read(predictions, **axes, binary=binary, **settings)
    members.blank = math.nan
    if truth is None:
        members = rule.with_outcomes(members, outcomes, ignore_index)
    terms = rule.observed(members) if truth is None else rule.expected(members, truth)
    return Decomposition(repr(rule), terms, members, observed=truth is None)
