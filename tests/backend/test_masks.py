"""Masked instances are not read, and count in nothing."""

import numpy as np
import pytest

from reference import LONG_ROW, ensemble, softmax

FUNCTIONS = {
    "bregman_information": lambda api, z, y, **k: api.bregman_information(z, **k),
    "kl_divergence": lambda api, z, y, **k: api.kl_divergence(z[0], z[1], **k),
    "js_divergence": lambda api, z, y, **k: api.js_divergence(z[0], z[1], beta=0.2, **k),
    "entropy": lambda api, z, y, **k: api.entropy(z[0], **k),
    "confidence": lambda api, z, y, **k: api.confidence(z[0], **k),
    "cross_entropy": lambda api, z, y, **k: api.cross_entropy(z[0], y, **k),
}


def padded(rng, classes, share, **regime):
    """Logits and labels, the same with rubbish in the padding, and the mask."""
    logits = ensemble((3, 3, 1 + 300 // classes, classes), **regime)
    labels = rng.integers(classes, size=logits.shape[1:-1])
    mask = rng.random(labels.shape) < share
    rubbish = rng.choice(np.float32([np.nan, np.inf, -7]), (*labels.shape, 1))
    return (
        logits,
        labels,
        np.where(mask[..., None], logits, rubbish),
        np.where(mask, labels, -5),
        mask,
    )


@pytest.mark.parametrize("share", [0, 0.5, 0.97])
@pytest.mark.parametrize("classes", [2, 40, 4 * LONG_ROW])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_0_where_masked_and_the_same_bits_elsewhere(
    api, rng, name, classes, share
):
    logits, labels, spoilt, bad_labels, mask = padded(rng, classes, share, spread=1e-3, drift=3)
    expected = np.where(mask, FUNCTIONS[name](api, logits, labels), 0)
    got = FUNCTIONS[name](api, spoilt, bad_labels, mask=mask)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("classes", [3, 4 * LONG_ROW])
def test_an_uncertainty_holds_nan_where_masked(api, rng, classes):
    logits, _, spoilt, _, mask = padded(rng, classes, 0.5)
    result = api.uncertainty(spoilt, mask=mask.astype(np.int64))
    for name, values in api.uncertainty(logits).to_dict().items():
        expected = np.where(mask, values, -1 if name == "prediction" else np.nan)
        np.testing.assert_array_equal(getattr(result, name), expected)
    np.testing.assert_array_equal(result.mask, mask)
    assert (result.members, result.classes) == (3, classes)


@pytest.mark.parametrize("how", ["mean", "sum", "max"])
def test_an_example_is_reduced_over_its_unmasked_instances(api, rng, how):
    logits, _, spoilt, _, mask = padded(rng, 30, 0.5)
    mask[1] = False
    result = api.uncertainty(spoilt, mask=mask).per_example(how)
    values = np.ma.array(api.uncertainty(logits).entropy, mask=~mask)
    np.testing.assert_allclose(result.entropy, getattr(values, how)(1).filled(np.nan), 1e-6)
    assert (result.mask.tolist(), result.reduced) == ([True, False, True], how)
    assert result.prediction is None


@pytest.mark.parametrize("score", ["log", "brier", "spherical"])
def test_a_decomposition_leaves_masked_instances_out(api, rng, score):
    logits, labels, spoilt, bad_labels, mask = padded(rng, 5, 0.5)
    labels[0, ::4] = bad_labels[0, ::4] = -100
    truth = softmax(logits[0])
    for ours, theirs in [
        ({"outcomes": bad_labels}, {"outcomes": labels[mask]}),
        ({"truth": np.where(mask[..., None], truth, -1)}, {"truth": truth[mask]}),
    ]:
        got = api.decompose(spoilt, score=score, mask=mask, **ours)
        expected = api.decompose(logits[:, mask], score=score, **theirs)
        for name, values in got.to_dict().items():
            np.testing.assert_array_equal(values[mask], getattr(expected, name))
            assert np.isnan(values[~mask]).all()
            assert getattr(got.mean(), name) == pytest.approx(getattr(expected.mean(), name))


def test_only_instances_that_count_are_checked(api):
    probs, mask = softmax(ensemble((2, 200, 4), margin=1)), np.arange(200) % 90 == 80
    values = np.where(mask[:, None], probs, ensemble((2, 200, 4)))
    api.bregman_information(values, mask=~mask)
    api.bregman_information(values, mask=mask, input="probs")
    with pytest.raises(ValueError, match="look like probabilities"):
        api.bregman_information(values, mask=mask)
    with pytest.raises(ValueError, match="instance 1 does not fit"):
        api.bregman_information(values, mask=np.arange(200) > 0, input="probs")
    with pytest.raises(ValueError, match="got 9 at instance 80"):
        api.cross_entropy(values[0], np.full(200, 9), mask=mask, input="probs")


def test_a_mask_covers_the_instances_after_broadcasting(api):
    p, q = ensemble((2, 4, 3))
    mask = np.tri(4, dtype=bool)
    got = api.kl_divergence(p[:, None], q, mask=mask)
    np.testing.assert_array_equal(got, api.kl_divergence(p[:, None], q) * mask)
    assert api.logsumexp(p, mask=mask[1]).tolist() == [*api.logsumexp(p)[:2], 0, 0]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.ones((4, 3), bool), "one entry per instance"),
        (np.array([0, 1, 2, 1]), "got 2"),
        (np.array([0, 0, -np.inf, 0]), "got -inf"),
    ],
)
def test_what_is_no_mask_is_refused(api, mask, message):
    with pytest.raises(ValueError, match=message):
        api.entropy(ensemble((4, 3)), mask=mask)
