"""Members and labels agree on their ids and their classes, or are refused."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bregma as bg
from saving import logits, output_of, refusal, run, small_blocks, write_table
from tables import (
    DAYS,
    EXPECTED,
    FILES,
    FORMATS,
    IDS,
    LABELS,
    ROWS,
    SHUFFLED,
    STEPS,
    Z,
    beside,
    classes,
    lines,
    members,
    scores,
)

pa = pytest.importorskip("pyarrow")
pytestmark = pytest.mark.usefixtures("in_own_folder")


@pytest.mark.parametrize("ending", FORMATS)
class TestIds:
    @pytest.mark.parametrize(
        ("name", "ids"),
        [("id", IDS), ("ImageId", IDS.astype(str)), ("file", [f"{i}.png" for i in IDS])],
    )
    def test_a_shuffled_member(self, ending, name, ids):
        ids, first = np.array(ids), {name: ids} | classes(Z[0])
        paths = members(ending, first, {name: ids[SHUFFLED]} | classes(Z[1, SHUFFLED]))
        for options in ([], ["--key", "cat,dog,bird"]):
            message = refusal("score", *paths, *options)
            assert re.search("same instances in the same order.*at row 1:.*--by-position", message)
        expected = bg.bregman_information([Z[0], Z[1, SHUFFLED]])
        assert_array_equal(scores(paths, by_position=True), expected)

    def test_ids_that_only_count_do_not_vouch_for_the_order(self, ending):
        files = np.array([f"{i}.png" for i in IDS])
        tables = ({"id": range(ROWS), "file": f} | classes(Z[0]) for f in (files, files[SHUFFLED]))
        assert "'file' is" in refusal("score", *members(ending, *tables))

    @pytest.mark.parametrize(
        ("first", "second"),
        [
            ({"SK_ID_CURR": IDS}, {"SK_ID_CURR": IDS[SHUFFLED]}),
            ({"customer": IDS}, {"customer": IDS[SHUFFLED]}),
            ({"file": FILES[STEPS * 9 // 10]}, {"file": FILES[STEPS * 9 // 10][SHUFFLED]}),
            ({"file": FILES}, {"filename": FILES[SHUFFLED]}),
            (
                {"patient_id": STEPS // 75, "file": FILES},
                {"patient_id": STEPS // 75, "file": FILES[STEPS ^ 1]},
            ),
            ({"doc_id": STEPS * 0 + 7}, {"doc_id": STEPS * 0 + 9}),
            ({"day": DAYS.astype(str)}, {"day": (DAYS + 365).astype(str)}),
        ],
    )
    def test_other_ways_to_tell_rows_apart(self, ending, first, second):
        paths = members(ending, first | classes(Z[0]), second | classes(Z[1]))
        assert "same instances" in refusal("score", *paths, "--key", "cat,dog,bird")

    @pytest.mark.parametrize("ids", [IDS, STEPS])
    @pytest.mark.parametrize("name", ["pred_id", "predicted_class_id", "label"])
    def test_a_prediction_is_no_id(self, ending, name, ids):
        tables = ({"id": ids, name: z.argmax(1)} | classes(z) for z in Z)
        assert_array_equal(scores(members(ending, *tables)), EXPECTED)

    def test_two_parts_of_one_model(self, ending):
        paths = members(ending, {"id": IDS} | classes(Z[0]), {"id": IDS + 1} | classes(Z[1]))
        assert re.search("100'? in m0.* and '?101'? in m1", refusal("score", *paths))

    def test_what_tells_members_apart_is_no_id(self, ending):
        own = [
            {
                "run_id": [i] * ROWS,
                "model": [f"m{i}"] * ROWS,
                "top": np.array([*"abc"])[z.argmax(1)],
            }
            for i, z in enumerate(Z)
        ]
        paths = members(ending, own[0] | classes(Z[0]), own[1] | classes(Z[1]))
        assert_array_equal(scores(paths), EXPECTED)

    def test_ids_of_different_types_and_names(self, ending):
        first = write_table("m.parquet", {"id": IDS} | classes(Z[0]))
        second = write_table(f"n.{ending}", {"sample_id": IDS.astype(float)} | classes(Z[1]))
        assert_array_equal(scores([first, second]), EXPECTED)
        write_table(second, {"sample_id": IDS[::-1].astype(float)} | classes(Z[1]))
        assert "same instances" in refusal("score", first, second)

    def test_labels(self, ending):
        paths = beside(ending, {"id": IDS})
        write_table(labels := f"labels.{ending}", {"id": IDS, "label": LABELS, "fold": IDS % 5})
        report = json.loads(run("evaluate", *paths, "--labels", labels, "--json"))
        assert report["accuracy"] == (bg.uncertainty(Z).prediction == LABELS).mean()
        write_table(labels, {"id": IDS[SHUFFLED], "label": LABELS[SHUFFLED]})
        assert f"in {labels} at row 1" in output_of("evaluate", *paths, "--labels", labels)
        write_table(labels, {"Id": IDS[SHUFFLED], "label": LABELS[SHUFFLED]})
        assert "at row 1" in output_of("evaluate", *paths, "--labels", labels, "--id-column", "id")

    @pytest.mark.parametrize("name", ["label", "species"])
    @pytest.mark.parametrize("other", ["fold", "cv"])
    def test_labels_as_words_leave_no_other_column_to_take(self, ending, name, other):
        words = np.array(["cat", "dog", "bird"])[LABELS]
        write_table(labels := f"labels.{ending}", {"id": IDS, name: words, other: IDS % 3})
        assert "class numbers" in refusal("evaluate", *beside(ending, {}), "--labels", labels)


def test_ids_beside_arrays():
    np.savez("m0.npz", z=Z[0], ids=IDS)
    np.savez("m1.npz", z=Z[1], ids=IDS[SHUFFLED])
    assert "same instances" in refusal("score", "m0.npz", "m1.npz")


def test_text_ids_of_sequences_that_take_several_blocks(monkeypatch):
    small_blocks(monkeypatch, 200)
    np.savez("m0.npz", z=Z[0].reshape(5, 30, 3), path=FILES[:5])
    np.savez("m1.npz", z=Z[1].reshape(5, 30, 3), path=FILES[[0, 1, 2, 4, 3]])
    assert "at row 4" in refusal("score", "m0.npz", "m1.npz", "--members")


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_pandas_index_shows_a_shuffle(ending):
    frames = [pytest.importorskip("pandas").DataFrame(classes(z)) for z in Z]
    for i, frame in enumerate([*frames, frames[1].iloc[SHUFFLED]]):
        getattr(frame, f"to_{ending}")(f"{i}.{ending}")
    assert_array_equal(scores([f"0.{ending}", f"1.{ending}"]), EXPECTED)
    assert "'(index)' is" in refusal("score", f"0.{ending}", f"2.{ending}")


@pytest.mark.parametrize("ending", FORMATS)
class TestClassNames:
    @pytest.mark.parametrize("names", [("Bird", "Cat", "Dog"), ("p_bird", "p_cat", "p_dog")])
    def test_another_order_is_aligned(self, ending, names):
        paths = members(ending, classes(Z[0]), classes(Z[1][:, [2, 0, 1]], names))
        assert_array_equal(scores(paths), EXPECTED)

    @pytest.mark.parametrize("names", [("cat", "dog", "fish"), ("Vogel", "Katze", "Hund")])
    def test_other_classes_are_refused(self, ending, names):
        paths = members(ending, classes(Z[0]), classes(Z[1], names))
        assert "expected the same classes" in refusal("score", *paths)
        assert_array_equal(scores(paths, by_position=True), EXPECTED)

    def test_the_key_for_one_order_names_every_class(self, ending):
        np.save("y", LABELS)
        table = classes(logits(ROWS, 12, dtype=float), "abcdefghijkl")
        paths = members(ending, table, dict(reversed(table.items())))
        assert refusal("decompose", *paths, "--labels", "y.npy").endswith(",".join(table))

    def test_labels_need_one_order(self, ending):
        np.save("y", LABELS)
        paths = members(ending, classes(Z[0]), dict(reversed(classes(Z[1]).items())))
        assert "--key cat,dog,bird" in refusal("decompose", *paths, "--labels", "y.npy")
        words = ["--labels", "y.npy", "--json"]
        expected = run("decompose", *paths, *words, "--key", "cat,dog,bird")
        paths = beside(ending, {}, ("p_cat", "p_dog", "p_bird"))
        assert run("decompose", *paths, *words, "--key", "p_*") == expected

    @pytest.mark.parametrize("name", ["logit_{0}", "{0}_{1}"])
    def test_numbered_classes_are_read_by_number(self, ending, name):
        z = logits(2, ROWS, 12, dtype=float)
        tables = (
            dict(sorted((name.format(k, "zyxwvutsrqpo"[k]), m[:, k]) for k in range(12))) for m in z
        )
        found = bg.score_files(members(ending, *tables), measures="prediction")
        assert_array_equal(found["prediction"], bg.uncertainty(z).prediction)


def test_the_command_says_that_it_changed_ids():
    paths = beside("csv", {"id": [f"-0DLPzsiXX{i}" for i in range(ROWS)]})
    printed = output_of("score", *paths, "--id-column", "id", "-o", "out.csv")
    assert re.search("changed 150 of the ids.*Parquet", printed)
    assert "changed" not in output_of("score", *paths, "--id-column", "id", "-o", "out.parquet")


def test_text_that_is_no_utf8_is_compared_but_not_carried(tmp_path):
    for i, z in enumerate(Z):
        text = "name,a,b,c,label\n" + lines(z, "é{},").replace("\n", ",1\n")
        (tmp_path / f"{i}.csv").write_text(text, "latin-1")
    assert "150 instances" in run("decompose", "0.csv", "1.csv", "--labels", "0.csv")
    assert "save it in UTF-8" in refusal("score", "0.csv", "1.csv", "--id-column", "name")


def test_labels_that_keep_the_index_of_a_larger_table():
    pd = pytest.importorskip("pandas")
    for i, z in enumerate(Z):
        pd.DataFrame(classes(z)).to_csv(f"{i}.csv")
    pd.Series(LABELS, IDS[SHUFFLED], name="label").to_csv("y.csv")
    assert "150 instances" in run("decompose", "0.csv", "1.csv", "--labels", "y.csv")
    pd.Series(LABELS, SHUFFLED, name="label").to_csv("y.csv")
    assert "same instances" in refusal("decompose", "0.csv", "1.csv", "--labels", "y.csv")
