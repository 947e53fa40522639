"""Outputs hold the exact results, carry ids, and appear whole or not at all."""

import csv
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bregma as bg
from bregma._frontends.files import outputs
from saving import list_column, logits, save, save_each, small_blocks

Z = logits(3, 61, 5)
IDS = ["007", "=1+1", "@x", "-5", 'a "b", c\nd', "é", "-2+3", *map(str, range(54))]


def load(path):
    if path.suffix == ".npz":
        return dict(np.load(path))
    if path.suffix == ".parquet":
        return pytest.importorskip("pyarrow.parquet").read_table(path).to_pydict()
    with open(path, newline="", encoding="utf-8") as file:
        header = next(csv.reader(file))
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    return {name: [row[i] for row in rows] for i, name in enumerate(header)}


@pytest.fixture(autouse=True)
def many_blocks(monkeypatch):
    small_blocks(monkeypatch)
    monkeypatch.setattr(outputs, "_ROWS", 20)


@pytest.mark.parametrize("ending", ["npz", "csv", "parquet"])
@pytest.mark.parametrize("cuts", [[], [30, 30]])
def test_every_column_is_exact(tmp_path, ending, cuts):
    z = Z.copy()
    z[0, 3, 0] = np.nan
    threshold = bg.Threshold(1.5, measure="pairwise_kl")
    names = ["confidence", "prediction", "entropy"]
    paths = save_each(tmp_path, "plain.npy", np.split(z, cuts, axis=1))
    out = tmp_path / f"out.{ending}"
    assert bg.score_files(paths, out, shards=True, measures=names, threshold=threshold) is None
    expected = bg.uncertainty(z).to_dict()
    expected["flagged"] = ~(expected["pairwise_kl"] <= 1.5)
    found = load(out)
    assert list(found) == [*names, "pairwise_kl", "flagged"]
    for name, values in found.items():
        assert_array_equal(values, expected[name], strict=ending == "npz")
    assert set(tmp_path.iterdir()) == {*paths, out}


@pytest.mark.parametrize("ending", ["npz", "csv", "parquet"])
def test_no_instances(tmp_path, ending):
    bg.score_files(save(tmp_path, "plain.npy", Z[:, :0]), tmp_path / f"out.{ending}")
    assert len(load(tmp_path / f"out.{ending}")["bregman_information"]) == 0


def with_ids(path, z, ids):
    if path.suffix == ".npz":
        np.savez_compressed(path, z=z, name=ids)
    elif path.suffix == ".pt":
        torch = pytest.importorskip("torch")
        torch.save({"z": torch.from_numpy(z), "name": ids}, path)
    elif path.suffix == ".h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file["z"], file["name"] = z, ids
    elif path.suffix == ".csv":
        with open(path, "w", newline="", encoding="utf-8") as file:
            rows = [[name, *row] for name, row in zip(ids, z.tolist(), strict=True)]
            csv.writer(file).writerows([["name", *"abcde"], *rows])
    else:
        table = pytest.importorskip("pyarrow").table({"name": ids, "z": list_column(z)})
        pytest.importorskip("pyarrow.parquet").write_table(table, path)
    return path


@pytest.mark.parametrize("source", ["npz", "pt", "h5", "csv", "parquet"])
def test_ids_are_carried_as_text(tmp_path, source):
    paths = [with_ids(tmp_path / f"{i}.{source}", z, IDS) for i, z in enumerate(Z)]
    for ending in ("npz", "parquet"):
        bg.score_files(paths, tmp_path / f"out.{ending}", id_column="name")
        assert list(load(tmp_path / f"out.{ending}")["name"]) == IDS
    bg.score_files(paths, tmp_path / "out.csv", id_column="name")
    defused = ["007", "'=1+1", "'@x", "-5", 'a "b", c\nd', "é", "'-2+3"]
    assert load(tmp_path / "out.csv")["name"] == [*defused, *IDS[7:]]


def test_whole_ids_stay_exact_across_shards(tmp_path):
    ids = [np.arange(61, dtype=np.int8), 2**62 + np.arange(61)]
    paths = [with_ids(tmp_path / f"{i}.npz", Z, part) for i, part in enumerate(ids)]
    bg.score_files(paths, tmp_path / "out.npz", shards=True, id_column="name")
    assert_array_equal(load(tmp_path / "out.npz")["name"], np.concatenate(ids), strict=True)


def test_one_id_for_each_sequence(tmp_path):
    path = with_ids(tmp_path / "z.npz", logits(3, 2, 40, 5), ["a", "b"])
    assert list(bg.score_files(path, id_column="name")["name"]) == ["a"] * 40 + ["b"] * 40


def test_members_in_different_orders_are_refused(tmp_path):
    orders = [IDS, IDS, [*IDS[:40], *IDS[:39:-1]]]
    paths = [with_ids(tmp_path / f"{i}.parquet", Z[i], ids) for i, ids in enumerate(orders)]
    with pytest.raises(ValueError, match=r"'33' in .*0.parquet and '53' in .*2.parquet.* row 41"):
        bg.score_files(paths, id_column="name")


def test_no_output_replaces_an_input(tmp_path):
    path = save(tmp_path, "plain.npy", Z)
    store = save(tmp_path, "one_chunk.zarr", Z)
    (tmp_path / "soft.npy").symlink_to(path)
    os.link(path, tmp_path / "hard.npy")
    for source, out in [(path, n) for n in ("plain.npy", "soft.npy", "hard.npy")] + [
        (store, "one_chunk.zarr/out.npy")
    ]:
        with pytest.raises(ValueError, match="would overwrite the input"):
            bg.score_files(source, tmp_path / out)
    assert_array_equal(np.load(path), Z)


def test_a_failed_run_leaves_the_earlier_output(tmp_path):
    probs = np.full((2, 100, 4), 0.25)
    probs[1, 99] = 0.5
    path, out = save(tmp_path, "plain.npy", probs), tmp_path / "out.csv"
    out.write_text("entropy\n1")
    with pytest.raises(ValueError, match="instance 99"):
        bg.score_files(path, out, input="probs")
    assert out.read_text() == "entropy\n1"
    assert set(tmp_path.iterdir()) == {path, out}


def test_a_replaced_output_keeps_its_permissions(tmp_path):
    (tmp_path / "out.npy").touch(0o600)
    bg.score_files(save(tmp_path, "plain.npy", Z), tmp_path / "out.npy")
    assert (tmp_path / "out.npy").stat().st_mode & 0o777 == 0o600
