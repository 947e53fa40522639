"""The log score of densities with no parametric form."""

from typing import Any

import numpy as np

from bregma._backends.dispatch import kernel
from bregma._boundary.description import Ensemble
from bregma._boundary.labels import per_instance
from bregma._boundary.native import Array, to_numpy
from bregma._theory.beliefs.points import increasing, trapezoid_weights
from bregma._theory.generators.named import LogSumExp
from bregma._theory.numerics.remainders import inner
from bregma._theory.slabs import average, load, mean_of

from .base import ScoringRule, Terms


class GridLogScore(ScoringRule):
    """The negative log-likelihood of log-densities `(members, ..., points)` on a grid.

    Each is normalised by the trapezoid rule, and is linear between the points. `-inf` is a density
    of 0. An outcome must lie on the grid's range; a `truth` is a log-density on the same points.
    The centre is the normalised mean log-density.

    Args:
        points: Increasing, and evenly spaced or not.

    Examples:
        >>> import bregma as bg, numpy as np
        >>> x = np.linspace(-10, 10, 201)
        >>> members = [-0.5 * (x - 1) ** 2, -0.5 * (x + 1) ** 2]
        >>> print(bg.decompose(members, 0.0, score=bg.scores.GridLogScore(x)).variance.round(6))
        0.5
    """

    def __init__(self, points: Array) -> None:
        self.points = increasing(points, "points", 2)
        self.name = f"GridLogScore({len(self.points)} points)"
        self._log_widths = np.log(trapezoid_weights(self.points))

    def read(self, predictions: Array, **layout: Any) -> Ensemble:
        members = super().read(predictions, **layout)
        if members.width != len(self.points):
            raise ValueError(
                f"expected a log-density at each of the grid's {len(self.points)} points, along "
                f"the last axis, got {members.width}"
            )
        return members

    def load(self, part: Ensemble, *rows: Array) -> tuple[Array, Array]:
        x = load(part)
        return x, np.isfinite(x.max(axis=-1)).all(axis=0) & ~np.isnan(rows[0]).any(axis=-1)

    def observed(self, members: Ensemble) -> Terms:
        def terms(x: Array, weights: Array, y: Array) -> list[Array]:
            variance, center = self._variance_and_center(x, weights)
            error = average(-self._at(self._normalised(x), y[:, 0]), weights)
            return [error, np.zeros_like(error), -self._at(center, y[:, 0]), variance, center]

        return self.map_terms(terms, members, [members.extras["outcomes"]], self.points.shape)

    def expected(self, members: Ensemble, truth: Any) -> Terms:
        def terms(x: Array, weights: Array, rows: Array) -> list[Array]:
            variance, center = self._variance_and_center(x, weights)
            log_q, widths = self._normalised(rows), np.asarray(self._log_widths, like=rows)
            masses = np.exp(log_q + widths)
            error = average(-inner(masses, self._normalised(x), 1), weights)
            bias = LogSumExp().divergence(log_q + widths, center + widths)
            return [error, -inner(masses, log_q, 1), bias, variance, center]

        target = per_instance(truth, "truth", members, self.points.shape)
        return self.map_terms(terms, members, [target], self.points.shape)

    def _variance_and_center(self, x: Array, weights: Array) -> tuple[Array, Array]:
        variance = kernel(x + np.asarray(self._log_widths, like=x), "bregman_information", weights)
        return variance, self._normalised(mean_of(x, weights)[0])

    def _normalised(self, log_densities: Array) -> Array:
        widths = np.asarray(self._log_widths, like=log_densities)
        shifted = log_densities - log_densities.max(axis=-1, keepdims=True)
        return shifted - kernel((shifted + widths)[None], "logsumexp")[..., None]

    def _at(self, log_densities: Array, y: Array) -> Array:
        outside = (y < self.points[0]) | (y > self.points[-1])
        if outside.any():
            raise ValueError(
                f"expected outcomes on the grid, from {self.points[0]:g} to {self.points[-1]:g}, "
                f"got {to_numpy(y[outside])[0]:g}: widen the grid"
            )
        points, rows = np.asarray(self.points, like=y), np.arange(len(y), like=y)
        cell = np.minimum(np.searchsorted(points, y, side="right") - 1, len(points) - 2)
        part = (y - points[cell]) / (points[cell + 1] - points[cell])
        left, right = log_densities[..., rows, cell], log_densities[..., rows, cell + 1]
        return inner(1 - part, left, 0) + inner(part, right, 0)
