"""Scoring files from the page cache, against the least that it could cost.

`.npy` and safetensors are timed as the whole command, against start-up plus the in-memory call.
Other formats are timed in this process, against their library's plain read plus that call.
"""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import bregma as bg

MEMBERS, CLASSES = 10, 100
GB = 250_000  # instances in 1 GB of float32

COMMAND = """
import sys, bregma.cli
bregma.cli.main(sys.argv[1:], standalone_mode=False)
if sys.platform == "linux":
    print(*[line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")])
"""


def command(*words):
    """Run the command, and return its peak resident memory in MB where that is known."""
    printed = subprocess.check_output([sys.executable, "-c", COMMAND, *map(str, words)], text=True)
    return int(printed.split()[-1]) // 1024 if sys.platform == "linux" else None


def ensemble(instances):
    return 3 * np.random.default_rng(0).standard_normal((MEMBERS, instances, CLASSES), np.float32)


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture
def start_up(folder):
    np.save(folder / "tiny.npy", ensemble(1))
    return lambda: command("score", folder / "tiny.npy", "-o", folder / "out.npy")


@pytest.mark.parametrize("who", ["bregma", "import numpy"])
def test_start_up(benchmark, start_up, who):
    benchmark.group = "start-up"
    numpy = [sys.executable, "-c", "import numpy"]
    job = start_up if who == "bregma" else lambda: subprocess.check_call(numpy)
    benchmark.pedantic(job, rounds=5, warmup_rounds=1)


@pytest.mark.parametrize("who", ["bregma", "start-up + in memory"])
@pytest.mark.parametrize("ending", ["npy", "safetensors"])
def test_command(benchmark, folder, start_up, ending, who):
    benchmark.group = f"bregma score, 2 GB .{ending}"
    logits, path = np.tile(ensemble(GB // 10), (1, 20, 1)), folder / f"logits.{ending}"
    if who != "bregma":
        benchmark.pedantic(lambda: (start_up(), bg.bregman_information(logits)), rounds=3)
        return
    if ending == "npy":
        np.save(path, logits)
    else:
        pytest.importorskip("safetensors.numpy").save_file({"logits": logits}, path)
    benchmark.pedantic(
        command, ("score", path, "-o", folder / "out.npy"), rounds=3, warmup_rounds=1
    )


@pytest.mark.parametrize("gigabytes", [1, 3, 10])
def test_time_and_memory_against_size(benchmark, folder, gigabytes):
    benchmark.group = "bregma score, .npy by size"
    shape, piece = (MEMBERS, gigabytes * GB, CLASSES), ensemble(GB // 10)
    with open(folder / "logits.npy", "wb") as file:
        fields = {"descr": piece.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, fields)
        for member in piece:
            for _ in range(10 * gigabytes):
                file.write(member)
    words = ("score", folder / "logits.npy", "-o", folder / "out.npy")
    resident = benchmark.pedantic(command, words, rounds=3, warmup_rounds=1)
    benchmark.extra_info["resident_mb"] = resident
    assert resident is None or resident < 512


# Each of these saves the logits, and returns the paths and the library's plain read.


def npz(folder, logits, save=np.savez):
    save(folder / "z.npz", logits)
    return folder / "z.npz", lambda: np.load(folder / "z.npz")["arr_0"]


def pt(folder, logits):
    torch = pytest.importorskip("torch")
    torch.save(torch.from_numpy(logits), folder / "z.pt")
    return folder / "z.pt", lambda: torch.load(folder / "z.pt", weights_only=True)


def hdf5(folder, logits, **options):
    h5py = pytest.importorskip("h5py")
    with h5py.File(folder / "z.h5", "w") as file:
        file.create_dataset("z", data=logits, **options)

    def read():
        with h5py.File(folder / "z.h5") as file:
            return file["z"][...]

    return folder / "z.h5", read


def zarr(folder, logits):
    library = pytest.importorskip("zarr")
    library.create_array(str(folder / "z.zarr"), data=logits)
    return folder / "z.zarr", lambda: library.open_array(str(folder / "z.zarr"), mode="r")[...]


def tables(folder, logits, module, wide=False, **options):
    pa, library = pytest.importorskip("pyarrow"), pytest.importorskip(f"pyarrow.{module}")
    write = {"parquet": "write_table", "feather": "write_feather", "csv": "write_csv"}[module]
    read = library.read_csv if module == "csv" else library.read_table
    paths = [folder / f"{i}.{module}" for i in range(MEMBERS)]
    for path, member in zip(paths, logits, strict=True):
        lists = {"z": pa.FixedSizeListArray.from_arrays(member.reshape(-1), CLASSES)}
        columns = {f"c{k}": member[:, k] for k in range(CLASSES)} if wide else lists
        getattr(library, write)(pa.table(columns), path, **options)
    return paths, lambda: [read(path) for path in paths]


FORMATS = {  # name: (instances, function, its options)
    "npz": (100_000, npz, {}),
    "compressed npz": (25_000, npz, {"save": np.savez_compressed}),
    "pt": (100_000, pt, {}),
    "HDF5": (100_000, hdf5, {}),
    "chunked HDF5": (100_000, hdf5, {"chunks": True}),
    "compressed HDF5": (25_000, hdf5, {"compression": "gzip"}),
    "Zarr": (100_000, zarr, {}),
    "Parquet lists": (100_000, tables, {"module": "parquet"}),
    "Parquet columns": (100_000, tables, {"module": "parquet", "wide": True}),
    "Arrow": (100_000, tables, {"module": "feather", "compression": "uncompressed"}),
    "compressed Arrow": (100_000, tables, {"module": "feather"}),
    "CSV": (20_000, tables, {"module": "csv", "wide": True}),
}


@pytest.mark.parametrize("who", ["bregma", "read + in memory"])
@pytest.mark.parametrize("name", FORMATS)
def test_format(benchmark, folder, name, who):
    instances, save, options = FORMATS[name]
    logits = ensemble(instances)
    benchmark.group = f"score_files, {logits.nbytes / 1e6:.0f} MB as {name}"
    paths, read = save(folder, logits, **options)
    logits = logits.astype(float) if name == "CSV" else logits  # text is read as float64

    def plain():
        read()
        bg.bregman_information(logits)

    job = (lambda: bg.score_files(paths)) if who == "bregma" else plain
    benchmark.pedantic(job, rounds=3, warmup_rounds=1)
