"""These tests run under `make test-gpu`: on a card with `--backend cuda`, else `emulated`."""

import os

import devices
import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the card

_ONLY = {
    "test_gpu_hardware.py": "cuda",
    "test_gpu_training.py": "cuda",
    "test_gpu_compile.py": "emulated",
    "test_gpu_emulator.py": "emulated",
}


def pytest_ignore_collect(collection_path, config):
    backend = config.getoption("--backend")
    return backend == "cpu" or _ONLY.get(collection_path.name, backend) != backend or None


@pytest.fixture
def cupy(request):
    return devices.connect(request.config.getoption("--backend"))


@pytest.fixture
def api(cupy):
    return devices.OnDevice(cupy)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    return torch


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX sees no GPU")
    return jax
