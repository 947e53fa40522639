import numpy as np
import pytest
from scipy import stats
from scipy.special import rel_entr, softmax

import bregma as bg

plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture
def ax():
    """Axes that must also render, which is when matplotlib finds fault with them."""
    axes = plt.Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_without_axes_a_figure_is_made():
    plt.switch_backend("Agg")
    first, second = bg.plot.scores([1, 2]), bg.plot.scores([1, 2])
    assert first.figure is not second.figure
    plt.close("all")


def test_every_score_but_nan_is_in_a_bin(ax):
    values = [0, 1e-9, 1e-3, 1, 2, np.inf, np.inf, np.nan]
    assert bg.plot.scores({r"$\oops$": values}, bg.Threshold(1.0), ax=ax) is ax
    assert ax.get_xscale() == "log"
    assert ax.patches[0].get_data().values.sum() == pytest.approx(7 / 8)
    assert labels(ax) == [r"$\oops$, 50.0% flagged", "threshold 1"]


@pytest.mark.parametrize(
    "values", [[0, 0], [3, 3], [np.inf], [-5, 1e-9, 1e9], [1 - 2e-16, 1], [1e300, 1e300]], ids=str
)
def test_scores_with_no_range_or_no_logarithm(ax, values):
    bg.plot.scores(values, bg.Threshold(np.inf), ax=ax)
    assert ax.get_xscale() == "linear"
    assert ax.patches[0].get_data().values.sum() == pytest.approx(1)


def test_retention_is_the_mean_of_what_is_kept(ax, rng):
    validation, scores, values = rng.random((3, 200))
    bg.plot.retention(validation, scores, values, [0.9, 0.5], reject="low", label="c", ax=ax)
    expected = [values[scores >= np.quantile(validation, 1 - k)].mean() for k in (0.5, 0.9)]
    np.testing.assert_allclose(ax.lines[0].get_data(), [[0.5, 0.9], expected])
    assert labels(ax) == ["c"]


@pytest.mark.parametrize("count", [100, 100_000])
def test_the_area_under_risk_coverage_is_the_aurc(ax, rng, count):
    scores = rng.random(count).clip(max=0.6)  # one wide tie
    losses = rng.random(count) < scores
    coverage, risk = bg.plot.risk_coverage(scores, losses, ax=ax).lines[0].get_data()
    assert len(coverage) <= 4001
    assert np.diff(coverage) @ risk[1:] == pytest.approx(bg.metrics.aurc(scores, losses), abs=1e-3)


def test_bars_stack_on_their_own_side_of_zero(ax):
    family = bg.families.Normal()
    members = family.natural(mean=np.array([[0.0], [0.1]]), variance=0.01)
    result = bg.decompose(members, truth=stats.norm(0, 0.1), score=family)
    bg.plot.decomposition(result.mean(), ax=ax)
    noise, bias, variance = ((bar.get_x(), bar.get_width()) for bar in ax.patches)
    assert noise == pytest.approx((0, stats.norm(0, 0.1).entropy()))
    assert bias == pytest.approx((0, 0.125))
    assert variance == pytest.approx((0.125, 0.125))


def test_outcomes_give_one_bar_for_noise_and_bias(ax):
    bg.plot.decomposition(bg.decompose([[0.2], [0.6]], [0], score="squared"), ax=ax)
    assert labels(ax) == ["noise + bias", "variance"]


def test_the_ensemble_curve_is_in_order(ax):
    curve = bg.ensemble_curve([[0.0], [3.0], [6.0]], [2.0], score="squared", sizes=[3, 1])
    np.testing.assert_allclose(
        bg.plot.ensemble_curve(curve, ax=ax).lines[0].get_data(), [[1, 3], [7, 1]]
    )


def test_each_pixel_shows_the_score_at_its_centre(ax):
    def score(points):
        return np.where(points[:, 1] > 30, np.inf, points @ [1, 100])

    bg.plot.uncertainty_map(score, [[0, 10], [4, 50]], ["a", "b"], margin=0, resolution=2, ax=ax)
    assert list(ax.images[0].get_extent()) == [0, 4, 10, 50]
    assert ax.images[0].get_array().tolist() == [[2001, 2003], [2003, 2003]]


@pytest.mark.filterwarnings("error:X .* feature names")
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_map_of_a_classifier_fitted_on_a_frame(ax, rng, library):
    pytest.importorskip("sklearn")
    points = rng.normal(size=(2, 100))
    X, y = pytest.importorskip(library).DataFrame({"u": points[0], "v": points[1]}), points[0] > 0
    model = bg.sklearn.AbstainingClassifier(random_state=0).fit(X, y)
    bg.plot.uncertainty_map(model, X, y, resolution=20, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("u", "v")
    assert ax.collections[0].levels.tolist() == [model.threshold_.value]


@pytest.mark.parametrize("input", ["logits", "probs"])
def test_the_outline_is_at_the_regions_radius(ax, rng, input):
    z = np.array([1, 0, 0.5]) + 0.2 * rng.normal(size=(8, 3))
    members = list(z) if input == "logits" else softmax(z, -1)
    bg.plot.confidence_region(members, 0.1, estimator="plugin", input=input, ax=ax)
    x, y = ax.patches[0].get_xy().T
    top = y / 0.75**0.5
    outline, centre = np.stack([1 - x - top / 2, x - top / 2, top], -1), softmax(z.mean(0))
    radius = rel_entr(centre, softmax(z, -1)).sum(-1).mean() / 0.1
    np.testing.assert_allclose(rel_entr(centre, outline).sum(-1), radius, rtol=1e-6)


def test_densities_are_drawn_over_their_bulk(ax):
    belief = bg.beliefs.Mixture([stats.norm(-3, 1), stats.norm(3, 1)])
    fits = {"wide": bg.approximate(belief, bg.families.Normal()), "thin": stats.norm(1, 1e-4)}
    bg.plot.approximation(belief, fits, ax=ax)
    assert labels(ax) == ["belief", "wide", "thin"]
    for line, exact in zip(ax.lines, [stats.norm(0, 10**0.5), fits["thin"]], strict=True):
        x, density = line.get_data()
        np.testing.assert_allclose(density, exact.pdf(x), rtol=1e-6)
        assert density.max() == pytest.approx(exact.pdf(exact.mean()), rel=1e-3)
        assert exact.cdf(x[-1]) - exact.cdf(x[0]) > 0.995


@pytest.mark.parametrize(
    "belief",
    [
        stats.cauchy(),
        stats.beta(0.5, 0.5),
        bg.beliefs.Grid([0, 1, 2], [0, 1, 0]),
        bg.beliefs.LogDensity(lambda x: -(x**4), (-np.inf, np.inf)),
    ],
)
def test_awkward_beliefs_get_a_useful_range(ax, belief):
    low, high = bg.plot.approximation(belief, ax=ax).get_xlim()
    assert 1 < high - low < 40
    assert 0.3 < ax.get_ylim()[1] < 10


@pytest.mark.parametrize("family", [bg.families.Poisson(), bg.families.Normal()], ids=repr)
def test_weighted_samples(ax, family):
    samples, weights = [0, 1, 1, 3], [1, 1, 1, 5]
    fit = bg.approximate(samples, family, weights=weights)
    heights, edges, _ = (
        bg.plot.approximation(samples, fit, weights=weights, ax=ax).patches[0].get_data()
    )
    masses = heights * np.diff(edges)
    np.testing.assert_allclose(masses[masses > 0], [1 / 8, 2 / 8, 5 / 8])


@pytest.mark.parametrize("belief", [stats.binom(2, 0.5), bg.beliefs.Discrete([0.25, 0.5, 0.25])])
def test_probabilities_are_bars(ax, belief):
    bg.plot.approximation(belief, [stats.poisson(1)], ax=ax)
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches[:4]], [0.25, 0.5, 0.25, 0])
    x, heights = ax.lines[0].get_data()
    np.testing.assert_allclose(heights, stats.poisson(1).pmf(x))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("scores", ([],), "at least one"),
        ("scores", ([1], 0.5), "Threshold"),
        ("scores", ([1], bg.Threshold({0: 0.5})), "one for each group"),
        ("decomposition", (3,), "bg.decompose"),
        ("ensemble_curve", (np.ones((2, 2, 2)),), "bg.ensemble_curve"),
        ("uncertainty_map", (np.sum, np.ones((4, 3))), r"\(instances, 2\)"),
        ("uncertainty_map", (np.sum, np.eye(2)), "one score for each"),
        ("confidence_region", (np.ones((5, 2, 3)),), "one instance"),
        ("approximation", (stats.norm([0, 1]),), "pick one"),
        ("approximation", (stats.poisson(1), stats.norm()), "all discrete"),
    ],
)
def test_what_cannot_be_drawn(ax, name, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(bg.plot, name)(*arguments, ax=ax)
