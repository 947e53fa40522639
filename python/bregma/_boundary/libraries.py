"""Arrays of any library as views that a back end can read."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from bregma._support.extras import require

from .native import Array, Native, Wrap, common_wrap, plain, type_error
from .tracing import LOSSES, records_gradients, refuse_transforms


def unwrap(array: Array, name: str = "logits") -> Native:
    """View `array` without copying it. `name` is the argument's, for errors."""
    if type(array) is np.ndarray:
        return _numeric(array, name, plain)
    if isinstance(array, Native):
        return array
    for module, class_name, adapter in _LIBRARIES:
        # A library that was never imported cannot have made the array.
        if isinstance(array, getattr(sys.modules.get(module), class_name, ())):
            return adapter(array, name)
    if isinstance(array, list | tuple) and _holds_foreign(array):
        return _stacked([unwrap(item, name) for item in array], name)
    try:
        converted = np.asarray(array)
    except ValueError as error:
        raise ValueError(f"expected rows of equal length in {name}: {error}") from error
    if converted.dtype.hasobject and not converted.ndim:
        raise TypeError(f"expected an array or list of {name}, got a {type(array).__name__} object")
    return _numeric(converted, name, plain)


def _numeric(data: Array, name: str, wrap: Wrap) -> Native:
    dtype = data.dtype
    if dtype.kind in "fiub" and dtype.itemsize <= 8 and dtype.isbuiltin != 2:
        return Native(data, False, wrap)
    if dtype.name == "bfloat16":
        return Native(data.view(np.uint16), True, wrap)
    raise type_error(name, dtype)


def _unmasked(array: Array, name: str) -> np.ndarray:
    if np.ma.is_masked(array):
        raise ValueError(
            f"{name} is a masked array with hidden values, whose meaning is ambiguous: pass "
            ".filled(-np.inf) to mask classes, .filled(np.nan) for missing instances, "
            "or .compressed() to drop scores"
        )
    return np.asarray(array)


def _holds_foreign(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether a nested list holds arrays that `np.asarray` would misread or lose the library of."""
    if not items or np.isscalar(items[0]):
        return False
    return any(
        _holds_foreign(item)
        if isinstance(item, list | tuple)
        else type(item) is not np.ndarray and hasattr(item, "__array__")
        for item in items
    )


def _stacked(items: list[Native], name: str) -> Native:
    shapes = dict.fromkeys(item.data.shape for item in items)
    if len(shapes) > 1:
        raise ValueError(f"expected rows of equal length in {name}, got shapes {list(shapes)}")
    bfloat16 = all(item.bfloat16 for item in items)
    data = np.stack([item.data if bfloat16 else item.values() for item in items])
    return Native(data, bfloat16, common_wrap(items))


def _torch(tensor: Array, name: str) -> Native:
    torch = sys.modules["torch"]
    refuse_transforms(tensor)
    if records_gradients(tensor):
        raise ValueError(
            "an argument is a tensor that records gradients, but this result cannot be a loss: "
            "pass tensor.detach(), or run the model under torch.no_grad(). Gradients are "
            f"offered by {LOSSES} with its default estimator and generator"
        )
    if tensor.requires_grad:
        tensor = tensor.detach()
    dtype = tensor.dtype
    bfloat16 = dtype is torch.bfloat16
    if dtype.is_complex or (dtype.is_floating_point and dtype.itemsize == 1):
        raise type_error(name, dtype)
    if tensor.is_neg():
        tensor = tensor.resolve_neg()
    if bfloat16:
        tensor = tensor.view(torch.uint16)
    if tensor.is_cpu:
        return Native(tensor.numpy(), bfloat16, _to_torch)
    if tensor.is_cuda and torch.version.hip is None:  # PyTorch calls AMD's cards "cuda" too
        from .device import from_torch

        return from_torch(tensor, bfloat16)
    raise TypeError(f"expected {name} on a CPU or an NVIDIA GPU, got {tensor.device}: pass .cpu()")


def _to_torch(result: Array) -> Array:
    return sys.modules["torch"].from_numpy(np.asarray(result))


def _jax(array: Array, name: str) -> Native:
    jax = sys.modules["jax"]
    if isinstance(array, jax.core.Tracer):
        raise TypeError(
            f"expected concrete {name}, got a JAX tracer. This result cannot be a loss or be "
            f"compiled: call it outside jax.jit and jax.grad, where only {LOSSES} work"
        )
    device = min(array.devices(), key=lambda device: device.id)
    if device.platform == "gpu":
        from .device import from_jax

        return from_jax(array, name)
    return _numeric(np.asarray(array), name, lambda result: jax.device_put(result, device))


def _dask(array: Array, name: str) -> Native:
    if math.isnan(array.size):
        raise ValueError(
            f"expected {name} of known shape, got a Dask array of shape {array.shape}: "
            "pass .compute_chunk_sizes()"
        )
    da = sys.modules["dask.array"]
    if isinstance(meta := da.utils.meta_from_array(array), np.ma.MaskedArray):
        array = array.map_blocks(_unmasked, name, meta=np.asarray(meta))
    if not array.size:
        array = da.empty_like(array, chunks=-1, shape=array.shape)
    elif any(0 in sizes for sizes in array.chunks):  # Dask cannot broadcast empty blocks
        array = array.rechunk(tuple(tuple(filter(None, sizes)) for sizes in array.chunks))
    return _numeric(array, name, da.asarray)


def _arrow(column: Array, name: str) -> Native:
    from .columns import from_arrow

    return _numeric(from_arrow(column, name), name, plain)


def _pandas_series(series: Array, name: str) -> Native:
    if series.dtype.kind != "O" or series.dtype.name == "category":
        return _numeric(np.asarray(series), name, plain)
    return _arrow(require("pyarrow", "arrow").array(series), name)  # a column of lists or arrays


def _pandas_frame(frame: Array, name: str) -> Native:
    dtypes = set(frame.dtypes)
    nullable = not all(isinstance(dtype, np.dtype) for dtype in dtypes)
    if nullable and all(dtype.kind in "fiub" for dtype in dtypes):  # NumPy would make objects
        common = np.result_type(*(getattr(dtype, "numpy_dtype", dtype.type) for dtype in dtypes))
        values = frame.to_numpy(common if common.kind == "f" else np.float64, na_value=np.nan)
        return _numeric(values, name, plain)
    return _numeric(np.asarray(frame), name, plain)


_LIBRARIES: list[tuple[str, str, Callable[[Array, str], Native]]] = [
    ("torch", "Tensor", _torch),
    ("jax", "Array", _jax),
    ("cupy", "ndarray", lambda array, name: _numeric(array, name, lambda result: result)),
    ("dask.array", "Array", _dask),
    ("numpy.ma", "MaskedArray", lambda array, name: unwrap(_unmasked(array, name), name)),
    ("pyarrow", "Array", _arrow),
    ("pyarrow", "ChunkedArray", _arrow),
    ("polars", "Series", _arrow),
    ("pandas", "Series", _pandas_series),
    ("pandas", "DataFrame", _pandas_frame),
]
