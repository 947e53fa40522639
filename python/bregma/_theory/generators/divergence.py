"""The Bregman divergence of any convex function."""

from typing import Any

from bregma._boundary.description import Input
from bregma._boundary.ensemble import pair
from bregma._boundary.native import Array
from bregma._support.compiling import untraced

from .spaces import space_of


@untraced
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
    space = space_of(generator, x, axis)
    both = pair(x, y, axis, binary, space.input(binary, input))
    space.generator.check_size(both.classes)
    return both.wrap(space.divergence(both))
