"""The log-likelihood of an exponential family, and the squared error."""

import abc
from typing import Any

import numpy as np

from bregma._backends.slabs import map_slabs, per_instance
from bregma._boundary.distributions import is_distribution
from bregma._boundary.ensemble import Logits
from bregma._boundary.libraries import Array, Native, plain, to_numpy, unwrap
from bregma._theory.families.base import Family
from bregma._theory.generators.convex import Generator
from bregma._theory.generators.named import Squared
from bregma._theory.generators.points import points_of, read, spread
from bregma._theory.slabs import average, mean_of, only_where

from .base import Score, Terms, term_outputs


class ParametricScore(Score):
    """A score whose predictions are averaged as they are, with a generator for their spread."""

    generator: Generator

    @abc.abstractmethod
    def mean_loss(self, x: Array, weights: Array, y: Array) -> Array:
        """The mean loss of the members `x` for outcomes `y`."""

    @abc.abstractmethod
    def center_loss(self, x: Array, weights: Array, center: Array, y: Array) -> Array:
        """The loss of their mean, `center`."""

    @abc.abstractmethod
    def read_outcomes(self, outcomes: Array, members: Logits) -> Native: ...

    @abc.abstractmethod
    def usable(self, rows: Array) -> tuple[Array, Array]:
        """A slab of outcomes, checked and in float64, and which of them are not NaN."""

    @abc.abstractmethod
    def nearest(self, truth: Any) -> tuple[Array, Array, Array]:
        """For a distribution: the best prediction, the noise, and what that prediction adds."""

    def noise(self, x: Array) -> Array:
        """The expected loss of a prediction that is right."""
        return np.zeros_like(x)

    def read(self, predictions: Array, **layout: Any) -> Logits:
        return read(predictions, self.generator, **layout)

    def observed_terms(self, x: Array, weights: Array, y: Array) -> list[Array]:
        """The terms and the centre of one slab."""
        variance, center = spread(self.generator, x, weights)
        error = self.mean_loss(x, weights, y)
        bias = self.center_loss(x, weights, center, y)
        return [error, np.zeros_like(error), bias, variance, center]

    def observed(self, members: Logits, outcomes: Array, ignore_index: int | None) -> Terms:
        def slab(part: Logits, rows: Array) -> list[Array]:
            (x, weights, good), (y, known) = points_of(part, self.generator), self.usable(rows)
            return only_where(
                good & known, lambda x, y: self.observed_terms(x, weights, y[0]), x, y[None]
            )

        return self._map(slab, members, [self.read_outcomes(outcomes, members)])

    def expected(self, members: Logits, truth: Any) -> Terms:
        tail = self._tail(members)
        best, *known = self.nearest(truth) if is_distribution(truth) else (truth,)
        extras = [per_instance(best, "truth", members, tail)]
        extras += [per_instance(value, "truth", members) for value in known]

        def slab(part: Logits, best: Array, *known: Array) -> list[Array]:
            x, weights, good = points_of(part, self.generator)
            target, _, fine = points_of(Logits([Native(best[None], False, plain)]), self.generator)

            def terms(x: Array, target: Array, *known: Array) -> list[Array]:
                best = target[0]
                noise, misfit = (k[0, :, 0] for k in known) if known else (self.noise(best), 0.0)
                variance, center = spread(self.generator, x, weights)
                error = noise + misfit + average(self.generator.divergence(best, x), weights)
                bias = misfit + self.generator.divergence(best, center)
                return [error, noise, bias, variance, center]

            return only_where(good & fine, terms, x, target, *(k[None] for k in known))

        return self._map(slab, members, extras)

    def _tail(self, members: Logits) -> tuple[int, ...]:
        return (members.classes,) if self.generator.parameter_ndim else ()

    def _map(self, slab: Any, members: Logits, extras: list[Native]) -> Terms:
        outputs = term_outputs(members, self._tail(members))
        return Terms(*map_slabs(slab, members, extras, outputs, threads=self.generator.built_in))


class SquaredError(ParametricScore):
    generator = Squared()

    def mean_loss(self, x: Array, weights: Array, y: Array) -> Array:
        return average((x - y) ** 2, weights)

    def center_loss(self, x: Array, weights: Array, center: Array, y: Array) -> Array:
        # The centre is rounded at its own size, which may be far above that of the residuals.
        return mean_of(x - y, weights)[0] ** 2

    def read_outcomes(self, outcomes: Array, members: Logits) -> Native:
        return per_instance(outcomes, "outcomes", members)

    def usable(self, rows: Array) -> tuple[Array, Array]:
        y = rows[:, 0].astype(np.float64)
        return y, np.isfinite(y)

    def nearest(self, truth: Any) -> tuple[Array, Array, Array]:
        from bregma._theory.beliefs.mixture import as_distribution

        with np.errstate(all="ignore"):
            mean, variance = as_distribution(truth).moments()
        if not np.isfinite(mean + variance).all():
            raise ValueError("the truth has no finite variance, so every squared error is infinite")
        return mean, variance, 0.0

    def __repr__(self) -> str:
        return "squared"


class LogLikelihood(ParametricScore):
    generator: Family

    def __init__(self, family: Family) -> None:
        self.generator = family

    def mean_loss(self, x: Array, weights: Array, y: Array) -> Array:
        return -self.generator.mean_log_likelihood(x, y, weights)

    def center_loss(self, x: Array, weights: Array, center: Array, y: Array) -> Array:
        return -self.generator.log_likelihood(center, y)

    def read_outcomes(self, outcomes: Array, members: Logits) -> Native:
        event = self.generator.event_shape(members.stacks[0].data.shape[-1])
        if event is None:
            event = unwrap(outcomes, "outcomes").data.shape[-1:]
        return per_instance(outcomes, "outcomes", members, event)

    def usable(self, rows: Array) -> tuple[Array, Array]:
        family, rows = self.generator, rows.astype(np.float64)
        y, known = rows if family.event_ndim else rows[:, 0], ~np.isnan(rows).any(axis=-1)
        impossible = known & ~family.in_support(y)
        if impossible.any():
            raise ValueError(
                f"expected outcomes in the support of {family!r}, {family.outcomes}, got "
                f"{to_numpy(y[impossible][0])}: mark a missing outcome with NaN"
            )
        return y, known

    def noise(self, x: Array) -> Array:
        exact = self.generator.entropy(x)
        if exact is not None:
            return exact
        from bregma._theory.beliefs.member import Member

        event = (0,) * self.generator.event_ndim
        member = Member(self.generator, self.generator.params(to_numpy(x)), event)
        return np.asarray(member.entropy(), like=x) if len(x) else np.zeros(0, like=x)

    def nearest(self, truth: Any) -> tuple[Array, Array, Array]:
        from bregma._theory.approximation.projection import approximate
        from bregma._theory.beliefs.mixture import as_distribution

        # KL(Q‖p) = KL(Q‖best) + KL(best‖p) for every member p, also where Q is none.
        belief = as_distribution(truth)
        best = approximate(belief, self.generator)
        with np.errstate(all="ignore"):
            return best.natural, belief.entropy(), best.kl

    def __repr__(self) -> str:
        return repr(self.generator)
