"""The paired difference of two candidates that were compared with one reference."""

import dataclasses

import numpy as np

from bregma._support.arithmetic import standard_arithmetic
from bregma._support.tables import table

from .intervals import estimate
from .records import Records
from .text import few_examples, span

_SAME = 1e-3  # of a probability: more than two back ends differ by, and less than two models do


@dataclasses.dataclass(frozen=True, repr=False)
class Difference:
    """The result of `first.versus(second)`. It prints with a verdict.

    Attributes:
        difference: The first's mean KL less the second's. Below 0, the first lost less.
        standard_error: That of `difference`.
        interval: Its 95% interval.
        examples: The number of examples, which were taken as independent.
        lower_bound: Whether each KL is a lower bound, from a `TopK`.
    """

    difference: float
    standard_error: float
    interval: tuple[float, float]
    examples: int
    lower_bound: bool

    def __repr__(self) -> str:
        low, high = self.interval
        rows = [
            ("independent examples", self.examples, ""),
            ("mean KL, first less second", self.difference, span(self.interval)),
            ("standard error", self.standard_error, ""),
        ]
        verdict = "These examples do not show which candidate is closer to the reference."
        if high < 0 or low > 0:
            verdict = (
                f"The {'first' if high < 0 else 'second'} candidate is closer to the reference."
            )
        bounds = ["Both KLs are lower bounds, from a TopK."] * self.lower_bound
        shown = table(["quantity", "value", "95% interval"], rows)
        return "\n".join([shown, "", verdict, *few_examples(self.examples), *bounds])


@standard_arithmetic()
def difference(first: Records, second: Records) -> Difference:
    """Instances are paired in order, so batches and padding may differ."""
    ours, theirs = first["confidence"], second["confidence"]
    cause = None
    if ours.size != theirs.size:
        cause = f"they have {ours.size:,} and {theirs.size:,} instances"
    elif differing := np.count_nonzero(abs(ours - theirs) > _SAME * ours):
        cause = f"the reference differs on {differing:,} of {ours.size:,} instances"
    elif not np.array_equal(_numbered(first.examples), _numbered(second.examples)):
        cause = "they group the instances into different examples"
    elif ("covered" in first) != ("covered" in second):
        cause = "only one has a TopK, which makes its KL a lower bound"
    elif "covered" in first and (abs(first["covered"] - second["covered"]) > _SAME).any():
        raise ValueError(
            "these KLs are lower bounds from different classes, so they cannot be ranked: compare "
            "each candidate's logits with one TopK of the reference"
        )
    if cause:
        raise ValueError(
            f"expected two comparisons with one reference, but {cause}: compute the reference once "
            "for each batch, and add it to both with the same mask, labels and ids"
        )
    changes = np.subtract(first["kl"], second["kl"], dtype=np.float64)
    return Difference(*estimate(changes, first.examples), first.example_count, "covered" in first)


def _numbered(examples: np.ndarray) -> np.ndarray:
    """For each instance the first of its example, which does not depend on the examples' names."""
    _, firsts, which = np.unique(examples, return_index=True, return_inverse=True)
    return firsts[which]
