"""The arguments of a threshold's methods, brought into one form."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from bregma._backends.outputs import SCORES
from bregma._boundary.names import common_names
from bregma._boundary.native import Array, Wrap, plain, side_by_side, to_numpy
from bregma._boundary.scores import in_memory, read_paired, read_scores
from bregma._measures.uncertainty import Uncertainty

from .groups import partition, read_groups
from .records import per_example_option, record_of


@dataclasses.dataclass(frozen=True)
class Sample:
    """Scores, and what is known of each instance. All arrays are native and of one shape."""

    scores: Array
    mask: Array = None
    losses: Array = None
    groups: np.ndarray | None = None
    example_size: int = 1
    """The most instances that one example may have."""
    record: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The fields of a threshold that say how the scores and groups were made."""
    wrap: Wrap = plain

    def unmasked(self) -> Self:
        """The instances that count."""
        if self.mask is None:
            return self
        scores, mask, losses = in_memory(self.scores, self.mask, self.losses)
        if not mask.any():
            raise ValueError("expected at least one score, but every instance is masked")
        return dataclasses.replace(
            self,
            scores=scores[mask],
            mask=None,
            losses=None if losses is None else losses[mask],
            groups=None if self.groups is None else self.groups[to_numpy(mask)],
        )

    def parts(self) -> Iterator[tuple[Any, Array, Array]]:
        """Each group with its scores and losses. Without groups there is one, called None."""
        if self.groups is None or not self.groups.size:
            yield None, self.scores, self.losses
            return
        scores = to_numpy(self.scores).ravel()
        losses = None if self.losses is None else to_numpy(self.losses).ravel()
        for group, rows in partition(self.groups.ravel()):
            yield group, scores[rows], None if losses is None else losses[rows]

    def require_independent(self) -> None:
        if self.example_size > 1:
            raise ValueError(
                f"a guarantee needs independent instances, but each example has up to "
                f"{self.example_size:,}: take one score for each with "
                f"{per_example_option()}, or flatten the instance axes if they are "
                "truly independent"
            )


def read_sample(scores: Array, measure: str | None, by: Array, losses: Array = None) -> Sample:
    """From an array of scores, from the `measure` of an `Uncertainty`, or from a `Sample`."""
    if isinstance(scores, Sample):
        return dataclasses.replace(scores, losses=losses)
    mask, record = None, {}
    if isinstance(by, str):
        if by != "prediction" or getattr(scores, "prediction", None) is None:
            raise ValueError(
                'expected by= to hold a group for each score, or to be "prediction" for an '
                f"Uncertainty that has that measure, got {by!r}"
            )
        by, record = scores.prediction, {"by": by}
    if isinstance(scores, Uncertainty):
        mask = None if scores.mask is None else read_scores(scores.mask, "mask").data
        measure = measure or "bregman_information"
        record |= record_of(scores) | {"measure": measure, "class_names": scores.class_names}
        scores = scores_of(scores, measure)
    if losses is not None:
        losses = read_paired(scores, losses, "losses")[1]
    values, _, wrap = read_scores(scores)
    groups = None if by is None else read_groups(by)
    common_names([scores, by], True)
    if groups is not None and groups.shape != values.shape:
        raise ValueError(
            f"expected by= of the scores' shape {values.shape}, got shape {groups.shape}: pass one "
            "group for each instance"
        )
    values, mask, losses = side_by_side(values, mask, losses)
    return Sample(values, mask, losses, groups, math.prod(values.shape[1:]), record, wrap)


def scores_of(result: Uncertainty, measure: str) -> Array:
    if measure not in SCORES or getattr(result, measure) is None:
        held = ", ".join(name for name in result.to_dict() if name in SCORES) or "none"
        raise ValueError(
            f"expected a result with the measure {measure!r}, but it has {held}: compute that "
            "one too, or name another"
        )
    return getattr(result, measure)
