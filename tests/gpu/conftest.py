"""These tests run under `make test-gpu`: on a card with `--backend cuda`, else `emulated`."""

import devices
import pytest

_ONLY = {
    "test_gpu_hardware.py": "cuda",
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
