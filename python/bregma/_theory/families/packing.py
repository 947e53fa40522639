"""From a caller's usual parameters to natural ones."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, common_wrap, is_lazy, to_numpy

# Rules for parameters: what is expected, and a test that finds other values.
Rule: TypeAlias = tuple[str, Callable[[Array], Array]]
FINITE: Rule = "finite", np.isinf
POSITIVE: Rule = "positive and finite", lambda value: (value <= 0) | np.isinf(value)
NON_NEGATIVE: Rule = "non-negative and finite", lambda value: (value < 0) | np.isinf(value)
PROBABILITY: Rule = "between 0 and 1", lambda value: (value < 0) | (value > 1)


def pack(formula: Callable[..., Array], rule: Rule = POSITIVE, /, **params: Array) -> Array:
    """`formula` of the usual parameters in float64, checked against `rule`. NaN passes.

    A mean or a covariance need only be finite. The result is in the caller's library, but always
    float64: natural parameters such as mean/variance need more digits than the usual ones.
    """
    natives = [unwrap(value, name) for name, value in params.items()]
    values = [native.values().astype(np.float64) for native in natives]
    for value, name in zip(values, params, strict=True):
        expected, breaks = FINITE if name in ("mean", "covariance") else rule
        if not is_lazy(value) and (wrong := breaks(value)).any():  # lazy ones are checked on use
            raise ValueError(f"expected {name} to be {expected}, got {to_numpy(value[wrong])[0]:g}")
    with np.errstate(divide="ignore"):
        return common_wrap(natives)(formula(*values))


def columns(*values: Array) -> Array:
    """Several parameters, broadcast and side by side on a new last axis."""
    return np.stack(np.broadcast_arrays(*values), axis=-1)
