"""A member of an exponential family as a belief."""

import abc
import functools
from typing import Any

import numpy as np

from bregma._support.shapes import Shape
from bregma._theory.families.base import Family, Params, VectorOutcomes
from bregma._theory.numerics import breakpoints
from bregma._theory.numerics.sums import Function, aligned, mean_over_normals

from .base import Belief, Membership, no_mode


class FamilyMember(Belief):
    """Members of a family, by their usual parameters."""

    def __init__(self, family: Family, params: Params, event: Shape = ()) -> None:
        self.family, self.params, self.event, self.support = family, params, event, family.support
        self.theta = np.asarray(family.natural(**params))
        self.batch = self.theta.shape[: self.theta.ndim - family.parameter_ndim]
        self.atomic, self.on_simplex = family.support.discrete, family.on_simplex
        self.memberships = (Membership(family, params),)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        possible = self.family.in_support(x)
        return np.where(possible, self.family.log_likelihood(self.theta, x), -np.inf)

    @functools.cached_property
    def breaks(self) -> np.ndarray:
        if type(self.family).distribution is not Family.distribution:
            return breakpoints.from_quantiles(self._scipy.ppf, self._scipy.isf, self.batch)
        rows = self.theta.reshape(-1, *self.theta.shape[len(self.batch) :])
        unique, inverse = np.unique(rows, axis=0, return_inverse=True)
        densities = (functools.partial(self.family.log_likelihood, theta) for theta in unique)
        found = [breakpoints.search(density, *self.ends)[0] for density in densities]
        count = max(map(len, found))
        padded = np.stack([np.pad(row, (0, count - len(row)), "edge") for row in found], axis=-1)
        return padded[:, inverse.ravel()].reshape(count, *self.batch)

    @functools.cached_property
    def middle(self) -> np.ndarray:
        """The likeliest of whole numbers that lie about 4% apart."""
        steps = np.unique(np.round(np.exp2(np.arange(0, 50, 1 / 16))))
        trials = aligned(np.clip(np.r_[0, steps, -steps], *self.ends), self.batch)
        return trials.ravel()[np.nan_to_num(self.log_density(trials), nan=-np.inf).argmax(axis=0)]

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._scipy.cdf(x)

    def median(self) -> np.ndarray:
        return np.asarray(self._scipy.median(), np.float64)

    @functools.cached_property
    def _scipy(self) -> Any:
        return self.family.distribution(**self.params)


class VectorBelief(Belief):
    """A belief about several variables, which answers from closed forms."""

    @property
    @abc.abstractmethod
    def outcomes(self) -> VectorOutcomes: ...

    def average(self, function: Function, batch: Shape, against: Belief | None) -> np.ndarray:
        *_, normals, transform = self.outcomes
        return mean_over_normals(lambda z: function(transform(aligned(z, batch, 1))), normals)

    def mean(self) -> np.ndarray:
        return self.outcomes.mean

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean(), np.einsum("...ii->...i", self.covariance()).copy()

    def covariance(self) -> np.ndarray:
        return self.outcomes.covariance

    def median(self) -> np.ndarray:
        return self.outcomes.median

    def mode(self) -> np.ndarray:
        if np.isnan(self.outcomes.mode).any():
            raise no_mode("the density has no single highest point")
        return self.outcomes.mode


class _VectorMember(VectorBelief, FamilyMember):
    @functools.cached_property
    def outcomes(self) -> VectorOutcomes:
        return self.family.vector_outcomes(self.params)


def member_of(family: Family, params: Params, event: Shape) -> FamilyMember:
    """The belief with these usual parameters, whose outcomes have the shape `event`."""
    return (_VectorMember if event else FamilyMember)(family, params, event)
