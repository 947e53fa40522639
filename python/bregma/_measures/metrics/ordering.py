"""Scores as keys that rise with uncertainty."""

import numpy as np

from bregma._boundary.native import Array
from bregma._boundary.scores import Reject, check_reject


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
