"""Host arrays on their way to the GPU."""

import math
from typing import Any

import numpy as np

from bregma._boundary.device import refuse_under_capture, require_cupy
from bregma._boundary.native import Array, Native

from .cards import require_card

_BUFFER_BYTES = 1 << 24


def upload(data: Array) -> Array:
    """`data` on the current device. A broadcast axis is sent once."""
    cupy = require_cupy()
    if isinstance(data, cupy.ndarray):
        return data if data.device.id == cupy.cuda.runtime.getDevice() else cupy.asarray(data)
    refuse_under_capture("a copy from the host", "move all arguments to the GPU, and stack lists")
    once = data[tuple(slice(None if stride else 1) for stride in data.strides)]
    return cupy.broadcast_to(cupy.asarray(once), data.shape)


class Uploader:
    """Copies chunks to the current GPU through two pinned buffers.

    One is filled while the other is on its way. The copies run on the current stream, so later
    work there sees them finished, and the host arrays are free as soon as a call returns.

    Raises:
        ImportError: If CuPy is missing.
        RuntimeError: If there is no GPU.
    """

    def __init__(self) -> None:
        self._cupy = cupy = require_card()
        self._buffers: list[tuple[Any, Any]] = [
            (cupy.cuda.alloc_pinned_memory(_BUFFER_BYTES), cupy.cuda.Event(disable_timing=True))
            for _ in range(2)
        ]

    def __call__(self, arrays: list[Native]) -> list[Native]:
        """The same arrays in C order and the machine's byte order, each in memory of its own."""
        return [array.holding(self._copy(np.asarray(array.data))) for array in arrays]

    def __del__(self) -> None:
        for _, sent in getattr(self, "_buffers", ()):
            sent.synchronize()  # CuPy would lend the buffer out again while it is being read

    def _copy(self, host: np.ndarray) -> Array:
        device = self._cupy.empty(host.shape, host.dtype.newbyteorder("="))
        if host.size:
            self._send(host, device)
        return device

    def _send(self, host: np.ndarray, device: Array) -> None:
        if host.nbytes > _BUFFER_BYTES:
            step = _BUFFER_BYTES // (math.prod(host.shape[1:]) * host.itemsize)
            for start in range(0, len(host), max(step, 1)):
                piece = slice(start, start + step) if step else start
                self._send(host[piece], device[piece])
            return
        self._buffers.reverse()
        memory, sent = self._buffers[0]
        sent.synchronize()
        pinned = np.frombuffer(memory, device.dtype, host.size).reshape(host.shape)
        pinned[...] = host
        device.set(pinned)
        sent.record()
