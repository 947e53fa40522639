"""From a caller's usual parameters to natural ones."""

from collections.abc import Callable

import numpy as np

from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, common_wrap, is_lazy, to_numpy

_BREAKS: dict[str, Callable[[Array], Array]] = {
    "finite": np.isinf,
    "positive and finite": lambda value: (value <= 0) | np.isinf(value),
    "non-negative and finite": lambda value: (value < 0) | np.isinf(value),
    "between 0 and 1": lambda value: (value < 0) | (value > 1),
}


def pack(formula: Callable[..., Array], **params: tuple[Array, str]) -> Array:
    """`formula` of the usual parameters in float64, each checked against its rule. NaN passes.

    The result is in the caller's library, but always float64: natural parameters such as
    mean/variance need more digits than the usual ones.
    """
    natives = [unwrap(value, name) for name, (value, _) in params.items()]
    values = [native.values().astype(np.float64) for native in natives]
    for value, (name, (_, rule)) in zip(values, params.items(), strict=True):
        if is_lazy(value):  # checked when the natural parameters are used
            continue
        wrong = _BREAKS[rule](value)
        if wrong.any():
            raise ValueError(f"expected {name} to be {rule}, got {to_numpy(value[wrong])[0]:g}")
    with np.errstate(divide="ignore"):
        return common_wrap(natives)(formula(*values))


def columns(*values: Array) -> Array:
    """Several parameters, broadcast and side by side on a new last axis."""
    return np.stack(np.broadcast_arrays(*values), axis=-1)
