"""A column is left out only on evidence, and any other doubt is refused."""

import json
import re
import shlex

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bregma as bg
from saving import list_column, logits, refusal, run, write_table
from tables import (
    EXPECTED,
    FILES,
    FORMATS,
    IDS,
    LABELS,
    ROWS,
    Z,
    beside,
    classes,
    members,
    scores,
    texts,
)

pa = pytest.importorskip("pyarrow")
pytestmark = pytest.mark.usefixtures("in_own_folder")


@pytest.mark.parametrize("ending", FORMATS)
class TestTheRule:
    @pytest.mark.parametrize(
        "extra",
        [
            {"id": IDS, "label": LABELS, "note": ["x"] * ROWS},
            {"id": IDS.astype(float), "label": LABELS.astype(float)},
            {"PassengerId": IDS, "prediction": LABELS.astype(float)},
            {"tags": ["1|2|7", "3", "4"] * (ROWS // 3)},
        ],
    )
    def test_columns_are_left_out_on_evidence(self, ending, extra):
        paths = beside(ending, extra)
        assert_array_equal(scores(paths), EXPECTED)
        assert f"from: cat, dog, bird; other columns: {', '.join(extra)}" in run("score", *paths)

    @pytest.mark.parametrize(
        "extra",
        [
            {"timestamp": 1.7e9 + IDS / 3},
            {"when": 1.7e9 + IDS / 3},
            {"val_loss": IDS / 900},
            {"fold": IDS % 5},
            {"Survived": (IDS % 2).astype(float)},
            {"age": IDS / 11},
            {"target": IDS / 2000},
        ],
    )
    def test_any_other_doubt_is_refused_with_a_key_that_works(self, ending, extra):
        paths = beside(ending, extra)
        message = refusal("score", *paths)
        assert f"column {next(iter(extra))!r} may be no class" in message
        without, within = re.findall(r"--key (\S+)", message)
        assert_array_equal(scores(paths, key=without), EXPECTED)
        assert "× 4 classes" in run("score", *paths, "--key", within)

    @pytest.mark.parametrize(
        "names",
        [
            ("thumb", "index", "middle"),
            ("a", "level_1", "b"),
            ("en", "id", "y"),
            ("False", "True", "Maybe"),
        ],
    )
    def test_decimals_under_the_name_of_an_id_are_a_class(self, ending, names):
        assert_array_equal(scores(beside(ending, {}, names)), EXPECTED)

    def test_a_class_that_starts_empty_is_not_dropped(self, ending):
        holed = Z.copy()
        holed[:, :120, 1] = np.nan
        paths = members(ending, *map(classes, holed))
        key = None
        if ending in ("csv", "jsonl"):
            assert "'dog' may be no class, since it is empty" in refusal("score", *paths)
            key = "cat,dog,bird"
        assert_array_equal(scores(paths, key=key), bg.bregman_information(holed))

    @pytest.mark.parametrize("names", [("PassengerId", "Survived"), ("ImageId", "Label")])
    @pytest.mark.parametrize("options", [[], ["--binary"]])
    def test_ids_are_never_scored(self, ending, names, options):
        paths = members(ending, *[dict(zip(names, (IDS, LABELS), strict=True))] * 2)
        assert f"{names[0]!r} may be no class" in refusal("score", *paths, *options)

    def test_a_submission_of_probabilities(self, ending):
        p = 1 / (1 + np.exp(-Z[..., 0]))
        paths = members(ending, *({"ImageId": IDS, "Label": member} for member in p))
        expected = bg.bregman_information(p, binary=True, input="probs")
        assert_array_equal(scores(paths, binary=True, input="probs"), expected)

    def test_many_named_classes_get_a_short_key_and_keep_their_order(self, ending):
        z, names = logits(2, ROWS, 12, dtype=float), "zyxwvutsrqpo"
        paths = members(ending, *({"id": IDS, "loss": IDS / 9} | classes(m, names) for m in z))
        key = shlex.split(refusal("score", *paths).partition("--key ")[2])[0]
        assert key == "*,!loss"
        found = bg.score_files(paths, key=key, measures="prediction")["prediction"]
        assert_array_equal(found, bg.uncertainty(z).prediction)


@pytest.mark.parametrize("ending", ["parquet", "jsonl"])
class TestLists:
    @pytest.mark.parametrize(
        "extra", [{"attention_mask": np.ones((ROWS, 4), int)}, {"bbox": np.full((ROWS, 4), 0.5)}]
    )
    def test_a_list_beside_the_classes(self, ending, extra):
        paths = beside(ending, {name: list_column(array) for name, array in extra.items()})
        assert "--key cat,dog,bird" in refusal("score", *paths)
        assert_array_equal(scores(paths, key="cat,dog,bird"), EXPECTED)

    def test_a_struct_of_classes(self, ending):
        structs = [pa.StructArray.from_arrays(list(z.T), ["cat", "dog", "bird"]) for z in Z]
        assert_array_equal(
            scores(members(ending, *({"id": IDS, "z": s} for s in structs))), EXPECTED
        )


def spark_vectors(z, sparse=False):
    kind = pa.struct(
        {
            "type": pa.int8(),
            "size": pa.int32(),
            "indices": pa.list_(pa.int32()),
            "values": pa.list_(pa.float64()),
        }
    )
    head = {"type": 0, "size": 9, "indices": [0, 4, 5]} if sparse else {"type": 1}
    return pa.array([head | {"values": row} for row in z.tolist()], kind)


def test_spark_ml():
    labels = {"label": LABELS.astype(float), "prediction": LABELS.astype(float)}
    paths = members("parquet", *(labels | {"rawPrediction": spark_vectors(z)} for z in Z))
    assert_array_equal(scores(paths), EXPECTED)
    both = ({"features": spark_vectors(z, True), "rawPrediction": spark_vectors(z)} for z in Z)
    paths = members("parquet", *both)
    assert "--key rawPrediction" in refusal("score", *paths)
    assert_array_equal(scores(paths, key="rawPrediction"), EXPECTED)
    assert "sparse vectors" in refusal("score", *paths, "--key", "features")


def test_numbers_stored_as_text_are_not_left_out():
    paths = members("parquet", *(classes(z) | {"bird": z[:, 2].astype(str)} for z in Z))
    assert "expected numbers in column 'bird'" in refusal("score", *paths)


def test_a_json_field_that_comes_late():
    rows = [
        {"cat": a, "dog": b} | ({"bird": c} if i > 120 else {}) for i, (a, b, c) in enumerate(Z[0])
    ]
    paths = texts(*["".join(json.dumps(row) + "\n" for row in rows)] * 2, ending="jsonl")
    assert "'bird' may be a class" in refusal("score", *paths)


def test_whole_numbers_among_unnamed_columns():
    for i, z in enumerate(Z):
        np.savetxt(f"{i}.csv", np.c_[z, LABELS], delimiter=",")
    assert "'column_4' may be no class" in refusal("score", "0.csv", "1.csv")


@pytest.mark.parametrize("kind", ["bool", "category"])
def test_types_of_labels(kind):
    labels = LABELS % 2
    column = pa.array(labels == 1) if kind == "bool" else pa.array(labels).dictionary_encode()
    np.save("z", Z)
    np.save("y", labels)
    path = write_table("y.arrow", {"label": column})
    assert run("decompose", "z.npy", "--labels", path) == run(
        "decompose", "z.npy", "--labels", "y.npy"
    )


def test_text_that_starts_empty_may_be_a_class():
    late = pa.array([None] * 120 + ["0.5"] * 30)
    assert "'bird' may be no class" in refusal(
        "score", *members("parquet", *(classes(z) | {"bird": late} for z in Z))
    )


def test_odd_columns_of_text():
    document = {"text": ["word " * 40_000, *FILES[1:]]}
    assert_array_equal(scores(beside("csv", document)), EXPECTED)
    rows = [[{"answer": ["x", 3][i % 2], "z": row} for i, row in enumerate(z.tolist())] for z in Z]
    paths = texts(*("".join(json.dumps(row) + "\n" for row in m) for m in rows), ending="jsonl")
    assert_array_equal(scores(paths), EXPECTED)
    paths = members("csv", *({"id": IDS, "z": list_column(z)} for z in Z))
    assert "holds lists as text" in refusal("score", *paths)


def test_cut_offs_by_class_refuse_columns_in_another_order():
    run("calibrate", *beside("csv", {}), "--per-class", "-o", "t.json")
    expected = bg.score_files(beside("csv", {}), threshold="t.json")["flagged"]
    turned = members("csv", *(dict(reversed(classes(z).items())) for z in Z))
    assert "'bird' where it was fitted on 'cat'" in refusal("score", *turned, "--threshold=t.json")
    found = bg.score_files(turned, threshold="t.json", key="cat,dog,bird")["flagged"]
    assert_array_equal(found, expected)


def test_a_stray_column_beside_probabilities_is_named():
    probs = np.exp(Z) / np.exp(Z).sum(-1, keepdims=True)
    paths = members("csv", *(classes(p) | {"amount": 1.37 * IDS} for p in probs))
    assert "--key cat,dog,bird to leave" in refusal("score", *paths, "--input", "probs")
