"""A stand-in for CuPy that runs bregma's kernel source and launch logic on the CPU."""

import functools
import sys
import types

import numpy as np

from . import arrays, kernels


class Stream:
    ptr, capturing = 1, False

    def is_capturing(self):
        return self.capturing

    def synchronize(self):
        arrays.wait()


stream = Stream()


def _like_numpy(name):
    real = getattr(arrays.real_cupy, name)
    return functools.partial(arrays.call, getattr(np, name), real)


def install():
    """Make `import cupy` give the stand-in."""
    cupy = types.ModuleType("cupy")
    card = {"name": b"Emulated", "totalGlobalMem": 1 << 30, "major": 8, "minor": 0}
    vars(cupy).update(
        __getattr__=_like_numpy,
        __file__=__file__,
        __version__=arrays.real_cupy.__version__,
        ndarray=arrays.ndarray,
        empty=arrays.allocate,
        asarray=arrays.asarray,
        RawKernel=kernels.RawKernel,
        cuda=types.SimpleNamespace(
            Device=arrays.Device,
            get_current_stream=lambda device=0: stream,
            alloc_pinned_memory=bytearray,
            runtime=types.SimpleNamespace(
                getDevice=lambda: 0, getDeviceCount=lambda: 1, getDeviceProperties=lambda _: card
            ),
        ),
    )
    sys.modules["cupy"] = cupy
