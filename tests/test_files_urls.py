"""Input and output behind URLs, through real servers on the loopback address."""

import functools
import http.server
import io
import json
import threading
import traceback

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import bregma as bg
import s3
from bregma._frontends.files import places
from saving import (
    ANY_SHAPE,
    ONE_MEMBER,
    logits,
    output_of,
    refusal,
    run,
    save,
    save_each,
    small_blocks,
)

Z = logits(3, 61, 5, dtype=float)
EXPECTED = bg.bregman_information(Z)


@pytest.fixture(scope="module")
def store():
    with s3.serving() as store:
        yield store


@pytest.fixture
def upload(store, tmp_path, monkeypatch):
    """Puts this test's folder into the bucket, and returns its URL."""
    small_blocks(monkeypatch, 4000)
    monkeypatch.setattr(places, "_FETCHED_WHOLE", 0)

    def put():
        store.put(f"{tmp_path}/", f"data/{tmp_path.name}/", recursive=True)
        return f"s3://data/{tmp_path.name}"

    return put


def scores(paths, **options):
    return bg.score_files(paths, **options)["bregman_information"]


@pytest.mark.parametrize("form", ONE_MEMBER)
def test_every_format(upload, tmp_path, form):
    names = [path.name for path in save_each(tmp_path, form, Z)]
    if form in ANY_SHAPE:
        save(tmp_path, form, Z)
    url = upload()
    assert_array_equal(scores([f"{url}/{name}" for name in names]), EXPECTED)
    if form in ANY_SHAPE:
        assert_array_equal(scores(f"{url}/{form}"), EXPECTED)


def test_a_folder_is_scored_into_the_bucket(store, upload, tmp_path):
    save_each(tmp_path, "plain.npy", np.array_split(Z, 11, axis=1))
    (tmp_path / "_SUCCESS").touch()
    url = upload()
    assert_array_equal(scores(f"{url}/*.npy", shards=True), EXPECTED)
    for _ in range(2):
        assert f"Wrote {url}.npy" in run("score", f"{url}/", "-o", f"{url}.npy")
    assert_array_equal(np.load(io.BytesIO(store.cat(f"{url}.npy"))), EXPECTED)
    assert not store.exists(f"{url}.npy.partial")
    assert "would overwrite the input" in refusal("score", url, "-o", f"{url}/out.npy")
    assert "pass --force" in refusal("score", f"{url}/0_plain.npy", "-o", f"{url}/1_plain.npy")


def test_a_run_resumes_from_the_bucket(store, upload, tmp_path):
    p = np.exp(Z) / np.exp(Z).sum(-1, keepdims=True)
    save_each(tmp_path, "plain.npy", [p, p, Z])
    words = ["score", url := upload(), "--input", "probs", "-o", f"{url}.csv"]
    assert "2_plain.npy: with --input probs" in refusal(*words)
    store.put(str(tmp_path / "0_plain.npy"), f"{url}/2_plain.npy")
    assert "2 of 3 shards are already finished" in output_of(*words)
    assert store.cat(f"{url}.csv").count(b"\n") == 1 + 3 * 61


def test_thresholds_labels_and_pictures(store, upload, tmp_path):
    pytest.importorskip("matplotlib")
    np.save(tmp_path / "z", Z)
    np.save(tmp_path / "y", Z[0].argmax(-1))
    url = upload()
    run("calibrate", f"{url}/z.npy", "-o", f"{url}/t.json")
    assert json.loads(store.cat(f"{url}/t.json"))["members"] == 3
    assert "Flagged 6 of 61" in run("score", f"{url}/z.npy", "--threshold", f"{url}/t.json")
    assert f"read {url}/y.npy as a" in refusal(
        "score", f"{url}/z.npy", "--threshold", f"{url}/y.npy"
    )
    run("evaluate", f"{url}/z.npy", "--labels", f"{url}/y.npy", "--plot", f"{url}/p.svg")
    assert b"<svg" in store.cat(f"{url}/p.svg")


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A plain web server, which knows no ranges, with a password and a token in its URLs."""
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

    handler = functools.partial(Quiet, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://me:hunter2@127.0.0.1:{server.server_port}/{{}}?Signature=hunter3%2F".format
        server.shutdown()


def test_a_large_file_on_a_server_without_ranges_is_refused(web, tmp_path):
    np.save(tmp_path / "z", logits(3, 50_000, 5))
    assert "range requests" in refusal("score", web("z.npy"))


def test_no_secret_is_shown(web, store, tmp_path):
    np.save(tmp_path / "z", Z)
    (tmp_path / "bad.npy").write_text("no array")
    assert_array_equal(scores(web("z.npy")), EXPECTED)
    closed = f"http://me:hunter2@127.0.0.1:{s3.free_port()}/z.npy?Signature=hunter3"
    bad = [web("bad.npy"), web("absent.npy"), web("z.xlsx"), closed, "s3://me:hun/ter2@data/z.npy"]
    lines = [
        *(["score", url] for url in bad),
        ["score", web("z.npy"), "--weights", "1,2"],
        ["score", web("z.npy"), "--threshold", web("bad.npy")],
        ["score", web("z.npy"), "-o", web("out.npy")],
        ["score", web("z.npy"), "-o", web("out.xlsx")],
        ["evaluate", web("z.npy"), "--shifted", web("z.npy"), web("z.npy"), "--json"],
        ["info", web("z.npy")],
        ["score", web("z.npy"), "--threads", web("z.npy")],
    ]
    for words in lines:
        printed = output_of(*words)
        assert printed
        assert "hun" not in printed
        assert "ter2" not in printed
    for url in bad:
        with pytest.raises((OSError, ValueError)) as caught:
            bg.score_files(url)
        assert "ter2" not in "".join(traceback.format_exception(caught.value))
