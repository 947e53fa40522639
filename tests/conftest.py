import numpy as np
import pytest


def pytest_addoption(parser):
    parser.addoption("--backend", default="cpu", help="where tests/backend runs")


def pytest_configure(config):
    config.addinivalue_line("markers", "large: needs millions of logits")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def client():
    """A Dask cluster of two workers on the loopback address."""
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        env={"OMP_NUM_THREADS": "2"},
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as connected:
        yield connected


@pytest.fixture
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
