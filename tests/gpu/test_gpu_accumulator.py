"""The `Accumulator`'s mask and temperature, on device arrays."""

import numpy as np
import pytest
from scipy.special import logsumexp

import bregma as bg


@pytest.mark.parametrize("hold", [2, 16])
def test_a_mask_from_either_side(cupy, rng, hold):
    logits, mask = 3 * rng.standard_normal((5, 2, 3, 4)), np.array([[1, 0, 1], [0, 0, 1]], bool)
    accumulator = bg.Accumulator(hold=hold)
    for i, member in enumerate(logits):
        given = cupy.asarray(mask) if i % 2 else mask
        accumulator.add_member(cupy.asarray(member), mask=given, temperature=2)
    result = accumulator.uncertainty()
    expected = logsumexp(logits / 2, -1).mean(0) - logsumexp(logits.mean(0) / 2, -1)
    np.testing.assert_allclose(result.bregman_information.get(), np.where(mask, expected, np.nan))
    np.testing.assert_array_equal(result.mask.get(), mask)
