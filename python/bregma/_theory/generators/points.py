"""An ensemble of points of a generator's domain: reading it, its centre and its spread."""

import dataclasses
import operator

import numpy as np

from bregma._backends.slabs import map_slabs
from bregma._boundary.ensemble import Input, Logits, ensemble
from bregma._boundary.libraries import Array, Native
from bregma._boundary.probabilities import sum_tolerance
from bregma._theory.slabs import average, load, mean_of, only_where

from .convex import Generator
from .named import LogSumExp, NonNegative

_STRETCH = 2.0**20


def read(
    points: Array,
    generator: Generator,
    *,
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    weights: Array = None,
    input: Input = None,
    least: int = 2,
) -> Logits:
    """Describe an ensemble. An elementwise generator's points get a last axis of length 1."""
    if isinstance(generator, LogSumExp):
        kind = generator.layout(binary, input)
    else:
        refuse_options(generator, binary, input)
        if generator.parameter_ndim and not isinstance(generator, NonNegative):
            members = read_vectors(points, member_axis, class_axis, weights, least)
            generator.check_size(members.classes)
            return members
        kind = {"binary": not generator.parameter_ndim, "input": input}
    if not generator.parameter_ndim and class_axis != -1:
        raise ValueError(f"expected one number per instance and no class_axis, got {class_axis}")
    members = ensemble(
        points, member_axis=member_axis, class_axis=class_axis, weights=weights, least=least, **kind
    )
    generator.check_size(members.classes)
    return members


def read_vectors(
    points: Array, member_axis: int | None, class_axis: int, weights: Array, least: int = 2
) -> Logits:
    """An ensemble of vectors that are no logits: any length will do, and so will one instance."""
    members = ensemble(points, member_axis=member_axis, binary=True, weights=weights, least=least)
    ndim = members.stacks[0].data.ndim - 1
    first, last = (member_axis or 0) % ndim, operator.index(class_axis) % ndim
    if (
        first == last
        or not -ndim <= class_axis < ndim
        or not members.instances[last - (last > first)]
    ):
        raise ValueError(
            "expected (members, ..., values), with each member's parameters, densities or draws "
            f"along the last axis, got {members.members} members of shape {members.instances}"
        )
    position = last + (last < first)
    stacks = [s._replace(data=np.moveaxis(s.data[..., 0], position, -1)) for s in members.stacks]
    return dataclasses.replace(members, stacks=stacks, binary=False, input="logits")


def refuse_options(generator: Generator, binary: bool, input: Input) -> None:
    """Options for logits must not be dropped in silence where the values are something else."""
    if binary and generator.parameter_ndim:
        raise ValueError("binary=True means no last axis, but these points are vectors: drop it")
    if input not in (None, "probs" if isinstance(generator, NonNegative) else "logits"):
        raise ValueError(
            f"input={input!r} does not apply here, where the values are taken as they are: leave "
            "it out (a family's natural() packs its usual parameters)"
        )


def points_of(part: Logits, generator: Generator) -> tuple[Array, Array, Array]:
    """A slab as `(members, n, ...)`, its weights, and which instances are free of NaN and `inf`."""
    x, weights = load(part)
    x = x if generator.parameter_ndim else x[..., 0]
    good = generator.check(x)
    if part.input == "probs" and isinstance(generator, NonNegative):
        x = generator.normalised(x, max(map(sum_tolerance, part.stacks)))
    return x, weights, good


def spread(
    generator: Generator, x: Array, weights: Array = None, jackknife: bool = False
) -> tuple[Array, Array]:
    """The Bregman Information of a slab `(members, n, ...)`, and its centre."""
    center, rounding = mean_of(x, weights)
    result = average(generator.divergence(center, x), weights)
    pivot = x[0 if weights is None else int(weights.argmax())]
    close = np.abs(pivot - center) < 2.0**30 * np.abs(rounding)
    close = close.any(axis=-1) if generator.parameter_ndim else close
    if close.any():
        # Seen from a rounded centre, the members are further away by d(rounded, exact). That step
        # is too short to take, so take a longer one and scale back.
        start, step = center[close], rounding[close] * _STRETCH
        excess = generator.along(start, start + step, step) / _STRETCH**2
        result[close] = np.maximum(result[close] - np.where(np.isfinite(excess), excess, 0.0), 0.0)
    if jackknife:
        # M BI - (M - 1) mean BI_-i, rearranged by the law of total variance into positive terms.
        count = len(x)
        step = ((center - x) + rounding) / (count - 1)
        others = np.where(np.abs(step) < 1e-3 * np.abs(center), center + step, _others(x))
        result = result + (count - 1) * average(generator.along(center, others, step))
    return result, center


def _others(x: Array) -> Array:
    """For each member the mean of the others, with no subtraction that a giant could spoil."""
    shares = x / (len(x) - 1)
    means = np.zeros_like(x)
    means[1:] += np.cumsum(shares[:-1], axis=0)
    means[:-1] += np.cumsum(shares[:0:-1], axis=0)[::-1]
    return means


def information_of(members: Logits, generator: Generator, jackknife: bool = False) -> Array:
    """The Bregman Information of each instance, as a native array."""
    if isinstance(generator, LogSumExp):
        return generator.reduce(members, ["jackknife" if jackknife else "bregman_information"])[0]

    def slab(part: Logits) -> list[Array]:
        x, weights, good = points_of(part, generator)
        return only_where(good, lambda x: spread(generator, x, weights, jackknife)[:1], x)

    return map_slabs(slab, members, [], [((), members.dtype)], threads=generator.built_in)[0]


def divergence_of(first: Native, second: Native, generator: Generator, input: Input) -> Array:
    """The divergence between two stacks of one point each, of one shape, as a native array."""

    def slab(part: Logits) -> list[Array]:
        x, _, good = points_of(part, generator)
        return only_where(good, lambda x: [generator.divergence(x[0], x[1])], x)

    both = Logits([first, second], input=input)
    return map_slabs(slab, both, [], [((), both.dtype)], threads=generator.built_in)[0]
