"""Memory stays bounded, start-up stays light, and damaged files give errors and nothing worse."""

import random
import subprocess
import sys
import threading

import numpy as np
import pytest

import bregma as bg
from bregma._frontends.files import pieces, places, sources, streaming
from bregma._frontends.files.layout import Reading
from bregma._frontends.files.survey import open_dataset
from saving import logits, save, save_each, small_blocks

PEAK = """
import sys, bregma.cli
bregma.cli.main(sys.argv[1:], standalone_mode=False)
print(*[line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("shape", "fortran"),
    [((4, 2**15, 1024), False), ((2, 1, 2**10, 2**16), False), ((4, 2**17, 256), True)],
)
def test_resident_memory_is_a_fraction_of_the_file(tmp_path, shape, fortran):
    np.lib.format.open_memmap(tmp_path / "z.npy", "w+", np.float64, shape, fortran)  # 1 GB of holes
    words = ["score", tmp_path / "z.npy", "-o", tmp_path / "out.npy"]
    printed = subprocess.check_output([sys.executable, "-c", PEAK, *words], text=True)
    (tmp_path / "z.npy").unlink()
    assert int(printed.split()[-1]) < 400 * 1024
    assert not np.load(tmp_path / "out.npy").any()


@pytest.mark.parametrize("form", ["packed.feather", "wide.parquet"])
def test_members_that_are_costly_to_decode_take_turns(tmp_path, monkeypatch, form):
    small_blocks(monkeypatch)
    monkeypatch.setattr(pieces, "_MOST_HELD_BYTES", 100)
    unpacked, unpack = [], sources.Scratch.spilled
    monkeypatch.setattr(sources.Scratch, "spilled", lambda *a: unpacked.append(1) or unpack(*a))
    z = logits(3, 61, 5)
    found = bg.score_files(save_each(tmp_path, form, z))["bregman_information"]
    np.testing.assert_array_equal(found, bg.bregman_information(z))
    assert len(unpacked) == 3


@pytest.mark.parametrize("form", ["fixed.arrow", "packed.feather", "stream.arrow"])
def test_large_record_batches_are_mapped_from_a_copy(tmp_path, monkeypatch, form):
    paths = save_each(tmp_path, form, z := logits(3, 61, 5))
    monkeypatch.setattr("bregma._frontends.files.formats.ipc._LARGEST_HELD", 200)
    small_blocks(monkeypatch, 300)
    found = bg.score_files(paths)["bregman_information"]
    np.testing.assert_array_equal(found, bg.bregman_information(z))


def test_scoring_imports_nothing_heavy(tmp_path):
    script = "import sys, bregma.cli; bregma.cli.main(standalone_mode=False); print(*sys.modules)"
    words = ["score", save(tmp_path, "plain.npy", logits(2, 3, 4)), "-o", tmp_path / "out.csv"]
    loaded = subprocess.check_output([sys.executable, "-c", script, *words], text=True).split()
    assert "bregma._frontends.files" in loaded
    assert not {"scipy", "pandas", "pyarrow", "torch", "dask", "tqdm", "matplotlib"} & {*loaded}


def test_the_next_block_is_read_while_one_is_computed(tmp_path, monkeypatch):
    small_blocks(monkeypatch)
    [shard] = open_dataset(save(tmp_path, "plain.npy", logits(2, 99, 4)), Reading()).shards
    started, read = threading.Semaphore(0), places.Local.read
    monkeypatch.setattr(places.Local, "read", lambda *args: (started.release(), read(*args))[1])

    def compute(block):
        return {"both": np.array([started.acquire(timeout=30) for _ in range(2)])}

    assert next(streaming.results(shard, compute))["both"].all()


@pytest.mark.parametrize(
    "form",
    [
        "plain.npy",
        "stored.npz",
        "packed.npz",
        "plain.safetensors",
        "plain.pt",
        "lists.parquet",
        "fixed.arrow",
        "stream.arrow",
        "packed.feather",
        "indexed.csv",
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_damaged_headers(tmp_path, form):
    """A mutated file is read, or refused with its name."""
    path = save(tmp_path, form, logits(6, 3))
    whole, rng, refused = path.read_bytes(), random.Random(form), 0
    pieces = [b"9" * 12, b"-1", b"0", b"\xff" * 4, b"\0" * 4, b",", b'"', b"\n", b"(", b";", b"e"]
    for _ in range(200):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            at = rng.choice([1, -1]) * rng.randrange(min(len(data), 300)) % len(data)
            piece = rng.choice([rng.randbytes(1), rng.choice(pieces)])
            data[at : at + rng.choice([0, len(piece), len(piece)])] = piece
        path.write_bytes(data)
        try:
            columns = bg.score_files(path, members=True, measures="entropy", input="logits")
        except (ValueError, MemoryError) as error:
            assert form in str(error)  # noqa: PT017
            refused += 1
        else:
            assert len(columns["entropy"]) <= len(data)
    assert refused
