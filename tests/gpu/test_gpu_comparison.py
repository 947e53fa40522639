"""Comparisons and `TopK` give the CPU's answers on device arrays."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bregma as bg
from reference import ensemble

P, Q = ensemble((2, 6, 5, 40), ml_dtypes.bfloat16)
LABELS = P.argmax(-1) % 38
MASK = np.arange(5) < np.c_[[5, 4, 1, 5, 2, 3]]


def streamed(to, sides):
    result = bg.Comparison(classes=None if sides else 38)
    for rows in (np.s_[:2, :], np.s_[2:, :4]):
        p, q = (
            bg.TopK.from_logits(to(z[rows][..., :38]), 9, mask=MASK[rows])
            if name in sides
            else to(z[rows])
            for name, z in zip("pq", (P, Q), strict=True)
        )
        if sides == "q":  # as it would be served: on the host, and without a rest
            served = bg.TopK.from_logits(Q[rows][..., :38], 9)
            q = bg.TopK(served.ids, served.logprobs)
        result.add(p, q, to(LABELS[rows]), mask=MASK[rows], ids=to(np.arange(6)[rows[0]]))
    return result


@pytest.mark.parametrize("sides", ["", "p", "q", "pq"])
def test_the_same_report_as_on_the_cpu(cupy, sides):
    result, expected = streamed(cupy.asarray, sides), streamed(np.asarray, sides)
    assert isinstance(result.kl, cupy.ndarray)
    assert_allclose(result.kl.get(), expected.kl, rtol=2e-4)
    copy = pickle.loads(pickle.dumps(result))
    assert (copy.dropped_mass or {}) == pytest.approx(expected.dropped_mass or {}, rel=2e-4)
    assert (copy.covered_mass or 0) == pytest.approx(expected.covered_mass or 0, rel=2e-4)
    assert copy.intervals.keys() == expected.intervals.keys()
    assert_allclose([*copy.intervals.values()], [*expected.intervals.values()], rtol=1e-3)
