"""A user's own strictly proper score for classes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bregma._backends.dispatch import reduce
from bregma._backends.slabs import map_slabs, per_instance
from bregma._boundary.ensemble import Input, Logits, ensemble
from bregma._boundary.libraries import Array, Native
from bregma._theory.generators.convex import ConvexFunction, from_gradient
from bregma._theory.numerics.conjugate import maximise
from bregma._theory.numerics.remainders import inner
from bregma._theory.slabs import average, kernel, load, load_logits, mean_of, only_where

from .base import Score, Terms, term_outputs
from .classes import as_member, probabilities, read_labels, read_truth


class ProperScore(Score):
    """A strictly proper score of class probabilities, from its negative entropy G.

    The loss of p for class y is `-G(p) - ∇G(p)[y] + <∇G(p), p>`. The centre maximises
    `<mean score, q> - G(q)` over distributions q. Unless one of the two pools already does, it is
    found by an interior-point method, for up to 1,024 classes, which leaves an error of about
    1e-12 of the score's size in the bias and the variance.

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

    def __init__(
        self, negative_entropy: Callable[[Array], Array], subgradient: Callable[[Array], Array]
    ) -> None:
        self._function = ConvexFunction(negative_entropy, subgradient)
        self.negative_entropy, self.subgradient = negative_entropy, subgradient

    def read(self, predictions: Array, *, binary: bool, input: Input, **layout: Any) -> Logits:
        members = ensemble(predictions, binary=binary, input=input or "probs", **layout)
        trial = np.broadcast_to(0.0, (1, members.classes))
        if not self._function.fitted_to(trial, -1).parameter_ndim:
            raise ValueError(
                "expected a negative entropy with one value per distribution, got one per class: "
                "sum it with axis=-1"
            )
        return members

    def observed(self, members: Logits, outcomes: Array, ignore_index: int | None) -> Terms:
        labels, ignored, counted = read_labels(outcomes, members, ignore_index)
        health = reduce(members, ["log_error", "confidence"], labels, ignored)[1]
        classes = members.classes

        def terms(scores: Array, weights: Array, conjugate: Array, y: Array) -> list[Array]:
            hit = y == np.arange(classes, like=y)
            error = -average(inner(hit, scores, 1), weights)
            return [error, np.zeros_like(error), conjugate + error]

        result = self._map(terms, members, per_instance(labels, "outcomes", members), health)
        if counted is None:
            return result
        four = (np.where(counted, term, members.dtype(0)) for term in result[:4])
        return Terms(*four, result.center, counted)  # type: ignore[call-arg]

    def expected(self, members: Logits, truth: Any) -> Terms:
        target, normalise = read_truth(truth, members)

        def terms(scores: Array, weights: Array, conjugate: Array, rows: Array) -> list[Array]:
            q = normalise(rows)
            best, reached = self.negative_entropy(q), inner(q, average(scores, weights), 1)
            error = -average(inner(q, scores, 1), weights)
            return [error, -best, np.maximum(best + conjugate - reached, 0.0)]

        return self._map(terms, members, target, reduce(members, ["confidence"])[0])

    def _map(self, terms: Any, members: Logits, target: Native, health: Array) -> Terms:
        def slab(part: Logits, rows: Array, health: Array) -> list[Array]:
            def usable(p: Array, rows: Array) -> list[Array]:
                scores = self._scores(p)
                center, variance, conjugate = self._center(p, scores, weights)
                three = terms(scores, weights, conjugate, rows[0])
                return [*three, variance, _as_member(center, part)]

            p, weights = _probabilities(part)
            return only_where(~np.isnan(health[:, 0]), usable, p, rows[None])

        outputs = term_outputs(members, () if members.binary else (members.classes,))
        extras = [target, per_instance(health, "confidence", members)]
        return Terms(*map_slabs(slab, members, extras, outputs, threads=False))

    def _scores(self, p: Array) -> Array:
        """S(p), the negated loss for each class."""
        slope = self.subgradient(p)
        scores = (self.negative_entropy(p) - inner(slope, p, 1))[..., None] + slope
        if np.isnan(scores).any():
            raise ValueError(
                "expected a score that is a number for every prediction, got NaN: if probabilities "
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

    def __repr__(self) -> str:
        return "ProperScore"


def _probabilities(part: Logits) -> tuple[Array, Array]:
    if part.input != "probs":
        z, weights = load_logits(part)
        return probabilities(z), weights
    p, weights = load(part)
    p = np.concatenate([1 - p, p], axis=-1) if part.binary else p
    return p / p.sum(axis=-1, keepdims=True), weights


def _as_member(center: Array, part: Logits) -> Array:
    if part.input == "probs":
        return center[:, 1] if part.binary else center
    return as_member(np.log(center), part)
