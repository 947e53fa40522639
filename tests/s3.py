"""An S3 server on the loopback address, for as long as a block lasts."""

import contextlib
import socket
import subprocess
import sys
import time

import pytest

SECRET = "wJalr/XUtnFEMI7K7MDENG"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def moto(port):
    pytest.importorskip("moto")
    return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]


@contextlib.contextmanager
def serving(command=moto):
    """Yields fsspec's file system, with the bucket `data`. Child processes find the server too."""
    s3fs, port = pytest.importorskip("s3fs"), free_port()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "tests")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        server = subprocess.Popen(command(port), **quiet)
        try:
            _wait_for(port, server)
            s3fs.S3FileSystem.clear_instance_cache()
            store = s3fs.S3FileSystem(use_listings_cache=False)
            store.mkdir("data")
            yield store
        finally:
            server.kill()
            server.wait()


def _wait_for(port, server):
    while server.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise RuntimeError("the S3 server did not start")
