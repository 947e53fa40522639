"""Tables of one column per class against pyarrow's plain read, and at ten times each size."""

import shutil

import numpy as np
import pytest

import bregma as bg
from test_files import command

pa = pytest.importorskip("pyarrow")
csv, parquet = pytest.importorskip("pyarrow.csv"), pytest.importorskip("pyarrow.parquet")

WRITE = {"csv": csv.write_csv, "parquet": parquet.write_table}
READ = {"csv": csv.read_csv, "parquet": parquet.read_table}


@pytest.fixture
def save(tmp_path):
    """Writes a folder of parts with ids for each member, and returns the folders."""

    def folders(ending, members, rows, classes, parts=1):
        for member in range(members):
            (tmp_path / str(member)).mkdir()
            z = 3 * np.random.default_rng(member).standard_normal((classes, rows), np.float32)
            ids = pa.array(np.arange(rows) * 3).cast(pa.string())
            table = pa.table({"id": ids} | {f"c{k}": column for k, column in enumerate(z)})
            for part in range(parts):
                piece = table.slice(part * rows // parts, rows // parts)
                WRITE[ending](piece, tmp_path / str(member) / f"part-{part}.{ending}")
        return [tmp_path / str(member) for member in range(members)]

    yield folders
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("who", ["bregma", "pyarrow"])
@pytest.mark.parametrize(
    ("ending", "shape"),
    [
        *(("csv", shape) for shape in [(4, 1_000_000, 3), (10, 20_000, 100), (4, 4000, 1000)]),
        *(
            ("parquet", shape)
            for shape in [(4, 2_000_000, 10), (10, 100_000, 100), (5, 20_000, 1000)]
        ),
    ],
    ids=str,
)
def test_against_pyarrow(benchmark, save, ending, shape, who):
    benchmark.group = f"{ending}, {shape}"
    paths = [folder / f"part-0.{ending}" for folder in save(ending, *shape)]
    jobs = {"bregma": lambda: bg.score_files(paths), "pyarrow": lambda: [*map(READ[ending], paths)]}
    benchmark.pedantic(jobs[who], rounds=5, warmup_rounds=1)


SIZES = {  # rows, classes, parts
    "usual": (100_000, 30, 10),
    "10 × rows": (1_000_000, 30, 10),
    "10 × columns": (100_000, 300, 10),
    "10 × parts": (1_000_000, 30, 100),
}


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("ending", WRITE)
def test_growth(benchmark, save, tmp_path, ending, size):
    benchmark.group = f"bregma score, {ending} by size"
    words = ("score", *save(ending, 4, *SIZES[size]), "-o", tmp_path / "out.npy")
    benchmark.extra_info["resident_mb"] = resident = benchmark.pedantic(command, words, rounds=2)
    print(f"\n{ending}, {size}: {resident} MB")
