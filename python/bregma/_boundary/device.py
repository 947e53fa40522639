"""PyTorch and JAX arrays on a GPU as CuPy arrays, with no copy, and whose stream work goes on.

The kernels run on the caller's stream. Other array operations run on CuPy's current one. Where
those differ, each waits for the other on the card as arrays pass between them, and the host does
not wait.
"""

import contextlib
import functools
import sys
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from .native import Array, Native, on_device, type_error


def require_cupy() -> ModuleType:
    """Import CuPy, or say how to install it."""
    try:
        import cupy
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"cannot be imported ({error})"
        raise ImportError(
            f"bregma computes on GPUs through CuPy, which {cause}: in bregma's checkout run "
            'pip install ".[cuda12]" or ".[cuda13]", by the CUDA version that nvidia-smi shows'
        ) from error
    return cupy


class _Torch:
    """PyTorch on one card. It is the `wrap` of that card's tensors."""

    def __init__(self, index: int) -> None:
        self.torch, self.cupy, self.index = sys.modules["torch"], require_cupy(), index

    def streams(self) -> tuple[Any, Any] | None:
        """PyTorch's current stream and CuPy's, unless they are the same."""
        theirs = self.torch.cuda.current_stream(self.index)
        ours = self.cupy.cuda.get_current_stream(self.index)
        if theirs.cuda_stream == ours.ptr:
            return None
        return self.cupy.cuda.Stream.from_external(theirs), ours

    def allocate(self, size: int) -> Any:
        """Memory for CuPy from PyTorch, which knows the caller's streams and graphs."""
        tensor = self.torch.empty(size, dtype=self.torch.uint8, device=self.index)
        memory = self.cupy.cuda.UnownedMemory(tensor.data_ptr(), size, tensor, self.index)
        return self.cupy.cuda.MemoryPointer(memory, 0)

    def __call__(self, result: Array) -> Array:
        with self.cupy.cuda.Device(self.index):
            result = self.cupy.asarray(result)
            if streams := self.streams():
                _hand_over(*streams, [result])
            return self.torch.from_dlpack(result.__dlpack__(stream=-1))


_torch_on = functools.cache(_Torch)


def _hand_over(theirs: Any, ours: Any, arrays: Sequence[Array]) -> None:
    """Make PyTorch's stream wait for CuPy's, on which `arrays` may have been computed."""
    if not _is_capturing(theirs):
        theirs.wait_event(ours.record())
    elif any(type(array.data.mem) is require_cupy().cuda.memory.PooledMemory for array in arrays):
        raise _not_capturable("this function", "call it outside the graph")


def _hand_back(theirs: Any, ours: Any) -> None:
    if not _is_capturing(theirs):
        ours.wait_event(theirs.record())


def from_torch(tensor: Array, bfloat16: bool) -> Native:
    """A CUDA tensor, which holds uint16 bits if `bfloat16`."""
    caller = _torch_on(tensor.get_device())
    data = caller.cupy.from_dlpack(caller.torch.to_dlpack(tensor))
    if streams := caller.streams():
        with data.device:
            _hand_back(*streams)
    return _native(data, bfloat16, caller)


def from_jax(array: Array, name: str) -> Native:
    """A JAX array on one GPU. Results are narrowed as JAX's x64 setting says."""
    if len(array.devices()) > 1:
        if not array.is_fully_replicated:
            raise ValueError(
                f"expected {name} on one GPU, got an array sharded over {len(array.devices())}: "
                "pass each of .addressable_shards, or gather it with jax.device_put"
            )
        array = array.addressable_data(0)
    bfloat16 = array.dtype.name == "bfloat16"
    if not bfloat16 and (array.dtype.kind not in "fiub" or array.dtype.isbuiltin == 2):
        raise type_error(name, array.dtype)
    data = require_cupy().from_dlpack(array)  # CuPy knows bfloat16 from ml_dtypes, as JAX does
    wrap = functools.partial(_to_jax, data.device)
    return _native(data.view("uint16") if bfloat16 else data, bfloat16, wrap)


def _to_jax(device: Any, result: Array) -> Array:
    cupy = require_cupy()
    with device:
        result = cupy.asarray(result)
        # XLA takes only dense buffers that start where an allocation may.
        if not result.flags.c_contiguous or result.data.ptr % 256:
            result = result.copy()
        # JAX shares its stream with nobody, and would reuse the input's memory while it is read.
        cupy.cuda.get_current_stream().synchronize()
        return sys.modules["jax"].dlpack.from_dlpack(result)


def _native(data: Array, bfloat16: bool, wrap: Any) -> Native:
    cuda, index = require_cupy().cuda, data.data.device_id
    # Array operations run on the current device, which has waited for nothing.
    if index != cuda.runtime.getDevice():
        cuda.get_current_stream(index).synchronize()
    return Native(data, bfloat16, wrap)


class CallersStream(contextlib.ExitStack):
    """Makes the card, stream and memory of the library that holds `stacks` CuPy's current ones.

    Entering it returns whether a CUDA graph is being captured.
    """

    def __init__(self, stacks: Sequence[Native], extras: Iterable[Native]) -> None:
        super().__init__()
        self._stacks, self._extras = stacks, extras

    def __enter__(self) -> bool:  # type: ignore[override]
        cupy = require_cupy()
        arrays = [stack.data for stack in self._stacks if isinstance(stack.data, cupy.ndarray)]
        devices = {array.data.device_id for array in arrays}
        if len(devices) > 1:
            raise ValueError(
                f"expected logits on one GPU, got GPUs {sorted(devices)}: move them to the same one"
            )
        if (index := devices.pop()) != cupy.cuda.runtime.getDevice():
            self.enter_context(cupy.cuda.Device(index))
        if caller := next((s.wrap for s in self._stacks if type(s.wrap) is _Torch), None):
            if streams := caller.streams():
                _hand_over(*streams, arrays + [e.data for e in self._extras if on_device(e.data)])
                self.callback(_hand_back, *streams)
                self.enter_context(streams[0])
            self.enter_context(cupy.cuda.using_allocator(caller.allocate))
        return _is_capturing(cupy.cuda.get_current_stream())


def _is_capturing(stream: Any) -> bool:
    return bool(stream.ptr) and stream.is_capturing()  # the default stream never is


def start_fetching(array: Array) -> np.ndarray:
    """A small array's copy on the host, which is filled once its stream has been waited for."""
    if not on_device(array):
        return np.asarray(array)
    memory = require_cupy().cuda.alloc_pinned_memory(max(array.nbytes, 1))
    host = np.frombuffer(memory, array.dtype, array.size).reshape(array.shape)
    return array.get(out=host, blocking=False)


def finish_fetching(arrays: Sequence[Array]) -> None:
    for index in {array.data.device_id for array in arrays if on_device(array)}:
        require_cupy().cuda.get_current_stream(index).synchronize()


def refuse_under_capture(what: str, cure: str) -> None:
    """Raise if CuPy's or PyTorch's current stream is capturing a CUDA graph."""
    torch = sys.modules.get("torch")
    in_torch = torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    if in_torch or _is_capturing(require_cupy().cuda.get_current_stream()):
        raise _not_capturable(what, cure)


def _not_capturable(what: str, cure: str) -> ValueError:
    return ValueError(f"{what} cannot be part of a CUDA graph, which is being captured: {cure}")
