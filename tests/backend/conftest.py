"""One suite holds every back end to the same promises: `--backend cpu`, `cuda` or `emulated`."""

from pathlib import Path

import pytest

import bregma


@pytest.fixture
def api(request, monkeypatch):
    """The public functions on the back end under test, taking and returning NumPy arrays."""
    backend = request.config.getoption("--backend")
    if backend == "cpu":
        return bregma
    if backend == "emulated" and request.node.get_closest_marker("large"):
        pytest.skip("too slow to emulate")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "gpu")
    import devices

    return devices.OnDevice(devices.connect(backend))
