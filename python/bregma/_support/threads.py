"""How the CPU kernels run: threads and instruction set."""

import operator

from bregma import _core


def set_threads(count: int | None) -> None:
    """Use at most `count` threads from now on. Results do not depend on it.

    None restores the default: every CPU that the process may use, unless `BREGMA_NUM_THREADS` or
    else `OMP_NUM_THREADS` says fewer.
    """
    if count is not None and operator.index(count) < 1:
        raise ValueError(f"expected at least 1 thread, or None for the default, got {count}")
    _core.set_threads(None if count is None else min(count, 1 << 20))


def get_threads() -> int:
    """The number of threads that a large call uses."""
    return _core.threads()


def instruction_set() -> str:
    """`avx512`, `avx2`, `neon` or `scalar`: the best that the CPU and `BREGMA_SIMD` allow."""
    return _core.instruction_set()
