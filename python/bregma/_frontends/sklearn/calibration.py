"""From trained members and rows that they never saw to a measure and its threshold."""

import dataclasses
import warnings
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from bregma._backends.outputs import OUTPUTS, SCORES
from bregma._measures.thresholds import fields
from bregma._measures.thresholds.groups import partition, read_groups
from bregma._measures.thresholds.threshold import Method, Threshold
from bregma._measures.uncertainty import Uncertainty

from . import sampling
from .choice import DEFAULT, best_measure
from .members import Members

# A promise cannot rest on the rows that chose the measure, so this share is set aside to choose,
# if that makes enough rows to tell measures apart.
_CHOOSING, _FEWEST_TO_CHOOSE = 1 / 4, 200
_FEWEST_OF_A_CLASS = 20  # a quantile of fewer rows is mostly chance


@dataclasses.dataclass(frozen=True)
class Calibration:
    """The parameters of `AbstainingClassifier` on which its threshold depends."""

    keep: float
    max_error: float | None
    per_class: bool
    measure: str
    method: Method
    guarantee: float | None
    smoothing: float

    def __post_init__(self) -> None:
        if self.max_error is None:
            Threshold(0.0, self.keep, method=self.method, guarantee=self.guarantee)
        else:
            Threshold(0.0, self.keep, method=self.method)
            risk = fields.risk(self.max_error, "max_error")
            Threshold(0.0, method="risk", guarantee=self._risk_guarantee, risk=risk)
        if self.measure not in ("auto", *SCORES):
            names = ", ".join(SCORES)
            raise ValueError(f'expected "auto" or a measure among {names}; got {self.measure!r}')
        if not (isinstance(self.smoothing, Real) and 0 <= self.smoothing < 1):
            raise ValueError(f"expected smoothing from 0 to below 1, got {self.smoothing!r}")

    @property
    def promises(self) -> bool:
        return self.max_error is not None or self.method == "conformal"

    @property
    def _risk_guarantee(self) -> float:
        return 0.95 if self.guarantee is None else self.guarantee

    def share_to_hold_out(self, share: float, rows: int) -> float:
        """So much that `share` of the rows is left for the threshold."""
        more = share / (1 - _CHOOSING)
        return more if self._sets_aside(more * rows) and more <= 1 / 2 else share

    def require_variety(self, members: Members, X: Any) -> None:
        needed = self.measure == "auto" or OUTPUTS[self.measure].least_members > 1
        if needed and not members.ever_differ(X):
            raise ValueError(
                "the members never differ, so they are one model: train them on different rows "
                '(bootstrap=True), or pass measure="confidence" to abstain by that one model'
            )

    def threshold(
        self, members: Members, X: Any, y: Any, groups: Any, rng: np.random.RandomState
    ) -> Threshold:
        if y is None and self.max_error is not None:
            raise ValueError("max_error needs the labels of these rows: pass y")
        choosing = self.measure == "auto" and y is not None
        measure = DEFAULT if self.measure == "auto" else self.measure
        result = members.uncertainty(X, SCORES if choosing else [measure], self.smoothing)
        predicted, wrong = members.classes[result.prediction], None
        if y is not None:
            check_consistent_length(predicted, y := read_labels(y))
            check_known(y, members.classes)
            wrong = predicted != y
        units = read_units(groups, len(predicted))
        counts = np.ones(len(units), bool)
        if choosing and wrong is not None and not self.promises:
            measure = self._chosen(result, wrong, counts)
        elif wrong is not None and self._sets_aside(len(units)):
            counts = ~sampling.hold_out(units, _CHOOSING, rng)
            measure = self._chosen(result, wrong, ~counts)
        if self.promises and groups is not None:
            counts &= np.isin(np.arange(len(units)), sampling.one_of_each(units, rng))
        result = dataclasses.replace(result, mask=counts)
        try:
            if self.per_class:
                return self._for_each_class(result, wrong, measure, members.classes)
            return self._fitted(result, wrong, measure)
        except ValueError as error:
            unit = "rows" if groups is None else "groups, which count once each"
            raise ValueError(
                f"{error}. The threshold is fitted on {counts.sum():,} held-out {unit}: for more, "
                "raise validation_fraction, or pass more to fit or calibrate"
            ) from None

    def _sets_aside(self, rows: float) -> bool:
        return self.measure == "auto" and self.promises and _CHOOSING * rows >= _FEWEST_TO_CHOOSE

    def _chosen(self, result: Uncertainty, wrong: np.ndarray, rows: np.ndarray) -> str:
        scores = {name: getattr(result, name)[rows] for name in SCORES}
        return best_measure(scores, wrong[rows], self.keep if self.max_error is None else None)

    def _for_each_class(
        self, result: Uncertainty, wrong: Any, measure: str, classes: np.ndarray
    ) -> Threshold:
        """Seldom predicted classes share a cut-off, unless that would break a promise.

        It is fitted on their own rows, which are as a rule less sure than those of other classes.
        """
        sizes = np.bincount(result.prediction[result.mask], minlength=len(classes))
        fewest = 1 if self.promises else _FEWEST_OF_A_CLASS
        seldom = result.mask & (sizes[result.prediction] < fewest)

        def fitted(rows: np.ndarray, by: np.ndarray | None = None) -> Threshold:
            return self._fitted(dataclasses.replace(result, mask=rows), wrong, measure, by)

        if self.promises:
            threshold, fate = fitted(result.mask, classes[result.prediction]), "are never answered"
        else:
            shared = fitted(seldom if seldom.any() else result.mask)
            cuts = dict.fromkeys(classes.tolist(), shared.value)
            if not seldom.all():
                cuts |= fitted(~seldom, classes[result.prediction]).value
            threshold = dataclasses.replace(shared, value=cuts)
            fate = "share one threshold, which may be far from keep for any one of them"
        if few := classes[sizes < fewest].tolist():
            warnings.warn(
                f"{len(few):,} class(es), such as {few[0]!r}, are predicted for fewer than "
                f"{fewest} held-out row(s), so they {fate}: raise validation_fraction, or pass "
                "more rows to fit or calibrate",
                stacklevel=4,
            )
        return threshold

    def _fitted(self, result: Uncertainty, wrong: Any, measure: str, by: Any = None) -> Threshold:
        options: dict[str, Any] = {"measure": measure, "by": by}
        if self.max_error is None:
            options |= {"method": self.method, "guarantee": self.guarantee}
            return Threshold.fit(result, self.keep, **options)
        options |= {"guarantee": self._risk_guarantee}
        return Threshold.for_risk(result, wrong, self.max_error, **options)


def check_known(y: np.ndarray, classes: np.ndarray) -> None:
    if set(classes.tolist()).isdisjoint(y.tolist()):
        raise ValueError(
            f"expected labels like the members' {classes.tolist()[0]!r}, got {y.tolist()[0]!r}: "
            "pass y as the members saw it"
        )


def read_labels(y: Any) -> np.ndarray:
    y = column_or_1d(y, warn=True)
    assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    return y


def read_units(groups: Any, rows: int) -> np.ndarray:
    """A number for each row's group. Without `groups`, each row is its own."""
    units = np.arange(rows)
    if groups is not None:
        groups = read_groups(groups, "groups")
        if groups.shape != (rows,):
            raise ValueError(f"expected groups of shape {(rows,)}, one per row, got {groups.shape}")
        for number, (_, own) in enumerate(partition(groups)):
            units[own] = number
    return units
