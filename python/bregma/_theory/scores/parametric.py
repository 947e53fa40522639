"""The log-likelihood of an exponential family, and the squared error."""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np

from bregma._boundary.description import VALUES, Ensemble, describe
from bregma._boundary.distributions import is_distribution
from bregma._boundary.labels import per_instance
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, Native, plain, to_numpy
from bregma._support.arithmetic import standard_arithmetic
from bregma._theory.families.base import Family
from bregma._theory.generators.convex import Generator
from bregma._theory.generators.information import information_and_center
from bregma._theory.generators.spaces import space_of
from bregma._theory.slabs import average, mean_of, only_where

from .base import Score, Terms, by_size, outcome_rows, term_layouts


class ParametricScore(Score):
    """A score whose predictions are averaged as they are, with a generator for their spread."""

    pools = ("geometric",)

    def __init__(self, generator: Generator) -> None:
        self.generator, self.space = generator, space_of(generator)
        self.threads = generator.built_in

    @abc.abstractmethod
    def mean_loss(self, x: Array, weights: Array, y: Array) -> Array:
        """The mean loss of the members `x` for outcomes `y`."""

    @abc.abstractmethod
    def center_loss(self, x: Array, weights: Array, center: Array, y: Array) -> Array:
        """The loss of their mean, `center`."""

    @abc.abstractmethod
    def usable(self, rows: Array) -> tuple[Array, Array]:
        """A slab of outcomes, checked, and which of them are not NaN."""

    @abc.abstractmethod
    def nearest(self, truth: Any) -> tuple[Array, Array, Array]:
        """For a distribution: the best prediction, the noise, and what that prediction adds."""

    def noise(self, x: Array) -> Array:
        """The expected loss of a prediction that is right."""
        return np.zeros_like(x)

    def read(self, predictions: Array, **layout: Any) -> Ensemble:
        return self.space.read(predictions, **layout)

    def _observed_terms(self, x: Array, weights: Array, y: Array) -> list[Array]:
        """The terms and the centre of one slab."""
        variance, center = information_and_center(self.generator, x, weights)
        error = self.mean_loss(x, weights, y)
        bias = self.center_loss(x, weights, center, y)
        return [error, np.zeros_like(error), bias, variance, center]

    def _of_usable(self, terms: Callable[[Array, Array], Any], part: Ensemble) -> list[Array]:
        (x, good), (y, known) = self.space.load(part), self.usable(outcome_rows(part))
        return only_where(good & known, lambda x, y: terms(x, y[0]), x, y[None])

    def observed(self, members: Ensemble) -> Terms:
        def slab(part: Ensemble) -> list[Array]:
            return self._of_usable(lambda x, y: self._observed_terms(x, part.weights, y), part)

        return self._map(slab, members, [])

    def subset_terms(self, part: Ensemble, subsets: list[np.ndarray], how: str) -> list[Array]:
        def terms(x: Array, y: Array, chosen: np.ndarray) -> list[Array]:
            pools = np.stack([mean_of(x[row])[0] for row in chosen.tolist()])
            error, _, bias, variance, _ = self._observed_terms(pools, None, y)
            return [error, bias, variance]

        return self._of_usable(lambda x, y: by_size(terms(x, y, c) for c in subsets), part)

    def expected(self, members: Ensemble, truth: Any) -> Terms:
        best, *known = self.nearest(truth) if is_distribution(truth) else (truth,)
        extras = [per_instance(best, "truth", members, self.space.loaded_shape(members))]
        extras += [per_instance(value, "truth", members) for value in known]

        def slab(part: Ensemble, best: Array, *known: Array) -> list[Array]:
            (x, good), weights = self.space.load(part), part.weights
            target, fine = self.space.load(describe([Native(best[None], False, plain)], VALUES))

            def terms(x: Array, target: Array, *known: Array) -> list[Array]:
                best = target[0]
                noise, misfit = (k[0, :, 0] for k in known) if known else (self.noise(best), 0.0)
                variance, center = information_and_center(self.generator, x, weights)
                error = noise + misfit + average(self.generator.divergence(best, x), weights)
                bias = misfit + self.generator.divergence(best, center)
                return [error, noise, bias, variance, center]

            return only_where(good & fine, terms, x, target, *(k[None] for k in known))

        return self._map(slab, members, extras)

    def _map(self, slab: Any, members: Ensemble, extras: list[Native]) -> Terms:
        layouts = term_layouts(members, self.space.loaded_shape(members))
        return Terms(*self.space.map(slab, members, extras, layouts))


class SquaredError(ParametricScore):
    def mean_loss(self, x: Array, weights: Array, y: Array) -> Array:
        return average((x - y) ** 2, weights)

    def center_loss(self, x: Array, weights: Array, center: Array, y: Array) -> Array:
        # The centre is rounded at its own size, which may be far above that of the residuals.
        return mean_of(x - y, weights)[0] ** 2

    def usable(self, rows: Array) -> tuple[Array, Array]:
        return rows[:, 0], np.isfinite(rows[:, 0])

    def nearest(self, truth: Any) -> tuple[Array, Array, Array]:
        from bregma._theory.beliefs.mixture import as_distribution

        with standard_arithmetic():
            mean, variance = as_distribution(truth).moments()
        if not np.isfinite(mean + variance).all():
            raise ValueError("the truth has no finite variance, so every squared error is infinite")
        return mean, variance, 0.0

    def __repr__(self) -> str:
        return "squared"


class LogLikelihood(ParametricScore):
    generator: Family

    def mean_loss(self, x: Array, weights: Array, y: Array) -> Array:
        return -self.generator.mean_log_likelihood(x, y, weights)

    def center_loss(self, x: Array, weights: Array, center: Array, y: Array) -> Array:
        return -self.generator.log_likelihood(center, y)

    def with_outcomes(
        self, members: Ensemble, outcomes: Array, ignore_index: int | None
    ) -> Ensemble:
        event = self.generator.event_shape(members.width)
        if event is None:
            event = unwrap(outcomes, "outcomes").data.shape[-1:]
        return members.with_extras(outcomes=per_instance(outcomes, "outcomes", members, event))

    def usable(self, rows: Array) -> tuple[Array, Array]:
        family = self.generator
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
        from bregma._theory.beliefs.member import FamilyMember

        event = (0,) * self.generator.event_ndim
        member = FamilyMember(self.generator, self.generator.params(to_numpy(x)), event)
        return np.asarray(member.entropy(), like=x) if len(x) else np.zeros(0, like=x)

    def nearest(self, truth: Any) -> tuple[Array, Array, Array]:
        from bregma._theory.approximation.projection import approximate
        from bregma._theory.beliefs.mixture import as_distribution

        # KL(Q‖p) = KL(Q‖best) + KL(best‖p) for every member p, also where Q is none.
        belief = as_distribution(truth)
        best = approximate(belief, self.generator)
        with standard_arithmetic():
            return best.natural, belief.entropy(), best.kl

    def __repr__(self) -> str:
        return repr(self.generator)
