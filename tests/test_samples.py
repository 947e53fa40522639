"""Which axes of an array hold the samples."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bregma as bg
from bregma.families import Categorical, MultivariateNormal, Normal

DRAWS = np.random.default_rng(0).normal(size=(4, 1000, 3))  # chains, draws, parameters
LABELS = (DRAWS > 0).astype(int)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda **axes: bg.approximate(DRAWS, Normal(), **axes).params["variance"], DRAWS.var),
        (lambda **axes: bg.point_estimate(DRAWS, "squared", **axes), DRAWS.mean),
        (
            lambda **axes: bg.approximate(DRAWS, MultivariateNormal(), **axes).params["mean"],
            DRAWS.mean,
        ),
        (
            lambda **axes: bg.approximate(LABELS, Categorical(), **axes).params["probs"][..., 1],
            LABELS.mean,
        ),
        (
            lambda **axes: bg.rank_approximations(DRAWS, [stats.norm()], **axes)[0][1],
            lambda axis: -stats.norm.logpdf(DRAWS).mean(),
        ),
    ],
)
def test_chains_are_refused_until_the_axes_are_named(call, expected):
    with pytest.raises(ValueError, match=r"only 4 samples.*sample_axes=\(0, 1\).*sample_axes=0"):
        call()
    for axes in [(0, 1), 0, (-2, 0)]:
        assert_allclose(call(sample_axes=axes), expected(axis=axes))


@pytest.mark.parametrize("shape", [(16, 1000, 3), (4, 1000), (4, 5, 3), (1000, 4, 3)])
def test_other_shapes_have_their_samples_first(shape):
    draws = np.random.default_rng(1).normal(size=shape)
    assert_allclose(bg.approximate(draws, Normal()).params["mean"], draws.mean(axis=0))


def test_an_ensemble_of_classifiers_needs_no_axes():
    probs = special.softmax(DRAWS, axis=-1)
    assert_allclose(bg.approximate(DRAWS, Categorical()).params["probs"], probs.mean(axis=0))
    pooled = bg.approximate(DRAWS, Categorical(), sample_axes=1).params["probs"]
    assert_allclose(pooled, probs.mean(axis=1))


def test_weights_have_the_shape_of_the_sample_axes():
    weights = np.random.default_rng(2).uniform(size=(4, 1000))
    expected = np.einsum("cd,cdp->p", weights, DRAWS) / weights.sum()
    for axes, given in [((0, 1), weights), ((0, 1), weights.ravel()), ((1, 0), weights.T)]:
        assert_allclose(
            bg.point_estimate(DRAWS, "squared", weights=given, sample_axes=axes), expected
        )
    with pytest.raises(ValueError, match="weights"):
        bg.point_estimate(DRAWS, "squared", weights=weights.T, sample_axes=(0, 1))


@pytest.mark.parametrize(
    ("belief", "axes"), [(DRAWS, ()), (DRAWS, 3), (DRAWS, (0, 0)), (stats.norm(), 0)]
)
def test_axes_that_make_no_sense_are_refused(belief, axes):
    with pytest.raises(ValueError, match="sample_axes"):
        bg.approximate(belief, Normal(), sample_axes=axes)
