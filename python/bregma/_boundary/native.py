"""The arrays that all code past the boundary works with: NumPy's, CuPy's and Dask's."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .piecewise import Piecewise

Array: TypeAlias = Any
"""An array of any supported library. Past the boundary: NumPy, CuPy or Dask."""

Wrap: TypeAlias = Callable[[Array], Array]


class Native(NamedTuple):
    """A caller's array as NumPy, CuPy or Dask, all of which NumPy's functions accept."""

    data: Array
    bfloat16: bool
    """Whether `data` holds bfloat16 bits as uint16: NumPy has no such type of its own."""
    wrap: Wrap
    """Hands a result back in the caller's library, on the caller's device."""

    def holding(self, data: Array) -> "Native":
        """Another view of the same array."""
        return Native(data, self.bfloat16, self.wrap)

    def values(self, index: Any = ...) -> Array:
        """`data[index]` as ordinary numbers. Only bfloat16, and a column in pieces, are copied."""
        part = self.data[index]
        if type(part) is Piecewise:
            return np.asarray(part)
        return (part.astype(np.uint32) << 16).view(np.float32) if self.bfloat16 else part


def is_lazy(array: Array) -> bool:
    """Whether this native array is Dask's."""
    return hasattr(array, "__dask_graph__")


def on_device(array: Array) -> bool:
    """Whether this native array is on a GPU."""
    return hasattr(array, "__cuda_array_interface__")


def to_numpy(array: Array) -> np.ndarray:
    """A small native array on the host."""
    return array.get() if on_device(array) else np.asarray(array)


def plain(result: Array) -> Array:
    """A result as it is, but a NumPy scalar in place of an array with no axes."""
    return result[()] if type(result) is np.ndarray and not result.ndim else result


def common_wrap(arrays: list[Native]) -> Wrap:
    """Where results go when arguments come from several libraries: the first that is not NumPy."""
    return next((array.wrap for array in arrays if array.wrap is not plain), plain)


def type_error(name: str, dtype: object) -> TypeError:
    if name in ("labels", "predictions"):
        return TypeError(
            f"expected {name} as class numbers, got {dtype}: number the classes from 0, in the "
            "order of the logits"
        )
    return TypeError(
        f"expected {name} of float64, float32, float16, bfloat16 or integers, got {dtype}: "
        "convert to one of those"
    )


def side_by_side(*arrays: Array) -> list[Array]:
    """Native arrays that can meet in one expression: if one is on a GPU, NumPy's go there."""
    device = next(filter(on_device, arrays), None)
    return [
        np.asarray(a, like=device) if device is not None and isinstance(a, np.ndarray) else a
        for a in arrays
    ]
