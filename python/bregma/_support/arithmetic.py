"""The floating-point settings under which bregma's own NumPy code runs."""

import numpy as np

from bregma._core import FloatModeContext


class standard_arithmetic:
    """A context in which NumPy does not warn of infinities, and subnormal numbers are kept.

    A caller may have set this thread to flush them to 0, as `torch.set_flush_denormal` does.
    """

    def __enter__(self) -> None:
        self._mode, self._quiet = FloatModeContext(), np.errstate(all="ignore")
        self._mode.__enter__()
        self._quiet.__enter__()

    def __exit__(self, *error: object) -> None:
        self._quiet.__exit__(None, None, None)
        self._mode.__exit__(None, None, None)
