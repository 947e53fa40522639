"""Arrays saved in every format, by each format's own library, and the command run on them."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner

from bregma.cli import main


def logits(*shape, dtype=np.float32, seed=0):
    return (3 * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def _hdf5(**options):
    def save(path, array):
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.create_dataset("run/logits", data=array, **options)

    return save


def _zarr(chunk, **options):
    def save(path, array):
        chunks = tuple(min(chunk, size) for size in array.shape)
        pytest.importorskip("zarr").create_array(str(path), data=array, chunks=chunks, **options)

    return save


def _torch(path, array):
    torch = pytest.importorskip("torch")
    torch.save(torch.from_numpy(array), path)


def list_column(array, fixed=True):
    pa = pytest.importorskip("pyarrow")
    column = pa.array(np.ascontiguousarray(array).reshape(-1))
    for size in array.shape[:0:-1]:
        offsets = np.arange(0, len(column) + 1, size, dtype=np.int32)
        column = (
            pa.FixedSizeListArray.from_arrays(column, size)
            if fixed
            else pa.ListArray.from_arrays(offsets, column)
        )
    return column


def _table(array, columns):
    pa = pytest.importorskip("pyarrow")
    if columns == "wide":
        return pa.table({f"class_{k}": column for k, column in enumerate(array.T)})
    return pa.table({"logits": list_column(array, columns == "fixed")})


def _parquet(columns):
    def save(path, array):
        rows = 5 + int(abs(array.flat[0]) * 1000) % 23  # so members' row groups differ
        table = _table(array, columns)
        pytest.importorskip("pyarrow.parquet").write_table(table, path, row_group_size=rows)

    return save


def _ipc(columns, opener, compression=None):
    def save(path, array):
        ipc, table = pytest.importorskip("pyarrow.ipc"), _table(array, columns)
        options = ipc.IpcWriteOptions(compression=compression)
        with getattr(ipc, opener)(path, table.schema, options=options) as writer:
            writer.write_table(table, max_chunksize=13)

    return save


def _csv(**options):
    def save(path, array):
        frame = pytest.importorskip("pandas").DataFrame(array.astype(np.float64))
        frame.to_csv(path, **options)

    return save


def _safetensors(path, array):
    pytest.importorskip("safetensors.numpy").save_file({"logits": array}, path)


ANY_SHAPE = {
    "plain.npy": np.save,
    "fortran.npy": lambda path, array: np.save(path, np.asfortranarray(array)),
    "swapped.npy": lambda path, array: np.save(path, array.astype(array.dtype.newbyteorder())),
    "stored.npz": lambda path, array: np.savez(path, labels=np.arange(3), logits=array),
    "packed.npz": np.savez_compressed,
    "packed_fortran.npz": lambda path, array: np.savez_compressed(path, np.asfortranarray(array)),
    "plain.safetensors": _safetensors,
    "plain.pt": _torch,
    "strided.pt": lambda path, a: _torch(path, np.asfortranarray(np.stack([a, a], -1))[..., 1]),
    "plain.h5": _hdf5(),
    "packed.h5": _hdf5(compression="gzip", chunks=True),
    "small_chunks.zarr": _zarr(9),
    "one_chunk.zarr": _zarr(10**6, zarr_format=2),
    "fixed.parquet": _parquet("fixed"),
    "lists.parquet": _parquet("lists"),
    "fixed.arrow": _ipc("fixed", "new_file"),
    "packed.feather": _ipc("lists", "new_file", "lz4"),
    "stream.arrow": _ipc("lists", "new_stream"),
}
ONE_MEMBER = {
    **ANY_SHAPE,
    "wide.parquet": _parquet("wide"),
    "wide.arrow": _ipc("wide", "new_file"),
    "indexed.csv": _csv(),
    "plain.csv": _csv(index=False),
    "packed.csv.gz": _csv(index=False, header=False),
}


def save(folder, form, array, prefix=""):
    path = folder / f"{prefix}{form}"
    ONE_MEMBER[form](path, array)
    return path


def save_each(folder, form, arrays):
    return [save(folder, form, array, f"{i}_") for i, array in enumerate(arrays)]


def small_blocks(monkeypatch, size=1000):
    """Make small arrays take the paths of large ones."""
    monkeypatch.setattr("bregma._frontends.files.sources.BLOCK_BYTES", size)


def run(*words):
    """What a command that must succeed prints."""
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def refusal(*words):
    """The one line with which a command fails."""
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 1, result.output
    [line] = result.stderr.splitlines()
    return line


def output_of(*words):
    """All that a command prints, whether it succeeds or is refused."""
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False).output


def write_table(path, columns):
    """Save `columns` in the format of the path's ending, with NaN as null."""
    pa, ending = pytest.importorskip("pyarrow"), str(path).rpartition(".")[2]
    table = pa.table(
        {
            n: c if isinstance(c, pa.Array) else pa.array(c, from_pandas=True)
            for n, c in columns.items()
        }
    )
    if ending == "parquet":
        pytest.importorskip("pyarrow.parquet").write_table(table, path, row_group_size=40)
    elif ending == "arrow":
        pytest.importorskip("pyarrow.feather").write_feather(table, str(path), chunksize=40)
    else:
        with open(path, "w", newline="", encoding="utf-8") as file:
            if ending == "jsonl":
                file.writelines(json.dumps(row) + "\n" for row in table.to_pylist())
            else:
                csv.writer(file).writerows([columns, *map(dict.values, table.to_pylist())])
    return path
