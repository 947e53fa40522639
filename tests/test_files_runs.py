"""Every command runs the same way, replaces only its own results, and fails in one line."""

import errno
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bregma as bg
from bregma._frontends.files import runner
from saving import ONE_MEMBER, logits, output_of, refusal, run, save_each, small_blocks

Z = logits(2, 60, 4)
LABELS = Z[0].argmax(-1)
COMMANDS = {
    "score": "score -o out.npz",
    "calibrate": "calibrate -o out.json",
    "evaluate": "evaluate --labels y.npy -o out.npz",
    "compare": "compare --labels y.npy -o out.npz",
    "decompose": "decompose --labels y.npy -o out.npz",
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_blocks(monkeypatch, 300)
    os.mkdir("parts")
    for i, rows in enumerate(np.split(np.arange(60), 3)):
        np.savez(f"parts/{i}", z=Z[:, rows], name=rows + 100)
    for name, array in {"z": Z, "m0": Z[0], "m1": Z[1], "y": LABELS}.items():
        np.save(name, array)


def words(command, *inputs):
    name, *options = COMMANDS[command].split()
    return [name, *inputs, *options]


def written(command):
    if command == "calibrate":
        return vars(bg.Threshold.load("out.json"))
    return dict(np.load("out.npz"))


def apart(*words, before="", **options):
    """The command in a process of its own."""
    script = f"{before}\nimport bregma.cli; bregma.cli.main()"
    return subprocess.run([sys.executable, "-c", script, *words], capture_output=True, **options)


@pytest.mark.parametrize("command", COMMANDS)
class TestEveryCommand:
    def test_resumes_and_carries_ids(self, command, monkeypatch):
        run(*words(command, "z.npy"))
        expected, results = written(command), runner.results
        line = [*words(command, "parts"), "--id-column", "name", "--progress"]

        def stopping(shard, compute):
            if shard.name.endswith("2.npz"):
                raise ValueError("stopped")
            return results(shard, compute)

        with monkeypatch.context() as patch:
            patch.setattr(runner, "results", stopping)
            assert "stopped" in output_of(*line)
        printed = output_of(*line)
        assert "2 of 3 shards are already finished" in printed
        assert "instances/s" in printed
        ids = {} if command == "calibrate" else {"name": np.arange(100, 160)}
        np.testing.assert_equal(written(command), ids | expected)

    def test_runs_on_a_cluster(self, command, client):
        run(*words(command, "z.npy"))
        expected = written(command)
        run(*words(command, "parts"), "--scheduler", client.scheduler.address)
        np.testing.assert_equal(written(command), expected)

    def test_replaces_only_its_own_results(self, command):
        line = words(command, "z.npy")
        with open(line[-1], "wb") as file:
            np.savez(file, logits=Z)
        assert "pass --force" in refusal(*line)
        assert_array_equal(np.load(line[-1])["logits"], Z)
        run(*line, "--force")
        assert run(*line) == run(*line, "--force")

    def test_says_when_nothing_has_a_score(self, command):
        np.save("z", np.where(np.arange(4) == 0, np.nan, Z))
        assert "no instance has a score" in refusal(*words(command, "z.npy"))


def test_changed_labels_are_noticed_on_resuming(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(runner.Workspace, "load", lambda *args: int("stopped"))
        refusal(*words("compare", "parts"))
    np.save("y", np.where(np.arange(60) < 50, LABELS, -100))
    assert "2 of 3 shards" in output_of(*words("compare", "parts"))
    assert np.load("out.npz")["counted"].sum() == 50


class TestReplacing:
    def test_the_name_of_the_output_was_forgotten(self):
        for i in range(3):
            np.save(f"m{i}", Z[0, :, i])
        for command in ("calibrate", "score"):  # here a member has the very shape of the result
            assert "m0.npy exists" in refusal(
                command, "--binary", "-o", "m0.npy", "m1.npy", "m2.npy"
            )
        assert_array_equal(np.load("m0.npy"), Z[0, :, 0])
        assert "overwrite the input" in refusal("score", "z.npy", "-o", "z.npy", "--force")

    @pytest.mark.parametrize("form", ["plain.npy", "plain.csv"])
    def test_an_array_is_a_result_by_its_shape_and_type(self, tmp_path, form):
        paths = save_each(tmp_path, form, Z.astype(float))
        for other in (np.zeros(59), np.zeros(60, np.float32), np.zeros((60, 1))):
            np.save("out", other)
            with pytest.raises(ValueError, match="force=True"):
                bg.score_files(paths, "out.npy")
            assert_array_equal(np.load("out.npy"), other, strict=True)
        np.save("out", np.zeros(60))
        bg.score_files(paths, "out.npy")
        assert np.load("out.npy").all()

    @pytest.mark.parametrize("ending", ["csv", "parquet", "npz"])
    def test_a_table_is_a_result_by_its_columns(self, ending):
        run("score", "parts", "--id", "name", "--measures", "all", "-o", f"out.{ending}")
        run("score", "z.npy", "-o", f"out.{ending}")
        assert "pass --force" in refusal("compare", "z.npy", "-o", f"out.{ending}")

    def test_a_picture(self):
        pyplot = pytest.importorskip("matplotlib.pyplot")
        for name in ("p.png", "p.svg", "p.pdf", "p.jpg"):
            line = ["evaluate", "z.npy", "--shifted", "z.npy", "--plot", name]
            pyplot.figure(figsize=(1, 1)).savefig(name)
            assert "pass --force" in refusal(*line)
            assert run(*line, "--force") == run(*line)


class TestShapes:
    MAPS = logits(2, 3, 4, 5, 6)

    def test_outputs_keep_the_shape_of_the_instances(self):
        expected = bg.bregman_information(self.MAPS, class_axis=2)
        np.savez("maps", z=self.MAPS, name=[7, 8, 9])
        run("score", "maps.npz", "maps.npz", "--shards", "--class-axis", 2, "-o", "out.npy")
        assert_array_equal(np.load("out.npy"), np.concatenate([expected] * 2), strict=True)
        run("score", "maps.npz", "--class-axis", 2, "--id", "name", "-o", "out.npz")
        assert_array_equal(np.load("out.npz")["bregman_information"], expected, strict=True)
        assert_array_equal(np.load("out.npz")["name"][:, 4, 5], [7, 8, 9])

    def test_the_class_axis_of_separate_members(self, tmp_path):
        expected = bg.bregman_information(self.MAPS, class_axis=2)
        paths, members = save_each(tmp_path, "plain.npy", self.MAPS), list(self.MAPS)
        for in_list, in_files in [(2, 1), (-3, -3)]:
            assert_array_equal(bg.bregman_information(members, class_axis=in_list), expected)
            found = bg.score_files(paths, members=True, class_axis=in_files)
            assert_array_equal(found["bregman_information"], expected.ravel())
        with pytest.raises(ValueError, match="pass class_axis=-3"):
            bg.bregman_information(members, class_axis=1)
        assert "count from the end" in refusal("score", *paths, "--members", "--class-axis", 2)


def test_one_model():
    run("score", "m0.npy", "--measures", "confidence", "-o", "out.npy")
    assert_array_equal(np.load("out.npy"), bg.confidence(Z[0]))


def test_two_ensembles_are_not_compared_member_by_member():
    shared = logits(50, 4, seed=1)
    for name, seed in (("a", 2), ("b", 3)):
        np.save(name, shared + logits(5, 50, 4, seed=seed) / 2)
    assert "look like ensembles of 5 members" in refusal("compare", "a.npy", "b.npy")
    assert json.loads(run("compare", "a.npy", "b.npy", "--members", "--json"))["count"] == 250


@pytest.mark.parametrize("form", ["plain.npy", "plain.h5", "fixed.arrow", "small_chunks.zarr"])
@pytest.mark.parametrize("change", ["replaced", "truncated"])
def test_an_input_that_changes_during_the_run(tmp_path, monkeypatch, form, change):
    paths, results = save_each(tmp_path, form, Z), runner.results

    def meddling(shard, compute):
        blocks = results(shard, compute)
        yield next(blocks)
        file = paths[1] / "c/6/0" if paths[1].is_dir() else paths[1]
        if change == "truncated":
            os.truncate(file, 10)
        else:
            (tmp_path / "copy").write_bytes(file.read_bytes())
            os.replace(tmp_path / "copy", file)
        yield from blocks

    monkeypatch.setattr(runner, "results", meddling)
    assert f"1_{form}: changed while it was being read" in refusal("score", *paths, "-o", "o.npy")
    assert not os.path.exists("o.npy")


@pytest.mark.skipif(os.name != "posix", reason="uses locks and resource limits")
class TestMachines:
    def test_a_second_run_on_one_output(self, monkeypatch):
        results = runner.results

        def with_a_rival(shard, compute):
            rival = apart("score", "z.npy", "-o", "out.npy", text=True)
            assert rival.stderr.startswith("Error: another run is writing out.npy")
            return results(shard, compute)

        monkeypatch.setattr(runner, "results", with_a_rival)
        run("score", "z.npy", "-o", "out.npy")
        assert_array_equal(np.load("out.npy"), bg.bregman_information(Z))

    def test_more_members_than_open_files(self, tmp_path):
        forms = ["packed.npz", "packed_fortran.npz", "packed.h5", "lists.parquet", "packed.feather"]
        z = logits(500, 30, 4)
        paths = [f"{i}{forms[i % 5]}" for i in range(500)]
        for i, path in enumerate(paths):
            ONE_MEMBER[forms[i % 5]](path, z[i])
        limit = (
            "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (80, 80))\n"
            "from bregma._frontends.files import sources; sources.BLOCK_BYTES = 100_000"
        )
        assert apart("score", *paths, "-o", "out.npy", before=limit).stderr == b""
        assert_array_equal(np.load("out.npy"), bg.bregman_information(z))

    @pytest.mark.parametrize("encoding", ["cp437", "cp1251"])
    def test_a_terminal_without_unicode(self, encoding):
        done = apart("score", "z.npy", env=os.environ | {"PYTHONIOENCODING": encoding})
        assert (done.returncode, done.stderr) == (0, b"")

    def test_a_star_is_not_expanded_as_on_windows(self):
        np.savez("both", *Z)
        windows = "import click.core, os, types; click.core.os = types.SimpleNamespace(**vars(os) | {'name': 'nt'})"  # noqa: E501
        assert b"2 members" in apart("score", "both.npz", "--key", "*", before=windows).stdout

    def test_a_mount_without_chmod_or_mmap(self, monkeypatch):
        def refuse(*args, **options):
            raise OSError(errno.ENOTSUP, "Operation not supported")

        monkeypatch.setattr("os.chmod", refuse)
        monkeypatch.setattr("mmap.mmap", refuse)
        for _ in range(2):
            run("score", "z.npy", "-o", "out.npy")
        assert_array_equal(np.load("out.npy"), bg.bregman_information(Z))

    def test_a_lost_scheduler(self):
        pytest.importorskip("distributed")
        scheduler = (
            "import asyncio, os, distributed\n"
            "async def serve():\n"
            "    options = {'host': '127.0.0.1', 'dashboard_address': '127.0.0.1:0'}\n"
            "    async with distributed.Scheduler(**options, port=0, dashboard=False) as s:\n"
            "        print(s.address, flush=True)\n"
            "        while not s.tasks: await asyncio.sleep(0.01)\n"
            "        os._exit(1)\n"
            "asyncio.run(serve())"
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([sys.executable, "-c", scheduler], text=True, **pipes) as process:
            address = process.stdout.readline().strip()
            patience = "from bregma._frontends.files import cluster; cluster._CONNECT_SECONDS = 2"
            done = apart(
                "score", "parts", "--scheduler", address, before=patience, text=True, timeout=60
            )
        *notes, error = done.stderr.splitlines()
        assert (done.returncode, notes) == (1, ["Waiting for a worker to join the cluster"])
        assert f"the scheduler {address}" in error
