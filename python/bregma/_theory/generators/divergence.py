"""Bregman divergences and Bregman Information for any convex function."""

from typing import Any

import numpy as np

from bregma._boundary.ensemble import Input, as_stack, pair
from bregma._boundary.libraries import Array, Native, common_wrap

from .named import LogSumExp, resolve
from .points import divergence_of, information_of, read, refuse_options


def bregman_divergence(
    x: Array,
    y: Array,
    generator: Any = "logsumexp",
    *,
    axis: int = -1,
    binary: bool = False,
    input: Input = None,
) -> Array:
    """`φ(y) - φ(x) - <∇φ(x), y - x>`, with the gradient at the first argument.

    | `generator` | φ | Divergence |
    |---|---|---|
    | `"logsumexp"` | LSE over the last axis | `kl_divergence(x, y)` of logits |
    | `"softplus"` | log(1 + eˣ), elementwise | the same for one logit |
    | `"squared"` | x², elementwise | (y - x)² |
    | `"negative_entropy"` | Σ x log x | Σ y log(y/x) - y + x, which is KL(y‖x) |
    | `"burg"` | -Σ log x | Σ y/x - 1 - log(y/x) |
    | a family | its log-partition function | KL between the members with these natural parameters |
    | `ConvexFunction(...)` | your own | |

    Args:
        x: The first points. Instance axes broadcast with those of `y`.
        y: The second points.
        generator: The convex function φ.
        axis: Where the coordinates are, for a φ that takes vectors.
        binary: For `"logsumexp"`: one logit per instance.
        input: `"probs"` for rows of probabilities, which are checked and renormalised.

    Returns:
        One value per instance: never negative, 0 for equal points, and NaN where either holds NaN
        or `+inf`. Points outside the domain of φ are an error.

    Examples:
        >>> import bregma as bg
        >>> print(round(bg.bregman_divergence([0, 0], [0, 2]), 6))
        0.433781
        >>> bg.bregman_divergence([1, 2], 4, "squared")
        array([9., 4.])
    """
    function = resolve(generator, x, axis)
    if isinstance(function, LogSumExp):
        both = pair(x, y, axis=axis, **function.layout(binary, input))
        return both.wrap(function.reduce(both, ["kl_divergence"])[0])
    refuse_options(function, binary, input)
    elementwise = not function.parameter_ndim
    first, second = _aligned(
        as_stack(x, axis, elementwise, "x"), as_stack(y, axis, elementwise, "y")
    )
    function.check_size(first.data.shape[-1])
    return common_wrap([first, second])(divergence_of(first, second, function, input))


def information(points: Array, generator: Any, *, jackknife: bool, **layout: Any) -> Array:
    """`bregman_information(generator=...)`, whose other arguments `layout` holds."""
    function = resolve(generator, points, layout["class_axis"])
    members = read(points, function, **layout)
    return members.wrap(information_of(members, function, jackknife))


def _aligned(*stacks: Native) -> list[Native]:
    first, second = (stack.data.shape[1:] for stack in stacks)
    if first[-1] != second[-1] or not first[-1]:
        raise ValueError(
            f"expected vectors of one length, at least 1, got lengths {first[-1]} and {second[-1]}"
        )
    try:
        shape = np.broadcast_shapes(first, second)
    except ValueError:
        raise ValueError(
            f"expected instance axes that broadcast, got {first[:-1]} and {second[:-1]}"
        ) from None
    return [s._replace(data=np.broadcast_to(s.data[0], shape)[None]) for s in stacks]
