"""Means over instances, and the tables that results print as."""

import math
from collections.abc import Mapping

import numpy as np

from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, is_lazy
from bregma._support.tables import table

NOISE_AND_BIAS = "noise + bias"
"""The name of the bias where it comes from observed outcomes, which cannot tell the two apart."""


def mean_over(values: Array, counted: Array, kept: int = 0) -> Array:
    """The float64 mean over all but the last `kept` axes of the values that are `counted`.

    With no instance to count it is NaN.
    """
    axes = values.ndim - kept
    count = math.prod(values.shape[:axes]) if counted is None else counted.sum()
    if counted is not None:
        values = np.where(counted[(..., *[None] * kept)], values, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return values.sum(axis=tuple(range(axes)), dtype=np.float64) / count


def summary(title: str, terms: Mapping[str, Array], counted: Array = None) -> str:
    """A table of the terms' means. Printing computes nothing that is lazy."""
    arrays = {name: unwrap(value).data for name, value in terms.items()}
    first = next(iter(arrays.values()))
    if is_lazy(first):
        return table([title, "shape"], [(name, f"{a.shape}, lazy") for name, a in arrays.items()])
    count = first.size if counted is None else int(counted.sum())
    means = [(name, float(mean_over(a, counted))) for name, a in arrays.items()]
    return table([title, f"mean of {count:,}" if first.ndim else "value"], means)
