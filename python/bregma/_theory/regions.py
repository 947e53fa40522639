"""The Bregman ball that Markov's inequality gives (Gruber and Buettner, Section 3.6)."""

from numbers import Real
from typing import Any, Literal

import numpy as np

from bregma._boundary.description import VALUES, Ensemble, Input, describe
from bregma._boundary.ensemble import broadcast_to, prediction
from bregma._boundary.labels import per_instance
from bregma._boundary.libraries import unwrap
from bregma._boundary.names import agreed
from bregma._boundary.native import Array, Native, plain
from bregma._measures.ensembles import is_jackknife
from bregma._support.compiling import untraced
from bregma._theory.decomposition.summary import summary
from bregma._theory.slabs import mean_of, only_where

from .generators.spaces import Space, space_of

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
        self, members: Ensemble, space: Space, radius: Array, alpha: float, axis: int, input: Input
    ) -> None:
        self._axis = axis  # of the classes in one member, counted from the end
        self._space, self._encoding, self._dtype = space, members.encoding, members.dtype
        self._width, self._wrap, self._names = members.width, members.wrap, members.names
        self._tail = () if members.encoding.scalar else (members.width,)
        # A few single logits often lie between 0 and 1, so there the members' kind decides.
        self._input = input or ("logits" if members.encoding == ("logits", True) else None)
        self._point = space.loaded_shape(members)

        def centers(x: Array) -> list[Array]:
            center = mean_of(x, members.weights)[0]
            return [center, space.as_member(center, members.encoding)]

        def slab(part: Ensemble) -> list[Array]:
            x, good = space.load(part)
            return only_where(good, centers, x)

        layouts = [(self._point or (1,), np.float64), (self._tail, members.dtype)]
        # Membership is decided from the unrounded centre, or close members would fall outside.
        self._center, shown = space.map(slab, members, [], layouts)
        self._radius, self.alpha = radius, alpha
        self.center, self.radius = members.wrap(shown), members.wrap(radius)

    @untraced
    def contains(self, logits: Array, *, axis: int | None = None, input: Input = None) -> Array:
        """Whether each prediction lies in its instance's region. False where either is NaN.

        Args:
            logits: Predictions in the members' form. Instance axes broadcast, so several members
                can be tested at once.
            axis: Where the classes are: by default as in the members, or last as in `center`.
            input: `"logits"` or `"probs"`, if not as for the members.
        """
        space, scalar = self._space, self._encoding.scalar
        axis = self._class_axis(unwrap(logits).data.shape) if axis is None else axis
        given = prediction(logits, axis, scalar, space.input(scalar, input or self._input))
        agreed(self._names, given.names)
        try:
            shape = np.broadcast_shapes(given.instances, self._radius.shape)
        except ValueError:
            shape = None
        if shape is None or given.width != self._width:
            raise ValueError(
                f"expected predictions of shape {(*self._radius.shape, *self._tail)}, or one that "
                f"broadcasts with it, got {given.instances + (given.width,) * (not scalar)}"
            )

        def slab(part: Ensemble, center: Array, radius: Array) -> list[Array]:
            (x, good), radius = space.load(part), radius[:, 0]
            good &= ~np.isnan(radius)
            center = center.reshape(-1, *self._point)
            [distance] = only_where(good, lambda x, c: [space.distance(c, x[0])], x, center)
            return [good & ((distance <= radius) | (radius == np.inf))]

        candidates = broadcast_to(given, shape)
        extras = [
            per_instance(self._center, "center", candidates, self._center.shape[-1:]),
            per_instance(self._radius, "radius", candidates),
        ]
        [inside] = space.map(slab, candidates, extras, [((), bool)])
        return (self._wrap if given.wrap is plain else given.wrap)(inside)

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

    @untraced
    def bounds(self) -> tuple[Array, Array]:
        """The lowest and highest probability of each class in the region, each `(..., classes)`.

        With one logit per instance they are those of class 1. For a family with one parameter, or
        an elementwise generator, they are the ends of the interval of natural parameters.
        """
        if not self._space.has_bounds:
            raise ValueError(
                "bounds() is for classes and for families with one parameter: test points of "
                "this region with contains()"
            )

        def ends(center: Array, radius: Array) -> tuple[Array, Array]:
            return self._space.bounds(center[0], radius.astype(np.float64), self._encoding)

        def slab(part: Ensemble, radius: Array) -> list[Array]:
            center = part.stacks[0].data.reshape(1, -1, *self._point)
            return only_where(~np.isnan(radius[:, 0]), ends, center, radius[:, 0])

        centers = describe([Native(self._center[None], False, plain)], VALUES)
        extras = [per_instance(self._radius, "radius", centers)]
        low, high = self._space.map(slab, centers, extras, [(self._tail, self._dtype)] * 2)
        return self._wrap(low), self._wrap(high)

    def __repr__(self) -> str:
        return summary(f"{100 * (1 - self.alpha):g}% region", {"radius": self.radius})


@untraced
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
    jackknife = is_jackknife(estimator, weights)
    space = space_of(generator, logits, class_axis)
    members = space.read(logits, member_axis, class_axis, binary, weights, input)
    if jackknife and members.members < _LEAST_MEMBERS:
        raise ValueError(
            f"expected at least {_LEAST_MEMBERS} members, got {members.members}: with fewer the "
            'region covers much less than it claims. Pass more, or accept estimator="plugin"'
        )
    radius = space.information(members, jackknife) / float(alpha)
    ndim = len(members.instances) + 2
    last, first = class_axis % ndim, (member_axis or 0) % ndim
    axis = -1 if members.encoding.scalar else last - ndim + (first > last)
    return ConfidenceRegion(members, space, radius, float(alpha), axis, input)
