"""The generators that go by a name."""

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from bregma._backends.dispatch import reduce
from bregma._boundary.ensemble import Input, Logits, is_member_list
from bregma._boundary.libraries import Array, to_numpy, unwrap
from bregma._theory.numerics import remainders
from bregma._theory.slabs import kernel

from .convex import ConvexFunction, Generator


class LogSumExp(Generator):
    """LSE of logits, or with `parameter_ndim = 0` softplus. The kernels do the work."""

    parameter_ndim = 1
    allows_masks = True

    def divergence(self, x: Array, y: Array) -> Array:
        tail = () if self.parameter_ndim else (None,)
        pair = [z[(None, ..., *tail)] for z in np.broadcast_arrays(x, y)]
        return kernel(pair, "kl_divergence", binary=not self.parameter_ndim)

    def reduce(self, members: Logits, outputs: Sequence[str], *labelling: Any) -> list[Array]:
        """The kernels' outputs for members that are points of this generator."""
        return reduce(members, outputs, *labelling)

    def layout(self, binary: bool, input: Input) -> dict[str, Any]:
        """The `binary` and `input` that the kernels need. Any number is a fair softplus input."""
        if self.parameter_ndim:
            return {"binary": binary, "input": input}
        return {"binary": True, "input": input or "logits"}


class Softplus(LogSumExp):
    parameter_ndim = 0


class Separable(Generator):
    """A function of each coordinate, whose divergence can use an exact step."""

    @abc.abstractmethod
    def along(self, x: Array, y: Array, step: Array) -> Array: ...

    def divergence(self, x: Array, y: Array) -> Array:
        return self.along(x, y, y - x)


class Squared(Separable):
    domain = "finite values"

    def along(self, x: Array, y: Array, step: Array) -> Array:
        return step * step


class NonNegative(Separable):
    """A generator whose points may be rows of probabilities."""

    parameter_ndim = 1
    domain = "non-negative values (for logits, use the default generator)"

    def in_domain(self, x: Array) -> Array:
        return x >= 0

    def normalised(self, x: Array, tolerance: float) -> Array:
        totals = x.sum(axis=-1, keepdims=True)
        wrong = np.isfinite(totals) & (np.abs(totals - 1) > tolerance)
        if wrong.any():
            raise ValueError(
                f'with input="probs", expected rows that sum to 1 within {tolerance:g}, got a sum '
                f"of {to_numpy(totals[wrong])[0]:g}: normalise the rows, or leave input= out"
            )
        return x / totals


class NegativeEntropy(NonNegative):
    def along(self, x: Array, y: Array, step: Array) -> Array:
        return remainders.negative_entropy(x, y, step).sum(axis=-1)


class Burg(NonNegative):
    def along(self, x: Array, y: Array, step: Array) -> Array:
        return remainders.burg(x, y, step).sum(axis=-1)


_NAMED: dict[str, Generator] = {
    "logsumexp": LogSumExp(),
    "softplus": Softplus(),
    "squared": Squared(),
    "negative_entropy": NegativeEntropy(),
    "burg": Burg(),
}


def resolve(generator: Any, points: Array, axis: int) -> Generator:
    """What `generator=` stands for. A user's function is tried out on points like these."""
    if isinstance(generator, ConvexFunction):
        data = unwrap(points[0]).data[None] if is_member_list(points) else unwrap(points).data
        return generator.fitted_to(data, axis)
    if isinstance(generator, Generator):
        return generator
    if isinstance(generator, str) and generator in _NAMED:
        return _NAMED[generator]
    raise (ValueError if isinstance(generator, str) else TypeError)(
        f"expected a generator among {', '.join(map(repr, _NAMED))}, a family such as "
        f"bg.families.Poisson(), or bg.ConvexFunction(value, gradient); got {generator!r}"
    )
