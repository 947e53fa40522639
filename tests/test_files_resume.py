"""Runs over shards survive kills, full disks and dying workers, and give the identical output."""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bregma as bg
from bregma._frontends.files import runner
from saving import logits, refusal, run, save_each

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and resource limits")


@pytest.fixture
def shards(tmp_path):
    return save_each(tmp_path, "plain.npy", logits(6, 3, 50, 4))


@pytest.fixture
def scored(monkeypatch):
    """The files that are scored in this process, in order."""
    seen, results = [], runner.results

    def spy(shard, compute):
        seen.append(shard.name)
        return results(shard, compute)

    monkeypatch.setattr(runner, "results", spy)
    return seen


def interrupted(shards, out, after=4, **options):
    """Stop a run, as Ctrl-C does, once `after` shards are finished."""
    results = runner.results

    def stopping(shard, compute):
        if shard.name == str(shards[after]):
            raise KeyboardInterrupt
        return results(shard, compute)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "results", stopping)
        with pytest.raises(KeyboardInterrupt):
            bg.score_files(shards, out, shards=True, **options)
    assert not out.exists()


def expected(shards, **options):
    return np.concatenate([bg.bregman_information(np.load(path), **options) for path in shards])


def command(*words):
    return [sys.executable, "-m", "bregma", *map(str, words)]


def wait_for(condition, process=None):
    deadline = time.monotonic() + 60
    while not condition() and (process is None or process.poll() is None):
        assert time.monotonic() < deadline
        time.sleep(0.001)


def finished(out):
    return len(list(out.with_name(out.name + ".partial").glob("[0-9a-f]*.part")))


def test_finished_shards_are_not_redone(tmp_path, shards, scored):
    interrupted(shards, tmp_path / "out.npy")
    scored.clear()
    bg.score_files(shards, tmp_path / "out.npy", shards=True)
    assert scored == list(map(str, shards[4:]))
    assert_array_equal(np.load(tmp_path / "out.npy"), expected(shards))
    assert not (tmp_path / "out.npy.partial").exists()


def test_a_changed_input_is_noticed_whatever_its_date(tmp_path, shards, scored):
    interrupted(shards, tmp_path / "out.npy")
    before = shards[1].stat()
    while shards[1].stat().st_ctime_ns == before.st_ctime_ns:
        np.save(shards[1], logits(3, 50, 4, seed=1))
    os.utime(shards[1], ns=(before.st_atime_ns, before.st_mtime_ns))
    scored.clear()
    bg.score_files(shards, tmp_path / "out.npy", shards=True)
    assert scored == list(map(str, [shards[1], *shards[4:]]))
    assert_array_equal(np.load(tmp_path / "out.npy"), expected(shards))


@pytest.mark.parametrize(
    "change",
    [{"weights": [1, 2, 3]}, {"measures": "entropy"}, {"class_axis": 1}, {"resume": False}],
)
def test_changed_options_are_noticed(tmp_path, shards, scored, change):
    interrupted(shards, tmp_path / "out.npy")
    scored.clear()
    bg.score_files(shards, tmp_path / "out.npy", shards=True, **change)
    assert scored == list(map(str, shards))


def test_another_order_and_threshold_reuse_the_scores(tmp_path, shards):
    def threshold(value):
        return bg.Threshold(value, measure="bregman_information")

    interrupted(shards, tmp_path / "out.npz", threshold=threshold(0.1))
    bg.score_files(shards[::-1], tmp_path / "out.npz", shards=True, threshold=threshold(2.0))
    assert_array_equal(np.load(tmp_path / "out.npz")["flagged"], expected(shards[::-1]) > 2)


def test_damaged_state_is_never_trusted(tmp_path, shards):
    out, folder, rng = tmp_path / "out.npy", tmp_path / "out.npy.partial", random.Random(0)
    interrupted(shards, out)
    shutil.move(folder, tmp_path / "whole")
    for _ in range(40):
        shutil.copytree(tmp_path / "whole", folder)
        parts = sorted(folder.iterdir())
        for part in rng.sample(parts, 3):
            data = bytearray(part.read_bytes())
            at = rng.randrange(len(data) or 1)
            edits = [
                data[:at],
                data[:at] + rng.randbytes(1) + data[at + 1 :],
                data + rng.randbytes(40),
                rng.choice(parts).read_bytes(),
                b"",
            ]
            part.write_bytes(rng.choice(edits))
        bg.score_files(shards, out, shards=True)
        assert_array_equal(np.load(out), expected(shards))


def test_other_files_in_the_folder_are_left(tmp_path, shards):
    (tmp_path / "out.npy.partial").mkdir()
    (tmp_path / "out.npy.partial" / "notes.part").write_text("mine")
    bg.score_files(shards, tmp_path / "out.npy", shards=True)
    assert os.listdir(tmp_path / "out.npy.partial") == ["notes.part"]


def test_a_full_disk(tmp_path, shards, scored):
    out = tmp_path / "out.csv"
    out.write_text("entropy\n1")
    limited = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)); "
        "sys.dont_write_bytecode = True; import bregma.cli; bregma.cli.main()"
    )
    words = ["score", *shards, "--shards", "-o", out]
    failed = subprocess.run([sys.executable, "-c", limited, *words], capture_output=True, text=True)
    assert (failed.returncode, failed.stderr) == (1, f"Error: {out}: File too large\n")
    assert out.read_text() == "entropy\n1"
    run(*words)
    assert scored == []
    assert_array_equal(np.loadtxt(out, skiprows=1), expected(shards))


@pytest.mark.parametrize("ending", ["csv", "npz"])
def test_kills_at_random_moments(tmp_path, ending):
    shards = save_each(tmp_path, "plain.npy", logits(30, 2, 3000, 3))
    out, whole, rng = tmp_path / f"out.{ending}", tmp_path / f"whole.{ending}", random.Random(1)
    words = ["score", *shards, "--shards", "--measures", "entropy,prediction", "-o"]
    run(*words, whole)
    for target in [*sorted(rng.sample(range(1, 30), 3)), 30]:
        with subprocess.Popen(command(*words, out), stdout=subprocess.DEVNULL) as process:
            wait_for(lambda: finished(out) >= target, process)  # noqa: B023
            time.sleep(rng.random() / 200)
            process.kill()
        assert not out.exists() or out.read_bytes() == whole.read_bytes()
    run(*words, out)
    assert out.read_bytes() == whole.read_bytes()
    assert set(tmp_path.iterdir()) == {*shards, out, whole}


class TestCluster:
    def test_a_worker_is_killed_during_the_run(self, tmp_path, client):
        shards = save_each(tmp_path, "packed.npz", logits(40, 3, 2000, 8))
        out, whole = tmp_path / "out.csv", tmp_path / "whole.csv"
        run("score", *shards, "--shards", "-o", whole)
        # A worker that stands still holds its shards, so the run cannot end before the kill.
        victim = min(client.run(os.getpid).values())
        os.kill(victim, signal.SIGSTOP)
        words = command(
            "score", *shards, "--shards", "-o", out, "--scheduler", client.scheduler.address
        )
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
            try:
                wait_for(lambda: finished(out) >= 3, process)
                assert process.poll() is None
                os.kill(victim, signal.SIGKILL)
                assert process.wait(60) == 0
            finally:
                process.kill()
                with contextlib.suppress(ProcessLookupError):
                    os.kill(victim, signal.SIGKILL)
        assert out.read_bytes() == whole.read_bytes()

    def test_a_task_keeps_to_one_thread(self, shards, client):
        found = bg.score_files(shards, shards=True, scheduler=client)
        assert_array_equal(found["bregman_information"], expected(shards))
        assert 1 in client.run(bg.get_threads).values()

    def test_an_error_on_a_worker_is_one_line(self, shards, client):
        words = ["--shards", "--input", "probs", "--scheduler", client.scheduler.address]
        assert "plain.npy: with --input probs" in refusal("score", *shards, *words)
