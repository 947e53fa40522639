"""A belief that is given as a formula."""

import bisect
import functools
import math
from collections.abc import Callable

import numpy as np
import scipy

from bregma._boundary.native import Array
from bregma._support.arithmetic import standard_arithmetic
from bregma._theory.families.base import Support
from bregma._theory.numerics import breakpoints, quadrature

from .base import Belief, as_floats


class LogDensity(Belief):
    """A density of one variable, from its logarithm up to a constant. It is normalised for you.

    The mass is found by a scan in steps of 0.1% of the distance from 0, followed by a climb to
    each peak. That finds a lone peak of any width anywhere. A second peak more than about 1,000
    times narrower than the one whose tail it stands on can be missed, and so can one narrower
    than 1e-4 of its distance from 0 if `function` is the log of a density that underflows: name
    such peaks in `modes`.

    Args:
        function: Takes a 1-D array of points to their log-densities; `-inf` where there is none.
        support: The lowest and highest possible value.
        modes: Places to look for mass as well.

    Examples:
        >>> import bregma as bg
        >>> belief = bg.beliefs.LogDensity(lambda x: -0.5 * ((x - 1e6) / 0.01) ** 2)
        >>> params = bg.approximate(belief, bg.families.Normal()).params
        >>> print(f"{params['mean']:.3f} {params['variance']:.6f}")
        1000000.000 0.000100
    """

    foreign = True

    def __init__(
        self,
        function: Callable[[np.ndarray], Array],
        support: tuple[float, float] = (-math.inf, math.inf),
        *,
        modes: Array = (),
    ) -> None:
        if not callable(function):
            raise TypeError(f"expected a function that gives the log-density, got {function!r}")
        ends = as_floats(support, "support")
        if ends.shape != (2,) or not ends[0] < ends[1]:
            raise ValueError(f"expected support=(low, high) with low < high, got {support!r}")
        self.function, self.support = function, Support(float(ends[0]), float(ends[1]))
        with standard_arithmetic():
            hints = as_floats(modes, "modes").ravel()
            self.breaks, self.ends = breakpoints.search(self._raw, *self.support[:2], hints)
            self._normalise()

    def _normalise(self) -> None:
        middles = self.breaks[:-1] / 2 + self.breaks[1:] / 2
        values = self._raw(middles)
        masses = np.where(values < np.inf, values, -np.inf) + np.log(np.diff(self.breaks))
        self.log_normaliser = float(masses.max())
        """The log of the integral of `exp(function)`."""
        self.noise = float(np.spacing(abs(values[masses.argmax()])))
        far = np.abs(self.breaks[masses.argmax()]) > 1e55
        mass = np.inf if far else self._mass(self.ends[1])
        if not 0 < mass < np.inf:
            raise ValueError(
                f"expected a log-density with a finite integral over {self.support}, but it does "
                "not fall off fast enough: check its sign, or narrow the support"
            )
        self.log_normaliser += math.log(mass)

    def _raw(self, x: np.ndarray) -> np.ndarray:
        advice = "write it with NumPy's functions, or wrap it in np.vectorize"
        try:
            values = self.function(x)
        except (TypeError, ValueError) as error:
            message = f"expected a log-density that takes arrays ({error}): {advice}"
            raise TypeError(message) from error
        values = as_floats(values, "the log-density")
        # One number for all points is a flat density if the support allows one.
        if values.shape != x.shape and (values.ndim or np.isinf(self.support[:2]).any()):
            raise ValueError(
                f"expected one log-density for each of {len(x)} points, got shape {values.shape}: "
                f"{advice}"
            )
        return np.broadcast_to(values, x.shape)

    def _mass(self, up_to: float) -> float:
        breaks = np.r_[self.breaks[self.breaks < up_to], min(up_to, self.breaks[-1])]
        ends = self.ends[0], up_to
        found = quadrature.expectation(self.log_density, np.zeros_like, breaks, ends, self.noise)
        return float(found.mass)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        inside = self.support.holds(x)
        result = np.full(x.shape, -np.inf)
        if inside.any():
            result[inside] = self._raw(x[inside]) - self.log_normaliser
        broken = np.isnan(result)
        amid = broken & (x > self.breaks[1]) & (x < self.breaks[-2])
        if len(np.unique(x[amid])) > 1:  # one point may be a 0/0, as in sin(x)/x
            raise ValueError(
                f"expected a log-density that is a number or -inf, got NaN at {x[amid][0]:g}: "
                "narrow the support, or return -inf there"
            )
        result[broken] = -np.inf
        return result

    def cdf(self, x: np.ndarray) -> np.ndarray:
        def one(point: float) -> float:
            return self._mass(min(point, self.ends[1])) if point > self.breaks[0] else 0.0

        return np.vectorize(one, otypes=[np.float64])(x)

    def median(self) -> np.ndarray:
        below = functools.cache(lambda x: float(self.cdf(np.array(x))))

        def quantile(level: float) -> float:  # bisection would take many more integrals
            right = bisect.bisect_left(self.breaks, level, key=below)
            low, high = self.breaks[right - 1 : right + 1]
            precision = 1e-11 * (high - low)
            return scipy.optimize.brentq(lambda x: below(x) - level, low, high, xtol=precision)

        # Between distant modes the distribution function is level, and the middle is the answer.
        return np.array(quantile(0.5 - 1e-8) / 2 + quantile(0.5 + 1e-8) / 2)

    def __repr__(self) -> str:
        return f"LogDensity({self.function!r}, support={self.support[:2]})"
