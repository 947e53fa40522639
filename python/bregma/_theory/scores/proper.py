"""A user's own strictly proper score for classes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bregma._backends.blocks import map_slabs
from bregma._backends.dispatch import kernel, reduce
from bregma._boundary.description import Encoding, Ensemble, Input
from bregma._boundary.ensemble import ensemble
from bregma._boundary.labels import counted_instances, labelled, per_instance
from bregma._boundary.native import Array, Native
from bregma._theory.generators.convex import ConvexFunction, from_gradient
from bregma._theory.generators.spaces import as_member
from bregma._theory.numerics.conjugate import maximise
from bregma._theory.numerics.remainders import inner
from bregma._theory.slabs import average, load, load_logits, mean_of, only_where

from .base import Score, Terms, term_layouts
from .classes import probabilities, read_truth, true_probabilities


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

    def negative_entropy(self, p: Array) -> Array:
        """G(p)."""
        return self._function.value(p)

    def subgradient(self, p: Array) -> Array:
        """∇G(p)."""
        return self._function.gradient(p)

    def read(self, predictions: Array, *, binary: bool, input: Input, **layout: Any) -> Ensemble:
        members = ensemble(predictions, binary=binary, input=input or "probs", **layout)
        trial = np.broadcast_to(0.0, (1, members.classes))
        if (
            not ConvexFunction(self.negative_entropy, self.subgradient)
            .fitted_to(trial, -1)
            .parameter_ndim
        ):
            raise ValueError(
                "expected a negative entropy with one value per distribution, got one per class: "
                "sum it with axis=-1"
            )
        return members

    def with_outcomes(
        self, members: Ensemble, outcomes: Array, ignore_index: int | None
    ) -> Ensemble:
        return labelled(members, outcomes, ignore_index)

    def observed(self, members: Ensemble) -> Terms:
        classes = members.classes

        def terms(scores: Array, weights: Array, conjugate: Array, y: Array) -> list[Array]:
            hit = y == np.arange(classes, like=y)
            error = -average(inner(hit, scores, 1), weights)
            return [error, np.zeros_like(error), conjugate + error]

        *four, center = self._map(terms, members, per_instance(members.labels, "outcomes", members))
        if (counted := counted_instances(members)) is not None:
            four = [np.where(counted, term, members.dtype(0)) for term in four]
        return Terms._make([*four, center])

    def expected(self, members: Ensemble, truth: Any) -> Terms:
        binary = members.encoding.scalar

        def terms(scores: Array, weights: Array, conjugate: Array, rows: Array) -> list[Array]:
            q = true_probabilities(rows, binary)
            best, reached = self.negative_entropy(q), inner(q, average(scores, weights), 1)
            error = -average(inner(q, scores, 1), weights)
            return [error, -best, np.maximum(best + conjugate - reached, 0.0)]

        return self._map(terms, members, read_truth(truth, members))

    def _map(self, terms: Any, members: Ensemble, target: Native) -> Terms:
        def slab(part: Ensemble, rows: Array) -> list[Array]:
            def usable(p: Array, rows: Array) -> list[Array]:
                scores = self._scores(p)
                center, variance, conjugate = self._center(p, scores, part.weights)
                three = terms(scores, part.weights, conjugate, rows[0])
                return [*three, variance, _as_member(center, part.encoding)]

            [confidence] = reduce(part, ["confidence"])  # the kernel checks every row and label
            good = ~np.isnan(confidence).reshape(-1)
            return only_where(good, usable, _probabilities(part), rows[None])

        layouts = term_layouts(members, () if members.encoding.scalar else (members.classes,))
        return Terms(*map_slabs(slab, members, [target], layouts, threads=False))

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


def _probabilities(part: Ensemble) -> Array:
    if part.encoding.kind != "probs":
        return probabilities(load_logits(part))
    p = load(part)
    p = np.concatenate([1 - p, p], axis=-1) if part.encoding.scalar else p
    return p / p.sum(axis=-1, keepdims=True)


def _as_member(center: Array, encoding: Encoding) -> Array:
    if encoding.kind == "probs":
        return center[:, 1] if encoding.scalar else center
    return as_member(np.log(center), encoding)
