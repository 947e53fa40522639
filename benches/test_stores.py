"""Scoring 2 GB behind an S3 URL, against downloading them with the same library.

The server is SeaweedFS's `weed`, if that is on the path. Otherwise it is moto, which reads a whole
object to answer any range of it, so the cases with large objects are skipped.
"""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import s3
from test_files import CLASSES, GB, MEMBERS, command, ensemble

DOWNLOAD = "import s3fs, sys; s3fs.S3FileSystem().get(sys.argv[1], sys.argv[2], recursive=True)"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    def weed(port):
        names = ("master.port", "volume.port", "filer.port")
        ports = {f"{n}{end}": s3.free_port() for n in (*names, "s3.port") for end in ("", ".grpc")}
        options = ports | {"s3.port": port, "s3.port.iceberg": 0, "ip": "127.0.0.1"}
        options |= {"ip.bind": "127.0.0.1", "dir": folder, "master.telemetry": "false"}
        return ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]

    folder = tmp_path_factory.mktemp("store")
    with s3.serving(weed if shutil.which("weed") else s3.moto) as store:
        yield store
    shutil.rmtree(folder)


def npy(path, logits):
    np.save(f"{path}.npy", logits)


def parquet(path, member):
    pa, library = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    lists = pa.FixedSizeListArray.from_arrays(member.reshape(-1), CLASSES)
    table = pa.table({"id": np.arange(len(member)), "logits": lists})
    library.write_table(table, f"{path}.parquet", row_group_size=25_000)


CASES = {  # name: (writer, parts, whether each member has its own)
    "one .npy": (npy, 1, False),
    "a folder of 100 .npy": (npy, 100, False),
    "one .npy per member": (npy, 1, True),
    "one Parquet file per member": (parquet, 1, True),
    "a folder of 10 Parquet files per member": (parquet, 10, True),
}


@pytest.fixture(scope="module", params=CASES)
def urls(request, store, tmp_path_factory):
    save, parts, apart = CASES[request.param]
    if parts == 1 and not shutil.which("weed"):
        pytest.skip("moto is too slow for large objects")
    folder, logits = tmp_path_factory.mktemp("data"), np.tile(ensemble(GB // 10), (1, 20, 1))
    for name, array in enumerate(logits if apart else [logits]):
        (folder / str(name)).mkdir()
        for i, part in enumerate(np.split(array, parts, axis=-2)):
            save(folder / str(name) / f"part-{i}", part)
    store.put(f"{folder}/", "data/in/", recursive=True, batch_size=4)
    shutil.rmtree(folder)
    yield request.param, [f"s3://data/in/{i}" for i in range(MEMBERS if apart else 1)]
    store.rm("data/in", recursive=True)


@pytest.mark.parametrize("who", ["bregma", "download"])
def test_two_gigabytes(benchmark, urls, tmp_path, who):
    name, inputs = urls
    benchmark.group = f"2 GB in S3, {name}"
    if who == "download":
        download = [sys.executable, "-c", DOWNLOAD, "data/in/", f"{tmp_path}/"]
        benchmark.pedantic(subprocess.check_call, [download], rounds=3)
        shutil.rmtree(tmp_path)
        return
    resident = benchmark.pedantic(command, ("score", *inputs, "-o", tmp_path / "out.npy"), rounds=3)
    benchmark.extra_info["resident_mb"] = resident
    print(f"\n{name}: {resident} MB")
    assert resident is None or resident < 512
