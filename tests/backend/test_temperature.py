"""`temperature=` and `beta=` against mpmath."""

import numpy as np
import pytest

import reference
from bregma._backends.outputs import SCORES
from reference import LONG_ROW, SEVERAL_BLOCKS, assert_promised, ensemble, exact, softmax

# Rounding the quotient would cost the first two most of their digits.
REGIMES = {
    "close": {"spread": 1e-3, "offset": 300},
    "close but drifting": {"spread": 1e-4, "drift": 10},
    "confident": {"margin": 25, "offset": -1e4},
    "far apart": {"spread": 40},
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("classes", "temperature"), [(2, 0.7), (7, 0.3), (7, 30), (LONG_ROW, 1.7)])
@pytest.mark.parametrize("regime", REGIMES)
def test_every_output(api, regime, classes, temperature, dtype):
    z, named = ensemble((3, 1 + 8 // classes, classes), dtype, **REGIMES[regime]), {}
    labels, named["temperature"] = z[0].argmax(-1), temperature
    got = api.uncertainty(z, SCORES, **named).to_dict()
    got["jackknife"] = api.bregman_information(z, estimator="jackknife", **named)
    for score in ["log", "brier", "spherical"]:
        terms = api.decompose(z, labels, score=score, **named)
        got |= {f"{score}_{term}": getattr(terms, term) for term in ["error", "bias", "variance"]}
    instances = [reference.Instance(z[:, i], label=y, **named) for i, y in enumerate(labels)]
    for name, values in got.items():
        expected = np.array([getattr(instance, name)() for instance in instances], float)
        assert_promised(name, values, expected, dtype == np.float32)
    for name in ["kl_divergence", "js_divergence"]:
        assert_promised(name, getattr(api, name)(*z[:2], **named), exact(name, z[:2], **named))
    ulps = 16 * np.finfo(dtype).eps
    for how in ["arithmetic", "geometric"]:
        expected = exact(how, z, **named)
        np.testing.assert_allclose(api.pool(z, how, **named), expected, ulps, ulps * 100)
    expected = exact("logsumexp", z[:1], **named)
    np.testing.assert_allclose(api.logsumexp(z[0], **named), expected, ulps)


@pytest.mark.parametrize("temperature", [2**-30, 0.25, 4, 2**30])
@pytest.mark.parametrize("spread", [1e-3, 1, 40])
@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_long_rows_with_masks_agree_with_an_exact_quotient(api, spread, temperature, mask):
    z = ensemble((3, 2, SEVERAL_BLOCKS), spread=spread)
    z[:, 1, : SEVERAL_BLOCKS // 2] = mask
    hot, named = z * np.float32(temperature), {"temperature": temperature, "input": "logits"}
    expected = api.uncertainty(z.astype(float)).to_dict()
    for name, values in api.uncertainty(hot, SCORES, **named).to_dict().items():
        assert_promised(name, values, expected[name], True)
    for name in ["kl_divergence", "js_divergence"]:
        function = getattr(api, name)
        assert_promised(name, function(*hot[:2], **named), function(*z[:2].astype(float)))


def test_a_known_truth_is_not_divided(api):
    z = ensemble((3, 5, 4), float)
    got, expected = (
        api.decompose(each, truth=softmax(z[0]), temperature=t) for each, t in [(z * 3, 3), (z, 1)]
    )
    for name, values in got.to_dict().items():
        np.testing.assert_allclose(values, getattr(expected, name), 1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("beta", [1e-6, 0.1, 0.9])
@pytest.mark.parametrize("regime", REGIMES)
def test_beta_weighs_the_first_argument(api, regime, beta, dtype):
    z = ensemble((2, 4, 7), dtype, **REGIMES[regime])
    expected = exact("js_divergence", z, weights=[beta, 1 - beta], temperature=2)
    assert_promised("js_divergence", api.js_divergence(*z, beta=beta, temperature=2), expected)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        *(({"temperature": t}, ValueError, "a temperature from") for t in (0, -1, np.nan, np.inf)),
        ({"temperature": [1, 2]}, TypeError, "plain number"),
        ({"temperature": 2, "input": "probs"}, ValueError, "divides logits"),
        *(({"beta": beta}, ValueError, "strictly between") for beta in (0, 1, np.nan)),
    ],
)
def test_bad_settings_are_refused(api, options, error, message):
    with pytest.raises(error, match=message):
        api.js_divergence(*ensemble((2, 4, 3)), **options)
