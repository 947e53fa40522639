"""A cut-off on a score, fitted on in-domain data."""

import dataclasses
import math
import numbers
import os
import warnings
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from bregma._backends.outputs import OUTPUTS, SCORES
from bregma._boundary.native import Array, side_by_side
from bregma._boundary.scores import Reject, check_reject, read_paired, read_scores
from bregma._support.arithmetic import standard_arithmetic
from bregma._support.options import option

from . import storage
from .quantiles import at_positions, check_numbers, share_below
from .ranks import conformal_rank

Method: TypeAlias = Literal["quantile", "conformal"]

_SURE, _SURE_SHARE = 0.9, 1 / 20  # scores in (0, 1] with such a share so high may be confidences


def direction(measure: str | None) -> Reject:
    """Which end of a named measure is the uncertain one."""
    return (OUTPUTS[measure].reject if measure in SCORES else None) or "high"


@dataclasses.dataclass(frozen=True)
class Threshold:
    """Flags the scores strictly beyond `value`, and NaN. Make one with `fit` or `load`.

    Attributes:
        value: The cut-off, a float64 that is never rounded to the scores' type.
        keep: The share of in-domain instances that it was fitted to keep.
        reject: Whether `"high"` or `"low"` scores are flagged.
        method: `"quantile"` or `"conformal"`.
        guarantee: The probability with which a conformal threshold keeps `keep`, if one was asked.
        measure: The name of the score, if recorded.
        members: The size of the ensemble that was scored, if recorded.
        classes: Its number of classes, if recorded.

    Examples:
        >>> import bregma as bg
        >>> threshold = bg.Threshold.fit([1, 2, 3, 4, 5], keep=0.75)
        >>> threshold.value
        4.0
        >>> threshold.classify([4.0, 4.5, float("nan")], [7, 8, 9])
        array([ 7, -1, -1])
    """

    value: float
    keep: float = 0.9
    reject: Reject = "high"
    method: Method = "quantile"
    guarantee: float | None = None
    measure: str | None = None
    members: int | None = None
    classes: int | None = None

    def __post_init__(self) -> None:
        plain = {
            "value": _number(self.value, "value"),
            "keep": _share(self.keep, "keep"),
            "guarantee": None if self.guarantee is None else _share(self.guarantee, "guarantee"),
            "members": _count(self.members, "members"),
            "classes": _count(self.classes, "classes"),
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)
        check_reject(self.reject)
        if self.method not in ("quantile", "conformal"):
            raise ValueError(f'expected method="quantile" or "conformal", got {self.method!r}')
        if self.guarantee is not None and self.method != "conformal":
            raise ValueError(
                f"a plain quantile gives no guarantee: pass {option('method', 'conformal')} as well"
            )
        if self.guarantee == 1:
            raise ValueError("no number of scores gives certainty: pass a guarantee below 1")
        if not isinstance(self.measure, str | None):
            raise TypeError(f"expected the measure's name, got {self.measure!r}")

    @classmethod
    def fit(
        cls,
        scores: Array,
        keep: float = 0.9,
        *,
        reject: Reject | None = None,
        method: Method = "quantile",
        guarantee: float | None = None,
        measure: str | None = None,
        members: int | None = None,
        classes: int | None = None,
    ) -> Self:
        """Fit on the scores of in-domain data (Gruber and Buettner, Algorithms 1 and 2).

        Warns when ties or infinite scores make the share kept far from `keep`.

        Args:
            scores: Any shape, without NaN.
            keep: The share of in-domain instances to keep, in either direction.
            reject: Which end to flag: `"high"` by default, but `"low"` for `measure="confidence"`.
                Scores that look like confidences are refused until this or `measure` is given.
            method: `"quantile"` takes any number of scores. `"conformal"` takes the order
                statistic `ceil((n + 1) * keep)`, which keeps `keep` of new data on average.
            guarantee: With `"conformal"`, keep at least `keep` with this probability.
            measure: Recorded, so that the command line knows what to compute.
            members: Recorded, so that the command line refuses another ensemble size.
            classes: Recorded likewise.
        """
        guessing = reject is None and measure is None
        reject = direction(measure) if reject is None else reject
        asked = cls(0.0, keep, reject, method, guarantee, measure, members, classes)
        values = read_scores(scores).data
        count = values.size
        if method == "conformal":
            rank = conformal_rank(count, asked.keep, asked.guarantee)
            position = rank - 1 if reject == "high" else count - rank
        else:
            position = share_below(asked.keep, reject) * (count - 1)
        # If a score well past the cut-off is kept too, ties have swallowed much of the tail.
        tail = count - 1 - position if reject == "high" else position
        reach = min(tail, max(2, min(0.02 * count, tail / 2)))
        probe = math.ceil(position + reach) if reject == "high" else math.floor(position - reach)
        extremes = [0, count - math.ceil(count * _SURE_SHARE), count - 1] * guessing
        positions = np.clip([position, probe, *extremes], 0, count - 1)
        (value, beyond, *spread), has_nan = at_positions(values, positions, count)
        if has_nan:
            check_numbers(values, "scores")
        if guessing and spread[0] > 0 and spread[1] > _SURE and spread[2] <= 1:
            raise ValueError(
                "the scores look like confidences, whose low end is the uncertain one: pass "
                'reject="low", or reject="high" if they measure uncertainty'
            )
        fitted = dataclasses.replace(asked, value=value)
        if tail > 0 and fitted._keeps(beyond):
            kept = int(fitted._keeps(values).sum()) / count
            warnings.warn(
                f"the threshold {value:g} keeps {kept:.1%} of these scores, not {asked.keep:.1%}, "
                "because they are tied or infinite there: choose another keep, or a measure or "
                "type that tells them apart",
                stacklevel=2,
            )
        return fitted

    def flag(self, scores: Array) -> Array:
        """Whether each score is strictly beyond `value`, or NaN."""
        values, _, wrap = read_scores(scores)
        return wrap(~self._keeps(values))

    def classify(self, scores: Array, predictions: Array) -> Array:
        """`predictions`, one class number for each score, as int64 with -1 where flagged."""
        *paired, wrap = read_paired(scores, predictions, "predictions")
        values, classes = side_by_side(*paired)
        if classes.dtype.kind == "f" and classes.size:
            raise TypeError(
                f"expected integer predictions, got {classes.dtype}: pass class numbers, such as "
                "uncertainty(logits).prediction"
            )
        return wrap(np.where(self._keeps(values), classes.astype(np.int64, copy=False), -1))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file, whole or not at all, from which `load` gives an equal threshold."""
        storage.write(path, dataclasses.asdict(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file written by `save` or `bregma calibrate`. Anything else is a ValueError."""
        try:
            return cls(**storage.read(path))
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"cannot read {path} as a threshold file: {error}") from None

    @standard_arithmetic()
    def _keeps(self, values: Array) -> Array:
        value = np.float64(self.value)  # a Python float would be rounded to the scores' type
        return values <= value if self.reject == "high" else values >= value


def _number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"expected a number for {name}, got {value!r}")
    if math.isnan(value):
        raise ValueError(f"expected a number for {name}, got NaN")
    return float(value)


def _share(value: Any, name: str) -> float:
    if not 0 < _number(value, name) <= 1:
        raise ValueError(f"expected {name} above 0 and at most 1, got {value}: for 90%, write 0.9")
    return float(str(value) if isinstance(value, np.floating) else value)  # float32(0.9) means 0.9


def _count(value: Any, name: str) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"expected a whole number of {name}, got {value!r}")
    if int(value) < 1:
        raise ValueError(f"expected a positive number of {name}, got {value}")
    return int(value)
