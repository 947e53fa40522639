"""A user's own strictly proper scoring rule for classes."""

from typing import Any

import numpy as np

from bregma._backends.dispatch import kernel, reduce
from bregma._boundary.description import Ensemble, Input
from bregma._boundary.ensemble import ensemble
from bregma._boundary.labels import per_instance, zero_where_ignored
from bregma._boundary.native import Array, Native
from bregma._theory.generators.convex import ConvexFunction, from_gradient
from bregma._theory.generators.spaces import as_member
from bregma._theory.numerics.conjugate import maximise
from bregma._theory.numerics.remainders import Map, inner
from bregma._theory.slabs import average, load_logits, mean_of

from .base import ScoringRule, Terms
from .classes import probabilities, read_truth, true_probabilities


class ProperScore(ScoringRule):
    """A strictly proper scoring rule of class probabilities, from its negative entropy G.

    The loss of p for class y is `-G(p) - ∇G(p)[y] + <∇G(p), p>`. The centre maximises
    `<s, q> - G(q)` over distributions q, where s is the members' mean loss for each class, negated.
    Unless one of the two pools already does, it is found by an interior-point method, for up to
    1,024 classes, which leaves an error of about 1e-12 of the loss's size in the bias and the
    variance.

    Predictions are probabilities unless `input="logits"`. Both functions get float64 arrays
    `(..., classes)`, and must cope with probabilities of 0 if there are any.

    Args:
        negative_entropy: G(p), a strictly convex function, of shape `(...)`.
        subgradient: ∇G(p), of shape `(..., classes)`. Adding a constant to a row changes nothing.

    Examples:
        >>> import bregma as bg
        >>> cubic = bg.scores.ProperScore(lambda p: (p**3).sum(-1) - 1, lambda p: 3 * p**2)
        >>> bg.decompose([[[0.9, 0.1]], [[0.3, 0.7]]], [0], score=cubic).variance.round(6)
        array([0.27])
    """

    name = "ProperScore"
    of_classes, threads = True, False

    def __init__(self, negative_entropy: Map, subgradient: Map) -> None:
        self._function = ConvexFunction(negative_entropy, subgradient)

    def negative_entropy(self, p: Array) -> Array:
        """G(p)."""
        return self._function.value(p)

    def subgradient(self, p: Array) -> Array:
        """∇G(p)."""
        return self._function.gradient(p)

    def read(self, predictions: Array, input: Input = None, **layout: Any) -> Ensemble:
        members = ensemble(predictions, input=input or "probs", **layout)
        function = ConvexFunction(self.negative_entropy, self.subgradient)
        if not function.fitted_to(np.zeros((1, members.classes)), -1).parameter_ndim:
            raise ValueError(
                "expected a negative entropy with one value per distribution, got one per class: "
                "sum it with axis=-1"
            )
        return members

    def load(self, part: Ensemble, *rows: Array) -> tuple[Array, Array]:
        [confidence] = reduce(part, ["confidence"])  # the kernel checks every row and label
        return probabilities(load_logits(part)), ~np.isnan(confidence).reshape(-1)

    def observed(self, members: Ensemble) -> Terms:
        *four, center = self._map(members, per_instance(members.labels, "outcomes", members), True)
        return Terms._make([*(zero_where_ignored(members, term) for term in four), center])

    def expected(self, members: Ensemble, truth: Any) -> Terms:
        return self._map(members, read_truth(truth, members), False)

    def _map(self, members: Ensemble, target: Native, observed: bool) -> Terms:
        encoding, classes = members.encoding, members.classes

        def terms(p: Array, weights: Array, rows: Array) -> list[Array]:
            scores = self._scores(p)
            center, variance, conjugate = self._center(p, scores, weights)
            if observed:
                q, noise = rows == np.arange(classes, like=p), np.zeros_like(variance)
            else:
                q = true_probabilities(rows, encoding.scalar)
                noise = -self.negative_entropy(q)
            error = -average(inner(q, scores, 1), weights)
            bias = conjugate + error if observed else np.maximum(conjugate + error - noise, 0.0)
            return [error, noise, bias, variance, as_member(np.log(center), encoding)]

        return self.map_terms(terms, members, [target], () if encoding.scalar else (classes,))

    def _scores(self, p: Array) -> Array:
        """S(p), the negated loss for each class."""
        slope = self.subgradient(p)
        scores = (self.negative_entropy(p) - inner(slope, p, 1))[..., None] + slope
        if np.isnan(scores).any():
            raise ValueError(
                "expected a loss that is a number for every prediction, got NaN: if probabilities "
                "of 0 are the cause, write p log p as scipy.special.xlogy(p, p)"
            )
        return scores

    def _center(self, p: Array, scores: Array, weights: Array) -> tuple[Array, Array, Array]:
        """The centre, the members' mean divergence from it, and G* of the mean score."""
        mean_score = mean_of(scores, weights)[0]
        pools = [mean_of(p, weights)[0], np.exp(kernel(np.log(p), "geometric", weights))]
        center = maximise(self.negative_entropy, self.subgradient, mean_score, pools)
        conjugate = inner(center, mean_score, 1) - self.negative_entropy(center)
        excess = from_gradient(self.negative_entropy, self.subgradient, p, center, 1)
        # Members with no class in common may be infinitely far from any centre.
        apart = (mean_score == -np.inf).all(axis=-1)
        return center, np.where(apart, np.inf, average(excess, weights)), conjugate
