"""What a store never wrote is NaN or a refusal, and what it packed or linked is read in full."""

import base64
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bregma as bg
from saving import logits, refusal, small_blocks

h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")

Z = logits(2, 60, 4)
EXPECTED = bg.bregman_information(Z)


@pytest.fixture(autouse=True, params=["one block", "many blocks"])
def _in_own_folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param == "many blocks":
        small_blocks(monkeypatch, 300)


def scores(paths, **options):
    return bg.score_files(paths, **options)["bregman_information"]


def stored(kind, values, **attributes):
    if kind == "h5":
        with h5py.File("z.h5", "w") as file:
            file.create_dataset("z", data=values).attrs.update(attributes)
    else:
        array = zarr.create_array("z.zarr", shape=values.shape, dtype=values.dtype)
        array[...] = values
        array.attrs.update(attributes)
    return f"z.{kind}"


@pytest.mark.parametrize("kind", ["h5", "zarr"])
class TestPacking:
    def test_a_scale_and_an_offset(self, kind):
        path = stored(kind, np.int16([[[2000, 0]], [[0, 2000]]]), scale_factor=0.001)
        assert_allclose(scores(path), [0.4337808304830271], rtol=1e-10)

    def test_binary_logits_need_their_offset(self, kind):
        path = stored(kind, np.int16([[3, 9], [7, 1]]), scale_factor=0.5, add_offset=-2.0)
        expected = bg.bregman_information([[-0.5, 2.5], [1.5, -1.5]], binary=True)
        assert_array_equal(scores(path, binary=True), expected)

    @pytest.mark.parametrize("name", ["_FillValue", "missing_value"])
    def test_the_fill_value_is_nan(self, kind, name):
        z, expected = Z.copy(), EXPECTED.copy()
        z[:, 7], z[1, 9, 2], expected[[7, 9]] = -9999, -9999, np.nan
        assert_array_equal(scores(stored(kind, z, **{name: -9999.0})), expected)

    @pytest.mark.parametrize("members", [slice(None), 1])
    def test_unwritten_rows(self, kind, members):
        z = Z.copy()
        z[members, 50:] = 0
        path = stored(kind, z)
        assert "only the fill value 0.0" in refusal("score", path)
        assert_array_equal(scores(path, sparse=True), bg.bregman_information(z))

    def test_unwritten_binary_logits(self, kind):
        z = Z[..., 0].copy()
        z[0, 5] = 0
        assert_array_equal(
            scores(stored(kind, z), binary=True), bg.bregman_information(z, binary=True)
        )
        shutil.rmtree("z.zarr", ignore_errors=True)
        z[:, 55:] = 0
        assert "only the fill value" in refusal("score", stored(kind, z), "--binary")


def xarray_store(path, z, classes, dimensions=("instance", "class"), **attributes):
    """As xarray writes a dataset with coordinates."""
    group = zarr.open_group(path, mode="w")
    arrays = {"z": (z, dimensions), "class": (np.array(classes, float), ["class"])}
    for name, (values, names) in arrays.items():
        array = group.create_array(
            name, shape=values.shape, dtype=values.dtype, dimension_names=names
        )
        array[...] = values
    group["z"].attrs.update(attributes)
    return path


def test_what_xarray_writes():
    z, expected = Z.copy(), EXPECTED.copy()
    z[0, 3], expected[3] = -1, np.nan
    fill = base64.b64encode(np.float64(-1).tobytes()).decode()
    paths = [xarray_store(f"{i}.zarr", m, [1, 2, 3, 4], _FillValue=fill) for i, m in enumerate(z)]
    assert_array_equal(scores(paths), expected)
    xarray_store("1.zarr", z[1, :, ::-1], [4, 3, 2, 1])
    assert "same classes in the same order" in refusal("score", *paths)
    xarray_store("0.zarr", Z.swapaxes(0, 1), [1, 2, 3, 4], ["instance", "member", "class"])
    assert "pass --member-axis -2" in refusal("score", "0.zarr")
    assert_array_equal(scores("0.zarr", member_axis=-2), EXPECTED)


def test_a_half_written_shard():
    array = zarr.create_array(
        "z.zarr", shape=Z.shape, dtype="f4", chunks=(2, 10, 2), shards=Z.shape
    )
    array[:, :, :2], array[:, :30] = Z[:, :, :2], Z[:, :30]
    assert "at (0, 30, 2) holds only the fill value" in refusal("score", "z.zarr")


def test_the_chunk_of_a_killed_writer():
    zarr.create_array("z.zarr", shape=Z.shape, dtype="f4", chunks=(2, 30, 2))[...] = Z
    os.rename("z.zarr/c/0/1/1", "z.zarr/c/0/1/1.0123abcd.partial")
    assert "only the fill value" in refusal("score", "z.zarr")


@pytest.mark.parametrize("dtype", [str, "i8"])
def test_ids_in_a_store(dtype):
    group, ids = zarr.open_group("z.zarr", mode="w"), np.arange(1, 61).astype(dtype)
    group.create_array("z", shape=Z.shape, dtype="f4")[...] = Z
    group.create_array("name", shape=(60,), dtype=dtype, chunks=(20,))[...] = ids
    assert list(bg.score_files("z.zarr", id_column="name")["name"]) == ids.tolist()
    os.remove("z.zarr/name/c/1")
    assert "2 of the 3 chunks" in refusal("score", "z.zarr", "--id-column", "name")


def test_a_missing_chunk_of_ids_in_hdf5():
    with h5py.File("z.h5", "w") as file:
        file["z"] = Z
        file.create_dataset("name", (60,), "i8", chunks=(20,))[:40] = np.arange(40)
    assert "2 of the 3 chunks" in refusal("score", "z.h5", "--id-column", "name")


def virtual(name, z):
    layout = h5py.VirtualLayout(z.shape, z.dtype)
    for i, member in enumerate(z):
        with h5py.File(f"{name}{i}.h5", "w") as file:
            file["z"] = member
        layout[i] = h5py.VirtualSource(f"{name}{i}.h5", "z", member.shape)
    with h5py.File(f"{name}.h5", "w") as file:
        file.create_virtual_dataset("z", layout)
    return f"{name}.h5"


def test_a_virtual_dataset():
    assert_array_equal(scores(virtual("v", Z)), EXPECTED)
    os.remove("v1.h5")
    assert "its source v1.h5 is missing" in refusal("score", "v.h5")


def test_a_source_that_changed_before_a_resume():
    paths = [virtual("a", Z), stored("h5", Z * 0)]
    with pytest.raises(ValueError, match="fill value"):
        bg.score_files(paths, "out.npy", shards=True)
    stored("h5", Z)
    with h5py.File("a1.h5", "w") as file:
        file["z"] = Z[0]
    bg.score_files(paths, "out.npy", shards=True)
    assert_array_equal(np.load("out.npy"), [*[0] * 60, *EXPECTED])


def test_members_behind_links():
    z = logits(4, 60, 4)
    with h5py.File("other.h5", "w") as file:
        file["z"] = z[3]
    with h5py.File("z.h5", "w") as file:
        file["model_0"], file["model_1"], file["kept/z"] = z[:3]
        file["best"], file["kept/loop"] = file["model_1"], file["kept"]
        file["model_2"] = h5py.SoftLink("/kept/z")
        file["model_3"] = h5py.ExternalLink("other.h5", "z")
    assert_array_equal(scores("z.h5", key="model_*"), bg.bregman_information(z))
    os.remove("other.h5")
    assert "model_3: is a link to something" in refusal("score", "z.h5", "--key", "model_*")


def test_an_array_of_an_odd_type_beside_the_logits():
    with h5py.File("z.h5", "w") as file:
        file["z"] = Z
        h5py.h5d.create(file.id, b"when", h5py.h5t.UNIX_D32LE, h5py.h5s.create_simple((60,)))
    np.savez("z.npz", z=Z, config=np.array([{}]), when=np.zeros(60, "M8[D]"))
    for path in ("z.h5", "z.npz"):
        assert_array_equal(scores(path), EXPECTED)


def test_a_locked_file():
    script = "import h5py; f = h5py.File('z.h5', 'a'); print(flush=True); input()"
    stored("h5", Z)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as writer:
        writer.stdout.readline()
        message = refusal("score", "z.h5")
        writer.communicate(b"\n")
    assert message.startswith("Error: z.h5: ")
    assert "unable to lock" in message


@pytest.mark.parametrize("member_axis", [0, 1])
def test_a_stored_npz_with_a_bad_checksum(member_axis):
    np.savez("z.npz", np.ascontiguousarray(logits(2, 6000, 4).swapaxes(0, member_axis)))
    with open("z.npz", "r+b") as file:
        file.seek(100_000)
        file.write(b"\1\2")
    assert "Bad CRC" in refusal("score", "z.npz", "--member-axis", member_axis)


class TestPyTorch:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    @pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
    def test_zipped_again(self, torch, method):
        torch.save({name: torch.from_numpy(Z * i) for i, name in enumerate("abc")}, "a.pt")
        with zipfile.ZipFile("a.pt") as old, zipfile.ZipFile("z.pt", "w", method) as new:
            for name in reversed(old.namelist()):
                new.writestr(name, old.read(name))
        assert_array_equal(scores("z.pt", key="b"), EXPECTED)

    def test_without_checksums(self, torch, request):
        request.addfinalizer(lambda: torch.serialization.set_crc32_options(True))
        torch.serialization.set_crc32_options(False)
        torch.save({"z": torch.from_numpy(Z), "names": ["a", "b"]}, "z.pt")
        assert_array_equal(scores("z.pt"), EXPECTED)

    def test_other_tensors_beside_the_logits(self, torch):
        others = {"graph": torch.eye(3).to_sparse(), "f8": torch.ones(2, dtype=torch.float8_e5m2)}
        torch.save(others | {"z": torch.nn.Parameter(torch.from_numpy(Z))}, "z.pt")
        assert_array_equal(scores("z.pt"), EXPECTED)
        assert "is sparse" in refusal("score", "z.pt", "--key", "graph")

    def test_an_object_may_be_the_logits(self, torch):
        torch.save({"logits": Z, "features": torch.from_numpy(Z)}, "z.pt")
        assert "choose the logits" in refusal("score", "z.pt")
        assert "could run code" in refusal("score", "z.pt", "--key", "logits")
        assert_array_equal(scores("z.pt", key="features"), EXPECTED)


def test_coordinates_of_every_axis():
    def saved(path, z, lon, since="2020-01-01"):
        xarray_store(path, z.reshape(6, 10, 4), [1, 2, 3, 4], ["time", "lon", "class"])
        group = zarr.open_group(path)
        for name, values in {"lon": np.array(lon), "time": np.arange(1, 7)}.items():
            array = group.create_array(name, shape=values.shape, dtype="i8", dimension_names=[name])
            array[...] = values
        group["time"].attrs["units"] = f"days since {since}"
        return path

    paths = [saved(f"{i}.zarr", z, range(10)) for i, z in enumerate(Z)]
    found = bg.score_files(paths, members=True, id_column="time")
    assert_array_equal(found["bregman_information"], EXPECTED)
    assert found["time"][-1] == "6 days since 2020-01-01"
    saved("1.zarr", Z[1], range(9, -1, -1))
    assert "same coordinates for 'lon'" in refusal("score", *paths, "--members")
    saved("1.zarr", Z[1], range(10), "2021-01-01")
    assert "same instances" in refusal("score", *paths, "--members")
