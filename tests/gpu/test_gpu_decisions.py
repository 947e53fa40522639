"""Error bounds, groups and `evaluate` give the CPU's answers on device arrays."""

import numpy as np
from devices import to_device

import bregma as bg

RNG = np.random.default_rng(0)
BASE = 4 * RNG.normal(size=(1000, 3))
LOGITS = BASE + RNG.normal(size=(3, 1000, 3))
LABELS, MASK = (BASE + RNG.normal(size=BASE.shape)).argmax(-1), RNG.random(1000) < 0.9


def decisions(logits, labels, mask):
    result = bg.uncertainty(logits, mask=mask)
    wrong = result.prediction != labels
    thresholds = [
        bg.Threshold.fit(result),
        bg.Threshold.for_risk(result, wrong, 0.05, measure="confidence"),
        bg.Threshold.for_risk(result, wrong, 0.1, measure="entropy", by="prediction"),
    ]
    return [threshold.flag(result) for threshold in thresholds]


def test_thresholds(cupy):
    found = decisions(*to_device(cupy, [LOGITS, LABELS, MASK]))
    for flags, expected in zip(found, decisions(LOGITS, LABELS, MASK), strict=True):
        assert expected.any()
        np.testing.assert_array_equal(flags.get(), expected)


def test_evaluate(cupy):
    [logits] = to_device(cupy, [LOGITS])
    on_card, on_host = (bg.evaluate(z, LABELS, mask=MASK) for z in (logits, LOGITS))
    assert str(on_card) == str(on_host)
