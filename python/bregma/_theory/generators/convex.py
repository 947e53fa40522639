"""Convex functions, and divergences that keep their digits given only a value and a gradient."""

import abc
import copy
from typing import Self

import numpy as np

from bregma._boundary.arrangement import is_member_list
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, is_lazy, to_numpy
from bregma._support.arithmetic import standard_arithmetic
from bregma._theory.numerics.remainders import Map, inner

_EPS = float(np.finfo(np.float64).eps)
_NODES, _WEIGHTS = (part.tolist() for part in np.polynomial.legendre.leggauss(6))
_CANCELLED = 1e-4  # a result that is this share of its terms has lost too many digits
_SHORT_STEP = 1e-2  # relative to the point
_NOT_CONVEX = 1e-6  # a negative result of this share of its terms is no rounding error
_DIFFERENCE = 1e-5  # the relative step of a central difference


class Generator(abc.ABC):
    """A convex function φ of float64 arrays. Leading axes broadcast."""

    parameter_ndim = 0
    """0 if φ is applied elementwise, 1 if it takes a vector on the last axis."""
    domain = "points where the function is finite"
    """What `in_domain` accepts, in words."""
    allows_masks = False
    """Whether `-inf` is a point of the domain."""
    _point_kind = "values"
    """What its points are, which says how an ensemble of them is read. See `spaces.py`."""

    @abc.abstractmethod
    def divergence(self, x: Array, y: Array) -> Array:
        """`φ(y) - φ(x) - <∇φ(x), y - x>`."""

    def in_domain(self, x: Array) -> Array:
        """Whether each point is allowed: elementwise, or one answer per vector."""
        return np.ones_like(x, bool)

    def check_size(self, size: int) -> None:  # noqa: B027
        """Refuse vectors of this length, if it is the wrong one."""

    def check(self, x: Array) -> Array:
        """Refuse points outside the domain. Returns where a slab `(members, n, ...)` is usable."""
        inside = self.in_domain(x)
        if inside.all() and np.isfinite(x.min()) and np.isfinite(x.max()):
            return np.ones_like(x, bool, shape=x.shape[1])
        missing = self._any(~(x < np.inf), x)
        outside = self._any(~inside, x)
        if not self.allows_masks:
            outside = outside | self._any(x == -np.inf, x)
        outside &= ~missing
        if outside.any():
            raise ValueError(self._outside(to_numpy(x[outside][0])))
        return ~missing.any(axis=0)

    def along(self, x: Array, y: Array, step: Array) -> Array:
        """The divergence, where `step` is `y - x` before `x` and `y` were rounded."""
        return self.divergence(x, y)

    def fitted_to(self, points: Array, axis: int) -> Self:
        """This generator, ready for such points with their coordinates on `axis`."""
        return self

    def _any(self, flags: Array, x: Array) -> Array:
        return flags.any(axis=-1) if self.parameter_ndim and flags.ndim == x.ndim else flags

    def _outside(self, point: np.ndarray) -> str:
        return f"expected {self.domain}, got {np.array2string(point, threshold=12)}"

    @property
    def built_in(self) -> bool:
        """Whether no user's code runs, so that threads are safe."""
        return type(self).__module__.startswith("bregma.")


class ConvexFunction(Generator):
    """Your own generator of a Bregman divergence.

    Both functions get float64 NumPy arrays (CuPy on a GPU) with any leading axes. `value` either
    keeps the shape, and φ is then elementwise, or removes the last axis. Close points are handled
    through the gradient, so the relative error stays near 1e-9 for a smooth φ, however close they
    are.

    Args:
        value: φ(x).
        gradient: ∇φ(x), in the shape of x.

    Examples:
        >>> import bregma as bg, numpy as np
        >>> cosh = bg.ConvexFunction(np.cosh, np.sinh)
        >>> print(f"{bg.bregman_divergence(0.0, 1e-12, cosh):.6g}")
        5e-25
    """

    built_in = False

    def __init__(self, value: Map, gradient: Map) -> None:
        if not (callable(value) and callable(gradient)):
            raise TypeError(f"expected two functions, got {value!r} and {gradient!r}")
        self._value, self._gradient = value, gradient

    def value(self, x: Array) -> Array:
        """φ(x)."""
        return self._value(x)

    def gradient(self, x: Array) -> Array:
        """∇φ(x)."""
        return self._gradient(x)

    def divergence(self, x: Array, y: Array) -> Array:
        return from_gradient(self.value, self.gradient, x, y, self.parameter_ndim)

    def in_domain(self, x: Array) -> Array:
        return np.isfinite(self.value(x))

    def fitted_to(self, points: Array, axis: int) -> Self:
        """A copy that knows, from a trial call, whether φ takes vectors from `axis` of `points`."""
        data = unwrap(points[0]).data[None] if is_member_list(points) else unwrap(points).data
        width = data.shape[axis] if -data.ndim <= axis < data.ndim else 1
        like = np.empty(0) if is_lazy(data) else data
        trial = np.full_like(like, 1 / (width + 1), np.float64, "C", shape=(2, 3, width))
        with standard_arithmetic():
            shapes = np.shape(self.value(trial)), np.shape(self.gradient(trial))
        if shapes[0] not in (trial.shape, trial.shape[:-1]) or shapes[1] != trial.shape:
            raise ValueError(
                f"for points of shape {trial.shape}, expected a value of that shape or of shape "
                f"{trial.shape[:-1]} and a gradient of that shape, got {shapes[0]} and "
                f"{shapes[1]}: write both for arrays, and sum with axis=-1"
            )
        fitted = copy.copy(self)
        fitted.parameter_ndim = trial.ndim - len(shapes[0])
        return fitted


def from_gradient(value: Map, gradient: Map, x: Array, y: Array, ndim: int) -> Array:
    """The divergence of a function known only by its value and gradient.

    The definition is used where it keeps 11 digits. Elsewhere the result comes from gradients
    alone, if that agrees with the definition as far as the definition can tell: a kink between
    the points, which quadrature misjudges, is then harmless.
    """
    if np.ndim(x) == np.ndim(y) == ndim:
        return from_gradient(value, gradient, np.asarray(x)[None], np.asarray(y)[None], ndim)[0]
    step = y - x
    at_x, at_y, slope = value(x), value(y), gradient(x)
    result = at_y - at_x - inner(slope, step, ndim)
    # The last term stands for cancellation inside `value`, as in x log x near 1.
    size = np.abs(at_x) + np.abs(at_y) + inner(np.abs(slope), np.abs(x) + np.abs(y), ndim)
    reach = np.maximum(_largest(x, ndim), 1.0)
    close = (result < _CANCELLED * size) | (_largest(step, ndim) < _SHORT_STEP * reach)
    close &= np.isfinite(result)
    if (result < -_NOT_CONVEX * (size + 1)).any():
        raise ValueError(
            f"expected a convex function and its gradient, but they give the divergence "
            f"{float(np.nanmin(result)):.3g}: check the signs, and the gradient against the value"
        )
    if close.any():
        start = np.broadcast_to(x, step.shape)[close]
        refined, plain = _close_points(gradient, start, step[close], ndim), result[close]
        agree = np.abs(refined - plain) <= 64 * _EPS * (size[close] + 1)
        result[close] = np.where(agree, refined, plain)
    return np.maximum(result, 0.0)


def _largest(x: Array, ndim: int) -> Array:
    return np.abs(x).max(axis=-1) if ndim else np.abs(x)


def _close_points(gradient: Map, x: Array, step: Array, ndim: int) -> Array:
    """`∫ <∇φ(x + t step) - ∇φ(x), step> dt`, or half the curvature for the tiniest steps."""
    slope = gradient(x)
    integral = sum(
        weight / 2 * inner(gradient(x + (node + 1) / 2 * step) - slope, step, ndim)
        for node, weight in zip(_NODES, _WEIGHTS, strict=True)
    )
    # A central difference is best where it changes the gradient by about 1e-5 of itself, so
    # lengthen the step that far, though never beyond a small part of the point's own size.
    length = _largest(step, ndim)
    size = inner(np.abs(slope), np.abs(step), ndim)
    own = _DIFFERENCE * _largest(x, ndim) / length
    middle, curved, stretch = x + step / 3, integral, 1.0
    for _ in range(2):  # at first the change of the gradient may be lost in rounding altogether
        wanted = _DIFFERENCE * size / (2 * np.abs(curved) + _EPS * size / stretch + 1e-300)
        stretch = np.maximum(own, np.minimum(wanted, _DIFFERENCE / length))
        wide = step * (stretch[..., None] if ndim else stretch)
        change = gradient(middle + wide) - gradient(middle - wide)
        curved = inner(change, step, ndim) / (4 * stretch)
    return np.where((stretch > 1) & np.isfinite(curved), curved, integral)
