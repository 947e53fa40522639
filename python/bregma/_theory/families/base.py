"""What defines an exponential family, and everything that follows from the definition."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from bregma._boundary.description import SUM_TOLERANCE
from bregma._boundary.native import Array
from bregma._support.arithmetic import standard_arithmetic
from bregma._theory.generators.convex import Generator, from_gradient
from bregma._theory.numerics.remainders import inner
from bregma._theory.numerics.solvers import minimise, solve_symmetric

Params: TypeAlias = dict[str, Array]
Formula: TypeAlias = Callable[..., np.ndarray]

# Newton's method on a family's gradient. All of these are relative.
_DIFFERENCE = 1e-6  # the step of a central difference
_VISIBLE = 1e-10  # the least change in the gradient that such a step must cause
_MATCHED, _NEAR = 1e-14, 1e-6  # the distance from the target when done, and when merely stalled
_STALLED = 1e-12  # a step that no longer moves the parameters


class Support(NamedTuple):
    """The values that each coordinate of an outcome can take, ends included."""

    low: Any = -np.inf
    high: Any = np.inf
    discrete: bool = False
    """Whether only whole numbers occur."""

    def holds(self, y: Array) -> Array:
        inside = (y >= self.low) & (y <= self.high) & np.isfinite(y)
        return inside & (y == np.floor(y)) if self.discrete else inside

    def __str__(self) -> str:
        kind = "whole numbers" if self.discrete else "values"
        return f"{kind} from {np.min(self.low):g} to {np.max(self.high):g}"


class VectorOutcomes(NamedTuple):
    """What a family with vector outcomes knows of one member, or of a batch."""

    mean: np.ndarray
    covariance: np.ndarray
    median: np.ndarray
    """That of each coordinate."""
    mode: np.ndarray
    """NaN where there is no single one."""
    normals: int
    from_normals: Callable[[np.ndarray], np.ndarray]
    """Takes that many standard normal variables to an outcome, for quadrature."""


class Expectations(Protocol):
    """What `Family.fit` may ask of a belief. Results are `(*batch, ...)`."""

    @property
    def support(self) -> Support: ...

    def mean(self) -> np.ndarray: ...

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of each coordinate."""

    def covariance(self) -> np.ndarray: ...

    def class_probabilities(self, classes: int) -> np.ndarray:
        """The probabilities of the values 0 to `classes - 1`, along a new last axis."""

    def expect(
        self, function: Formula, family: "Family | None" = None, exact: Formula | None = None
    ) -> np.ndarray:
        """The mean of `function`; for a member of `family`, `exact(**its usual parameters)`."""


class Family(Generator):
    """An exponential family, with density `h(y) exp(<θ, T(y)> - A(θ))`.

    To add one, subclass this and write `statistic`, `log_partition` and `gradient`. Set `support`,
    `log_base` and `in_domain` where the defaults (the real line, h = 1, wherever A is finite) are
    wrong. That serves `decompose`, `generator=`, `confidence_region` and `approximate`. The rest is
    optional: `natural` and `params` name the usual parameters, `distribution` gives the SciPy
    object, and `divergence`, `log_likelihood`, `entropy` and `fit` can be given closed forms.

    Methods get float64 arrays, and broadcast over their leading axes.

    Attributes:
        parameter_ndim: 0 for one natural parameter, 1 for several along the last axis.
        size: How many natural parameters there are, if several and always as many.
        event_ndim: 0 if an outcome is a number, 1 if it is a vector along the last axis.
        on_simplex: Whether the coordinates of an outcome sum to 1.
        support: The values that an outcome can take.
        domain: The allowed parameters in words, for errors.
        location: The usual parameter that shifts the distribution, if there is one.

    Examples:
        >>> import bregma as bg, numpy as np
        >>> class Geometric(bg.families.Family):
        ...     support = bg.families.Support(0, np.inf, discrete=True)
        ...
        ...     def statistic(self, y):
        ...         return y
        ...
        ...     def log_partition(self, theta):
        ...         return -np.log(-np.expm1(theta))
        ...
        ...     def gradient(self, theta):
        ...         return 1 / np.expm1(-theta)
        >>> print(np.exp(bg.approximate([0, 1, 1, 2], Geometric()).natural).round(9))
        0.5
    """

    size: int | None = None
    event_ndim = 0
    on_simplex = False
    support = Support()
    domain = "a finite log-partition function"
    location: str | None = None

    @abc.abstractmethod
    def statistic(self, y: Array) -> Array:
        """The sufficient statistic T(y), in the shape of θ."""

    @abc.abstractmethod
    def log_partition(self, theta: Array) -> Array:
        """A(θ)."""

    @abc.abstractmethod
    def gradient(self, theta: Array) -> Array:
        """∇A(θ), which is the expected sufficient statistic."""

    def log_base(self, y: Array) -> Array:
        """log h(y)."""
        return 0.0

    def in_domain(self, x: Array) -> Array:
        return np.isfinite(self.log_partition(x))

    def in_support(self, y: Array) -> Array:
        """Whether each outcome is possible."""
        inside = self.support.holds(y)
        if self.on_simplex:
            inside &= np.abs(y.sum(axis=-1, keepdims=True) - 1) <= SUM_TOLERANCE
        return inside.all(axis=-1) if self.event_ndim else inside

    @property
    def outcomes(self) -> str:
        """What `in_support` accepts, in words."""
        return "non-negative vectors that sum to 1" if self.on_simplex else str(self.support)

    def event_shape(self, size: int) -> tuple[int, ...] | None:
        """The shape of an outcome, given `size` natural parameters. None accepts any length."""
        return None if self.event_ndim else ()

    def natural(self, *args: Any, **params: Any) -> Array:
        """Pack the usual parameters, given by name. By default there is one, `theta`."""
        return np.asarray(params["theta"] if params else args[0], np.float64)

    def params(self, theta: Array) -> Params:
        """The usual parameters by name: the inverse of `natural`."""
        return {"theta": theta}

    def distribution(self, *args: Any, **params: Any) -> Any:
        """The frozen `scipy.stats` distribution with these usual parameters."""
        raise TypeError(f"{self!r} has no SciPy counterpart: define its distribution() method")

    def vector_outcomes(self, params: Params) -> VectorOutcomes:
        """What no general method can find where `event_ndim` is 1, for these usual parameters."""
        raise ValueError(
            f"no quadrature covers the vector outcomes of {self!r}: define its entropy(), or pass "
            "samples"
        )

    def divergence(self, x: Array, y: Array) -> Array:
        """KL(p_x‖p_y), which is the Bregman divergence of A."""
        return from_gradient(self.log_partition, self.gradient, x, y, self.parameter_ndim)

    def log_likelihood(self, theta: Array, y: Array) -> Array:
        """log p_θ(y), for outcomes in the support."""
        pairing = inner(theta, self.statistic(y), self.parameter_ndim)
        return pairing - self.log_partition(theta) + self.log_base(y)

    def entropy(self, theta: Array) -> Array:
        """The entropy of p_θ, or None if it takes quadrature, as it does unless h = 1."""
        if type(self).log_base is not Family.log_base:
            return None
        return self.log_partition(theta) - inner(theta, self.gradient(theta), self.parameter_ndim)

    def fit(self, belief: Expectations) -> Params:
        """The usual parameters of the member whose expected statistic is the belief's."""
        target = belief.expect(self.statistic, self, lambda **p: self.gradient(self.natural(**p)))
        self.require(np.isfinite(target), "the expected sufficient statistic is not finite")
        return self.params(self._match(target))

    def start(self, target: np.ndarray) -> np.ndarray:
        """Some θ in the domain, from which Newton's method seeks `gradient(θ) == target`."""
        size = target.shape[-1] if self.parameter_ndim else 1
        guesses = np.random.default_rng(0).choice([-4, -1, -0.25, 0.25, 1, 4], (256, size))
        guesses = guesses if self.parameter_ndim else guesses[:, 0]
        values = np.where(self._inside(guesses), np.abs(self.log_partition(guesses)), np.inf)
        if not np.isfinite(values.min()):
            raise ValueError(f"found no parameter in the domain of {self!r}: define its start()")
        return np.broadcast_to(guesses[np.argmin(values)], target.shape)

    def require(self, holds: Array, why: str) -> None:
        """Refuse a belief for which `fit` has no answer."""
        if not np.all(holds):
            raise ValueError(
                f"the belief has no optimum in {self!r}, because {why}{first_index(~holds)}: try "
                "another family"
            )

    def check_size(self, size: int) -> None:
        self.event_shape(size)
        if self.parameter_ndim and self.size not in (None, size):
            raise ValueError(
                f"expected the {self.size} natural parameters of {self!r} along the last axis, got "
                f"{size}: pack the usual parameters with the family's natural()"
            )

    def _require_one(self, vectors: Array) -> None:
        if np.ndim(vectors) > 1:
            raise ValueError(
                f"SciPy has no batch of members of {self!r}, and this one has shape "
                f"{np.shape(vectors)[:-1]}: use the parameters, or approximate one belief at a time"
            )

    def _inside(self, theta: np.ndarray) -> np.ndarray:
        return ~self._any(~self.in_domain(theta), theta)

    def _match(self, target: np.ndarray) -> np.ndarray:
        """Minimise `A(θ) - <θ, target>`, with the Hessian from differences of the gradient."""
        last = slice(None) if self.parameter_ndim else 0
        goal = target if self.parameter_ndim else target[..., None]

        def slope(x: np.ndarray) -> np.ndarray:
            return np.reshape(self.gradient(x[..., last]), x.shape)

        def value(x: np.ndarray) -> np.ndarray:
            objective = self.log_partition(x[..., last]) - (x * goal).sum(axis=-1)
            return np.where(self._inside(x[..., last]), objective, np.nan)

        def newton(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            here, columns = slope(x), []
            for unit in np.eye(x.shape[-1]):
                h = _DIFFERENCE * np.abs(x @ unit)[..., None]
                column = (slope(x + h * unit) - slope(x - h * unit)) / (2 * h)
                # Near zero a relative step is too short to move the gradient.
                too_short = ~(abs(column * h) > _VISIBLE * abs(here)).any(axis=-1, keepdims=True)
                nudge = _DIFFERENCE * unit
                wide = (slope(x + nudge) - slope(x - nudge)) / (2 * _DIFFERENCE)
                columns.append(np.where(too_short & (h < _DIFFERENCE), wide, column))
            hessian = np.stack(columns, axis=-1)
            step = solve_symmetric((hessian + hessian.mT) / 2, goal - here)
            settled = np.abs(step) <= _STALLED * np.abs(x) + 1e-15 * (np.abs(x) < 1e-15)
            matched = np.abs(goal - here) <= _MATCHED * np.abs(goal)
            near = np.abs(goal - here) <= _NEAR * (np.abs(goal) + (goal == 0))
            return step, (matched | (settled & near)).all(axis=-1)

        solution, done = minimise(value, newton, np.reshape(self.start(target), goal.shape) * 1.0)
        # A target on the boundary is matched ever better on the way to infinity.
        unmoved = np.abs(slope(2 * solution) - goal) <= 1e-11 * (np.abs(goal) + (goal == 0))
        done &= ~(unmoved.all(axis=-1) & (np.abs(solution).max(axis=-1) > 10) & (goal != 0).any(-1))
        self.require(done, "no member matches its expected sufficient statistic")
        return solution[..., last]

    def _outside(self, point: np.ndarray) -> str:
        usual = "no member"
        with standard_arithmetic(), contextlib.suppress(np.linalg.LinAlgError):
            usual = ", ".join(f"{name}={value}" for name, value in self.params(point).items())
        return (
            f"expected natural parameters of {self!r} with {self.domain}, got "
            f"{np.array2string(point, threshold=12)}, which means {usual}: pack the usual "
            "parameters with the family's natural()"
        )

    def __eq__(self, other: object) -> bool:
        alike = type(other) is type(self) and vars(self).keys() == vars(other).keys()
        return alike and all(np.array_equal(v, vars(other)[k]) for k, v in vars(self).items())

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        settings = (f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"{type(self).__name__}({', '.join(settings)})"


def first_index(wrong: Array) -> str:
    """Where in a batch something first goes wrong, for an error."""
    return f" (first at index {np.argwhere(wrong)[0].tolist()})" if np.ndim(wrong) else ""
