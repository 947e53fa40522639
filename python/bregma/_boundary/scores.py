"""Per-instance numbers, such as scores and losses, whatever their library."""

import sys
from typing import Literal, TypeAlias

import numpy as np

from .libraries import unwrap
from .names import common_names
from .native import Array, Native, Wrap, common_wrap, is_lazy, side_by_side

Reject: TypeAlias = Literal["high", "low"]
"""Which end of the scores is the uncertain one."""


def read_scores(scores: Array, name: str = "scores") -> Native:
    """`scores` as ordinary numbers in a NumPy, CuPy or Dask array."""
    native = unwrap(scores, name)
    return Native(native.values(), False, native.wrap)


def in_memory(*arrays: Array) -> list[Array]:
    """Native arrays side by side in memory. Dask's are computed together, so they share work."""
    if any(map(is_lazy, arrays)):
        arrays = sys.modules["dask"].compute(*arrays)
    return side_by_side(*arrays)


def check_reject(reject: object) -> None:
    if not (isinstance(reject, str) and reject in ("high", "low")):
        raise ValueError(f'expected reject="high" or "low", got {reject!r}')


def read_paired(scores: Array, others: Array, name: str) -> tuple[Array, Array, Wrap]:
    """`scores` and one of `others` for each, as native arrays, and where results go."""
    common_names([scores, others], True)
    first, second = read_scores(scores), read_scores(others, name)
    if first.data.shape != second.data.shape:
        raise ValueError(
            f"expected {name} of the scores' shape {first.data.shape}, got shape "
            f"{second.data.shape}: pass one for each instance"
        )
    return first.data, second.data, common_wrap([first, second])


def key_type(*arrays: Array) -> np.dtype:
    """A type that keeps these scores apart and sorts fast. Floats would merge large integers."""
    common = np.result_type(*(array.dtype for array in arrays))
    if common.kind in "iu" and common.itemsize == 8:
        return common
    return np.result_type(common, np.float32)


def keys(scores: Array, reject: Reject, dtype: np.dtype) -> Array:
    """A flat copy of `scores` in which higher always means more uncertain."""
    check_reject(reject)
    flat = scores.astype(dtype, order="C").reshape(-1)
    if reject == "low":
        (np.negative if dtype.kind == "f" else np.invert)(flat, out=flat)
    return flat
