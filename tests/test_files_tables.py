"""No column is guessed, no row is lost, and members and labels agree on their ids and classes."""

import decimal
import gzip
import json
import re
import shlex
import uuid

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bregma as bg
from saving import list_column, logits, output_of, refusal, run, small_blocks, write_table

pa = pytest.importorskip("pyarrow")

ROWS = 150
Z = logits(2, ROWS, 3, dtype=float)
EXPECTED = bg.bregman_information(Z)
LABELS = Z.sum(0).argmax(-1)
IDS = np.arange(ROWS) * 7 + 100
SHUFFLED = np.random.default_rng(0).permutation(ROWS)
STEPS = np.arange(ROWS)
FILES, DAYS = np.array([f"{i}.png" for i in IDS]), np.datetime64("2020-01-01") + STEPS
FORMATS = ["csv", "parquet", "arrow", "jsonl"]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def classes(z, names=("cat", "dog", "bird")):
    return dict(zip(names, z.T, strict=True))


def members(ending, *tables):
    return [write_table(f"m{i}.{ending}", table) for i, table in enumerate(tables)]


def beside(ending, extra, names=("cat", "dog", "bird")):
    return members(ending, *(extra | classes(z, names) for z in Z))


def scores(paths, **options):
    return bg.score_files(paths, **options)["bregman_information"]


def texts(*contents, ending="csv"):
    for i, content in enumerate(contents):
        with open(f"m{i}.{ending}", "w", encoding="utf-8") as file:
            file.write(content)
    return [f"m{i}.{ending}" for i in range(len(contents))]


def lines(z, lead="", separator=","):
    return "".join(
        lead.format(i) + separator.join(map(repr, row)) + "\n" for i, row in enumerate(z.tolist())
    )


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
        assert f"taken: cat, dog, bird; left out: {', '.join(extra)}" in run("score", *paths)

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


def test_json_with_masks_and_nan():
    z = Z.copy()
    z[:, 3, 0], z[0, 130, 1], z[1, 140, 2] = -np.inf, np.nan, -np.inf
    dumped = ["".join(json.dumps({"z": row}) + "\n" for row in m.tolist()) for m in z]
    assert_array_equal(scores(texts(*dumped, ending="jsonl")), bg.bregman_information(z))
    assert "no JSON (Expecting value) on line 151" in refusal(
        "score", *texts(*(d + "oops" for d in dumped), ending="jsonl")
    )


def test_json_that_starts_with_whole_numbers():
    z = np.concatenate([np.round(Z[:, :120]), Z[:, 120:]], axis=1)
    dumped = ["".join(json.dumps({"z": row}) + "\n" for row in m.tolist()) for m in z]
    paths = texts(*(re.sub(r"\.0\b", "", text) for text in dumped), ending="jsonl")
    assert_array_equal(scores(paths), bg.bregman_information(z))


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


class TestNoRowIsLost:
    def test_an_id_without_values(self):
        holed = Z.copy()
        holed[:, [0, 5, -1]] = np.nan
        paths = texts(*("id,cat,dog,bird\n" + lines(z, "r{},").replace("nan", "") for z in holed))
        assert_array_equal(scores(paths), bg.bregman_information(holed))

    def test_a_broken_first_row_is_no_header(self):
        paths = texts(*["id,z\nr,#DIV/0!\n" + lines(Z[0, :, :1], "r{},")] * 2)
        assert "on line 2, got '#DIV/0!'" in refusal("score", *paths, "--binary")

    @pytest.mark.parametrize("separator", ",\t ")
    def test_empty_last_rows(self, separator):
        clean, padded = (
            [f"cat,dog,bird\n{lines(z)}{end}".replace(",", separator) for z in Z]
            for end in ("", ",,\n,,\n")
        )
        assert "line 152 is a blank row" in refusal("score", *texts(*padded))
        assert_array_equal(scores(texts(clean[0], padded[1])), EXPECTED)  # the first one tells

    @pytest.mark.parametrize("blank", ["", '""'])
    @pytest.mark.parametrize("at", [0, 70, ROWS])
    def test_a_blank_line_in_one_column(self, blank, at):
        columns = [list(map(repr, z[:, 0].tolist())) for z in Z]
        paths = texts(*("\n".join(["z", *c[:at], blank, *c[at:]]) + "\n" for c in columns))
        assert f"line {at + 2} is a blank row" in refusal("score", *paths, "--binary")

    @pytest.mark.parametrize("closed", [True, False])
    @pytest.mark.parametrize("last", [True, False])
    def test_an_open_quote(self, closed, last):
        notes = ["a"] * ROWS
        notes[110], notes[120] = '"so', 'well"' if closed else "a"
        rows = [[note, *map(repr, row)] for note, row in zip(notes, Z[0].tolist(), strict=True)]
        rows = [row[::-1] if last else row for row in [["text", "cat", "dog", "bird"], *rows]]
        paths = texts(*["".join("\t".join(row) + "\n" for row in rows)] * 2, ending="tsv")
        assert re.search("line 112.*quote|quote.*line 112", refusal("score", *paths))

    @pytest.mark.parametrize("header", ["-1,0,1", "2,1,0", "0.0,1.0,2.0", "0.1,0.5,0.9"])
    def test_a_header_of_numbers(self, header):
        paths = texts(*(f"{header}\n{lines(z)}" for z in Z))
        assert "pass --header or --no-header" in refusal("score", *paths)
        assert_allclose(scores(paths, header=True), EXPECTED, rtol=1e-12)

    @pytest.mark.parametrize("at", [3, 120])
    @pytest.mark.parametrize(("header", "lead"), [("0,1,2\n", ""), (",0,1,2\n", "{},")])
    def test_a_repeated_header(self, at, header, lead):
        paths = texts(*(header + lines(z[:at], lead) + header + lines(z[at:], lead) for z in Z))
        assert f"line {at + 2} repeats the header" in refusal("score", *paths)

    def test_labels_under_the_header_0(self):
        np.save("z.npy", Z)
        [labels] = texts("\n".join(map(str, [0, *LABELS])))
        assert "if the first line is a header" in refusal("evaluate", "z.npy", "--labels", labels)

    def test_a_last_row_of_means_is_told_from_an_id(self):
        def ending_in(row):
            return texts(
                *("id,a,b,c\n" + lines(z[:-1], "r{},") + lines(row(z), "mean,") for z in Z)
            )

        assert_array_equal(scores(ending_in(lambda z: z[-1:])), EXPECTED)
        means = ending_in(lambda z: z[:-1].mean(0, keepdims=True).round(3))
        assert "ends with the row 'mean'" in refusal("score", *means)


class TestValidFiles:
    def test_a_name_in_capitals(self):
        for i, z in enumerate(Z):
            with gzip.open(f"{i}.CSV.GZ", "wt") as file:
                file.write(lines(z))
        assert_array_equal(scores(["0.CSV.GZ", "1.CSV.GZ"]), EXPECTED)

    def test_columns_of_fixed_width(self):
        for i, z in enumerate(Z):
            np.savetxt(f"{i}.txt", z, fmt="%12.8f")
        expected = bg.bregman_information([np.loadtxt(f"{i}.txt") for i in range(2)])
        assert_array_equal(scores(["0.txt", "1.txt"]), expected)

    @pytest.mark.parametrize("kind", ["uuid", "categorical", "binary"])
    def test_types_of_ids(self, kind):
        ids = [uuid.UUID(int=int(i) * 3**70) for i in IDS]
        column = {
            "uuid": pa.array([i.bytes for i in ids], pa.uuid()),
            "categorical": pa.array(map(str, ids)).dictionary_encode(),
            "binary": pa.array([i.bytes for i in ids]),
        }[kind]
        found = bg.score_files(beside("parquet", {"id": column}), id_column="id")
        assert list(map(uuid.UUID, found["id"])) == ids
        assert_array_equal(found["bregman_information"], EXPECTED)

    def test_decimal_columns(self):
        def table(z):
            return {n: [decimal.Decimal(f"{x:.6f}") for x in c] for n, c in classes(z).items()}

        expected = bg.bregman_information(Z.round(6))
        assert_allclose(scores(members("parquet", *map(table, Z))), expected, rtol=1e-9)

    def test_float16_with_a_null_beside_float32(self):
        z = Z.astype(np.float16).astype(np.float32)
        z[:, 3, 0] = np.nan
        tables = (classes(m) | {"cat": m[:, 0].astype(np.float16)} for m in z)
        assert_array_equal(scores(members("parquet", *tables)), bg.bregman_information(z))

    def test_a_long_cell_and_many_columns(self):
        [path] = texts(f"a,b\n1.5,0.{'3' * 16_000}\n2.5,{'1' * 16_000}x\n")
        assert "on line 3, got '1111" in refusal("score", path, "--measures", "entropy")
        z = logits(2, 3, 5000, dtype=float)
        z[0, 1, 7] = np.nan
        header = ",".join(["id", *(f"c{k}" for k in range(5000))]) + "\n"
        paths = texts(*(header + lines(m, '"r,{}",').replace("nan", "") for m in z))
        found = bg.score_files(paths, id_column="id")
        assert_array_equal(found["bregman_information"], bg.bregman_information(z))
        assert list(found["id"]) == ["r,0", "r,1", "r,2"]


def test_the_command_says_that_it_changed_ids():
    paths = beside("csv", {"id": [f"-0DLPzsiXX{i}" for i in range(ROWS)]})
    printed = output_of("score", *paths, "--id-column", "id", "-o", "out.csv")
    assert re.search("changed 150 of the ids.*Parquet", printed)
    assert "changed" not in output_of("score", *paths, "--id-column", "id", "-o", "out.parquet")


def test_a_table_without_rows_gives_no_scores():
    assert len(scores(members("parquet", *(classes(z[:0]) for z in Z)))) == 0


def test_text_that_is_no_utf8_is_compared_but_not_carried(tmp_path):
    for i, z in enumerate(Z):
        text = "name,a,b,c,label\n" + lines(z, "é{},").replace("\n", ",1\n")
        (tmp_path / f"{i}.csv").write_text(text, "latin-1")
    assert "150 instances" in run("decompose", "0.csv", "1.csv", "--labels", "0.csv")
    assert "save it in UTF-8" in refusal("score", "0.csv", "1.csv", "--id-column", "name")


def test_whole_numbers_among_unnamed_columns():
    for i, z in enumerate(Z):
        np.savetxt(f"{i}.csv", np.c_[z, LABELS], delimiter=",")
    assert "'column_4' may be no class" in refusal("score", "0.csv", "1.csv")


def test_a_first_row_of_0_and_1_among_other_integers():
    paths = texts(*["0,1\n0.25,0.75\n1,1e-09\n0.5,0.5\n"] * 2)
    assert "could be a header" in refusal("score", *paths, "--input", "probs")


def test_a_header_of_decimals_beside_an_id():
    rows = [lines(z.round(2)).splitlines() for z in Z]
    paths = texts(
        *("0.5,1.0,1.5,id\n" + "".join(f"{r},{i}\n" for i, r in enumerate(m)) for m in rows)
    )
    assert_array_equal(scores(paths), bg.bregman_information(Z.round(2)))


def test_labels_that_keep_the_index_of_a_larger_table():
    pd = pytest.importorskip("pandas")
    for i, z in enumerate(Z):
        pd.DataFrame(classes(z)).to_csv(f"{i}.csv")
    pd.Series(LABELS, IDS[SHUFFLED], name="label").to_csv("y.csv")
    assert "150 instances" in run("decompose", "0.csv", "1.csv", "--labels", "y.csv")
    pd.Series(LABELS, SHUFFLED, name="label").to_csv("y.csv")
    assert "same instances" in refusal("decompose", "0.csv", "1.csv", "--labels", "y.csv")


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
