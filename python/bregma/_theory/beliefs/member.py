"""A member of an exponential family as a belief."""

import functools
from typing import Any

import numpy as np

from bregma._support.shapes import Shape
from bregma._theory.families.base import Family, Params, Support, VectorOutcomes
from bregma._theory.numerics import breakpoints
from bregma._theory.numerics.sums import Function, aligned, mean_over_normals, sum_over_integers

from .base import Belief, Membership, Walk


class FamilyMember(Belief):
    """Members of a family, by their usual parameters. `event` is the shape of an outcome."""

    def __init__(self, family: Family, params: Params, event: Shape = ()) -> None:
        self.family, self.params, self.event = family, params, event
        self.theta = np.asarray(family.natural(**params))
        self.batch = self.theta.shape[: self.theta.ndim - family.parameter_ndim]
        self.atomic, self.on_simplex = family.support.discrete, family.on_simplex
        self.memberships = (Membership(family, params),)

    @property
    def support(self) -> Support:
        return self.family.support

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.where(
            self.family.in_support(x), self.family.log_likelihood(self.theta, x), -np.inf
        )

    @functools.cached_property
    def breaks(self) -> np.ndarray:
        if type(self.family).distribution is not Family.distribution:
            return breakpoints.from_quantiles(self._scipy.ppf, self.batch)
        rows = self.theta.reshape(-1, *self.theta.shape[len(self.batch) :])
        unique, inverse = np.unique(rows, axis=0, return_inverse=True)
        found = [
            breakpoints.search(
                functools.partial(self.family.log_likelihood, theta), *self.support[:2], np.empty(0)
            )[0]
            for theta in unique
        ]
        count = max(map(len, found))
        padded = np.stack([np.pad(row, (0, count - len(row)), "edge") for row in found], axis=-1)
        return padded[:, inverse.ravel()].reshape(count, *self.batch)

    def average(
        self, function: Function, batch: Shape, against: Belief | None = None
    ) -> np.ndarray:
        if self.atomic and not self.event:
            steps = np.unique(np.round(np.exp2(np.arange(0, 50, 1 / 16))))
            trials = aligned(np.clip(np.r_[0, steps, -steps], *self.support[:2]), self.batch)
            middle = trials.ravel()[np.nan_to_num(self.log_density(trials), nan=-np.inf).argmax(0)]
            return sum_over_integers(self.log_density, function, middle, batch, self.ends)
        if not self.event:
            return super().average(function, batch, against)
        outcomes = self._vectors
        return mean_over_normals(
            lambda z: function(outcomes.from_normals(aligned(z, batch, 1))), outcomes.normals
        )

    @functools.cached_property
    def _vectors(self) -> VectorOutcomes:
        return self.family.vector_outcomes(self.params)

    def mean(self) -> np.ndarray:
        return self._vectors.mean if self.event else super().mean()

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.event:
            return super().moments()
        return self.mean(), np.einsum("...ii->...i", self.covariance()).copy()

    def covariance(self) -> np.ndarray:
        return self._vectors.covariance

    def mode(self) -> np.ndarray:
        if self.event and np.isnan(self._vectors.mode).any():
            raise ValueError(f"this member of {self.family!r} has no single mode in its support")
        return self._vectors.mode if self.event else super().mode()

    def median(self) -> np.ndarray:
        return self._vectors.median if self.event else super().median()

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._scipy.cdf(x)

    def bracket(self) -> tuple[np.ndarray, np.ndarray]:
        return self._scipy.ppf(0.25) - self.atomic, self._scipy.ppf(0.75)

    def walks(self) -> list[Walk]:
        raise TypeError(f"the mode of a member of {self.family!r} is unknown: pass .distribution")

    @functools.cached_property
    def _scipy(self) -> Any:
        return self.family.distribution(**self.params)
