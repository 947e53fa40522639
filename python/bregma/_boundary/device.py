"""PyTorch and JAX arrays on a GPU as CuPy arrays, through DLPack and with no copy.

On the way in, DLPack makes CuPy's current stream wait for the producer's. On the way out the host
waits for CuPy's, after which the caller may overwrite or free the input on any stream.
"""

import sys
from types import ModuleType
from typing import Any

from .native import Array, Native, Wrap, type_error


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


def from_torch(tensor: Array, bfloat16: bool) -> Native:
    """A CUDA tensor, which holds uint16 bits if `bfloat16`."""
    torch = sys.modules["torch"]
    with torch.cuda.device(tensor.device):  # PyTorch exports only from its current device
        data = require_cupy().from_dlpack(tensor)
    return _native(data, bfloat16, torch.from_dlpack)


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
    return _native(data.view("uint16") if bfloat16 else data, bfloat16, _to_jax)


def _to_jax(result: Array) -> Array:
    # XLA takes only dense buffers that start where an allocation may.
    dense = result.flags.c_contiguous and result.data.ptr % 256 == 0
    return sys.modules["jax"].dlpack.from_dlpack(result if dense else result.copy())


def _native(data: Array, bfloat16: bool, export: Wrap) -> Native:
    cupy, device = require_cupy(), data.device

    def finish(card: Any) -> None:
        with card:
            cupy.cuda.get_current_stream().synchronize()

    if device.id != cupy.cuda.runtime.getDevice():
        finish(device)  # array operations run on the current device, which has waited for nothing

    def wrap(result: Array) -> Array:
        if isinstance(result, cupy.ndarray):
            finish(result.device)
        with device:
            return export(cupy.asarray(result))

    return Native(data, bfloat16, wrap)
