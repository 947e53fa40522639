"""Every format gives the bits of the in-memory call, or an error that names the file."""

import json
import os
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bregma as bg
from saving import ANY_SHAPE, ONE_MEMBER, list_column, logits, save, save_each, small_blocks

Z = logits(3, 61, 5)


def scores(paths, **options):
    return bg.score_files(paths, **options)["bregman_information"]


def assert_scores(paths, array, **options):
    assert_array_equal(scores(paths, **options), bg.bregman_information(array).ravel(), strict=True)


@pytest.fixture(params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        small_blocks(monkeypatch)


@pytest.mark.usefixtures("blocks")
class TestSameBits:
    @pytest.mark.parametrize("form", ANY_SHAPE)
    def test_one_file(self, tmp_path, form):
        assert_scores(save(tmp_path, form, Z), Z)

    @pytest.mark.parametrize("form", ONE_MEMBER)
    def test_one_file_per_member(self, tmp_path, form):
        assert_scores(save_each(tmp_path, form, Z), Z.astype(float) if ".csv" in form else Z)

    @pytest.mark.parametrize("form", ANY_SHAPE)
    def test_shards_with_instances_first(self, tmp_path, form):
        shards = [np.ascontiguousarray(part) for part in np.split(Z.swapaxes(0, 1), [40, 41])]
        assert_scores(save_each(tmp_path, form, shards), Z, shards=True, member_axis=1)

    @pytest.mark.parametrize("form", ANY_SHAPE)
    def test_images_larger_than_a_block(self, tmp_path, form):
        maps = logits(2, 2, 4, 7, 9)
        paths = save_each(tmp_path, form, maps)
        assert_scores(paths, np.moveaxis(maps, 2, -1), members=True, class_axis=1)

    def test_views_that_torch_saves_with_their_whole_storage(self, tmp_path):
        torch = pytest.importorskip("torch")
        whole = torch.from_numpy(logits(4, 61, 30))
        views = [whole[1:, 3::2, :29], whole[..., 4:7], whole[:, :1].expand(4, 50, 30), whole.mT]
        for view in views:
            torch.save(view, tmp_path / "z.pt")
            assert_scores(tmp_path / "z.pt", view.numpy())

    def test_members_in_different_formats(self, tmp_path):
        forms = ["indexed.csv", "plain.npy", "lists.parquet"]
        paths = [save(tmp_path, form, z) for form, z in zip(forms, Z.astype(float), strict=True)]
        assert_scores(paths, Z.astype(float))

    @pytest.mark.parametrize("form", ["plain.npy", "plain.csv", "indexed.csv", "packed.h5"])
    def test_binary(self, tmp_path, form):
        z = logits(3, 400, dtype=float)
        expected = bg.bregman_information(z, binary=True)
        assert_array_equal(scores(save_each(tmp_path, form, z), binary=True), expected)
        columns = save(tmp_path, form, z.T)
        assert_array_equal(scores(columns, binary=True, member_axis=1), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int16])
@pytest.mark.parametrize("form", ["plain.npy", "plain.safetensors", "plain.h5", "fixed.parquet"])
def test_types(tmp_path, form, dtype):
    assert_scores(save(tmp_path, form, Z.astype(dtype)), Z.astype(dtype))


def test_bfloat16(tmp_path):
    torch, safetensors = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    tensor = torch.from_numpy(Z).bfloat16()
    torch.save({"logits": tensor.clone().requires_grad_(), "step": 3}, tmp_path / "z.pt")
    safetensors.save_file({"z": tensor}, tmp_path / "z.safetensors")
    np.save(tmp_path / "z.npy", Z.astype(pytest.importorskip("ml_dtypes").bfloat16))
    for name in ("z.pt", "z.safetensors", "z.npy"):
        assert_array_equal(scores(tmp_path / name), bg.bregman_information(tensor).numpy())


def test_bfloat16_bits_need_no_torch(tmp_path):
    header = json.dumps({"z": {"dtype": "BF16", "shape": [1, 1, 2], "data_offsets": [0, 4]}})
    path = tmp_path / "z.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + b"\x80\x3f\x00\x40")
    confidence = bg.score_files(path, measures="confidence")["confidence"]
    assert confidence == pytest.approx([np.exp(2 - 2.3132617)], rel=1e-6)


def test_no_instances(tmp_path):
    empty = save(tmp_path, "plain.npy", Z[:, :0])
    assert_scores(empty, Z[:, :0])
    assert_scores([empty, save(tmp_path, "packed.npz", Z), empty], Z, shards=True)


def test_shards_of_mixed_types_give_the_wider(tmp_path):
    paths = save_each(tmp_path, "plain.npy", [Z, Z.astype(float)])
    bg.score_files(paths, tmp_path / "out.npy", shards=True)
    expected = np.concatenate([bg.bregman_information(z) for z in (Z, Z.astype(float))])
    assert_array_equal(np.load(tmp_path / "out.npy"), expected, strict=True)


class TestKeys:
    def test_several_arrays_are_listed(self, tmp_path):
        np.savez(tmp_path / "z.npz", val=Z, test=Z + 1, labels=np.arange(61))
        with pytest.raises(ValueError, match=r"z.npz.*val \(3, 61, 5\).*test.*labels.*key="):
            scores(tmp_path / "z.npz")
        with pytest.raises(ValueError, match=r"no array 'train'.*val.*test"):
            scores(tmp_path / "z.npz", key="train")
        assert_scores(tmp_path / "z.npz", Z + 1, key="test")

    def test_a_pattern_takes_members_in_natural_order(self, tmp_path):
        np.savez(tmp_path / "z.npz", m10=Z[2], m9=Z[1], m1=Z[0], other=Z[0])
        expected = bg.bregman_information(Z, weights=[1, 2, 7])
        assert_array_equal(scores(tmp_path / "z.npz", key="m*", weights=[1, 2, 7]), expected)
        assert_scores(tmp_path / "z.npz", Z, key="m1,m9,m10")

    def test_a_list_of_tensors_may_be_members_or_batches(self, tmp_path):
        torch = pytest.importorskip("torch")
        torch.save(list(torch.from_numpy(Z)), tmp_path / "z.pt")
        with pytest.raises(ValueError, match=r"'\*' takes several"):
            scores(tmp_path / "z.pt")
        assert_scores(tmp_path / "z.pt", Z, key="*")


class TestTables:
    @pytest.fixture
    def write(self, tmp_path):
        pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

        def write(tables):
            paths = [tmp_path / f"{i}.parquet" for i in range(len(tables))]
            for path, table in zip(paths, tables, strict=True):
                parquet.write_table(pa.table(table), path)
            return paths

        return write

    @pytest.mark.parametrize("index", [np.arange(61) ** 2, np.arange(61) / 7, [*"ab" * 30, "c"]])
    @pytest.mark.parametrize("name", [None, "when"])
    def test_a_pandas_index_is_no_class(self, write, index, name):
        pd = pytest.importorskip("pandas")
        frames = [pd.DataFrame(z, pd.Index(index, name=name), [*"abcde"]) for z in Z]
        assert_scores(write(frames), Z)

    def test_ids_labels_and_text_are_no_classes(self, write):
        extra = {"id": np.arange(61), "label": np.ones(61, int), "text": ["x"] * 61}
        assert_scores(write([extra | dict(zip("abcde", z.T, strict=True)) for z in Z]), Z)

    @pytest.mark.parametrize("stray", [{"fold": np.ones(61, int)}, {"loss": np.ones(61)}])
    def test_a_stray_column_is_named(self, write, stray):
        paths = write([stray | {f"c{k}": z[:, k] for k in range(5)} for z in Z])
        with pytest.raises(ValueError, match=f"0.parquet: column '{next(iter(stray))}'"):
            scores(paths)
        assert_scores(paths, Z, key="c*")

    def test_columns_in_another_order_are_aligned(self, write):
        tables = [dict(zip("abcde", z.T, strict=True)) for z in Z]
        assert_scores(write([tables[0], dict(reversed(tables[1].items())), tables[2]]), Z)

    def test_one_list_column_per_member(self, write):
        assert_scores(write([{f"m{i}": list_column(z) for i, z in enumerate(Z)}]), Z, key="m*")

    def test_many_rows_are_not_taken_for_members(self, write):
        with pytest.raises(ValueError, match="member_axis=1"):
            scores(write([{"z": list_column(Z.swapaxes(0, 1))}]))

    @pytest.mark.usefixtures("blocks")
    def test_nulls_are_missing_instances(self, write):
        rows, holed = Z.astype(float).tolist(), Z.astype(float)
        rows[0][:20], rows[1][50][2] = [None] * 20, None
        holed[0, :20] = holed[1, 50, 2] = np.nan
        assert_scores(write([{"z": member} for member in rows]), holed)

    @pytest.mark.usefixtures("blocks")
    def test_ragged_rows(self, write):
        rows = Z.tolist()
        rows[1][40:] = [row[:4] for row in rows[1][40:]]
        with pytest.raises(ValueError, match=r"1\.parquet: expected rows of"):
            scores(write([{"z": member} for member in rows]))


class TestRefusals:
    @pytest.mark.parametrize("form", [f for f in ONE_MEMBER if ".zarr" not in f])
    def test_truncated(self, tmp_path, form):
        paths = save_each(tmp_path, form, Z)
        os.truncate(paths[1], paths[1].stat().st_size * 3 // 5)
        with pytest.raises(ValueError, match=paths[1].name):
            scores(paths)

    @pytest.mark.parametrize("form", ["plain.npy", "fixed.parquet", "stream.arrow", "plain.csv"])
    @pytest.mark.parametrize("odd", [Z[2, :60], Z[2, :, :4]])
    @pytest.mark.usefixtures("blocks")
    def test_members_of_unequal_shape(self, tmp_path, form, odd):
        with pytest.raises(ValueError, match=f"one shape.*2_{form}"):
            scores(save_each(tmp_path, form, [Z[0], Z[1], odd]))

    def test_shards_that_differ(self, tmp_path):
        with pytest.raises(ValueError, match=r"1_plain.npy: expected 3 members and 5 classes"):
            scores(save_each(tmp_path, "plain.npy", [Z, Z[:2]]), shards=True)

    def test_a_header_that_claims_too_much(self, tmp_path):
        with open(tmp_path / "z.npy", "wb") as file:
            fields = {"descr": "<f4", "fortran_order": False, "shape": (4, 10**14, 10)}
            np.lib.format.write_array_header_1_0(file, fields)
        for name, method in [("a.npz", zipfile.ZIP_STORED), ("b.npz", zipfile.ZIP_DEFLATED)]:
            with zipfile.ZipFile(tmp_path / name, "w", method) as archive:
                archive.write(tmp_path / "z.npy", "z.npy")
        with pytest.importorskip("h5py").File(tmp_path / "z.h5", "w") as file:
            file.create_dataset("z", (4, 10**12, 10), "f4", chunks=(1, 100, 10))
        pytest.importorskip("zarr").create_array(
            str(tmp_path / "z.zarr"), shape=(4, 10**12, 10), dtype="f4", chunks=(1, 100, 10)
        )
        for name in ("z.npy", "a.npz", "b.npz", "z.h5", "z.zarr"):
            with pytest.raises(ValueError, match=f"{name}.*promises"):
                scores(tmp_path / name)

    def test_a_missing_chunk_is_no_agreement(self, tmp_path):
        padded = Z.copy()
        padded[:, 54:] = 0  # Zarr writes no chunk for it
        path = save(tmp_path, "small_chunks.zarr", padded)
        with pytest.raises(ValueError, match=r"6 of the 7 chunks.*sparse=True"):
            scores(path)
        assert_scores(path, padded, sparse=True)

    def test_a_row_past_the_limit(self, tmp_path):
        np.lib.format.open_memmap(tmp_path / "z.npy", "w+", np.float16, (2, 1, 2**24 + 1))
        with pytest.raises(ValueError, match="at most 16,777,216"):
            scores(tmp_path / "z.npy")

    def test_no_file_runs_code(self, tmp_path):
        class Trap:
            def __reduce__(self):
                return os.mkdir, (str(tmp_path / "sprung"),)

        np.save(tmp_path / "z.npy", np.array([Trap()]))
        np.savez(tmp_path / "z.npz", np.array([Trap()]))
        pytest.importorskip("torch").save({"z": Trap()}, tmp_path / "z.pt")
        for name in ("z.npy", "z.npz", "z.pt"):
            with pytest.raises(ValueError, match=f"{name}.*run code"):
                scores(tmp_path / name)
        assert not (tmp_path / "sprung").exists()

    def test_positions_count_from_the_start_of_the_file(self, tmp_path, monkeypatch):
        small_blocks(monkeypatch)
        probs = np.full((2, 3, 100, 4), 0.25)
        probs[1, 2, 77] = 0.5
        with pytest.raises(ValueError, match=r"plain.npy.*instance \(2, 77\)"):
            scores(save(tmp_path, "plain.npy", probs), input="probs")

    def test_a_late_block_may_look_like_probabilities(self, tmp_path, monkeypatch):
        small_blocks(monkeypatch)
        z = Z.copy()
        z[:, 16:] = 0.2
        assert_scores(save(tmp_path, "plain.npy", z), z)
