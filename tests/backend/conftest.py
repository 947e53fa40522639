"""One suite holds every back end to the same promises: `--backend cpu`, `cuda` or `emulated`."""

import functools
from pathlib import Path

import pytest

import bregma


@pytest.fixture
def on_backend(request, monkeypatch):
    """Makes a module or function run on the back end under test, with NumPy arrays in and out."""
    backend = request.config.getoption("--backend")
    if backend == "cpu":
        return lambda target: target
    if backend == "emulated" and request.node.get_closest_marker("large"):
        pytest.skip("too slow to emulate")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "gpu")
    import devices

    return functools.partial(devices.OnDevice, devices.connect(backend))


@pytest.fixture
def api(on_backend):
    """The public functions."""
    return on_backend(bregma)
