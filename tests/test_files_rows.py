"""No row of a table is lost or made up, and valid tables are read."""

import decimal
import gzip
import json
import re
import uuid

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bregma as bg
from saving import logits, refusal
from tables import (
    EXPECTED,
    IDS,
    LABELS,
    ROWS,
    Z,
    beside,
    classes,
    lines,
    members,
    scores,
    texts,
)

pa = pytest.importorskip("pyarrow")
pytestmark = pytest.mark.usefixtures("in_own_folder")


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


def test_a_table_without_rows_gives_no_scores():
    assert len(scores(members("parquet", *(classes(z[:0]) for z in Z)))) == 0


def test_a_first_row_of_0_and_1_among_other_integers():
    paths = texts(*["0,1\n0.25,0.75\n1,1e-09\n0.5,0.5\n"] * 2)
    assert "could be a header" in refusal("score", *paths, "--input", "probs")


def test_a_header_of_decimals_beside_an_id():
    rows = [lines(z.round(2)).splitlines() for z in Z]
    paths = texts(
        *("0.5,1.0,1.5,id\n" + "".join(f"{r},{i}\n" for i, r in enumerate(m)) for m in rows)
    )
    assert_array_equal(scores(paths), bg.bregman_information(Z.round(2)))
