"""Masks and `classes` on files: every command gives what it gives on the part that counts."""

import json
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

import bregma as bg
from bregma._frontends.files.layout import Reading
from bregma._frontends.files.runner import Runner
from bregma._frontends.files.streaming import MASK
from bregma._frontends.files.survey import open_dataset
from saving import logits, output_of, refusal, small_blocks, write_table

pytestmark = pytest.mark.usefixtures("in_own_folder")

Z = logits(2, 6, 9, 5, dtype=float)
COUNTS = np.arange(9) < np.array([0, 0, 9, 4, 1, 7])[:, None]
LABELS = Z[0].argmax(-1)
PADDED = np.where(COUNTS[..., None], Z, np.nan)
EXPECTED = logsumexp(PADDED, -1).mean(0) - logsumexp(PADDED.mean(0), -1)


def scores(*paths, **options):
    return bg.score_files(paths, **options)["bregman_information"]


def saved(name, array):
    np.save(name, array)
    return name


def wider(z, extra=2):
    return np.concatenate([z, np.full((*z.shape[:-1], extra), 3.0)], -1)


@pytest.mark.parametrize(
    "command",
    [
        "score",
        "calibrate -o t.json",
        "compare --json",
        "compare --json --labels {}y.npy",
        "decompose --json --labels {}y.npy",
        "evaluate --json --labels {}y.npy",
    ],
)
def test_each_command_counts_only_what_is_unmasked_and_not_cut_off(command, monkeypatch):
    small_blocks(monkeypatch)
    mask, rows = COUNTS.reshape(-1), wider(PADDED).reshape(2, -1, 7)
    saved("y.npy", np.where(mask, LABELS.reshape(-1), 99))
    saved("part_y.npy", LABELS[COUNTS])
    options = ["--mask", saved("mask.npy", mask.astype(int)), "--classes", "5"]
    name, *words = command.format("").split()
    ours = output_of(name, saved("z.npy", rows), *words, *options)
    name, *words = command.format("part_").split()
    theirs = output_of(name, saved("part.npy", Z[:, COUNTS]), *words)
    if "--json" not in words:
        assert "cut from 7 classes, 33 instances masked" in ours
        assert ours.splitlines()[1:] == theirs.splitlines()[1:]
        return
    ours, theirs = (
        json.loads(text[text.index("{") :], parse_float=lambda x: f"{float(x):.9g}")
        for text in (ours, theirs)
    )
    names = theirs.keys() & {"count", "mean_kl", "top1_agreement"} if name == "compare" else theirs
    assert names
    assert {n: ours[n] for n in names} == {n: theirs[n] for n in names}


def test_outputs_hold_nan_where_masked():
    np.savez("z.npz", logits=Z, attention_mask=COUNTS.astype(np.float32), labels=LABELS)
    threshold = bg.Threshold(0.0, measure="bregman_information")
    options = {"mask_key": "attention_mask", "measures": "prediction", "threshold": threshold}
    bg.score_files("z.npz", "out.npz", **options)
    out = np.load("out.npz")
    assert list(out) == ["prediction", "bregman_information", "flagged"]
    assert_allclose(out["bregman_information"], EXPECTED)
    assert_array_equal(out["prediction"] >= 0, COUNTS)
    assert_array_equal(out["flagged"], COUNTS)
    output_of(
        "decompose",
        "z.npz",
        "--mask-key",
        "attention_mask",
        "--labels-key",
        "labels",
        "-o",
        "terms.npz",
    )
    for values in (terms := np.load("terms.npz")).values():
        assert_array_equal(np.isnan(values), ~COUNTS)
    assert_allclose(terms["variance"], EXPECTED)


def test_the_guard_waits_for_instances_that_count(monkeypatch):
    small_blocks(monkeypatch)
    path, mask = (
        saved("p.npy", np.where(COUNTS[..., None], softmax(Z, -1), -7)),
        saved("m.npy", COUNTS),
    )
    assert "--input probs" in refusal("score", path, "--mask", mask)
    assert_allclose(scores(path, mask=mask, input="probs"), EXPECTED.ravel())


def test_padding_is_not_taken_for_rows_that_were_never_written():
    h5py = pytest.importorskip("h5py")
    with h5py.File("z.h5", "w") as file:
        file["logits"], file["mask"] = np.nan_to_num(PADDED), COUNTS
    assert "--sparse" in refusal("score", "z.h5")
    assert_allclose(scores("z.h5", mask_key="mask"), EXPECTED.ravel())


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
def test_masks_in_tables_are_matched_by_id(ending):
    pytest.importorskip("pyarrow")
    ids, mask = np.arange(54) * 3 + 7, COUNTS.ravel()
    tables = [{"id": ids} | dict(zip("abcde", z.reshape(-1, 5).T, strict=True)) for z in Z]
    paths = [write_table(f"m{i}.{ending}", table) for i, table in enumerate(tables)]
    own = write_table(f"mask.{ending}", {"id": ids, "keep": mask})
    assert_allclose(scores(*paths, mask=own), EXPECTED.ravel())
    own = write_table(f"mask.{ending}", {"id": ids[::-1], "keep": mask[::-1]})
    assert "same instances in the same order" in refusal("score", *paths, "--mask", own)
    paths = [write_table(f"m{i}.{ending}", t | {"keep": mask}) for i, t in enumerate(tables)]
    assert_allclose(scores(*paths, mask_key="keep"), EXPECTED.ravel())


def test_masks_as_pandas_writes_them():
    pandas, _ = map(pytest.importorskip, ["pandas", "pyarrow"])
    pandas.DataFrame({"mask": COUNTS.ravel()}).to_csv("m.csv")
    pandas.DataFrame({"mask": COUNTS.tolist()}).to_parquet("m.parquet")
    for mask in ("m.csv", "m.parquet"):
        assert_allclose(scores(saved("z.npy", Z), mask=mask), EXPECTED.ravel())


def test_probabilities_of_which_much_is_cut_off():
    probs, mask = softmax(wider(Z), -1), saved("m.npy", COUNTS)
    words = ["score", saved("p.npy", probs), "--classes", "5", "--input", "probs"]
    assert "If --classes cut off that mass, save log-probabilities" in refusal(*words)
    assert_allclose(scores(saved("p.npy", np.log(probs)), classes=5, mask=mask), EXPECTED.ravel())


def test_members_that_are_padded_differently():
    np.savez("a.npz", z=Z[0], mask=COUNTS)
    np.savez("b.npz", z=Z[1], mask=COUNTS[:, ::-1])
    words = ["score", "a.npz", "b.npz", "--members", "--mask-key", "mask"]
    assert "expected the same mask in a.npz and b.npz" in refusal(*words)
    assert "33 instances masked" in output_of(*words, "--mask", "a.npz")


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (COUNTS.T, r"one 0 or 1 per instance.*\(9, 6\) and \(6, 9\)"),
        (COUNTS[:5], "got 45 of them and 54 instances"),
        (COUNTS * 2, "m.npy: expected a mask of booleans or of 0 and 1, got 2 at instance 18"),
        (COUNTS & False, "leaves no instance"),
    ],
)
def test_masks_that_do_not_fit(mask, message):
    with pytest.raises(ValueError, match=message):
        scores(saved("z.npy", Z), mask=saved("m.npy", mask))


def test_other_refusals():
    path, mask = saved("z.npy", Z), saved("m.npy", COUNTS)
    assert "pass --mask FILE" in refusal("score", path, "--mask-key", "mask")
    assert "at most the 5 stored" in refusal("score", path, "--classes", "6")
    with pytest.raises(TypeError, match="pass its path"):
        scores(path, mask=COUNTS)
    assert "class axis" in refusal("score", path, "--classes", "2", "--binary")
    assert "input" in refusal("score", path, "--mask", mask, "-o", mask, "--force")


@pytest.mark.parametrize("axis", [-1, 1])
def test_files_may_differ_in_width_until_they_are_cut(axis):
    paths = [saved(f"{i}.npy", np.moveaxis(z, -1, axis)) for i, z in enumerate([wider(Z[0]), Z[1]])]
    assert "pass --classes 5" in refusal("score", *paths, "--members", "--class-axis", str(axis))
    options = {"members": True, "class_axis": axis, "classes": 5, "mask": saved("m.npy", COUNTS)}
    assert_allclose(scores(*paths, **options), EXPECTED.ravel())
    dataset = open_dataset(paths, Reading(**options))
    [block] = Runner().results(dataset, lambda b: {"last": b.uncut[0].data[0, ..., 6]})
    assert (block["last"] == 3).all()


@pytest.mark.parametrize("size", [200, 1000, 1 << 20])
def test_results_by_example_are_whole_for_any_size_of_block(size, monkeypatch):
    small_blocks(monkeypatch, size)
    np.savez("0.npz", z=Z[:, :4], mask=COUNTS[:4])
    np.savez("1.npz", z=Z[:, 4:, :7], mask=COUNTS[4:, :7])
    dataset = open_dataset(["0.npz", "1.npz"], Reading(shards=True, mask_key="mask"))
    blocks = Runner().results(dataset, lambda b: {"z": b.given[0].data[0, ..., 0]}, by_example=True)
    found = [row[mask] for b in blocks for row, mask in zip(b["z"], b[MASK], strict=True)]
    for row, wanted, mask in zip(found, Z[0, ..., 0], COUNTS, strict=True):
        assert_array_equal(row, wanted[mask])


def test_a_resumed_run_sees_that_the_mask_changed():
    paths = [saved("0.npy", Z[:, :3]), saved("1.npy", softmax(Z[:, 3:], -1))]
    words = ["score", *paths, "--shards", "-o", "out.npy", "--mask", saved("m.npy", ~COUNTS)]
    assert "probabilities" in refusal(*words)
    assert os.listdir("out.npy.partial")
    saved("1.npy", Z[:, 3:]), saved("m.npy", COUNTS)
    output_of(*words)
    assert_allclose(np.load("out.npy"), EXPECTED)


def test_the_guard_sees_the_classes_that_are_cut():
    assert "percentages" in refusal("score", saved("p.npy", 100 * softmax(Z, -1)), "--classes", "3")
