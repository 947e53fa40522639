"""The floating-point settings under which bregma's own NumPy code runs."""

import contextlib
from collections.abc import Iterator

import numpy as np

from bregma._core import FloatModeContext


@contextlib.contextmanager
def standard_arithmetic() -> Iterator[None]:
    """A context or decorator in which NumPy does not warn, and subnormal numbers are kept.

    A caller may have set this thread to flush them to 0, as `torch.set_flush_denormal` does.
    """
    with FloatModeContext(), np.errstate(all="ignore"):
        yield
