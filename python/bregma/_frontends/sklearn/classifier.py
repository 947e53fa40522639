"""A meta-estimator that abstains where its members are unsure."""

import dataclasses
import enum
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.utils import (
    _safe_indexing,
    check_random_state,
    get_tags,
    indexable,
)
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from bregma._measures.thresholds.threshold import Method
from bregma._measures.uncertainty import Uncertainty

from . import sampling
from .calibration import Calibration, read_labels, read_units
from .members import Members, of_classifiers, of_ensemble, smoothed


class _Default(enum.Enum):
    ANSWER_ALL = enum.auto()  # so that None can mark an abstention too


class _Router(MetadataRouter):
    """scikit-learn's drops every None on its way, but `abstain=None` is a request to abstain."""

    def _route_params(self, *, params: dict[str, Any], method: str, **context: Any) -> Any:
        routed = super()._route_params(params=params, method=method, **context)
        if method == "predict" and "abstain" in params:
            routed["abstain"] = params["abstain"]
        return routed

    def __sklearn_clone__(self) -> Self:
        return self  # a copy would be of the base class, and each router is made for one use


@dataclasses.dataclass(repr=False, eq=False)
class AbstainingClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """An ensemble of any classifier, with a threshold on its uncertainty.

    `fit` holds out some rows, trains the members on the rest, and fits the threshold on the rows
    held out. For an ensemble that is already trained, see `from_fitted`.

    Steps that learn from `y`, such as feature selection, must go inside `estimator`. Ahead of this
    classifier in a pipeline they see the held-out labels, and then `max_error` does not hold.

    A member without `predict_proba` gives probability 1 to the class that it predicts, and any
    member gives 0 to a class that it never saw. So that exact zeros leave the uncertainty finite,
    it is that of `(1 - smoothing) * p + smoothing / classes`. Predictions are not smoothed.

    Args:
        estimator: The classifier to copy, which may be a pipeline; by default logistic regression.
        n_members: How many copies to train. Each gets seeds of its own.
        keep: The share of in-domain instances on which to answer.
        max_error: In place of `keep`, answer as many as can be certified to have at most this share
            of mistakes, as `Threshold.for_risk` does.
        per_class: Give each predicted class its own threshold, so that `keep` or `max_error` holds
            for each. For a plain `keep`, classes that are predicted for fewer than 20 held-out rows
            share one, with a warning.
        measure: Any measure of `bg.uncertainty` but `"prediction"`. `"auto"` takes confidence,
            unless another finds clearly more of the mistakes on the rows held out.
        method: `"quantile"` or `"conformal"`, as for `Threshold.fit`.
        guarantee: The probability with which `max_error` holds, by default 0.95; or with which a
            conformal threshold keeps `keep`.
        validation_fraction: The share of rows, or of groups, to hold out for the threshold.
        bootstrap: Whether each member sees its own 63% of each class: as many distinct rows as a
            bootstrap sample has, but none twice. If not, members differ only by their seeds.
        smoothing: The share of each member's probability that is spread evenly over the classes.
        n_jobs: How many members to train at once.
        random_state: Seeds the split, the samples and the members.

    Attributes:
        classes_: The labels, in the order of the columns of probabilities.
        estimators_: The fitted members.
        measure_: The measure in use.
        threshold_: The fitted `Threshold`. With `per_class`, its groups are the labels.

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
    max_error: float | None = None
    per_class: bool = False
    measure: str = "auto"
    method: Method = "quantile"
    guarantee: float | None = None
    validation_fraction: float = 0.2
    bootstrap: bool = True
    smoothing: float = 1e-6
    n_jobs: int | None = None
    random_state: Any = None

    # With metadata routing, these two arrive without a call of `set_..._request`.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__predict: ClassVar = {"abstain": True}

    @classmethod
    def from_fitted(cls, ensemble: Any, **params: Any) -> Self:
        """Wrap a trained ensemble. `fit` then only fits the threshold.

        Its X must be data that the ensemble was not trained on.

        Args:
            ensemble: A random forest, extra trees, bagging or voting classifier, alone, at the end
                of a pipeline or in a search; or a list of classifiers.
            **params: Those of the class, such as `keep=`.
        """
        if isinstance(ensemble, list | tuple):
            return cls([FrozenEstimator(member) for member in ensemble], **params)
        return cls(FrozenEstimator(ensemble), **params)

    def fit(self, X: Any, y: Any = None, *, groups: Any = None, **fit_params: Any) -> Self:
        """Train the members and fit the threshold.

        Args:
            X: Whatever the estimator takes. It gets it unconverted.
            y: Labels of any type. After `from_fitted` they are optional, as for `calibrate`.
            groups: For each row its patient, author or other group, if rows are not independent.
                Whole groups are then held out, and each counts once in a guarantee.
            **fit_params: For each member's `fit`. Those with one entry per row, such as
                `sample_weight`, follow the rows. The threshold counts every row alike.
        """
        self._check_params()
        calibration, rng = self._calibration(), check_random_state(self.random_state)
        if isinstance(self.estimator, FrozenEstimator | list | tuple):
            if fit_params:
                raise TypeError(f"the ensemble is trained, so it takes no {', '.join(fit_params)}")
            members, validation, resampled = self._given_members(), (X, y, groups), False
        else:
            params = self._member_params(groups, fit_params)
            members, validation = self._trained_members(X, y, groups, params, rng)
            resampled = self.bootstrap
        if not resampled:
            calibration.require_variety(members, validation[0])
        threshold = calibration.threshold(members, *validation, rng)
        validate_data(self, *indexable(X), skip_check_array=True)
        self.classes_, self.estimators_ = members.classes, members.estimators
        self._members, self._resampled = members, resampled
        self.threshold_, self._calibrated = threshold, calibration
        return self

    def calibrate(self, X: Any, y: Any = None, *, groups: Any = None) -> Self:
        """Fit the threshold again, on in-domain data that the members were not trained on.

        Call it after `set_params` has changed anything about the threshold. `max_error` needs `y`,
        and without `y`, `measure="auto"` takes confidence. `groups` is as for `fit`.
        """
        check_is_fitted(self)
        calibration, rng = self._calibration(), check_random_state(self.random_state)
        if not self._resampled:
            calibration.require_variety(self._members, X)
        self.threshold_ = calibration.threshold(self._members, X, y, groups, rng)
        self._calibrated = calibration
        return self

    @property
    def measure_(self) -> str:
        return str(self.threshold_.measure)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The mean of the members' probabilities, `(instances, classes)`."""
        check_is_fitted(self)
        return np.concatenate([self._members.pooled(batch) for batch in self._members.batches(X)])

    def predict(self, X: Any, *, abstain: Any = _Default.ANSWER_ALL) -> np.ndarray:
        """The most probable label of each instance.

        Args:
            X: The instances.
            abstain: If given, it stands in for the label wherever the classifier abstains. It may
                be None. A `Pipeline` passes it on.
        """
        check_is_fitted(self)
        if abstain is _Default.ANSWER_ALL:
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        if abstain in set(self.classes_.tolist()):
            raise ValueError(f"abstain={abstain!r} is one of the classes: choose another value")
        mark = np.array([abstain])
        alike = {self.classes_.dtype.kind, mark.dtype.kind} in ({"U"}, {"i"}, {"f"}, {"i", "f"})
        answers = np.concatenate([self.classes_, mark], dtype=None if alike else object)
        result = self._measured(X)
        return answers[np.where(self._flagged(result), -1, result.prediction)]

    def uncertainty(self, X: Any) -> np.ndarray:
        """The `measure_` of each instance. Of confidence, the low end is the uncertain one."""
        return getattr(self._measured(X), self.measure_)

    def abstains(self, X: Any) -> np.ndarray:
        """Whether each instance is beyond the threshold."""
        return self._flagged(self._measured(X))

    def member_logits(self, X: Any) -> np.ndarray:
        """Smoothed log-probabilities `(members, instances, classes)`, for the rest of bregma."""
        check_is_fitted(self)
        batches = [smoothed(batch, self.smoothing) for batch in self._members.batches(X)]
        with np.errstate(divide="ignore"):
            return np.log(np.concatenate(batches, axis=1))

    def get_metadata_routing(self) -> MetadataRouter:
        """Metadata for `fit` reaches the members, if the estimator requests it."""
        router = _Router(owner=type(self).__name__).add_self_request(self)
        if isinstance(self.estimator, FrozenEstimator | list | tuple):
            return router
        estimator = get_routing_for_object(self._prototype())
        if self.estimator is None:  # nobody else could ask for it
            estimator.fit.add_request(param="sample_weight", alias=True)
        mapping = MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=estimator, method_mapping=mapping)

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
        if not (isinstance(self.n_members, Integral) and self.n_members >= 2):
            raise ValueError(f"expected n_members of at least 2, got {self.n_members!r}")
        if not (isinstance(share := self.validation_fraction, Real) and 0 < share < 1):
            raise ValueError(f"expected validation_fraction between 0 and 1, got {share!r}")

    def _calibration(self) -> Calibration:
        names = (field.name for field in dataclasses.fields(Calibration))
        return Calibration(**{name: getattr(self, name) for name in names})

    def _given_members(self) -> Members:
        if isinstance(self.estimator, FrozenEstimator):
            return of_ensemble(self.estimator)
        if not all(isinstance(member, FrozenEstimator) for member in self.estimator):
            raise TypeError(
                "expected one classifier to copy, got a list: pass trained members to "
                "AbstainingClassifier.from_fitted"
            )
        return of_classifiers([member.estimator for member in self.estimator])

    def _member_params(self, groups: Any, params: dict[str, Any]) -> dict[str, Any]:
        """What each member's `fit` gets. That includes the groups, if it splits by them."""
        with_groups = params if groups is None else params | {"groups": groups}
        if get_config()["enable_metadata_routing"]:
            return dict(process_routing(self, "fit", **with_groups)["estimator"]["fit"])
        splitter = get_routing_for_object(getattr(self.estimator, "cv", None))
        takes = splitter.consumes("split", ["groups"])
        return with_groups if takes or has_fit_parameter(self._prototype(), "groups") else params

    def _trained_members(
        self, X: Any, y: Any, groups: Any, params: dict[str, Any], rng: np.random.RandomState
    ) -> tuple[Members, tuple[Any, Any, Any]]:
        """The members, and the X, y and groups that were held out from them."""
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
        X, y = indexable(X, read_labels(y))
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"expected at least 2 classes, got {len(classes)} class(es) in y")
        units = read_units(groups, len(y))
        calibration = self._calibration()
        share = calibration.share_to_hold_out(self.validation_fraction, len(y))
        # A promise needs rows like new ones, so it cannot keep those of rare classes for training.
        held = sampling.hold_out(units, share, rng, None if calibration.promises else codes)
        training, held_out = np.flatnonzero(~held), np.flatnonzero(held)
        samples: Iterable[np.ndarray] = [training] * self.n_members
        if self.bootstrap:
            samples = (
                training[s] for s in sampling.subsamples(codes[training], self.n_members, rng)
            )
        seeds = rng.randint(2**31 - 1, size=self.n_members)
        members = Parallel(self.n_jobs)(
            delayed(sampling.fit_member)(prototype, X, y, rows, seed, params)
            for rows, seed in zip(samples, seeds, strict=True)
        )
        groups = None if groups is None else units[held_out]
        return of_classifiers(members, classes), (_safe_indexing(X, held_out), y[held_out], groups)

    def _measured(self, X: Any) -> Uncertainty:
        check_is_fitted(self)
        if self._calibration() != self._calibrated:
            raise ValueError(
                "the parameters have changed since the threshold was fitted: call calibrate or fit"
            )
        return self._members.uncertainty(X, [self.measure_], self.smoothing)

    def _flagged(self, result: Uncertainty) -> np.ndarray:
        by = self.classes_[result.prediction] if self.per_class else None
        return self.threshold_.flag(result, by=by)
