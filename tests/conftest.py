import numpy as np
import pytest


def pytest_addoption(parser):
    parser.addoption("--backend", default="cpu", help="where tests/backend runs")


def pytest_configure(config):
    config.addinivalue_line("markers", "large: needs millions of logits")


@pytest.fixture
def rng():
    return np.random.default_rng(0)
