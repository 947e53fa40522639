"""Thresholds by group, of results that know how they were made, and in files of version 2."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import bregma as bg

DATA = Path(__file__).parent / "data"
RNG = np.random.default_rng(0)
Z = 2 * RNG.normal(size=(120, 6, 3)) + RNG.normal(size=(4, 120, 6, 3))
MASK = np.arange(6) < RNG.integers(7, size=(120, 1))
SCORES, CODES = RNG.normal(size=600), RNG.integers(3, size=600)


def as_series(library):
    return lambda values: pytest.importorskip(library).Series(values.tolist())


@pytest.mark.parametrize("names", [[7, -1, 70_000], ["b", "a", "é"], [0.5, 2.0, 1.0]])
@pytest.mark.parametrize("given", [np.asarray, list, as_series("pandas"), as_series("polars")])
def test_each_group_has_its_own_quantile(tmp_path, names, given):
    by, scores = np.array(names)[CODES], SCORES * (1 + CODES)
    threshold = bg.Threshold.fit(scores, 0.8, by=given(by))
    expected = {name: np.quantile(scores[by == name], 0.8) for name in names}
    assert threshold.value == expected
    cuts = np.array(list(expected.values()))[CODES]
    assert_array_equal(threshold.flag(scores, by=given(by)), scores > cuts)
    threshold.save(tmp_path / "t.json")
    assert {bg.Threshold.load(tmp_path / "t.json")} == {threshold}


def test_a_group_that_was_not_fitted_is_flagged():
    threshold = bg.Threshold({1: 5.0, 3: 5.0})
    by = [0, 1, 2, 3, 4, np.nan]
    assert threshold.flag([-np.inf] * 6, by=by).tolist() == [1, 0, 1, 0, 1, 1]
    assert threshold.classify([0, 0, 9], [7, 8, 9], by=[1, 2, 3]).tolist() == [7, -1, -1]


def test_a_guarantee_is_shared_among_the_groups():
    ranks, by = np.tile(np.arange(1, 501), 4), np.repeat(range(4), 500)
    threshold = bg.Threshold.fit(ranks, method="conformal", guarantee=0.9, by=by)
    assert set(threshold.value.values()) == {stats.binom.ppf(0.9**0.25, 500, 0.9) + 1}


def test_conformal_counts_examples():
    scores = np.arange(1, 50).repeat(100).reshape(49, 100)  # each example is one score, repeated
    assert bg.Threshold.fit(scores, 0.8, method="conformal").value == 40
    with pytest.raises(ValueError, match=r"at least 900 scores .* examples of 100"):
        bg.Threshold.fit(scores[:8], method="conformal")
    with pytest.raises(ValueError, match=r"independent instances.*per_example"):
        bg.Threshold.fit(scores, method="conformal", guarantee=0.9)
    examples = bg.uncertainty(Z, mask=MASK).per_example()
    assert bg.Threshold.fit(examples, method="conformal", guarantee=0.9).reduced == "mean"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bg.Threshold.fit([1, 2], by=[0]), "one group for each"),
        (lambda: bg.Threshold.fit([1, 2], by=[0, np.nan]), "got NaN"),
        (lambda: bg.Threshold.fit([1, 2], by=["a", None]), "missing values"),
        (lambda: bg.Threshold.fit([1, 2], by="prediction"), "Uncertainty"),
        (lambda: bg.Threshold.fit([0.95, 0.5], by=[0, 1]), "look like confidences"),
        (lambda: bg.Threshold.fit([1, 2], by=["a", "b"], method="conformal"), "group 'a'.*least 9"),
        (lambda: bg.Threshold({0: 1}).flag([1]), "pass each instance's group"),
        (lambda: bg.Threshold({0: 1}).flag([1], by=["0"]), "same kind"),
        (lambda: bg.Threshold(1).flag([1], by=[0]), "without groups"),
        (
            lambda: bg.Threshold({1: 1}, measure="entropy").flag(
                bg.uncertainty(Z), by="prediction"
            ),
            "groups of your own",
        ),
        (
            lambda: bg.Threshold.fit(bg.uncertainty(Z).per_example("max"), measure="confidence"),
            "surest",
        ),
        (
            lambda: bg.Threshold.fit(bg.uncertainty(Z).per_example("sum"), measure="confidence"),
            "length",
        ),
        (lambda: bg.Threshold(1).flag(bg.uncertainty(Z)), "which measure"),
        (lambda: bg.Threshold.fit(bg.uncertainty(Z, "entropy")), "it has entropy"),
        (lambda: bg.Threshold.fit(bg.uncertainty(Z), members=9), "9 members"),
        (lambda: bg.Threshold.fit(bg.uncertainty(Z, mask=MASK & False)), "every instance"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("library", ["numpy", "torch", "dask.array"])
@pytest.mark.parametrize("measure", [None, "confidence"])
def test_a_result_brings_its_direction_and_mask(library, measure):
    module, padded = pytest.importorskip(library), np.where(MASK[..., None], Z, np.nan)
    result = bg.uncertainty(module.asarray(padded), mask=module.asarray(MASK))
    threshold = bg.Threshold.fit(result, 0.8, measure=measure)
    plain = bg.uncertainty(Z)
    scores = -plain.confidence if measure else plain.bregman_information
    expected = MASK & (scores > np.quantile(scores[MASK], 0.8))
    flagged = threshold.flag(result)
    assert type(flagged) is type(result.entropy)
    assert_array_equal(flagged, expected)
    answers = threshold.classify(result, result.prediction)
    assert_array_equal(answers, np.where(expected | ~MASK, -1, plain.prediction))


def test_a_result_brings_its_prediction():
    result = bg.uncertainty(Z, mask=MASK)
    threshold = bg.Threshold.fit(result, by="prediction")
    scores, by = result.bregman_information[MASK], result.prediction[MASK]
    assert threshold.value == bg.Threshold.fit(scores, by=by).value
    assert_array_equal(threshold.flag(result)[MASK], threshold.flag(scores, by=by))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: bg.uncertainty(Z[:3]), "4 members and the input has 3"),
        (lambda: bg.uncertainty(Z[..., :2], weights=[1, 1, 1, 7]), "3 classes"),
        (lambda: bg.uncertainty(Z), "weights 0.1,0.1,0.1,0.7 and the input has equal"),
        (lambda: bg.uncertainty(Z, weights=[7, 1, 1, 1]), "the weights 0.7"),
        (lambda: bg.uncertainty(Z, weights=[1, 1, 1, 7], temperature=2), "temperature of 1"),
        (lambda: bg.uncertainty(Z, weights=[1, 1, 1, 7]).per_example(), "mean of each example"),
    ],
)
def test_a_result_that_was_made_otherwise_is_refused(other, message):
    threshold = bg.Threshold.fit(bg.uncertainty(Z, weights=[1, 1, 1, 7]))
    assert threshold.flag(bg.uncertainty(Z, weights=np.float32([0.1, 0.1, 0.1, 0.7]))).sum() == 72
    with pytest.raises(ValueError, match=message):
        threshold.flag(other())


def test_weights_of_0_keep_their_places():
    whole = bg.uncertainty(Z, weights=[0, 1, 3, 0])
    threshold, streamed, last = bg.Threshold.fit(whole), bg.Accumulator(), bg.Accumulator()
    for member, weight in zip(Z, [0, 1, 3], strict=False):
        streamed.add_member(member, weight=weight)
    last.add_member(Z[3], weight=0)
    assert streamed.merge(last).uncertainty().weights == threshold.weights == (0, 0.25, 0.75, 0)
    without = bg.uncertainty(Z[1:3], weights=[1, 3])
    assert_array_equal(threshold.flag(without), threshold.flag(whole))
    with pytest.raises(ValueError, match=r"fitted on the weights 0,0\.25,0\.75,0 and"):
        threshold.flag(bg.uncertainty(Z, weights=[1, 0, 0, 3]))
    with pytest.raises(ValueError, match=r"fitted on the weights 0\.25,0\.75 and"):
        threshold.flag(bg.uncertainty(Z[1:3]))


def test_cut_offs_by_class_refuse_columns_in_another_order():
    pd = pytest.importorskip("pandas")
    tables = [pd.DataFrame(z, columns=["ok", "late", "fraud"]) for z in Z[:, :, 0]]
    known, turned = bg.uncertainty(tables), bg.uncertainty([t.iloc[:, ::-1] for t in tables])
    threshold = bg.Threshold.fit(known, by="prediction")
    renamed = bg.uncertainty([table.add_prefix("logit_") for table in tables])
    assert_array_equal(threshold.flag(renamed), threshold.flag(bg.uncertainty(Z[:, :, 0])))
    for apply in (threshold.flag, lambda result: threshold.classify(result, result.prediction)):
        with pytest.raises(ValueError, match="'fraud' where it was fitted on 'ok'"):
            apply(turned)
    assert bg.Threshold.fit(known).flag(turned).sum() == 12


def test_for_risk_names_the_first_cause():
    result = bg.uncertainty(Z[:, :, 0])
    with pytest.raises(ValueError, match="numbered alike"):
        bg.Threshold.for_risk(result, result.prediction != np.full(120, "cat"), 0.1)
    surest = bg.uncertainty(Z).per_example("max")
    with pytest.raises(ValueError, match="surest instance"):
        bg.Threshold.for_risk(surest, np.full(120, 0.5), 0.1, measure="confidence")


def test_a_version_1_file_flags_the_same_rows_whatever_the_weights():
    threshold = bg.Threshold.load(DATA / "threshold-v1.json")
    z = 4 * RNG.normal(size=(10, 50, 1000))
    result = bg.uncertainty(z, "confidence", weights=[9] + [1] * 9)
    assert_array_equal(flagged := threshold.flag(result), result.confidence < 0.1 + 0.2)
    assert 0 < flagged.sum() < 50


def test_a_version_2_file_opens(tmp_path):
    threshold = bg.Threshold.load(DATA / "threshold-v2.json")
    fields = json.loads((DATA / "threshold-v2.json").read_text())
    threshold.save(tmp_path / "t.json")
    assert json.loads((tmp_path / "t.json").read_text()) == fields
    assert (threshold.value, threshold.risk) == ({0: 0.1 + 0.2, 2: np.inf}, 0.03)
    result = bg.uncertainty(3 * Z[:2], weights=[3, 1], temperature=2)
    expected = np.choose(result.prediction, [result.entropy > 0.3, True, False])
    assert_array_equal(threshold.flag(result), expected)


@pytest.mark.parametrize("field", [field.name for field in dataclasses.fields(bg.Threshold)])
def test_a_damaged_field_is_a_value_error(tmp_path, field):
    fields = json.loads((DATA / "threshold-v2.json").read_text())
    for odd in [-1, True, [], [[0, 1], [0, 2]], [[0, 1], ["a", 2]], [[[0], 1]], [0.5], {"a": "b"}]:
        (tmp_path / "t.json").write_text(json.dumps(fields | {field: odd}))
        with pytest.raises(ValueError, match="as a threshold file"):
            bg.Threshold.load(tmp_path / "t.json")
