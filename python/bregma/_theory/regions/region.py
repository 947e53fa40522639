"""The Bregman ball that Markov's inequality gives (Gruber and Buettner, Section 3.6)."""

from numbers import Real
from typing import Any, Literal

import numpy as np

from bregma._backends.slabs import map_slabs, per_instance
from bregma._boundary.ensemble import Input, Logits, as_stack
from bregma._boundary.libraries import Array, Native, common_wrap, plain, unwrap
from bregma._theory.decomposition.summary import summary
from bregma._theory.generators.convex import Generator
from bregma._theory.generators.named import LogSumExp, resolve
from bregma._theory.generators.points import information_of, points_of, read, refuse_options
from bregma._theory.slabs import kernel, load_logits, mean_of, only_where

from .bounds import parameter_bounds, probability_bounds

_LEAST_MEMBERS = 5


class ConfidenceRegion:
    """For each instance, the predictions x with `d(center, x) <= radius`.

    Attributes:
        center: The members' mean logits or natural parameters; for `input="probs"`, their
            normalised geometric mean.
        radius: The Bregman Information over `alpha`.
        alpha: The share of members that may fall outside.
    """

    def __init__(
        self, members: Logits, generator: Generator, radius: Array, alpha: float, axis: int
    ) -> None:
        self._axis = axis  # of the classes in one member, counted from the end
        self._generator, self._logits = generator, isinstance(generator, LogSumExp)
        self._binary, self._input, self._dtype = members.binary, members.input, members.dtype
        self._width, self._wrap = members.stacks[0].data.shape[-1], members.wrap
        self._tail = () if members.binary else (self._width,)
        inner = members.classes if self._logits else self._width

        def slab(part: Logits, radius: Array) -> list[Array]:
            x, weights = load_logits(part) if self._logits else points_of(part, generator)[:2]
            center = mean_of(x, weights)[0].reshape(len(radius), inner)
            center = np.where(np.isnan(radius), np.nan, center)
            if self._logits and part.input == "probs":
                return [center, np.exp(kernel(center[None], "arithmetic"))[:, -self._width :]]
            return [center, np.diff(center) if self._logits and self._binary else center]

        outputs = [((inner,), np.float64), (self._tail, members.dtype)]
        extras = [per_instance(radius, "radius", members)]
        # Membership is decided from the unrounded centre, or close members would fall outside.
        self._center, shown = map_slabs(slab, members, extras, outputs, threads=generator.built_in)
        self._radius, self.alpha = radius, alpha
        self.center, self.radius = members.wrap(shown), members.wrap(radius)

    def contains(self, logits: Array, *, axis: int | None = None, input: Input = None) -> Array:
        """Whether each prediction lies in its instance's region. False where either is NaN.

        Args:
            logits: Predictions in the members' form. Instance axes broadcast, so several members
                can be tested at once.
            axis: Where the classes are: by default as in the members, or last as in `center`.
            input: `"logits"` or `"probs"`, if not as for the members.
        """
        native = unwrap(logits)
        axis = self._class_axis(native.data.shape) if axis is None else axis
        stack = as_stack(native, axis, self._binary)
        if not self._logits:
            refuse_options(self._generator, False, input)
        _, *given, width = stack.data.shape
        try:
            shape = np.broadcast_shapes(tuple(given), self._radius.shape)
        except ValueError:
            shape = None
        if shape is None or width != self._width:
            raise ValueError(
                f"expected predictions of shape {(*self._radius.shape, *self._tail)}, or one that "
                f"broadcasts with it, got {(*given, width)[: len(given) + len(self._tail)]}"
            )
        stack = stack._replace(data=np.broadcast_to(stack.data[0], (*shape, width))[None])
        # A few single logits often lie between 0 and 1, so there the members' kind decides.
        input = input or self._input or ("logits" if self._binary else None)
        candidates = Logits([stack], None, input, self._binary)
        extras = [
            per_instance(self._center, "center", candidates, self._center.shape[-1:]),
            per_instance(self._radius, "radius", candidates),
        ]
        if isinstance(self._generator, LogSumExp):
            # This refuses what is no prediction, and is NaN on a broken row.
            [health] = self._generator.reduce(candidates, ["confidence"])
            extras.append(per_instance(health, "logits", candidates))
        threads = self._generator.built_in
        (inside,) = map_slabs(self._inside, candidates, extras, [((), bool)], threads=threads)
        return common_wrap([stack, Native(inside, False, self._wrap)])(inside)

    def _class_axis(self, shape: tuple[int, ...]) -> int:
        """Where the classes are in predictions of this shape."""
        if self._axis == -1 or len(shape) < -self._axis or shape[self._axis] != self._width:
            return -1
        if shape[-1] == self._width:
            raise ValueError(
                f"in shape {shape} the classes could be where the members had them, or last: pass "
                f"axis={self._axis} or axis=-1"
            )
        return self._axis

    def _inside(
        self, part: Logits, center: Array, radius: Array, health: Array = None
    ) -> list[Array]:
        radius, generator = radius[:, 0], self._generator
        if self._logits:
            distance = LogSumExp().divergence(center, load_logits(part)[0][0])
            return [((distance <= radius) | (radius == np.inf)) & ~np.isnan(health[:, 0])]
        x, _, good = points_of(part, generator)
        center = center if generator.parameter_ndim else center[:, 0]
        (distance,) = only_where(
            good & ~np.isnan(radius),
            lambda c, x: [generator.divergence(c[0], x[0])],
            center[None],
            x,
        )
        return [distance <= radius]

    def bounds(self) -> tuple[Array, Array]:
        """The lowest and highest probability of each class in the region, each `(..., classes)`.

        With one logit per instance they are those of class 1. For a family with one parameter, or
        an elementwise generator, they are the ends of the interval of natural parameters.
        """
        if not self._logits and self._generator.parameter_ndim:
            raise ValueError(
                "bounds() is for classes and for families with one parameter: test points of "
                "this region with contains()"
            )

        def slab(part: Logits, radius: Array) -> list[Array]:
            center, radius = part.stacks[0].data.reshape(len(radius), -1), radius.astype(np.float64)
            if self._logits:
                return [end[:, -self._width :] for end in probability_bounds(center, radius)]
            return only_where(
                ~np.isnan(radius[:, 0]),
                lambda c, r: parameter_bounds(self._generator, c[0, :, 0], r[0, :, 0]),
                center[None],
                radius[None],
            )

        centers = Logits([Native(self._center[None], False, plain)])
        extras = [per_instance(self._radius, "radius", centers)]
        outputs = [(self._tail, self._dtype)] * 2
        low, high = map_slabs(slab, centers, extras, outputs, threads=self._generator.built_in)
        return self._wrap(low), self._wrap(high)

    def __repr__(self) -> str:
        return summary(f"{100 * (1 - self.alpha):g}% region", {"radius": self.radius})


def confidence_region(
    logits: Array,
    alpha: float = 0.05,
    *,
    estimator: Literal["jackknife", "plugin"] = "jackknife",
    generator: Any = "logsumexp",
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    weights: Array = None,
    input: Input = None,
) -> ConfidenceRegion:
    """Where another member's prediction falls: `{x: d(mean z, x) <= BI/alpha}`.

    It says nothing of where the truth lies. Markov's inequality promises `1 - alpha` for the true
    Bregman Information, which is estimated here: M members can promise no more than M/(M + 1) for
    every distribution, and widely spread members are covered less often.

    Args:
        logits: `(members, ..., classes)`, or a family's natural parameters.
        alpha: The share of new members that may fall outside.
        estimator: The jackknife needs five or more equal members. `"plugin"` is the paper's
            region, takes any number and `weights`, and covers too little with few.
        generator: A family or another convex function; see `bregman_divergence`.
        member_axis: Where the members are, if not first.
        class_axis: Where the classes are. In results they come last.
        binary: One logit per instance, and no class axis.
        weights: One non-negative number per member.
        input: `"logits"` or `"probs"`.

    Examples:
        >>> import bregma as bg
        >>> region = bg.confidence_region([1.8, 2.0, 2.2, 1.9, 2.1], binary=True)
        >>> region.contains([2.5, 0.0])
        array([ True, False])
        >>> [round(float(end), 2) for end in region.bounds()]
        [0.79, 0.94]
    """
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ValueError(f"expected alpha between 0 and 1, such as 0.05 for 95%, got {alpha!r}")
    if estimator not in ("plugin", "jackknife"):
        raise ValueError(f'expected estimator="jackknife" or "plugin", got {estimator!r}')
    function = resolve(generator, logits, class_axis)
    members = read(
        logits,
        function,
        member_axis=member_axis,
        class_axis=class_axis,
        binary=binary,
        weights=weights,
        input=input,
    )
    jackknife = estimator == "jackknife"
    if jackknife and weights is not None:
        raise ValueError(
            'the jackknife needs equal members: drop weights= or use estimator="plugin"'
        )
    if jackknife and members.members < _LEAST_MEMBERS:
        raise ValueError(
            f"expected at least {_LEAST_MEMBERS} members, got {members.members}: with fewer the "
            'region covers much less than it claims. Pass more, or accept estimator="plugin"'
        )
    radius = information_of(members, function, jackknife) / float(alpha)
    ndim = len(members.instances) + 2
    last, first = class_axis % ndim, (member_axis or 0) % ndim
    axis = -1 if members.binary else last - ndim + (first > last)
    return ConfidenceRegion(members, function, radius, float(alpha), axis)
