import json
import math
import pickle
import random
import warnings
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import bregma as bg

INF, NAN = math.inf, math.nan
VERSION_1 = Path(__file__).parent / "data" / "threshold-v1.json"


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", ">f4", "i8", "u1"])
@pytest.mark.parametrize("size", [1, 2, 7, 1000, 300_001])
def test_quantile_has_numpys_bits_in_float64(dtype, size):
    rng = np.random.default_rng(size)
    scores = (rng.random(size) * 200).astype(dtype)
    q = np.concatenate([[1, 0, 0.5], rng.random(9)]).reshape(3, 4)
    result = bg.quantile(scores, q)
    assert result.dtype == np.float64
    np.testing.assert_array_equal(result, np.quantile(scores.astype(np.float64), q))


def test_quantile_takes_any_view_and_changes_nothing():
    scores = np.random.default_rng(0).standard_normal((40, 30, 6))
    before = scores.copy()
    for view in (scores, scores.T, scores[::-2, :, 1], np.broadcast_to(scores[0], (3, 30, 6))):
        assert bg.quantile(view, 0.3) == np.quantile(view, 0.3)
    np.testing.assert_array_equal(scores, before)
    assert type(bg.quantile(3, 0.3)) is np.float64
    assert bg.quantile(scores, []).shape == (0,)


@pytest.mark.parametrize(
    ("scores", "q", "expected"),
    [
        ([0, 1, 2, 7, INF], 0.75, 7),
        ([0, 1, 2, 7, INF], 0.76, INF),
        ([-INF, 1, 2], 0.5, 1),
        ([-INF, 1, 2], 0.49, -INF),
        ([INF, INF], 0.3, INF),
        ([-INF, INF], 0.25, -INF),
        ([-INF, INF], 0.75, INF),
        ([*range(8), *[INF] * 93], 0.07, 7),
        ([*[-INF] * 29, *range(72)], 0.29, 0),
        ([-1.5e308, 1.5e308], 0.5, 0),
        ([-(2.0**1023), 2.0**1023], 0.75, 2.0**1022),
    ],
)
def test_quantile_at_the_extremes(scores, q, expected):
    assert bg.quantile(scores, q) == expected


def test_quantile_of_many_equal_scores():
    assert bg.quantile(np.broadcast_to(np.float32(0.1), 3_000_000), 0.9) == np.float32(0.1)


def test_nan_policies():
    scores = [3, NAN, 5, -NAN, INF, 1]
    with pytest.raises(ValueError, match=r'got 2 NaN.*nan_policy="omit"'):
        bg.quantile(scores, 0.1)
    assert bg.quantile(scores, [0.5, 1], nan_policy="omit").tolist() == [4, INF]
    assert np.isnan(bg.quantile(scores, [0, 1], nan_policy="propagate")).all()
    with pytest.raises(ValueError, match="at least one score"):
        bg.quantile([NAN], 0.5, nan_policy="omit")
    with pytest.raises(ValueError, match="nan_policy"):
        bg.quantile([1], 0.5, nan_policy="skip")


@pytest.mark.parametrize("q", [-0.1, 90, NAN, [0.5, 2]])
def test_quantile_refuses_other_than_shares(q):
    with pytest.raises(ValueError, match="q from 0 to 1"):
        bg.quantile([1, 2], q)


@pytest.mark.parametrize(("keep", "rest"), [(0.9, 0.1), (0.7, 0.3), (0.25, 0.75), (1, 0)])
def test_keep_is_the_share_kept_in_both_directions(keep, rest):
    scores = np.random.default_rng(1).standard_normal(1001)
    high, low = (bg.Threshold.fit(scores, keep, reject=end) for end in ("high", "low"))
    assert (high.value, low.value) == (np.quantile(scores, keep), np.quantile(scores, rest))
    assert high.flag(scores).sum() == low.flag(scores).sum() == round(1000 * rest)


def test_confidence_is_rejected_when_low():
    assert bg.Threshold.fit(range(11), measure="confidence").value == 1
    assert bg.Threshold.fit(range(11), measure="entropy").value == 9


@pytest.mark.filterwarnings("error")
def test_conformal_rank_is_free_of_rounding():
    for count in (9, 19, 29, 99, 100, 999):
        for share in {Fraction(k, d) for d in (6, 7, 20, 100) for k in range(1, d)}:
            rank = math.ceil((count + 1) * share)
            if rank <= count:
                scores = np.arange(1, count + 1)
                for keep in (float(share), 1 - float(1 - share)):
                    assert bg.Threshold.fit(scores, keep, method="conformal").value == rank
                low = bg.Threshold.fit(-scores, float(share), method="conformal", reject="low")
                assert low.value == -rank
    assert bg.Threshold.fit(range(1, 100), np.float32(0.55), method="conformal").value == 55


@pytest.mark.parametrize("count", [59, 500, 100_000])
@pytest.mark.parametrize(("keep", "guarantee"), [(0.9, 0.95), (0.95, 0.95), (0.5, 0.999)])
def test_guarantee_takes_the_least_rank_that_gives_it(count, keep, guarantee):
    fitted = bg.Threshold.fit(
        np.arange(1, count + 1), keep, method="conformal", guarantee=guarantee
    )
    assert fitted.value == stats.binom.ppf(guarantee, count, keep) + 1


def test_conformal_promises_hold_in_simulation():
    samples = np.random.default_rng(2).random((2000, 49))  # uniform: the value is the share kept
    options = {"method": "conformal", "reject": "high"}
    average = [bg.Threshold.fit(s, 0.8, **options).value for s in samples]
    sure = [bg.Threshold.fit(s, 0.8, **options, guarantee=0.9).value for s in samples]
    assert np.mean(average) == pytest.approx(0.8, abs=0.004)
    assert np.mean(np.array(sure) >= 0.8) >= 0.9


@pytest.mark.parametrize(
    ("keep", "guarantee", "needed"), [(0.9, None, 9), (0.99, None, 99), (0.95, 0.95, 59)]
)
def test_too_few_scores_names_the_number_needed(keep, guarantee, needed):
    options = {"method": "conformal", "guarantee": guarantee}
    with pytest.raises(ValueError, match=f"at least {needed} scores"):
        bg.Threshold.fit(range(needed - 1), keep, **options)
    assert bg.Threshold.fit(range(needed), keep, **options).value == needed - 1


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        ([3, NAN, 5], {}, "1 NaN"),
        ([], {}, "at least one score"),
        ([1, 2], {"keep": 90}, "write 0.9"),
        ([1, 2], {"keep": 0}, "above 0"),
        ([1, 2], {"keep": NAN}, "NaN"),
        ([1, 2], {"keep": "0.9"}, "a number for keep"),
        ([1, 2], {"keep": 1, "method": "conformal"}, "keep below 1"),
        ([1, 2], {"guarantee": 0.9}, 'method="conformal"'),
        ([1, 2], {"guarantee": 1, "method": "conformal"}, "guarantee below 1"),
        ([1, 2], {"method": "best"}, "method="),
        ([1, 2], {"reject": "above"}, "reject="),
        ([1, 2], {"members": 2.5}, "whole number of members"),
        ([1, 2], {"classes": 0}, "positive number of classes"),
        (["a", "b"], {}, "expected scores of"),
    ],
)
def test_fit_refuses_bad_input(scores, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bg.Threshold.fit(scores, **options)


@pytest.mark.parametrize(
    ("scores", "options", "kept"),
    [
        ([0] * 60 + [*range(1, 41)], {"keep": 0.1}, "60.0%"),
        ([1] * 27 + [*range(-73, 0)], {"keep": 0.1, "reject": "low"}, "27.0%"),
        ([*range(80)] + [INF] * 20, {}, "100.0%"),
        ([*range(9950)] + [INF] * 50, {"keep": 0.999}, "100.0%"),
        ([5] * 100, {"method": "conformal"}, "100.0%"),
    ],
)
def test_ties_and_infinities_warn(scores, options, kept):
    with pytest.warns(UserWarning, match=f"keeps {kept}"):
        bg.Threshold.fit(scores, **options)


@pytest.mark.parametrize("reject", ["high", "low"])
def test_distinct_or_mildly_tied_scores_do_not_warn(reject):
    with warnings.catch_warnings(action="error"):
        for count in range(1, 60):
            for keep in (0.01, 0.1, 0.29, 0.5, 0.7, 0.9, 0.99, 1):
                bg.Threshold.fit(range(count), keep, reject=reject)
        bg.Threshold.fit(np.arange(10_000) // 10, reject=reject)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_value_is_never_rounded_to_the_scores_type(dtype):
    one = np.ones(1, dtype)
    assert bg.Threshold(1 - 1e-12).flag(one).all()
    assert bg.Threshold(1 + 1e-12, reject="low").flag(one).all()
    assert not bg.Threshold(1).flag(one).any()
    assert bg.Threshold(1e300).flag(one * INF).all()


def test_flag_and_classify():
    scores = np.array([[1, 2], [3, NAN]])
    assert bg.Threshold(2).flag(scores).tolist() == [[False, False], [True, True]]
    assert bg.Threshold(2, reject="low").flag(scores).tolist() == [[True, False], [False, True]]
    assert bg.Threshold(INF).flag([INF, NAN]).tolist() == [False, True]
    assert bg.Threshold(2).flag(3.0) is np.True_
    classes = bg.Threshold(2).classify(scores, np.uint8([[255, 1], [2, 3]]))
    assert (classes.dtype, classes.tolist()) == (np.int64, [[255, 1], [-1, -1]])
    assert bg.Threshold(2).classify([], []).shape == (0,)
    with pytest.raises(ValueError, match="one for each instance"):
        bg.Threshold(2).classify(scores, [0, 1])
    with pytest.raises(TypeError, match="integer predictions"):
        bg.Threshold(2).classify(scores, scores)


@pytest.mark.parametrize("value", [0.1 + 0.2, INF, -INF, 5e-324, -0.0, np.float32(0.1)])
def test_files_round_trip_as_strict_json(tmp_path, value):
    threshold = bg.Threshold(value, measure='é "x"\n', members=np.int64(3))
    threshold.save(tmp_path / "t.json")
    json.loads((tmp_path / "t.json").read_bytes(), parse_constant=pytest.fail)
    loaded = bg.Threshold.load(tmp_path / "t.json")
    assert loaded == threshold == pickle.loads(pickle.dumps(threshold))
    assert loaded.value.hex() == float(value).hex()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_version_1_file_opens(tmp_path, encoding):
    (tmp_path / "t.json").write_text(VERSION_1.read_text(), encoding, newline="\r\n")
    assert bg.Threshold.load(tmp_path / "t.json") == bg.Threshold(
        0.1 + 0.2, 0.9, "low", "conformal", 0.95, "confidence", 10, 1000
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 3', "newer bregma"),
        ("0.30000000000000004", "NaN", "not JSON"),
        ("0.30000000000000004", '"nan"', "a number for value"),
        ("0.30000000000000004", "9" * 400, "too large"),
        ('"keep": 0.9', '"keep": 0.9, "keep": 0.5', "twice"),
        ('"keep": 0.9', '"keep": 0.9, "kept": 0.5', "unknown"),
        ('"reject": "low",', "", "missing"),
        ("bregma-threshold", "other", "format"),
        ("{", "[" * 100_000, "strict JSON"),
        ("{", " " * (16 << 20) + "{", "16 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_load_names_the_file_and_the_fault(tmp_path, old, new, message):
    (tmp_path / "t.json").write_text(VERSION_1.read_text().replace(old, new))
    with pytest.raises(ValueError, match=rf"t\.json.*{message}"):
        bg.Threshold.load(tmp_path / "t.json")


def mutated(rng):
    content = bytearray(VERSION_1.read_bytes())
    if rng.random() < 0.5:
        document = json.loads(content)
        odd = [None, True, -1, 0, 1, 0.5, 10**400, NAN, "", "inf", "low", "\ud800", [], [1], {}]
        document[rng.choice(list(document))] = rng.choice(odd)
        return json.dumps(document).encode()
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content))
        content[start : start + rng.randint(0, 3)] = rng.randbytes(rng.randint(0, 2))
    return content


def test_a_damaged_file_is_a_value_error_or_a_working_threshold(tmp_path):
    rng, path, loaded = random.Random(0), tmp_path / "t.json", 0
    for _ in range(3000):
        path.write_bytes(mutated(rng))
        try:
            threshold = bg.Threshold.load(path)
        except ValueError:
            continue
        loaded += 1
        assert threshold.flag([threshold.value, NAN]).tolist() == [False, True]
        threshold.save(path)
        assert bg.Threshold.load(path) == threshold
    assert 0 < loaded < 1500


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scores_that_look_like_confidences_need_a_direction(rng, dtype):
    result = bg.uncertainty(3 * rng.normal(size=(1000, 5)) + rng.normal(size=(4, 1000, 5)))
    confidence = result.confidence.astype(dtype)
    with pytest.raises(ValueError, match='reject="low"'):
        bg.Threshold.fit(confidence)
    least_sure, surest = (
        confidence < np.sort(confidence)[100],
        confidence > np.sort(confidence)[899],
    )
    for cure in ({"reject": "low"}, {"measure": "confidence"}):
        assert (bg.Threshold.fit(confidence, **cure).flag(confidence) == least_sure).all()
    assert (bg.Threshold.fit(confidence, reject="high").flag(confidence) == surest).all()
    assert bg.Threshold.fit(result.mutual_information).reject == "high"


@pytest.mark.parametrize(
    ("sure", "other", "refused"), [(5, 0.5, 1), (4, 0.5, 0), (5, 0, 0), (5, 1.1, 0)]
)
def test_the_edges_of_what_looks_like_confidences(sure, other, refused):
    scores = np.r_[np.linspace(0.91, 1, sure), other, np.linspace(0.2, 0.9, 99 - sure)]
    if refused:
        with pytest.raises(ValueError, match="look like confidences"):
            bg.Threshold.fit(scores)
    else:
        assert bg.Threshold.fit(scores).value == pytest.approx(np.quantile(scores, 0.9))


def test_a_group_is_the_same_in_any_type_of_float():
    scores, doses = np.arange(20.0), np.tile([0.1, 0.3], 10)
    threshold = bg.Threshold.fit(scores, keep=0.5, by=doses.astype(np.float32))
    assert threshold.flag(scores, by=doses).tolist() == [False] * 10 + [True] * 10
