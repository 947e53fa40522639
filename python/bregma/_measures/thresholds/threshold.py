"""A cut-off on a score, fitted on in-domain data."""

import dataclasses
import os
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from bregma._backends.outputs import OUTPUTS, SCORES
from bregma._boundary.native import Array, side_by_side
from bregma._boundary.scores import Reject, check_reject, read_paired
from bregma._measures.uncertainty import Reduction, Uncertainty
from bregma._support.compiling import untraced
from bregma._support.options import option

from . import fields, fitting, storage
from .groups import look_up
from .records import check_alike
from .sample import Sample, read_sample, scores_of

Method: TypeAlias = Literal["quantile", "conformal"]

_OPTIONAL = {
    "guarantee": fields.share,
    "members": fields.count,
    "classes": fields.count,
    "risk": fields.risk,
    "class_names": fields.names,
    "weights": fields.weights,
    "temperature": fields.positive,
}


def direction(measure: str | None) -> Reject:
    """Which end of a named measure is the uncertain one."""
    return (OUTPUTS[measure].reject if measure in SCORES else None) or "high"


@dataclasses.dataclass(frozen=True)
class Threshold:
    """Flags the scores strictly beyond `value`, and NaN. Make one with `fit`, `for_risk` or `load`.

    `measure`, `members`, `classes`, `weights`, `temperature` and `reduced` say how the scores were
    made. Each is None if that was not recorded.

    Attributes:
        value: The cut-off, a float64 that is never rounded to the scores' type. After `by=` it is a
            dict with one for each group.
        keep: The share of in-domain instances that it was fitted to keep. After `for_risk` it is
            the share of the validation set that it kept.
        reject: Whether `"high"` or `"low"` scores are flagged.
        method: `"quantile"`, `"conformal"` or `"risk"`.
        guarantee: The probability with which it meets `keep` or `risk`, if one was asked.
        measure: The measure whose scores it judges.
        members: The size of the ensemble that was scored.
        classes: Its number of classes.
        risk: The bound on the mean loss of what is kept, after `for_risk`.
        by: `"prediction"` if the groups are the predicted classes.
        class_names: The columns that those class numbers stand for, if the logits were tables.
        weights: The members' shares, with any zeros in their places.
        temperature: What the logits were divided by.
        reduced: The `how` of `Uncertainty.per_example`, or `"none"` for a score per instance.

    Examples:
        >>> import bregma as bg
        >>> threshold = bg.Threshold.fit([1, 2, 3, 4, 5], keep=0.75)
        >>> threshold.value
        4.0
        >>> threshold.classify([4.0, 4.5, float("nan")], [7, 8, 9])
        array([ 7, -1, -1])
    """

    value: Any = dataclasses.field(hash=False)
    keep: float = 0.9
    reject: Reject = "high"
    method: Method | Literal["risk"] = "quantile"
    guarantee: float | None = None
    measure: str | None = None
    members: int | None = None
    classes: int | None = None
    _: dataclasses.KW_ONLY
    risk: float | None = None
    by: Literal["prediction"] | None = None
    class_names: tuple[str, ...] | None = None
    weights: tuple[float, ...] | None = None
    temperature: float | None = None
    reduced: Reduction | Literal["none"] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", fields.cut_offs(self.value, "value"))
        object.__setattr__(self, "keep", fields.share(self.keep, "keep"))
        for name, checked in _OPTIONAL.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, checked(value, name))
        check_reject(self.reject)
        methods = ("quantile", "conformal") if self.risk is None else ("risk",)
        fields.check_choice(self.method, "method", *methods)
        fields.check_choice(self.reduced, "reduced", None, "none", "mean", "sum", "max")
        fields.check_choice(self.by, "by", None, "prediction")
        if self.by and not isinstance(self.value, dict):
            raise ValueError(f"expected a value for each {self.by}, got {self.value}")
        if self.guarantee is not None and self.method == "quantile":
            raise ValueError(
                f"a plain quantile gives no guarantee: pass {option('method', 'conformal')} as well"
            )
        if self.guarantee == 1 or (self.guarantee is None and self.risk):
            raise ValueError("no number of scores gives certainty: pass a guarantee below 1")
        if not isinstance(self.measure, str | None):
            raise TypeError(f"expected the measure's name, got {self.measure!r}")
        if direction(self.measure) == "low" and self.reduced in ("max", "sum"):
            shown = "surest instance" if self.reduced == "max" else "length"
            raise ValueError(
                f"the {self.reduced} of an example's {self.measure} shows its {shown}, not how "
                f"unsure it is: take the mean, or use {option('measure', 'entropy')}"
            )

    @classmethod
    @untraced
    def fit(
        cls,
        scores: Array | Uncertainty,
        keep: float = 0.9,
        *,
        reject: Reject | None = None,
        method: Method = "quantile",
        guarantee: float | None = None,
        by: Array = None,
        measure: str | None = None,
        members: int | None = None,
        classes: int | None = None,
    ) -> Self:
        """Fit on the scores of in-domain data (Gruber and Buettner, Algorithms 1 and 2).

        Warns when ties or infinite scores make the share kept far from `keep`.

        Args:
            scores: Any shape, without NaN. An `Uncertainty` also brings its mask, and a record of
                how it was made, to which `flag` holds later results.
            keep: The share of in-domain instances to keep, in either direction.
            reject: Which end to flag: `"high"` by default, but `"low"` for `measure="confidence"`.
                Scores that look like confidences are refused until this or `measure` is given.
            method: `"quantile"` takes any number of scores. `"conformal"` takes the order
                statistic `ceil((n + 1) * keep)`, which keeps `keep` of new data on average. With
                several instance axes, the size of an example stands in place of the 1.
            guarantee: With `"conformal"`, keep at least `keep` with this probability. It needs one
                score for each example.
            by: A number or text for each score, or `"prediction"` for that of an `Uncertainty`.
                Each group gets its own cut-off, and a guarantee holds for all of them at once.
            measure: Which score of an `Uncertainty` to take, by default Bregman Information. It is
                recorded, so that the command line knows what to compute.
            members: Recorded, so that another ensemble size is refused.
            classes: Recorded likewise.
        """
        asked = cls(0.0, keep, reject or direction(measure), method, guarantee, measure)
        sample = read_sample(scores, measure, by).unmasked()
        end = asked.reject if reject or measure or sample.record else None
        value = fitting.for_share(sample, asked.keep, end, method == "conformal", asked.guarantee)
        return asked._fitted(value, sample, members, classes)

    @classmethod
    @untraced
    def for_risk(
        cls,
        scores: Array | Uncertainty,
        losses: Array,
        risk: float,
        *,
        guarantee: float = 0.95,
        reject: Reject | None = None,
        by: Array = None,
        measure: str | None = None,
        members: int | None = None,
        classes: int | None = None,
    ) -> Self:
        """Keep as much as can be certified to have a mean loss of at most `risk`.

        The bound holds on new data like the validation set, with probability `guarantee` over that
        set. The model must not have been trained on it, nor the measure chosen on it. If nothing
        can be certified, the error says how many instances it would take. With `by=`, a group of
        which nothing can be certified is flagged whole, with a warning.

        Args:
            scores: One for each example. The other options are those of `fit`.
            losses: One for each score, from 0 to 1, such as `prediction != label`. If all are 0 or
                1, it is assumed that they can take no other value.
            risk: The most that the mean loss on what is kept may be.
            guarantee: The probability with which the bound holds.

        Examples:
            >>> import bregma as bg, numpy as np
            >>> scores = np.arange(1000)
            >>> bg.Threshold.for_risk(scores, scores >= 800, risk=0.05).keep
            0.83
        """
        end = reject or direction(measure)
        risk, guarantee = fields.risk(risk, "risk"), fields.share(guarantee, "guarantee")
        asked = cls(0.0, 1.0, end, "risk", guarantee, measure, risk=risk)
        if losses is None:
            raise TypeError("expected a loss for each score, got None: pass prediction != label")
        sample = read_sample(scores, measure, by, losses).unmasked()
        # A reduction that does not suit the measure is refused here, before the search can fail.
        asked = dataclasses.replace(asked, reduced=sample.record.get("reduced"))
        known = end if reject or measure or sample.record else None
        value, kept = fitting.for_risk(sample, risk, known, guarantee)
        return dataclasses.replace(asked, keep=kept)._fitted(value, sample, members, classes)

    @untraced
    def flag(self, scores: Array | Uncertainty, *, by: Array = None) -> Array:
        """Whether each score is strictly beyond `value`, or NaN.

        An `Uncertainty` is refused if it was made otherwise than the threshold records, and its
        masked instances are not flagged. A threshold that was fitted with `by=` needs it here too,
        and flags every instance of a group that it does not know.
        """
        sample = self._read(scores, by)
        flagged = ~self._keeps(sample)
        return sample.wrap(flagged if sample.mask is None else flagged & sample.mask)

    @untraced
    def classify(
        self, scores: Array | Uncertainty, predictions: Array, *, by: Array = None
    ) -> Array:
        """`predictions`, one class number for each score, as int64 with -1 where flagged."""
        sample = self._read(scores, predictions if by is None and self.by else by)
        if isinstance(scores, Uncertainty):
            scores = scores_of(scores, sample.record["measure"])
        _, classes, wrap = read_paired(scores, predictions, "predictions")
        kept, classes = side_by_side(self._keeps(sample), classes)
        if classes.dtype.kind == "f" and classes.size:
            raise TypeError(
                f"expected integer predictions, got {classes.dtype}: pass class numbers, such as "
                "uncertainty(logits).prediction"
            )
        return wrap(np.where(kept, classes.astype(np.int64, copy=False), -1))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file, whole or not at all, from which `load` gives an equal threshold."""
        storage.write(path, vars(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file written by `save` or `bregma calibrate`. Anything else is a ValueError."""
        try:
            return cls(**storage.read(path))
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"cannot read {path} as a threshold file: {error}") from None

    def _fitted(self, value: Any, sample: Sample, members: int | None, classes: int | None) -> Self:
        fitted = dataclasses.replace(self, value=value, members=members, classes=classes)
        check_alike(vars(fitted), sample.record)
        known = {name: each for name, each in sample.record.items() if each is not None}
        # One cut-off holds for the classes in any order, and binary logits have no class columns.
        if "by" not in known or len(known.get("class_names", ())) != known.get("classes"):
            known.pop("class_names", None)
        return dataclasses.replace(fitted, **known)

    def _read(self, scores: Array | Uncertainty, by: Array) -> Sample:
        if isinstance(scores, Uncertainty):
            if self.measure is None:
                raise ValueError(
                    "the threshold does not record which measure it was fitted on: pass those "
                    "scores, such as result.bregman_information, or fit it on an Uncertainty"
                )
            by = self.by if by is None else by
        if isinstance(self.value, dict) == (by is None):
            raise ValueError(
                "the threshold has a cut-off for each group: pass each instance's group as by="
                if by is None
                else "the threshold was fitted without groups: leave out by=, or fit with it"
            )
        if isinstance(by, str) and self.by is None:
            raise ValueError(
                f"the threshold was fitted on groups of your own, so by={by!r} cannot stand for "
                "them: pass each instance's group as in fitting, such as its predicted label"
            )
        sample = read_sample(scores, self.measure, by)
        check_alike(vars(self), sample.record)
        return sample

    def _keeps(self, sample: Sample) -> Array:
        cut = self.value
        if sample.groups is not None:
            cut = side_by_side(look_up(cut, sample.groups), sample.scores)[0]
        return fitting.keeps(sample.scores, cut, self.reject)
