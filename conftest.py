"""Docstring examples need the optional packages that their modules serve."""

import importlib.util
import os
import sys

import pytest

os.environ["MPLBACKEND"] = "Agg"  # no windows

_NEEDS = {"jax": "jax", "plot": "matplotlib", "sklearn": "sklearn", "torch": "torch"}

collect_ignore = [
    f"python/bregma/{path}"
    for name, package in _NEEDS.items()
    if importlib.util.find_spec(package) is None
    for path in (f"{name}.py", f"_autodiff/{name}.py", f"_frontends/{name}")
]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
