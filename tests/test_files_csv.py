"""CSV files as people save them give the clean file's result, or a message with the cause."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bregma as bg
from bregma._frontends.files.formats import lines
from saving import small_blocks

pytest.importorskip("pyarrow")

ROWS = "1.5,-2.25,0.5\n0.25,3.5,-inf\n-1.0,2e-3,4.75\n7.5,0.125,-0.5\n"
VALUES = np.array([row.split(",") for row in ROWS.split()], float)
CLEAN = "cat,dog,owl\n" + ROWS


def led_by(cells, rows=CLEAN):
    return "".join(f"{cell},{row}\n" for cell, row in zip(cells, rows.split(), strict=True))


@pytest.fixture(params=["one block", "many blocks"])
def entropy(request, tmp_path, monkeypatch):
    if request.param == "many blocks":
        small_blocks(monkeypatch, 30)

    def read(content, **options):
        path = tmp_path / "model.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        columns = bg.score_files(path, members=True, measures="expected_entropy", **options)
        return columns["expected_entropy"]

    return read


SAME = {
    "clean": CLEAN,
    "no header": ROWS,
    "no final newline": CLEAN.strip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and no header": "\ufeff" + ROWS,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "latin-1 header": CLEAN.replace("owl", "müle").encode("latin-1"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": ROWS.replace(",", " "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": "".join('"' + row.replace(",", '","') + '"\n' for row in CLEAN.split()),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "lines of spaces": CLEAN.replace("\n", "\n  \n"),
    "empty rows around": ",,\n" + CLEAN + ",,\n,,\n",
    "title": "Logits of run 7\n\n" + CLEAN,
    "title with commas": "Logits, run 7, Monday\n" + CLEAN,
    "padded title": "Logits of run 7,,\n,,\n" + CLEAN,
    "padded title and no header": "Logits of run 7,,\n" + ROWS,
    "title above numbered header": "Logits, run 7, Monday\n0,1,2\n" + ROWS,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "numpy header": "# " + CLEAN,
    "pandas header": "0,1,2\n" + ROWS,
    "pandas index": led_by(["", 0, 1, 2, 3]),
    "shuffled pandas index": led_by(["", 9, 4, 7, 1], "0,1,2\n" + ROWS),
    "pandas index saved twice": led_by([",Unnamed: 0", "0,0", "1,1", "2,2", "3,3"]),
    "float names": led_by(["", 0.0, 1.0, 2.0, 3.0], "0.0,1.0,2.0\n" + ROWS),
    "float index": led_by(["", 0.5, 1.5, 2.5, 3.5]),
    "named index": led_by(["sample_id", 5, 6, 8, 9], "0,1,2\n" + ROWS),
    "labels": led_by(["label", 2, 0, 0, 1]),
    "text": led_by(["file", "a.png", '"b, c"', '"two\nlines"', "d;e"]),
    "hashes": led_by(["hash", "12ab", "1234", "ff0e", "9c21"]),
    "text and no header": led_by("abcd", ROWS),
}


@pytest.mark.parametrize("name", SAME)
def test_same_result(entropy, name):
    assert_array_equal(entropy(SAME[name]), bg.entropy(VALUES))


CAUSES = {
    "UTF-16": CLEAN.encode("utf-16"),
    "line 3 is a blank row": CLEAN.replace("\n0.25", "\n,,\n0.25"),
    "got 2 on line 5": CLEAN[:-7],
    "got 1 on line 6": CLEAN + "exported on Monday\n",
    "3 cells on line 1, got 2": "1.5,2.5\n" + ROWS,
    "'dog' on line 3, got 'oops'": CLEAN.replace("3.5", "oops"),
    "'dog' on line 2, got '−2.25'": CLEAN.replace("-2.25", "−2.25"),
    "on line 1, got 'oops'": ROWS.replace("1.5", "oops"),
    "'cat' on line 6, got 'cat'": CLEAN + CLEAN,
    "got '5%'": led_by(["share", "5%", "6%", "7%", "8%"]),
    "got '3.5'": CLEAN.replace(",", ";").replace(".", ",").replace("3,5", "3.5"),
    "'c3' on line 2, got 'x'": led_by(["c3", *"xyzw"], "c0,c1,c2\n" + ROWS),
    "'fold' may be no class": led_by(["fold", 1, 1, 2, 2]),
    "'column_1' may be no class": led_by([0, 1, 2, 3], ROWS),
    "'column_1' may be no class, since it holds whole": led_by([9, 4, 7, 1], ROWS),
    "header=True or header=False": "3,5,8\n" + ROWS,
    "line 1 could be a header": "0,1\n1,0\n0.5,0.5\n",
    "the row 'Total'": led_by(["name", "a", "b", "c", "Total"]),
    "'cat' twice": CLEAN.replace("dog", "cat"),
    "rows of numbers": "cat,dog,owl\n",
}


@pytest.mark.parametrize("cause", CAUSES)
def test_named_cause(entropy, cause):
    with pytest.raises(ValueError, match=f"model.csv: .*{cause}"):
        entropy(CAUSES[cause])


def test_the_cures_work(entropy):
    expected = bg.entropy(VALUES)
    assert_array_equal(entropy("3,5,8\n" + ROWS, header=True), expected)
    assert_array_equal(entropy("3,5,8\n" + ROWS, header=False)[1:], expected)
    assert_array_equal(entropy(led_by(["fold", 1, 1, 2, 2]), key="cat,dog,owl"), expected)
    assert_array_equal(entropy(led_by([0, 1, 2, 3], ROWS), id_column="column_1"), expected)


@pytest.mark.parametrize("rows", ["2,0\n0,1.5\n1,1\n3,0.5\n", "2,0\n-1,3\n", "0,2\n1,1\n2,0\n"])
def test_typed_numbers_with_numbered_names(entropy, rows):
    values = np.array([row.split(",") for row in rows.split()], float)
    assert_array_equal(entropy("c0,c1\n" + rows), bg.entropy(values))


def test_typed_numbers_without_names(entropy):
    values = np.array([[2, 0], [0, 1.5], [1, 1], [-3.5, 0.5]])
    assert_array_equal(entropy("2,0\n0,1.5\n1,1\n-3.5,0.5\n"), bg.entropy(values))


def test_an_empty_cell_is_a_missing_value(entropy):
    found = entropy(CLEAN.replace("3.5", ""))
    assert_array_equal(np.isnan(found), [False, True, False, False])


def test_an_endless_line_is_refused(entropy, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE", 1 << 20)
    with pytest.raises(ValueError, match="more than 1 MB"):
        entropy("1.5," * (1 << 19))
