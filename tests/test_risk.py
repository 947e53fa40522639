"""`Threshold.for_risk`: its guarantee in simulation, its power, and its refusals."""

import re

import numpy as np
import pytest
from scipy import stats

import bregma as bg
from bregma._measures.thresholds.risk import Certifier, curve

GRID = (np.arange(4000) + 0.5) / 4000  # stands for all uniform scores
for_risk = bg.Threshold.for_risk


def mistakes(rng, chance):
    return rng.random(chance.shape) < chance


def fractions(rng, chance):
    return rng.beta(0.3 * chance + 1e-9, 0.3 * (1 - chance))


def rising(s):
    return 0.4 * s


CASES = {
    "rising": (rising, np.positive, mistakes),
    "just too high throughout": (lambda s: np.full_like(s, 0.1001), np.positive, mistakes),
    "up and down": (lambda s: 0.1 + 0.09 * np.sin(25 * s), np.positive, mistakes),
    "ties": (lambda s: 0.335 * s, lambda s: np.floor(10 * s), mistakes),
    "one large tie": (rising, lambda s: np.maximum(s, 0.501), mistakes),
    "fractions": (rising, np.positive, fractions),
}


@pytest.mark.parametrize("case", CASES)
def test_the_bound_fails_no_more_often_than_allowed(case):
    (chance, score, draw), rng, failures = CASES[case], np.random.default_rng(0), 0
    for s in rng.random((250, 1000)):
        certifier = Certifier.of(0.1, 0.8, losses := draw(rng, chance(s)))
        if certifier.certified(*curve(score(s), losses, "high")):
            kept = ~for_risk(score(s), losses, 0.1, guarantee=0.8).flag(score(GRID))
            failures += chance(GRID)[kept].mean() > 0.1
    assert 0 < failures <= stats.binom.ppf(0.99, 250, 0.2)


@pytest.mark.filterwarnings("ignore:.*nothing can be certified")
def test_the_bound_holds_for_all_groups_at_once(rng):
    slopes, failures = np.array([0.25, 0.3, 0.4, 0.5, 0.6]), 0
    everything, each = np.meshgrid(GRID, np.arange(5))
    for _ in range(100):
        s, by = rng.random(10_000), rng.integers(5, size=10_000)
        threshold = for_risk(s, mistakes(rng, slopes[by] * s), 0.1, guarantee=0.8, by=by)
        kept = ~threshold.flag(everything, by=each)
        failures += ((slopes[:, None] * GRID * kept).sum(1) > 0.1 * kept.sum(1)).any()
    assert 0 < failures <= stats.binom.ppf(0.99, 100, 0.2)


@pytest.mark.parametrize(
    ("chance", "score"),
    [
        (lambda s: 0.2 * s**2, np.positive),
        (lambda s: 0.2 * s**2, lambda s: np.maximum(s, 0.5)),
        (lambda s: np.where(s < 0.2, 0.005, 0.4), np.positive),
    ],
    ids=["rising", "half tied", "the surest fifth"],
)
def test_it_keeps_most_of_what_the_best_threshold_would(chance, score):
    best = np.mean(chance(GRID).cumsum() / np.arange(1, 4001) <= 0.03)
    kept = []
    for rng in map(np.random.default_rng, range(200)):
        losses = mistakes(rng, chance(s := rng.random(3000)))
        kept.append(Certifier.of(0.03, 0.9, losses).certified(*curve(score(s), losses, "high")))
    assert np.median(kept) / 3000 >= 0.85 * best


def test_leaping_finds_what_testing_each_cut_off_does(rng):
    certifier, counts = Certifier(0.1, 0.1), np.arange(1, 3001)
    for _ in range(20):
        errors = mistakes(rng, 0.4 * counts / 3000).cumsum()
        fails = np.r_[stats.binom.cdf(errors, counts, 0.1) > 0.05, True]
        assert (
            certifier._first_failure(counts, errors, 200, 3000, 0.05) == 200 + fails[200:].argmax()
        )


@pytest.mark.parametrize("count", [40, 400, 10**4, 10**9])
def test_the_ranks_enclose_a_quantile(count):
    (lower, upper), levels = Certifier(0.1, 0.2)._starts(count)
    miss = (0.2 - levels.sum()) / (2 * len(levels))
    quantiles = stats.beta.isf(miss, lower, count + 1 - lower)
    assert (stats.binom.sf(upper - 1, count, quantiles)[upper < count] <= miss * 1.000001).all()
    assert (lower <= upper).all()
    assert upper[-1] == count


def test_order_direction_and_scale_change_nothing(rng):
    s = rng.integers(50, size=2000)
    losses, order = mistakes(rng, s / 200), rng.permutation(2000)
    flagged = (threshold := for_risk(s, losses, 0.08)).flag(s)
    assert threshold.keep == pytest.approx(1 - flagged.mean())
    assert 0.2 < threshold.keep < 0.8
    assert for_risk(s[order], losses[order].astype(float), 0.08) == threshold
    for other, options in [(np.exp(s), {}), (1 / np.float32(s + 1), {"measure": "confidence"})]:
        np.testing.assert_array_equal(for_risk(other, losses, 0.08, **options).flag(other), flagged)


@pytest.mark.parametrize("loss", [0.0, 0.02])
def test_the_error_names_a_number_that_would_do(loss):
    def attempt(count):
        return for_risk(np.arange(count), np.full(count, loss), 0.05)

    count = 10
    for _ in range(1 + bool(loss)):  # the first answer assumes that there is no loss
        with pytest.raises(ValueError, match="nothing can be certified") as caught:
            attempt(count)
        count = int(re.search(r"(?:least|about) (\d+) instances", str(caught.value))[1])
    assert attempt(count).keep > 0.9
    if not loss:
        assert 0.95**count < 0.05 < 0.95 ** (count - 1)


@pytest.mark.parametrize(("count", "sure"), [(1000, 60), (190, 170)])
def test_the_error_sees_a_small_sure_part(count, sure):
    def attempt(size):
        return for_risk(np.arange(size), np.arange(size) >= size * sure / count, 0.03)

    with pytest.raises(ValueError, match="it would take about") as caught:
        attempt(count)
    needed = int(re.search(r"about ([\d,]+)", str(caught.value))[1].replace(",", ""))
    assert needed < 5 * count
    assert attempt(needed).keep == pytest.approx(sure / count, abs=0.02)


def test_a_group_that_cannot_be_certified_is_flagged():
    by = np.repeat(["many", "few"], [500, 5])
    with pytest.warns(UserWarning, match="'few'.*there are 5"):
        threshold = for_risk(np.arange(505), np.zeros(505), 0.05, by=by)
    assert threshold.flag([0, 0], by=["many", "few"]).tolist() == [False, True]


def test_confidences_taken_the_wrong_way_round_are_named(rng):
    confidence = rng.random(3000)
    losses = mistakes(rng, 0.5 * (1 - confidence) ** 2)
    with pytest.raises(ValueError, match='reject="low"'):
        for_risk(confidence, losses, 0.05)
    assert for_risk(confidence, losses, 0.05, reject="low").keep > 0.3


@pytest.mark.parametrize(
    ("scores", "losses", "options", "message"),
    [
        ([1, 2], [0, 2], {}, "losses from 0 to 1"),
        ([1, 2], [0, np.nan], {}, "losses without NaN"),
        ([1, np.nan], [0, 0], {}, "scores without NaN"),
        ([1, 2], [0], {}, "one for each instance"),
        ([1, 2], None, {}, "a loss for each score"),
        ([], [], {}, "at least one"),
        ([1, 2], [0, 0], {"risk": 3}, "write 0.03"),
        ([1, 2], [0, 0], {"risk": 1}, "below 1"),
        ([1, 2], [0, 0], {"guarantee": 1}, "below 1"),
        (range(900), [1] * 900, {}, "would hardly help"),
        (np.zeros((200, 3)), np.zeros((200, 3)), {}, "independent instances.*per_example"),
    ],
)
def test_bad_input(scores, losses, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        for_risk(scores, losses, **{"risk": 0.05} | options)
