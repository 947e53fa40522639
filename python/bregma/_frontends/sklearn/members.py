"""The members of an ensemble, however it was made, as probabilities over the same classes."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import (
    BaggingClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, gen_batches, indexable
from sklearn.utils.validation import check_is_fitted, validate_data

from bregma._measures.ensembles import uncertainty
from bregma._measures.uncertainty import Uncertainty

_BATCH_VALUES = 1 << 22


@dataclasses.dataclass
class Members:
    """Fitted classifiers, and what stands between the user's features and them."""

    estimators: list[Any]
    classes: np.ndarray
    columns: list[np.ndarray]
    """For each member, where its own classes are among `classes`."""
    weights: Sequence[float] | None = None
    features: list[np.ndarray] | None = None
    """For each member, the features that it was trained on."""
    transformers: tuple[Any, ...] = ()
    validator: Any = None
    """The ensemble whose members expect it to have checked and converted their input."""
    voting: bool = False
    """Whether each member gives all its probability to the class that it predicts."""

    def batches(self, X: Any) -> Iterator[np.ndarray]:
        """Their `probabilities`, for so few rows at a time that memory stays bounded."""
        [X] = indexable(X)
        rows = max(1, _BATCH_VALUES // (len(self.estimators) * len(self.classes)))
        if count_rows(X) <= rows:
            yield self.probabilities(X)
            return
        for part in gen_batches(count_rows(X), rows):
            yield self.probabilities(_safe_indexing(X, part))

    def pooled(self, probabilities: np.ndarray) -> np.ndarray:
        return np.average(probabilities, axis=0, weights=self.weights)

    def uncertainty(self, X: Any, measures: Sequence[str], smoothing: float) -> Uncertainty:
        """These measures of the smoothed members, and the `prediction` of the plain ones."""
        parts = []
        for batch in self.batches(X):
            smooth = smoothed(batch, smoothing)
            result = uncertainty(smooth, measures, weights=self.weights, input="probs")
            parts.append(result.to_dict() | {"prediction": self.pooled(batch).argmax(axis=1)})
        whole: dict[str, Any] = {n: np.concatenate([part[n] for part in parts]) for n in parts[0]}
        return dataclasses.replace(result, **whole)

    def ever_differ(self, X: Any) -> bool:
        return any((batch != batch[0]).any() for batch in self.batches(X))

    def probabilities(self, X: Any) -> np.ndarray:
        """`(members, instances, classes)`, with 0 for a class that a member never saw."""
        for transformer in self.transformers:
            X = transformer.transform(X)
        if self.validator is not None:
            X = validate_data(
                self.validator,
                X,
                reset=False,
                accept_sparse="csr",
                dtype=None if self.features else np.float32,
                ensure_all_finite=False,
            )
        result = np.zeros((len(self.estimators), count_rows(X), len(self.classes)))
        everything = np.arange(len(self.classes))
        for i, (member, own) in enumerate(zip(self.estimators, self.columns, strict=True)):
            columns = slice(None) if np.array_equal(own, everything) else own  # a slice is faster
            seen = X[:, self.features[i]] if self.features else X
            if hasattr(member, "predict_proba") and not self.voting:
                result[i][:, columns] = member.predict_proba(seen)
            else:
                result[i][:, columns] = np.asarray(member.predict(seen))[:, None] == member.classes_
        return result


def smoothed(probabilities: np.ndarray, smoothing: float) -> np.ndarray:
    result = probabilities * (1 - smoothing)
    result += smoothing / probabilities.shape[-1]
    return result


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def of_classifiers(estimators: Sequence[Any], classes: np.ndarray | None = None) -> Members:
    """Separate classifiers, which may each know only some of the `classes`."""
    for estimator in estimators:
        if not is_classifier(estimator):
            raise TypeError(f"expected classifiers as members, got {estimator!r}")
        check_is_fitted(estimator)
    _check_count(estimators)
    known = [np.asarray(estimator.classes_) for estimator in estimators]
    if len({isinstance(labels[0], str) for labels in known}) > 1:
        raise ValueError("expected members trained on the same labels, got both text and numbers")
    classes = np.unique(np.concatenate(known)) if classes is None else classes
    return Members(list(estimators), classes, [np.searchsorted(classes, own) for own in known])


def of_ensemble(ensemble: Any) -> Members:
    """The members of a fitted forest, bagging or voting ensemble, also at a pipeline's end."""
    if isinstance(ensemble, FrozenEstimator):
        return of_ensemble(ensemble.estimator)
    check_is_fitted(ensemble)
    if hasattr(ensemble, "best_estimator_"):
        return of_ensemble(ensemble.best_estimator_)
    if isinstance(ensemble, Pipeline):
        members = of_ensemble(ensemble[-1])
        head = tuple(step for _, step in ensemble.steps[:-1] if hasattr(step, "transform"))
        return dataclasses.replace(members, transformers=head + members.transformers)
    averages = RandomForestClassifier | ExtraTreesClassifier | BaggingClassifier | VotingClassifier
    if not isinstance(ensemble, averages):
        raise TypeError(
            "expected a random forest, extra trees, bagging or voting classifier, or a list of "
            f"classifiers, got {type(ensemble).__name__}, whose parts are no interchangeable "
            "members: pass it to AbstainingClassifier(...) unfrozen to train an ensemble of it"
        )
    if getattr(ensemble, "n_outputs_", 1) > 1:
        raise ValueError(f"expected one target, got an ensemble with {ensemble.n_outputs_}")
    _check_count(ensemble.estimators_)
    if isinstance(ensemble, VotingClassifier):
        return _of_voters(ensemble)
    estimators, classes = list(ensemble.estimators_), ensemble.classes_
    # These ensembles train their members on class numbers.
    columns = [np.asarray(member.classes_, int) for member in estimators]
    features = getattr(ensemble, "estimators_features_", None)
    return Members(estimators, classes, columns, features=features, validator=ensemble)


def _of_voters(ensemble: VotingClassifier) -> Members:
    """Its members know class numbers, or labels if they are frozen. It matches them by position."""
    estimators, classes = list(ensemble.estimators_), ensemble.classes_
    if any(len(member.classes_) != len(classes) for member in estimators):
        raise ValueError(
            f"expected voters that each know all {len(classes)} classes: pass them to from_fitted "
            "as a list, which matches their classes by label"
        )
    weights = ensemble.weights
    if weights is not None:
        pairs = zip(ensemble.estimators, weights, strict=True)
        weights = [weight for (_, member), weight in pairs if member != "drop"]
    columns = [np.arange(len(classes))] * len(estimators)
    return Members(estimators, classes, columns, weights, voting=ensemble.voting == "hard")


def _check_count(estimators: Sequence[Any]) -> None:
    if len(estimators) < 2:
        raise ValueError(f"expected at least 2 members, got {len(estimators)}: one cannot disagree")
