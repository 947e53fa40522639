"""The log-likelihood of an exponential family, and the squared error."""

import abc
from typing import Any

import numpy as np

from bregma._boundary.description import Ensemble
from bregma._boundary.distributions import is_distribution
from bregma._boundary.labels import per_instance
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, to_numpy
from bregma._support.arithmetic import standard_arithmetic
from bregma._theory.approximation.projection import approximate
from bregma._theory.beliefs.member import member_of
from bregma._theory.beliefs.mixture import as_distribution
from bregma._theory.families.base import Family
from bregma._theory.generators.convex import Generator
from bregma._theory.generators.information import information_and_center
from bregma._theory.generators.spaces import space_of
from bregma._theory.slabs import average, mean_of, only_where

from .base import ScoringRule, Terms, by_size


class ParametricScore(ScoringRule):
    """A rule whose predictions are averaged as they are, with a generator for their spread."""

    pools = ("geometric",)

    def __init__(self, name: str, generator: Generator) -> None:
        self.name, self.generator, self.space = name, generator, space_of(generator)
        self.threads = generator.built_in

    @abc.abstractmethod
    def losses(self, x: Array, weights: Array, center: Array, rows: Array) -> tuple[Array, Array]:
        """The mean loss of the members `x` and the loss of their mean, for a slab of outcomes."""

    @abc.abstractmethod
    def nearest(self, truth: Any) -> tuple[Array, Array, Array]:
        """For a distribution: the best prediction, the noise, and what that prediction adds."""

    def noise(self, x: Array) -> Array:
        """The expected loss of a prediction that is right."""
        return np.zeros_like(x)

    def observed(self, members: Ensemble) -> Terms:
        center = self.space.loaded_shape(members)
        return self.map_terms(self._observed, members, [members.extras["outcomes"]], center)

    def _observed(self, x: Array, weights: Array, rows: Array) -> list[Array]:
        variance, center = information_and_center(self.generator, x, weights)
        error, bias = self.losses(x, weights, center, rows)
        return [error, np.zeros_like(error), bias, variance, center]

    def subset_terms(self, part: Ensemble, subsets: list[np.ndarray], how: str) -> list[Array]:
        def terms(x: Array, rows: Array, chosen: np.ndarray) -> list[Array]:
            pools = np.stack([mean_of(x[row])[0] for row in chosen.tolist()])
            error, _, bias, variance, _ = self._observed(pools, None, rows)
            return [error, bias, variance]

        outcomes = part.extras["outcomes"].values().astype(np.float64)
        rows = outcomes.reshape(-1, outcomes.shape[-1])
        x, good = self.load(part, rows)
        return only_where(good, lambda x, y: by_size(terms(x, y, c) for c in subsets), x, rows)

    def expected(self, members: Ensemble, truth: Any) -> Terms:
        best, *known = self.nearest(truth) if is_distribution(truth) else (truth,)
        point = self.space.loaded_shape(members)

        def terms(x: Array, weights: Array, rows: Array, *known: Array) -> list[Array]:
            best = rows.reshape(-1, *point)
            noise, misfit = (k[:, 0] for k in known) if known else (self.noise(best), 0.0)
            variance, center = information_and_center(self.generator, x, weights)
            error = noise + misfit + average(self.generator.divergence(best, x), weights)
            bias = misfit + self.generator.divergence(best, center)
            return [error, noise, bias, variance, center]

        extras = [per_instance(best, "truth", members, point)]
        extras += [per_instance(value, "truth", members) for value in known]
        return self.map_terms(terms, members, extras, point)

    def load(self, part: Ensemble, *rows: Array) -> tuple[Array, Array]:
        x, good = self.space.load(part)
        if "outcomes" in part.extras:
            return x, good & self.usable(rows[0])
        return x, good & self.generator.check(rows[0].reshape(1, *x.shape[1:]))

    def usable(self, rows: Array) -> Array:
        """Check a slab of outcomes, and say which of them are not missing."""
        return np.isfinite(rows[:, 0])


class SquaredError(ParametricScore):
    def losses(self, x: Array, weights: Array, center: Array, rows: Array) -> tuple[Array, Array]:
        # The centre is rounded at its own size, which may be far above that of the residuals.
        residuals = x - rows[:, 0]
        return average(residuals**2, weights), mean_of(residuals, weights)[0] ** 2

    def nearest(self, truth: Any) -> tuple[Array, Array, Array]:
        with standard_arithmetic():
            mean, variance = as_distribution(truth).moments()
        if not np.isfinite(mean + variance).all():
            raise ValueError("the truth has no finite variance, so every squared error is infinite")
        return mean, variance, 0.0


class LogLikelihood(ParametricScore):
    generator: Family

    def losses(self, x: Array, weights: Array, center: Array, rows: Array) -> tuple[Array, Array]:
        family, y = self.generator, rows if self.generator.event_ndim else rows[:, 0]
        return -average(family.log_likelihood(x, y), weights), -family.log_likelihood(center, y)

    def with_outcomes(self, members: Ensemble, outcomes: Array, ignored: int | None) -> Ensemble:
        event = self.generator.event_shape(members.width)
        if event is None:
            event = unwrap(outcomes, "outcomes").data.shape[-1:]
        return members.with_extras(outcomes=per_instance(outcomes, "outcomes", members, event))

    def usable(self, rows: Array) -> Array:
        family = self.generator
        y, known = rows if family.event_ndim else rows[:, 0], ~np.isnan(rows).any(axis=-1)
        impossible = known & ~family.in_support(y)
        if impossible.any():
            raise ValueError(
                f"expected outcomes in the support of {family!r}, {family.outcomes}, got "
                f"{to_numpy(y[impossible][0])}: mark a missing outcome with NaN"
            )
        return known

    def noise(self, x: Array) -> Array:
        exact = self.generator.entropy(x)
        if exact is not None:
            return exact
        event = (0,) * self.generator.event_ndim
        member = member_of(self.generator, self.generator.params(to_numpy(x)), event)
        return np.asarray(member.entropy(), like=x) if len(x) else np.zeros(0, like=x)

    def nearest(self, truth: Any) -> tuple[Array, Array, Array]:
        # KL(Q‖p) = KL(Q‖best) + KL(best‖p) for every member p, also where Q is none.
        belief = as_distribution(truth)
        best = approximate(belief, self.generator)
        with standard_arithmetic():
            return best.natural, belief.entropy(), best.kl
