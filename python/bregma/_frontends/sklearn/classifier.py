"""A meta-estimator that abstains where its members disagree."""

import dataclasses
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.utils import (
    _safe_indexing,
    assert_all_finite,
    check_random_state,
    column_or_1d,
    gen_batches,
    get_tags,
    indexable,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from bregma._backends.outputs import SCORES
from bregma._measures.ensembles import uncertainty
from bregma._measures.thresholds.threshold import Method, Threshold

from . import bootstrap
from .members import Members, count_rows, of_classifiers, of_ensemble

_BATCH_VALUES = 1 << 22


@dataclasses.dataclass(repr=False, eq=False)
class AbstainingClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """An ensemble of any classifier, with a threshold on its uncertainty.

    `fit` holds out some rows, trains the members on the rest, and fits the threshold on the rows
    held out. For an ensemble that is already trained, see `from_fitted`.

    A member without `predict_proba` gives probability 1 to the class that it predicts, and any
    member gives 0 to a class that it never saw. So that exact zeros leave the uncertainty finite,
    it is that of `(1 - smoothing) * p + smoothing / classes`. Predictions are not smoothed.

    Args:
        estimator: The classifier to copy, which may be a pipeline; by default logistic regression.
        n_members: How many copies to train. Each gets seeds of its own.
        keep: The share of in-domain instances on which to answer.
        measure: Any measure of `bg.uncertainty` but `"prediction"`.
        method: `"quantile"` or `"conformal"`, as for `Threshold.fit`.
        guarantee: With `"conformal"`, keep at least `keep` with this probability.
        validation_fraction: The share of rows to hold out, at random.
        bootstrap: Whether each member sees a resample of each class. If not, members differ only
            by their seeds, as in a deep ensemble.
        smoothing: The share of each member's probability that is spread evenly over the classes.
        n_jobs: How many members to train at once.
        random_state: Seeds the split, the resamples and the members.

    Attributes:
        classes_: The labels, in the order of the columns of probabilities.
        estimators_: The fitted members.
        threshold_: The fitted `Threshold`.

    Examples:
        >>> import bregma as bg
        >>> from sklearn.naive_bayes import GaussianNB
        >>> X = [[i / 50 + 3 * (i % 2)] for i in range(100)]
        >>> model = bg.sklearn.AbstainingClassifier(GaussianNB(), random_state=0)
        >>> model.fit(X, ["cat", "dog"] * 50).predict([[1], [2.5], [4]], abstain="unsure").tolist()
        ['cat', 'unsure', 'dog']
    """

    estimator: Any = None
    _: dataclasses.KW_ONLY
    n_members: int = 10
    keep: float = 0.9
    measure: str = "bregman_information"
    method: Method = "quantile"
    guarantee: float | None = None
    validation_fraction: float = 0.2
    bootstrap: bool = True
    smoothing: float = 1e-6
    n_jobs: int | None = None
    random_state: Any = None

    @classmethod
    def from_fitted(cls, ensemble: Any, **params: Any) -> Self:
        """Wrap a trained ensemble. `fit(X)` then only fits the threshold, on all of X.

        That X must be data that the ensemble was not trained on.

        Args:
            ensemble: A random forest, extra trees, bagging or voting classifier, alone, at the end
                of a pipeline or in a search; or a list of classifiers.
            **params: Those of the class, such as `keep=`.
        """
        if isinstance(ensemble, list | tuple):
            return cls([FrozenEstimator(member) for member in ensemble], **params)
        return cls(FrozenEstimator(ensemble), **params)

    def fit(self, X: Any, y: Any = None, **fit_params: Any) -> Self:
        """Train the members and fit the threshold.

        Args:
            X: Whatever the estimator takes. It gets it unconverted.
            y: Labels of any type. Not used after `from_fitted`.
            **fit_params: For each member's `fit`. Those with one entry per row, such as
                `sample_weight`, follow the rows. The threshold counts every row alike.
        """
        self._check_params()
        if isinstance(self.estimator, FrozenEstimator | list | tuple):
            if fit_params:
                raise TypeError(f"the ensemble is trained, so it takes no {', '.join(fit_params)}")
            self._members, held_out = self._given_members(), X
        else:
            self._members, held_out = self._trained_members(X, y, fit_params)
        validate_data(self, *indexable(X), skip_check_array=True)
        self.classes_, self.estimators_ = self._members.classes, self._members.estimators
        return self.calibrate(held_out)

    def calibrate(self, X: Any) -> Self:
        """Fit the threshold again, on in-domain data that the members were not trained on.

        Call it after changing `keep`, `measure`, `method`, `guarantee` or `smoothing`.
        """
        check_is_fitted(self)
        self._check_params()
        self.threshold_ = Threshold.fit(
            self._scores(X, self.measure, self.smoothing),
            self.keep,
            method=self.method,
            guarantee=self.guarantee,
            measure=self.measure,
            members=len(self.estimators_),
            classes=len(self.classes_),
        )
        self._scoring = (self.measure, self.smoothing)  # as fitted, whatever set_params does later
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The mean of the members' probabilities, `(instances, classes)`."""
        return np.concatenate([self._pooled(batch) for batch in self._batches(X)])

    def predict(self, X: Any, *, abstain: Any = None) -> np.ndarray:
        """The most probable label of each instance.

        Args:
            X: The instances.
            abstain: If given, it stands in for the label wherever the classifier abstains. A
                `Pipeline` passes it on.
        """
        if abstain is None:
            codes = self.predict_proba(X).argmax(axis=1)
            return self.classes_[codes]
        check_is_fitted(self)
        if abstain in self.classes_.tolist():
            raise ValueError(f"abstain={abstain!r} is one of the classes: choose another value")
        mark = np.array([abstain])
        alike = {self.classes_.dtype.kind, mark.dtype.kind} in ({"U"}, {"i"}, {"f"}, {"i", "f"})
        answers = np.concatenate([self.classes_, mark], dtype=None if alike else object)
        choices = []
        for batch in self._batches(X):
            scores, codes = self._measured(batch, *self._scoring), self._pooled(batch).argmax(1)
            choices.append(self.threshold_.classify(scores, codes))
        return answers[np.concatenate(choices)]

    def uncertainty(self, X: Any) -> np.ndarray:
        """The `measure` of each instance."""
        check_is_fitted(self)
        return self._scores(X, *self._scoring)

    def abstains(self, X: Any) -> np.ndarray:
        """Whether each instance is beyond the threshold."""
        scores = self.uncertainty(X)
        return self.threshold_.flag(scores)

    def member_logits(self, X: Any) -> np.ndarray:
        """Smoothed log-probabilities `(members, instances, classes)`, for the rest of bregma."""
        batches = [_smoothed(batch, self._scoring[1]) for batch in self._batches(X)]
        with np.errstate(divide="ignore"):
            return np.log(np.concatenate(batches, axis=1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inner = self._prototype()
        if hasattr(inner, "__sklearn_tags__"):
            for name in ("sparse", "allow_nan", "positive_only", "string", "categorical"):
                setattr(tags.input_tags, name, getattr(get_tags(inner).input_tags, name))
        return tags

    def _prototype(self) -> Any:
        return LogisticRegression() if self.estimator is None else self.estimator

    def _check_params(self) -> None:
        Threshold(0.0, self.keep, method=self.method, guarantee=self.guarantee)
        if self.measure not in SCORES:
            names = ", ".join(SCORES)
            raise ValueError(f"expected a measure among {names}; got {self.measure!r}")
        if not (isinstance(self.n_members, Integral) and self.n_members >= 2):
            raise ValueError(f"expected n_members of at least 2, got {self.n_members!r}")
        if not (isinstance(self.smoothing, Real) and 0 <= self.smoothing < 1):
            raise ValueError(f"expected smoothing from 0 to below 1, got {self.smoothing!r}")
        if not (isinstance(share := self.validation_fraction, Real) and 0 < share < 1):
            raise ValueError(f"expected validation_fraction between 0 and 1, got {share!r}")

    def _given_members(self) -> Members:
        if isinstance(self.estimator, FrozenEstimator):
            return of_ensemble(self.estimator)
        if not all(isinstance(member, FrozenEstimator) for member in self.estimator):
            raise TypeError(
                "expected one classifier to copy, got a list: pass trained members to "
                "AbstainingClassifier.from_fitted"
            )
        return of_classifiers([member.estimator for member in self.estimator])

    def _trained_members(self, X: Any, y: Any, params: dict[str, Any]) -> tuple[Members, Any]:
        prototype = self._prototype()
        if not is_classifier(prototype):
            raise TypeError(f"expected a classifier, got {prototype!r}")
        if get_tags(prototype).input_tags.pairwise:
            raise ValueError("rows of a precomputed kernel cannot be resampled: pass the features")
        if y is None:
            raise ValueError(
                "training requires y to be passed, but the target y is None: for an ensemble that "
                "is already trained, use AbstainingClassifier.from_fitted"
            )
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        X, y = indexable(X, y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"expected at least 2 classes, got {len(classes)} class(es) in y")
        rng = check_random_state(self.random_state)
        training, held_out = bootstrap.split(codes, self.validation_fraction, rng)
        strata = codes if self.bootstrap else None
        members = Parallel(self.n_jobs)(
            delayed(bootstrap.fit_member)(prototype, X, y, training, strata, seed, params)
            for seed in rng.randint(2**31 - 1, size=self.n_members)
        )
        return of_classifiers(members), _safe_indexing(X, held_out)

    def _batches(self, X: Any) -> Iterator[np.ndarray]:
        """The members' probabilities, for so few rows at a time that memory stays bounded."""
        check_is_fitted(self)
        [X] = indexable(X)
        rows = max(1, _BATCH_VALUES // (len(self.estimators_) * len(self.classes_)))
        if count_rows(X) <= rows:
            yield self._members.probabilities(X)
            return
        for part in gen_batches(count_rows(X), rows):
            yield self._members.probabilities(_safe_indexing(X, part))

    def _pooled(self, probabilities: np.ndarray) -> np.ndarray:
        return np.average(probabilities, axis=0, weights=self._members.weights)

    def _scores(self, X: Any, measure: str, smoothing: float) -> np.ndarray:
        return np.concatenate([self._measured(b, measure, smoothing) for b in self._batches(X)])

    def _measured(self, probabilities: np.ndarray, measure: str, smoothing: float) -> np.ndarray:
        smoothed, weights = _smoothed(probabilities, smoothing), self._members.weights
        return getattr(uncertainty(smoothed, measure, weights=weights, input="probs"), measure)


def _smoothed(probabilities: np.ndarray, smoothing: float) -> np.ndarray:
    smoothed = probabilities * (1 - smoothing)
    smoothed += smoothing / probabilities.shape[-1]
    return smoothed
