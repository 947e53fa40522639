"""The generators that go by a name."""

from collections.abc import Callable

import numpy as np

from bregma._backends.dispatch import kernel
from bregma._boundary.native import Array
from bregma._theory.numerics import remainders
from bregma._theory.slabs import two_logits

from .convex import Generator


class LogSumExp(Generator):
    """LSE of logits, or with `parameter_ndim = 0` softplus. The kernels do the work."""

    parameter_ndim = 1
    allows_masks = True
    _point_kind = "logits"

    def divergence(self, x: Array, y: Array) -> Array:
        both = np.broadcast_arrays(x, y)
        rows = [z[None] if self.parameter_ndim else two_logits(z[None, ..., None]) for z in both]
        return kernel(rows, "kl_divergence")


class Softplus(LogSumExp):
    parameter_ndim = 0


class Squared(Generator):
    domain = "finite values"

    def along(self, x: Array, y: Array, step: Array) -> Array:
        return step * step

    def divergence(self, x: Array, y: Array) -> Array:
        return (y - x) ** 2


class NonNegative(Generator):
    """A sum over the coordinates of points that may be rows of probabilities."""

    parameter_ndim = 1
    _point_kind = "masses"
    domain = "non-negative values (for logits, use the default generator)"

    def __init__(self, remainder: Callable[[Array, Array, Array], Array]) -> None:
        self.remainder = remainder

    def in_domain(self, x: Array) -> Array:
        return x >= 0

    def along(self, x: Array, y: Array, step: Array) -> Array:
        return self.remainder(x, y, step).sum(axis=-1)

    def divergence(self, x: Array, y: Array) -> Array:
        return self.along(x, y, y - x)


NAMED_GENERATORS: dict[str, Generator] = {
    "logsumexp": LogSumExp(),
    "softplus": Softplus(),
    "squared": Squared(),
    "negative_entropy": NonNegative(remainders.negative_entropy),
    "burg": NonNegative(remainders.burg),
}
