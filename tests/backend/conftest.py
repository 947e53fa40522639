"""One suite holds every back end to the same promises."""

import pytest

import bregma


@pytest.fixture
def api():
    """The public functions on the back end under test, taking and returning NumPy arrays."""
    return bregma
