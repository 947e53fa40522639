"""The members of an ensemble, however it was made, as probabilities over the same classes."""

import dataclasses
from collections.abc import Sequence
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
from sklearn.utils.validation import check_is_fitted, validate_data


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
            if hasattr(member, "predict_proba"):
                result[i][:, columns] = member.predict_proba(seen)
            else:
                result[i][:, columns] = np.asarray(member.predict(seen))[:, None] == member.classes_
        return result


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def of_classifiers(estimators: Sequence[Any]) -> Members:
    """Separate classifiers, which may each know only some of the classes."""
    for estimator in estimators:
        if not is_classifier(estimator):
            raise TypeError(f"expected classifiers as members, got {estimator!r}")
        check_is_fitted(estimator)
    _check_count(estimators)
    known = [np.asarray(estimator.classes_) for estimator in estimators]
    if len({isinstance(labels[0], str) for labels in known}) > 1:
        raise ValueError("expected members trained on the same labels, got both text and numbers")
    classes = np.unique(np.concatenate(known))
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
        head = (ensemble[:-1],) if len(ensemble) > 1 else ()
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
    # These ensembles train their members on class numbers.
    columns = [np.asarray(member.classes_, int) for member in ensemble.estimators_]
    members = Members(list(ensemble.estimators_), ensemble.classes_, columns)
    if not isinstance(ensemble, VotingClassifier):
        members.validator = ensemble
        members.features = getattr(ensemble, "estimators_features_", None)
    elif ensemble.weights is not None:
        pairs = zip(ensemble.estimators, ensemble.weights, strict=True)
        members.weights = [weight for (_, member), weight in pairs if member != "drop"]
    return members


def _check_count(estimators: Sequence[Any]) -> None:
    if len(estimators) < 2:
        raise ValueError(f"expected at least 2 members, got {len(estimators)}: one cannot disagree")
