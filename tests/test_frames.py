"""Data frames are matched by position, so names that say otherwise are refused."""

import numpy as np
import pytest

import bregma as bg

pd = pytest.importorskip("pandas")
VALUES = 2 * np.random.default_rng(0).standard_normal((20, 3))
NAMES = ["cat", "dog", "bird"]


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def table(request):
    library = pytest.importorskip(request.param)
    make = library.table if request.param == "pyarrow" else library.DataFrame
    return lambda names, values=VALUES, **more: make(dict(zip(names, values.T, strict=True)) | more)


def accumulated(first, second):
    accumulator = bg.Accumulator()
    accumulator.add_member(first)
    accumulator.add_member(second)
    return accumulator.bregman_information()


PAIRS = {
    "kl": bg.kl_divergence,
    "js": bg.js_divergence,
    "compare": lambda p, q: bg.compare(p, q).kl,
    "ensemble": lambda p, q: bg.bregman_information([p, q]),
    "accumulator": accumulated,
}
every_pair = pytest.mark.parametrize("call", PAIRS.values(), ids=PAIRS)


@every_pair
@pytest.mark.parametrize(
    ("ours", "theirs"), [("{}", "{}"), ("{}", " {} "), ("a_{}", "b_{}"), ("{}", "p({})")]
)
def test_columns_in_another_order(table, call, ours, theirs):
    first, names = table(map(ours.format, NAMES)), [theirs.format(name.title()) for name in NAMES]
    backwards = table(names[::-1], VALUES[:, ::-1])
    with pytest.raises(ValueError, match="same columns in the same order"):
        call(first, backwards)
    assert not call(first, table(names)).any()
    np.testing.assert_allclose(
        call(np.asarray(first), np.asarray(backwards)), call(VALUES, VALUES[:, ::-1])
    )


@every_pair
def test_rows_in_another_order(call):
    frame = pd.DataFrame(VALUES, columns=NAMES)
    with pytest.raises(ValueError, match="same rows in the same order"):
        call(frame, frame[::-1])
    assert not call(frame, frame[::-1].sort_index()).any()


def test_labels_in_another_order():
    frame, labels = pd.DataFrame(VALUES), pd.Series(np.arange(20) % 3)
    with pytest.raises(ValueError, match="same rows"):
        bg.cross_entropy(frame, labels[::-1])
    np.testing.assert_array_equal(bg.cross_entropy(frame, labels), bg.cross_entropy(VALUES, labels))


@pytest.mark.parametrize("input", [None, "logits"])
@pytest.mark.parametrize(
    ("name", "column"),
    [("id", np.arange(20)), ("fold", np.arange(20.0) % 5), ("label", np.ones(20, int))],
)
def test_a_column_of_ids_or_labels(table, name, column, input):
    frame = table(NAMES, **{name: column})
    with pytest.raises(ValueError, match=f"the column '{name}'.*drop it"):
        bg.entropy(frame, input=input)
    np.testing.assert_array_equal(bg.entropy(table(NAMES), input=input), bg.entropy(VALUES))
    assert bg.entropy(np.asarray(frame), input=input).shape == (20,)


def test_whole_logits_a_reference_class_and_a_class_named_id_pass(table):
    for values in (VALUES.round(), VALUES - VALUES[:, :1]):
        np.testing.assert_array_equal(bg.entropy(table(NAMES, values)), bg.entropy(values))
    np.testing.assert_array_equal(bg.entropy(table(["en", "id", "fr"])), bg.entropy(VALUES))


@pytest.mark.parametrize(
    "call",
    [
        bg.metrics.aurc,
        bg.Threshold(1).classify,
        lambda scores, values: bg.metrics.retention(VALUES, scores, values, 0.5),
    ],
)
def test_scores_and_their_partners_in_another_order(call):
    scores, values = pd.Series(VALUES[:, 0]), pd.Series(np.arange(20) % 3)
    with pytest.raises(ValueError, match="same rows"):
        call(scores, values[::-1])
    np.testing.assert_array_equal(call(scores, values), call(scores.to_numpy(), values.to_numpy()))
