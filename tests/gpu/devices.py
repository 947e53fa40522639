"""The public functions on a GPU, real or emulated, for tests that hold NumPy arrays."""

import functools
import sys

import numpy as np

import bregma
from bregma._backends.cuda.cards import describe_card, require_card


@functools.cache
def connect(backend):
    """CuPy for `--backend cuda`, and its stand-in for `--backend emulated`."""
    if backend == "emulated":
        import emulator

        emulator.install()
    elif backend != "cuda":
        raise ValueError(f"expected --backend cpu, cuda or emulated, got {backend}")
    return require_card()


def to_device(cupy, value):
    """Arrays keep their strides, and their addresses modulo 16."""
    if type(value) in (list, tuple):
        return type(value)(to_device(cupy, item) for item in value)
    if not isinstance(value, np.ndarray):
        return value
    if not value.size or not value.dtype.isnative:
        return cupy.asarray(value)
    low, high = np.lib.array_utils.byte_bounds(value)
    start, host = value.ctypes.data - low + low % 16, np.zeros(high - low + low % 16, np.uint8)
    np.ndarray(value.shape, value.dtype, host, start, value.strides)[...] = value
    memory = cupy.asarray(host)
    return cupy.ndarray(value.shape, value.dtype, memory.data + start, value.strides)


def to_host(cupy, value):
    """Arrays as NumPy's, also inside bregma's result objects and from their methods."""
    assert not isinstance(value, np.ndarray), "a result has left the device"
    if isinstance(value, cupy.ndarray):
        return value.get()[()]
    if isinstance(value, dict):
        return {key: to_host(cupy, item) for key, item in value.items()}
    if callable(value) or type(value).__module__.startswith("bregma"):
        return OnDevice(cupy, value)
    return value


class OnDevice:
    """A module, function or object whose arrays go to the device and come back."""

    def __init__(self, cupy, target=bregma):
        self._cupy, self._target = cupy, target

    def __getattr__(self, name):
        return to_host(self._cupy, getattr(self._target, name))

    def __call__(self, *args, **kwargs):
        options = {key: to_device(self._cupy, value) for key, value in kwargs.items()}
        return to_host(self._cupy, self._target(*to_device(self._cupy, args), **options))


if __name__ == "__main__":  # prints the back end that this machine can test
    card = describe_card()
    print(f"GPU: {card}", file=sys.stderr)
    print("emulated" if card.startswith("none") else "cuda")
