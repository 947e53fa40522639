"""A folder of parts is one table or array, and numbered files are read in natural order."""

import json
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bregma as bg
from saving import ANY_SHAPE, ONE_MEMBER, logits, refusal, run, small_blocks, write_table

Z = logits(3, 120, 4, dtype=float)
EXPECTED = bg.bregman_information(Z)
LABELS = Z[0].argmax(-1)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_blocks(monkeypatch, 2000)


def scores(paths, **options):
    return bg.score_files(paths, **options)["bregman_information"]


def folder(name, form, parts):
    """As Spark writes one."""
    os.makedirs(name)
    for marker in ("_SUCCESS", ".part-0.crc", "README.md"):
        open(f"{name}/{marker}", "w").close()
    for i, part in enumerate(parts):
        ONE_MEMBER[form](f"{name}/part-{i}-{form}", np.ascontiguousarray(part))
    return name


@pytest.mark.parametrize("form", ONE_MEMBER)
def test_members_in_parts_that_end_in_different_places(form):
    cuts = [range(10, 120, 10), [1, 60, 77], [60]]
    paths = [folder(f"m{i}", form, np.split(Z[i], at)) for i, at in enumerate(cuts)]
    assert_array_equal(scores(paths), EXPECTED)


@pytest.mark.parametrize("form", [form for form in ANY_SHAPE if form.endswith(("npy", "zarr"))])
def test_one_folder_holds_all_members(form):
    printed = run("score", folder("z", form, np.split(Z, 12, axis=1)), "-o", "out.npy")
    assert "3 members × 120 instances × 4 classes, float64 logits, in 12 shards" in printed
    assert_array_equal(np.load("out.npy"), EXPECTED)


def test_members_are_cut_into_shards_where_all_their_parts_end():
    paths = [folder(f"m{i}", "plain.npy", np.split(Z[i], n)) for i, n in enumerate([2, 4, 12])]
    assert "in 2 shards" in run("score", *paths)


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
def test_parts_agree_in_their_class_names_only(ending):
    def table(z, rows, extra):
        return {"id": rows} | extra | dict(zip("abcd", z[rows].T, strict=True))

    for i, z in enumerate(Z):
        os.makedirs(f"m{i}/day=2")
        write_table(f"m{i}/a.{ending}", table(z, np.arange(70 + i), {"note": ["x"] * (70 + i)}))
        write_table(f"m{i}/b.{ending}", table(z, np.arange(0), {}))
        last = table(z, np.arange(70 + i, 120), {})
        write_table(f"m{i}/day=2/a.{ending}", dict(reversed(last.items())))
    found = bg.score_files(["m0", "m1", "m2"], id_column="id")
    assert_array_equal(found["bregman_information"], EXPECTED)
    assert_array_equal(found["id"].astype(int), np.arange(120))
    write_table(f"m2/day=2/a.{ending}", {"e" if n == "d" else n: c for n, c in last.items()})
    assert "expected the same classes" in refusal("score", "m0", "m1", "m2")


def test_an_index_may_start_again_in_each_part():
    paths = [folder(f"m{i}", "indexed.csv", np.split(Z[i], n)) for i, n in enumerate([1, 2, 3])]
    assert_array_equal(scores(paths), EXPECTED)


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("plain.npy", "in m1: look for a missing row or part"),
        ("plain.csv", "expected members of one shape"),
    ],
)
def test_a_lost_part(form, cause):
    paths = [folder(f"m{i}", form, np.split(z, 4)) for i, z in enumerate(Z)]
    os.remove(f"m1/part-2-{form}")
    assert cause in refusal("score", *paths)


@pytest.mark.parametrize(
    ("stray", "cause"),
    [
        ("part-9.npy.tmp", "differ in format"),
        ("part-9.npy", "part-9.npy: is empty"),
        ("_temporary", "has not finished"),
        ("_delta_log", "Delta table"),
    ],
)
def test_a_folder_that_is_not_whole(stray, cause):
    folder("z", "plain.npy", [Z])
    open(f"z/{stray}", "w").close()
    assert cause in refusal("score", "z")


def test_shards_and_labels_as_a_shell_sorts_them():
    for i, (z, y) in enumerate(zip(np.split(Z, 12, axis=1), np.split(LABELS, 12), strict=True)):
        np.save(f"part-{i}", z)
        np.save(f"y-{i}", y)
    shards, labels = (sorted(f"{name}-{i}.npy" for i in range(12)) for name in ("part", "y"))
    assert "In natural order" in run("score", *shards, "--shards", "-o", "out.npy")
    assert_array_equal(np.load("out.npy"), EXPECTED)
    assert_array_equal(scores("part-*.npy", shards=True), EXPECTED)
    report = json.loads(run("evaluate", *shards, "--shards", "--labels", *labels, "--json"))
    assert report["accuracy"] == (bg.uncertainty(Z).prediction == LABELS).mean()


def test_members_as_a_shell_sorts_them_cannot_be_weighted():
    for name, z in zip((1, 2, 10), Z, strict=True):
        np.save(f"m{name}", z)
    assert "which order --weights" in refusal(
        "score", "m1.npy", "m10.npy", "m2.npy", "--weights", "1,2,3"
    )
    expected = bg.bregman_information(Z, weights=[1, 2, 3])
    assert_array_equal(scores("m*.npy", weights=[1, 2, 3]), expected)


@pytest.mark.parametrize("name", ["member{}.npy", "model={}/part-0.npy"])
def test_a_folder_of_members_is_not_taken_for_parts(name):
    for i, z in enumerate(Z):
        os.makedirs(os.path.dirname(path := "all/" + name.format(i)), exist_ok=True)
        np.save(path, z.reshape(4, 30, 4))
    assert "pass all/* with --members" in refusal("score", "all")
    assert_array_equal(scores("all/*", members=True), EXPECTED)


def test_partitions_regroup_the_rows():
    for member, days in enumerate([(1, 2), (1, 2), (2, 3)]):
        for day, part in zip(days, np.split(Z[member], 2), strict=True):
            folder(f"m{member}/day={day}", "plain.npy", [part])
    assert_array_equal(scores(["m0", "m1"]), bg.bregman_information(Z[:2]))
    assert "expected the same partitions" in refusal("score", "m0", "m2")
    np.save("y", LABELS)
    assert "expected the same partitions" in refusal("decompose", "m0", "m1", "--labels", "y.npy")
    run("decompose", "m0", "m1", "--labels", "y.npy", "--by-position")
