"""`AbstainingClassifier`: its choice of measure, its promises, groups, routing and the scorer."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytest.importorskip("sklearn")

from sklearn import config_context
from sklearn.datasets import make_blobs
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bregma import plot
from bregma._frontends.sklearn import calibration
from bregma.sklearn import AbstainingClassifier, AbstentionScorer
from test_sklearn import Recorder

POINTS, CODES = make_blobs(16_000, n_features=3, centers=2 * np.eye(3), random_state=0)
LABELS = np.array(["ant", "bee", "cat"])[CODES]
X, y, NEW, TRUTH = POINTS[:6000], LABELS[:6000], POINTS[6000:], LABELS[6000:]


def classifier(estimator=None, **params):
    return AbstainingClassifier(estimator or GaussianNB(), n_members=3, random_state=0, **params)


class Given(GaussianNB):
    """A trained member whose probability of class 1 is one column of X."""

    def __init__(self, column=0):
        self.column, self.classes_ = column, np.array([0, 1])

    def predict_proba(self, X):
        return np.c_[1 - X[:, self.column], X[:, self.column]]


def test_auto_leaves_confidence_only_for_a_clearly_better_measure(rng):
    assert classifier().fit(X, y).measure_ == "confidence"
    mean, gap = rng.uniform(0.6, 0.8, 2000), rng.uniform(0, 0.2, 2000)
    rows, labels = np.c_[mean - gap, mean + gap], (gap < 0.18).astype(int)
    model = AbstainingClassifier.from_fitted([Given(0), Given(1)])
    assert model.fit(rows).measure_ == "confidence"
    assert np.mean(model.fit(rows, labels).abstains(rows) == (labels == 0)) > 0.9


def test_a_promise_does_not_rest_on_the_rows_that_chose(monkeypatch):
    seen = {}

    def choose(scores, wrong, keep):
        seen["choice"] = scores["entropy"]
        return "entropy"

    def certify(result, *arguments, certify=calibration.Threshold.for_risk, **options):
        seen["promise"] = result.entropy[result.mask]
        return certify(result, *arguments, **options)

    monkeypatch.setattr(calibration, "best_measure", choose)
    monkeypatch.setattr(calibration.Threshold, "for_risk", certify)
    classifier(max_error=0.05).fit(X, y)
    assert (len(seen["choice"]), len(seen["promise"])) == (400, 1200)
    assert not np.isin(seen["choice"], seen["promise"]).any()


@pytest.mark.parametrize("per_class", [False, True])
def test_max_error(per_class):
    answers = classifier(max_error=0.09, per_class=per_class).fit(X, y).predict(NEW, abstain=None)
    for answered in [answers == name for name in set(y)] if per_class else [answers.astype(bool)]:
        assert 0.005 < np.mean(answers[answered] != TRUTH[answered]) <= 0.09


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_classes_of_one_row_count_against_max_error():
    codes = np.arange(2000) % 2
    rows, labels = X[:2000] + 20 * codes[:, None], np.r_[2:122, codes[120:]]
    model = classifier(KNeighborsClassifier(15), max_error=0.03)
    with pytest.raises(ValueError, match="nothing can be certified"):
        model.fit(rows, labels)  # 6% are sure mistakes, and no score tells which
    assert model.set_params(max_error=0.2).fit(rows, labels).classes_.tolist() == [*range(122)]


def test_seldom_predicted_classes_share_a_threshold():
    model = classifier(measure="entropy", per_class=True).fit(X, y)
    predicted = model.predict(NEW)
    rows = np.r_[NEW[predicted == "ant"][:200], NEW[predicted == "bee"][:9]]
    own, shared = (np.quantile(part, 0.9) for part in np.split(model.uncertainty(rows), [200]))
    with pytest.warns(UserWarning, match="2 class.*'bee'.*share one threshold"):
        assert model.calibrate(rows).threshold_.value == {"ant": own, "bee": shared, "cat": shared}
    with pytest.warns(UserWarning, match="2 class.*'bee'.*never answered"):
        model.set_params(method="conformal").calibrate(rows[:200])
    assert model.abstains(NEW[predicted != "ant"]).all()


def test_a_model_with_a_threshold_for_each_class_can_be_mapped():
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    model = classifier(per_class=True).fit(X[:600, :2], y[:600])
    plot.uncertainty_map(model, X[:600, :2], resolution=5, ax=ax)
    assert ax.images[0].get_array().shape == (5, 5)
    assert len(ax.collections) == 1  # the points, and no line


def test_missing_values_can_mark_abstentions():
    model, missing = classifier().fit(X, y), pytest.importorskip("pandas").NA
    abstains = model.abstains(X)
    assert_array_equal([each is missing for each in model.predict(X, abstain=missing)], abstains)
    with config_context(enable_metadata_routing=True):
        answers = make_pipeline(make_pipeline(model)).predict(X, abstain=None)
    assert_array_equal([each is None for each in answers], abstains)


def test_max_error_needs_labels_and_rows():
    model = classifier().fit(X[:100], y[:100]).set_params(max_error=0.05)
    with pytest.raises(ValueError, match="pass y"):
        model.calibrate(NEW)
    with pytest.raises(ValueError, match="labels like the members' 'ant'"):
        model.calibrate(NEW, CODES[6000:])
    with pytest.raises(ValueError, match=r"20 held-out rows.*validation_fraction"):
        model.fit(X[:100], y[:100])
    assert model.calibrate(NEW, TRUTH).threshold_.risk == 0.05


def test_each_row_is_in_some_member_and_twice_in_none():
    model = AbstainingClassifier(Recorder(), n_members=2).fit(X[:500], y[:500])
    seen = [member.seen_[:, 0] for member in model.estimators_]
    assert all(len(set(each)) == len(each) < 260 for each in seen)
    assert len(set(np.concatenate(seen))) == 400


def test_a_bad_row_is_refused_whoever_draws_it():
    for row in range(12):
        holed = np.where(np.arange(12)[:, None] == row, np.nan, X[:12])
        with pytest.raises(ValueError, match="NaN"):
            classifier().set_params(n_members=2).fit(holed, np.arange(12) % 2)


def test_groups_are_held_out_whole_and_count_once():
    groups = np.arange(3000) // 10
    rows = np.c_[X[groups], groups]  # the rows of a group are all alike
    options = {"method": "conformal", "guarantee": 0.9, "measure": "entropy"}
    model = classifier(Recorder(), **options).fit(rows, y[groups], groups=groups.astype(str))
    trained = np.concatenate([member.seen_[:, -1] for member in model.estimators_])
    scores = np.sort(model.uncertainty(rows[~np.isin(groups, trained)][::10]))
    assert len(scores) == 60
    assert model.threshold_.value == pytest.approx(
        scores[57]
    )  # Binomial(60, 0.9) is below 58 in 95%
    with pytest.raises(ValueError, match="6 held-out groups"):
        model.fit(rows, y[groups], groups=groups // 10)


@pytest.mark.parametrize("routing", [False, True])
def test_a_member_that_splits_by_group_gets_the_groups(routing):
    search = GridSearchCV(GaussianNB(), {"var_smoothing": [1e-9]}, cv=GroupKFold(2))
    with config_context(enable_metadata_routing=routing):
        model = classifier(search).fit(X[:300], y[:300], groups=np.arange(300) % 20)
    assert model.score(NEW, TRUTH) > 0.8


def test_metadata_is_routed_to_the_members():
    rows, labels, weights = X[:300], y[:300], np.abs(X[:300, 0])
    with config_context(enable_metadata_routing=True):
        inner = Recorder().set_fit_request(sample_weight=True)
        scaler = StandardScaler(with_mean=False, with_std=False).set_fit_request(
            sample_weight=False
        )
        pipeline, grid = (
            make_pipeline(scaler, classifier(inner)),
            {"abstainingclassifier__keep": [0.9]},
        )
        search = GridSearchCV(pipeline, grid, scoring=AbstentionScorer(0.3), cv=GroupKFold(2))
        search.fit(rows, labels, sample_weight=weights, groups=np.arange(300) % 30)
        plain = AbstainingClassifier(random_state=0)
        weighted = plain.fit(rows, labels, sample_weight=1 + 9 * (labels == "ant")).predict(NEW)
        with pytest.raises(ValueError, match="set_fit_request"):
            classifier().fit(rows, labels, sample_weight=weights)
    for member in search.best_estimator_[-1].estimators_:
        assert_array_equal(member.weights_, np.abs(member.seen_[:, 0]))
    assert np.mean(weighted == "ant") > 0.4
    assert 0.7 < search.best_score_ < 1


def test_a_search_passes_groups_on_with_routing():
    rows, labels, groups = X[:600], y[:600], np.arange(600) // 3
    search = GridSearchCV(classifier(), {"keep": [0.9]}, cv=GroupKFold(2))
    with config_context(enable_metadata_routing=True):
        best = search.fit(rows, labels, groups=groups).best_estimator_
    assert best.threshold_ == classifier().fit(rows, labels, groups=groups).threshold_


@pytest.mark.parametrize("voting", ["soft", "hard"])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_voting_classifier_keeps_its_predictions(voting, frozen):
    labels = CODES - (voting == "soft" or not frozen)  # its own hard vote needs frozen ones from 0
    members = [GaussianNB(), LogisticRegression(C=0.01), GaussianNB(priors=[0.9, 0.05, 0.05])]
    if frozen:
        members = [FrozenEstimator(member.fit(X[:99], labels[:99])) for member in members]
    ensemble = VotingClassifier(list(zip("abc", members, strict=True)), voting=voting)
    model = AbstainingClassifier.from_fitted(ensemble.fit(X[:99], labels[:99]), keep=1).fit(X[99:])
    assert_array_equal(model.predict(NEW[:2000]), ensemble.predict(NEW[:2000]))


def test_members_that_never_differ_are_refused():
    twins = AbstainingClassifier.from_fitted([GaussianNB().fit(NEW, TRUTH)] * 2)
    for model in (classifier(bootstrap=False), twins):
        with pytest.raises(ValueError, match=r'never differ.*measure="confidence"'):
            model.fit(X, y)
        abstains = model.set_params(measure="confidence").fit(X, y).abstains(NEW)
        assert abstains.mean() == pytest.approx(0.1, abs=0.03)
        with pytest.raises(ValueError, match="never differ"):
            model.set_params(measure="bregman_information").calibrate(NEW)


def test_the_scorer_sees_abstentions():
    model = classifier().fit(X, y)
    abstains, right = model.abstains(NEW), model.predict(NEW) == TRUTH
    expected = np.mean(right & ~abstains) + 0.7 * abstains.mean()
    assert AbstentionScorer(0.3)(model, NEW, TRUTH) == pytest.approx(expected)
    with config_context(enable_metadata_routing=True):
        assert AbstentionScorer(0.3)(make_pipeline(model), NEW, TRUTH) == pytest.approx(expected)
    for cost, keep in [(0.01, 0.5), (0.99, 0.99)]:
        search = GridSearchCV(model, {"keep": [0.5, 0.99]}, scoring=AbstentionScorer(cost), cv=2)
        assert search.fit(X[:1000], y[:1000]).best_params_ == {"keep": keep}
    assert search.score(NEW, TRUTH) == AbstentionScorer(cost)(search, NEW, TRUTH)
    with pytest.raises(ValueError, match="labels like the members'"):
        AbstentionScorer(0.3)(model, NEW, CODES[6000:])
    with pytest.raises(ValueError, match="cost from 0 to 1"):
        AbstentionScorer(30)
