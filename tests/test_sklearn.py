import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.special import logsumexp

pytest.importorskip("sklearn")

from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.ensemble import (
    BaggingClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import bregma as bg
from bregma._frontends.sklearn import members as members_module
from bregma.sklearn import AbstainingClassifier

pytestmark = pytest.mark.filterwarnings("ignore:the threshold .* tied")

POINTS, CODES = make_blobs(3400, n_features=3, centers=2 * np.eye(3), random_state=0)
LABELS = np.array(["ant", "bee", "cat"])[CODES]
X, y, VALIDATION, NEW = POINTS[:400], LABELS[:400], POINTS[400:1400], POINTS[1400:]


def fitted(estimator=None, **params):
    return AbstainingClassifier(estimator, n_members=5, random_state=0, **params).fit(X, y)


class Recorder(GaussianNB):
    def fit(self, X, y, sample_weight=None):
        self.seen_, self.labels_, self.weights_ = X, y, sample_weight
        return super().fit(X, y)


@parametrize_with_checks([AbstainingClassifier(n_members=3, random_state=0)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_uncertainty_is_that_of_the_smoothed_members():
    model = fitted(DecisionTreeClassifier(), measure="bregman_information")
    p = np.stack([member.predict_proba(NEW) for member in model.estimators_])
    assert (p == 0).any()
    z = np.log((1 - 1e-6) * p + 1e-6 / 3)
    expected = logsumexp(z, -1).mean(0) - logsumexp(z.mean(0), -1)
    np.testing.assert_allclose(model.uncertainty(NEW), expected, atol=1e-13)
    np.testing.assert_allclose(model.member_logits(NEW), z, atol=1e-15)
    np.testing.assert_allclose(model.predict_proba(NEW), p.mean(0))


def test_no_smoothing_leaves_infinities():
    model = fitted(DecisionTreeClassifier(), measure="bregman_information", smoothing=0)
    assert np.isinf(model.uncertainty(NEW)).any()


@pytest.mark.parametrize("measure", ["bregman_information", "confidence", "entropy"])
def test_keeps_its_share_of_new_data(measure):
    model = fitted(measure=measure, keep=0.8).calibrate(VALIDATION)
    abstains, right = model.abstains(NEW), model.predict(NEW) == LABELS[1400:]
    assert abstains.mean() == pytest.approx(0.2, abs=0.04)
    assert right[~abstains].mean() > right[abstains].mean()


def test_threshold_is_fitted_on_rows_that_no_member_saw():
    model = fitted(Recorder(), bootstrap=False, measure="entropy")
    unseen = X[~np.isin(X[:, 0], model.estimators_[0].seen_[:, 0])]
    assert len(unseen) == 80
    assert model.threshold_.value == pytest.approx(np.quantile(model.uncertainty(unseen), 0.9))


def test_resamples_keep_rare_classes_and_their_weights():
    labels = np.r_[["yak"], y[1:]]
    model = AbstainingClassifier(Recorder(), n_members=20).fit(X, labels, sample_weight=X[:, 0])
    for member in model.estimators_:
        assert list(member.labels_).count("yak") == 1
        np.testing.assert_array_equal(member.weights_, member.seen_[:, 0])
    assert len({member.seen_.tobytes() for member in model.estimators_}) == 20


def test_members_get_their_own_seeds_and_jobs_change_nothing():
    inner = make_pipeline(StandardScaler(), ExtraTreeClassifier(random_state=1))
    scores = fitted(inner, bootstrap=False).uncertainty(NEW)
    assert np.ptp(scores) > 0
    np.testing.assert_array_equal(scores, fitted(inner, bootstrap=False, n_jobs=2).uncertainty(NEW))


def test_abstains_through_a_pipeline_and_a_pickle():
    pipeline = make_pipeline(StandardScaler(), AbstainingClassifier(random_state=0)).fit(X, y)
    answers = pickle.loads(pickle.dumps(pipeline)).predict(NEW, abstain="no idea")
    abstains = pipeline[-1].abstains(pipeline[:-1].transform(NEW))
    np.testing.assert_array_equal(answers, np.where(abstains, "no idea", pipeline.predict(NEW)))


@pytest.mark.parametrize(
    ("classes", "mark"),
    [(["a", "b"], -1), ([1, 2], "?"), ([False, True], -1), (np.uint8([1, 2]), -1), ([1, 2], 0.5)],
)
def test_the_mark_and_the_labels_keep_their_values(classes, mark):
    model = AbstainingClassifier(random_state=0).fit(X, np.array(classes)[CODES[:400] % 2])
    assert set(model.predict(NEW, abstain=mark).tolist()) == {*np.array(classes).tolist(), mark}


def test_a_mark_that_is_a_class_is_refused():
    model = AbstainingClassifier().fit(X, np.where(y == "ant", -1, 1))
    with pytest.raises(ValueError, match="one of the classes"):
        model.predict(NEW, abstain=-1)


def test_a_classifier_without_probabilities_votes():
    model = fitted(RidgeClassifier())
    votes = np.stack([m.predict(NEW)[:, None] == model.classes_ for m in model.estimators_])
    np.testing.assert_allclose(model.predict_proba(NEW), votes.mean(0))


def test_text_reaches_the_members_as_it_is():
    texts = [f"{word} number{i}" for i in range(20) for word in ("good", "bad")]
    model = AbstainingClassifier(make_pipeline(CountVectorizer(), MultinomialNB()))
    assert model.fit(texts, [1, 0] * 20).predict(["good", "bad"]).tolist() == [1, 0]


VOTERS = [("a", GaussianNB()), ("b", "drop"), ("c", LogisticRegression())]
ENSEMBLES = [
    RandomForestClassifier(5),
    ExtraTreesClassifier(5),
    BaggingClassifier(KNeighborsClassifier(1), 5, max_samples=3, max_features=2, random_state=0),
    BaggingClassifier(RidgeClassifier(), 5),
    VotingClassifier(VOTERS, voting="soft", weights=[1, 9, 3]),
    make_pipeline(StandardScaler(), RandomForestClassifier(5)),
    make_pipeline(StandardScaler(), "passthrough", FunctionTransformer(), ExtraTreesClassifier(5)),
    GridSearchCV(RandomForestClassifier(5), {"max_depth": [2, 3]}, cv=2),
]


@pytest.mark.filterwarnings("error:X .* feature names")
@pytest.mark.parametrize("ensemble", ENSEMBLES, ids=lambda e: type(e).__name__)
@pytest.mark.parametrize("framed", [False, True])
def test_a_fitted_ensemble_keeps_its_predictions(ensemble, framed):
    def given(points):
        return (
            pytest.importorskip("pandas").DataFrame(points, columns=[*"uvw"]) if framed else points
        )

    ensemble = clone(ensemble).fit(given(X), y)
    before = ensemble.predict_proba(given(NEW))
    model = clone(AbstainingClassifier.from_fitted(ensemble)).fit(given(VALIDATION))
    np.testing.assert_allclose(model.predict_proba(given(NEW)), before, atol=1e-15)
    np.testing.assert_array_equal(model.predict(given(NEW)), ensemble.predict(given(NEW)))
    assert model.classes_.tolist() == ["ant", "bee", "cat"]
    assert np.isfinite(model.uncertainty(given(NEW))).all()


def test_columns_in_another_order_are_refused():
    frame = pytest.importorskip("pandas").DataFrame(X, columns=[*"uvw"])
    forest = AbstainingClassifier.from_fitted(RandomForestClassifier(3).fit(frame, y)).fit(frame)
    for model in (forest, AbstainingClassifier().fit(frame, y)):
        with pytest.raises(ValueError, match="feature names"):
            model.predict(frame[[*"wvu"]])


def test_members_that_missed_a_class_are_aligned():
    members = [GaussianNB().fit(X[y != name], y[y != name]) for name in ("ant", "bee", "cat")]
    model = AbstainingClassifier.from_fitted(members).fit(VALIDATION)
    expected = [np.insert(m.predict_proba(NEW), i, 0, axis=1) for i, m in enumerate(members)]
    np.testing.assert_allclose(model.predict_proba(NEW), np.mean(expected, axis=0))
    assert np.isfinite(model.uncertainty(NEW)).all()


@pytest.mark.parametrize("convert", [np.asarray, sparse.coo_array, np.ndarray.tolist])
def test_batches_change_nothing(monkeypatch, convert):
    model = fitted(DecisionTreeClassifier(max_depth=4))
    scores, answers = model.uncertainty(NEW), model.predict(NEW, abstain="?")
    monkeypatch.setattr(members_module, "_BATCH_VALUES", 15 * 700)
    np.testing.assert_array_equal(model.uncertainty(convert(NEW)), scores)
    np.testing.assert_array_equal(model.predict(convert(NEW), abstain="?"), answers)


@pytest.mark.parametrize("change", [{"keep": 0.5}, {"measure": "entropy"}, {"per_class": True}])
def test_new_parameters_wait_for_their_threshold(change):
    model = fitted().set_params(**change)
    with pytest.raises(ValueError, match="call calibrate"):
        model.predict(NEW, abstain=None)
    assert model.calibrate(VALIDATION).abstains(NEW).mean() == pytest.approx(
        1 - model.keep, abs=0.05
    )


def test_logits_serve_the_rest_of_the_library():
    model = fitted(measure="bregman_information")
    scores = bg.bregman_information(model.member_logits(NEW))
    np.testing.assert_allclose(scores, model.uncertainty(NEW), rtol=1e-9)


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"keep": 90}, ValueError, "write 0.9"),
        ({"measure": "prediction"}, ValueError, "a measure among"),
        ({"max_error": 3}, ValueError, "expected max_error .* write 0.03"),
        ({"max_error": 0.2, "keep": 50}, ValueError, "write 0.9"),
        ({"max_error": 0.2, "method": "zzz"}, ValueError, "expected method"),
        ({"n_members": 1}, ValueError, "at least 2"),
        ({"smoothing": 1}, ValueError, "smoothing"),
        ({"validation_fraction": 0}, ValueError, "validation_fraction"),
        ({"estimator": LinearRegression()}, TypeError, "expected a classifier"),
        ({"estimator": [GaussianNB()] * 2}, TypeError, "from_fitted"),
        ({"estimator": SVC(kernel="precomputed")}, ValueError, "precomputed"),
    ],
)
def test_bad_parameters(params, error, message):
    with pytest.raises(error, match=message):
        AbstainingClassifier(**params).fit(X, y)


def test_what_is_no_fitted_ensemble():
    for ensemble, error, message in [
        (GradientBoostingClassifier(n_estimators=2).fit(X, y), TypeError, "interchangeable"),
        (RandomForestClassifier(), NotFittedError, "not fitted"),
        ([GaussianNB().fit(X, y)], ValueError, "at least 2"),
        ([GaussianNB().fit(X, y), GaussianNB().fit(X, CODES[:400])], ValueError, "same labels"),
    ]:
        with pytest.raises(error, match=message):
            AbstainingClassifier.from_fitted(ensemble).fit(VALIDATION)
