"""A generator's points as an ensemble: how they are read, and what is computed on them.

Logits go to the kernels and other points to NumPy. Callers need not know which they have.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bregma._backends.blocks import map_slabs
from bregma._backends.dispatch import kernel, reduce
from bregma._boundary.description import LOGITS, Encoding, Ensemble, Input
from bregma._boundary.ensemble import encoding_of, ensemble
from bregma._boundary.native import Array, Native, is_lazy
from bregma._support.shapes import Shape
from bregma._theory.slabs import levelled, load, load_logits, mean_of, only_where, two_logits

from .bounds import parameter_bounds, probability_bounds
from .convex import Generator
from .information import information_and_center
from .named import NAMED_GENERATORS, LogSumExp

_BFLOAT16_INF = 0x7F80


class Space:
    """Points that are taken as they are, such as a family's natural parameters."""

    def __init__(self, generator: Generator) -> None:
        self.generator, self.scalar = generator, not generator.parameter_ndim
        self.distance = generator.divergence
        """The divergence between loaded points."""
        self.has_bounds = self.scalar

    def input(self, binary: bool, input: Input) -> Input | Encoding:
        """What the boundary is told. Options that do not apply must not be dropped in silence."""
        if binary and not self.scalar:
            raise ValueError("binary=True means no last axis, but the points are vectors: drop it")
        if input not in (None, "logits"):
            raise ValueError(
                f"input={input!r} does not apply here, where the values are taken as they are: "
                "leave it out (a family's natural() packs its usual parameters)"
            )
        return Encoding("values", self.scalar)

    def read(
        self,
        points: Array,
        member_axis: int | None = None,
        class_axis: int = -1,
        binary: bool = False,
        weights: Array = None,
        input: Input = None,
        **settings: Any,
    ) -> Ensemble:
        encoding = self.input(binary, input)
        members = ensemble(points, member_axis, class_axis, binary, weights, encoding, **settings)
        self.generator.check_size(members.classes)
        return members

    def load(self, part: Ensemble) -> tuple[Array, Array]:
        """A slab as `(members, n, ...)`, checked, and which instances are free of NaN and `inf`."""
        x = load(part)[..., 0] if self.scalar else load(part)
        return x, self.generator.check(x)

    def map(
        self, slab: Callable[..., Any], members: Ensemble, *args: Any, **options: Any
    ) -> list[Array]:
        """`map_slabs`, on one thread if the generator is a user's code."""
        return map_slabs(slab, members, *args, threads=self.generator.built_in, **options)

    def apply(self, function: Callable[[Array], Array], members: Ensemble) -> Array:
        """One number per instance, from a function of each slab's usable points."""

        def slab(part: Ensemble) -> list[Array]:
            x, good = self.load(part)
            [values] = only_where(good, lambda x: [function(x)], x)
            return [
                values if part.mask is None else np.where(part.mask.ravel(), values, part.blank)
            ]

        return self.map(slab, members, [], [((), members.dtype)])[0]

    def information(self, members: Ensemble, jackknife: bool = False) -> Array:
        """The Bregman Information of each instance, as a native array."""
        options = members.weights, jackknife
        return self.apply(lambda x: information_and_center(self.generator, x, *options)[0], members)

    def divergence(self, both: Ensemble) -> Array:
        """The divergence between the two members of a pair, as a native array."""
        return self.apply(lambda x: self.distance(x[0], x[1]), both)

    def between(self, x: Array, weights: Array) -> Array:
        """The Bregman Information of the groups' means, for loaded `(members, groups, n, ...)`."""
        return information_and_center(self.generator, mean_of(x, weights)[0])[0]

    def loaded_shape(self, members: Ensemble) -> Shape:
        """That of one loaded point."""
        return () if self.scalar else (members.width,)

    def as_member(self, x: Array, encoding: Encoding) -> Array:
        """Loaded points in the form in which the members came."""
        return x

    def bounds(self, center: Array, radius: Array, encoding: Encoding) -> tuple[Array, Array]:
        """How far the points within `radius` of `center` reach."""
        return parameter_bounds(self.generator, center, radius)


class MassSpace(Space):
    """Non-negative vectors, which `input="probs"` checks and renormalises."""

    def input(self, binary: bool, input: Input) -> Input | Encoding:
        if input == "logits":
            raise ValueError(f'input="logits" does not apply to {self.generator.domain}: drop it')
        super().input(binary, None)
        return input or Encoding("masses")

    def load(self, part: Ensemble) -> tuple[Array, Array]:
        x, good = super().load(part)
        if part.encoding.kind != "probs":
            return x, good
        reduce(part, ["logsumexp"])  # for the kernel's check of every row
        return x / x.sum(axis=-1, keepdims=True), good


class LogitSpace(Space):
    """Logits or probabilities. They load as rows of logits, also where they are binary."""

    def __init__(self, generator: Generator) -> None:
        super().__init__(generator)
        self.distance, self.has_bounds = LogSumExp().divergence, True

    def input(self, binary: bool, input: Input) -> Input | Encoding:
        # Any number is a fair argument of softplus, so there is nothing to guard against.
        return encoding_of(input, True) if self.scalar else input

    def reduce(self, members: Ensemble, outputs: Sequence[str]) -> list[Array]:
        return reduce(members, outputs)

    def load(self, part: Ensemble) -> tuple[Array, Array]:
        [confidence] = self.reduce(part, ["confidence"])  # the kernel checks every row
        return load_logits(part), ~np.isnan(confidence).reshape(-1)

    def information(self, members: Ensemble, jackknife: bool = False) -> Array:
        return self.reduce(members, ["jackknife" if jackknife else "bregman_information"])[0]

    def divergence(self, both: Ensemble) -> Array:
        return self.reduce(both, ["kl_divergence"])[0]

    def between(self, x: Array, weights: Array) -> Array:
        return kernel(mean_of(levelled(x), weights)[0], "bregman_information")

    def loaded_shape(self, members: Ensemble) -> Shape:
        return (members.classes,)

    def as_member(self, x: Array, encoding: Encoding) -> Array:
        return as_member(kernel(x[None], "arithmetic") if encoding.kind == "probs" else x, encoding)

    def bounds(self, center: Array, radius: Array, encoding: Encoding) -> tuple[Array, Array]:
        low, high = probability_bounds(center, radius[:, None])
        return (low[:, 1], high[:, 1]) if encoding.scalar else (low, high)


class BernoulliSpace(LogitSpace):
    """Binary logits of which `+inf` means certainty. To the kernels it would mark a broken row."""

    def reduce(self, members: Ensemble, outputs: Sequence[str]) -> list[Array]:
        if members.encoding.kind != "probs" and any(map(_may_be_certain, members.stacks)):
            stacks = [Native(two_logits(s.values()), False, s.wrap) for s in members.stacks]
            members = dataclasses.replace(members, stacks=stacks, encoding=LOGITS)
        return reduce(members, outputs)


def _may_be_certain(stack: Native) -> bool:
    """Whether the stack holds `+inf`, or could once it is computed."""
    data, certain = stack.data, _BFLOAT16_INF if stack.bfloat16 else np.inf
    return is_lazy(data) or bool(data.size and not data.max() < certain and (data == certain).any())


def as_member(log_probs: Array, encoding: Encoding) -> Array:
    """Log-probabilities `(..., classes)` as logits or probabilities, in this encoding."""
    if encoding.kind == "probs":
        return np.exp(log_probs[..., 1] if encoding.scalar else log_probs)
    return log_probs[..., 1] - log_probs[..., 0] if encoding.scalar else log_probs


_SPACES = {
    "values": Space,
    "masses": MassSpace,
    "logits": LogitSpace,
    "extended_logits": BernoulliSpace,
}


def space_of(generator: Any, points: Array = None, axis: int = -1) -> Space:
    """The space that `generator=` stands for. A user's function is tried out on such points."""
    if isinstance(generator, str):
        generator = NAMED_GENERATORS.get(generator, generator)
    if not isinstance(generator, Generator):
        raise (ValueError if isinstance(generator, str) else TypeError)(
            f"expected a generator among {', '.join(map(repr, NAMED_GENERATORS))}, a family such "
            f"as bg.families.Poisson(), or bg.ConvexFunction(value, gradient); got {generator!r}"
        )
    # Shortcuts such as the kernels know only the formulas that bregma itself defines.
    formulas = generator.divergence, getattr(generator, "log_likelihood", generator.divergence)
    own = all(formula.__module__.startswith("bregma.") for formula in formulas)
    return _SPACES[generator._point_kind if own else "values"](generator.fitted_to(points, axis))
