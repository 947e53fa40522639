"""A member of an exponential family as a belief."""

import functools

import numpy as np
from scipy import special

from bregma._theory.families.base import Family, Params, Support
from bregma._theory.families.multivariate_normal import MultivariateNormal
from bregma._theory.families.simplex import Dirichlet
from bregma._theory.numerics import breakpoints
from bregma._theory.numerics.sums import (
    Function,
    Shape,
    aligned,
    mean_over_normals,
    sum_over_integers,
)

from .base import Belief, Membership


class Member(Belief):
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
            frozen = self.family.distribution(**self.params)
            return breakpoints.from_quantiles(frozen.ppf, frozen.isf, self.batch)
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
        transform, dimensions = self._from_normals()
        return mean_over_normals(lambda z: function(transform(aligned(z, batch, 1))), dimensions)

    def _from_normals(self) -> tuple[Function, int]:
        """A map from standard normal variables to outcomes, and how many it takes."""
        if isinstance(self.family, MultivariateNormal):
            mean, root = self.params["mean"], np.linalg.cholesky(self.covariance())
            return lambda z: mean + (root @ z[..., None])[..., 0], self.event[0]
        if isinstance(self.family, Dirichlet):
            return functools.partial(_break_stick, self.params["alpha"]), self.event[0] - 1
        raise ValueError(
            f"no quadrature covers the vector outcomes of {self.family!r}: define its entropy(), "
            "or pass samples"
        )

    def mean(self) -> np.ndarray:
        if isinstance(self.family, Dirichlet) and self.event:
            return self.params["alpha"] / self.params["alpha"].sum(axis=-1, keepdims=True)
        return (
            self.params["mean"] if isinstance(self.family, MultivariateNormal) else super().mean()
        )

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.event:
            return super().moments()
        return self.mean(), np.einsum("...ii->...i", self.covariance()).copy()

    def covariance(self) -> np.ndarray:
        identity = np.eye(self.event[0])
        if isinstance(self.family, MultivariateNormal):
            diagonal = self.params.get("variance")
            return self.params["covariance"] if diagonal is None else diagonal[..., None] * identity
        if isinstance(self.family, Dirichlet):
            mean, total = self.mean(), self.params["alpha"].sum(axis=-1)[..., None, None]
            return mean[..., None] * (identity - mean[..., None, :]) / (total + 1)
        return super().covariance()

    def mode(self) -> np.ndarray:
        if isinstance(self.family, MultivariateNormal):
            return self.mean()
        if not (isinstance(self.family, Dirichlet) and self.event):
            raise self._no_formula("mode")
        if not (self.theta > 0).all():
            raise ValueError("a Dirichlet distribution has one mode only if every alpha exceeds 1")
        return self.theta / self.theta.sum(axis=-1, keepdims=True)

    def median(self) -> np.ndarray:
        if isinstance(self.family, MultivariateNormal):
            return self.mean()
        if not (isinstance(self.family, Dirichlet) and self.event):
            raise self._no_formula("median")
        alpha = self.params["alpha"]
        return special.betaincinv(alpha, alpha.sum(axis=-1, keepdims=True) - alpha, 0.5)

    def _no_formula(self, what: str) -> TypeError:
        return TypeError(
            f"the {what} of a member of {self.family!r} is unknown: pass .distribution"
        )


def _break_stick(alpha: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Dirichlet outcomes: each share is a beta-distributed part of what earlier ones left."""
    later = np.cumsum(alpha[..., :0:-1], axis=-1)[..., ::-1]
    taken = special.betaincinv(alpha[..., :-1], later, special.ndtr(z))
    left = np.cumprod(special.betaincinv(later, alpha[..., :-1], special.ndtr(-z)), axis=-1)
    return np.concatenate(
        [taken[..., :1], taken[..., 1:] * left[..., :-1], left[..., -1:]], axis=-1
    )
