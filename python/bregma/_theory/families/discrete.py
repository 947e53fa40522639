"""Families of classes and counts."""

import operator
from typing import Any

import numpy as np
import scipy
from scipy import special

from bregma._backends.dispatch import kernel
from bregma._boundary.native import Array
from bregma._theory.generators.named import LogSumExp, Softplus
from bregma._theory.numerics import remainders, stirling
from bregma._theory.slabs import two_logits

from .base import Expectations, Family, Params, Support
from .normal import LOG_2PI
from .packing import NON_NEGATIVE, PROBABILITY, pack

_MOST_CLASSES = 1 << 24
_POISSON_ENTROPY = (1 / 12, 1 / 24, 19 / 360, 9 / 80, 863 / 2520)  # in powers of 1/rate


class Bernoulli(Softplus, Family):
    """An outcome of 0 or 1. θ is the logit, and the usual parameter is `p`.

    Both infinities are parameters here, for a `p` of 0 and 1.

    Examples:
        >>> import bregma as bg
        >>> bg.families.Bernoulli().natural(p=[0.5, 0.9]).round(4)
        array([0.    , 2.1972])
    """

    support = Support(0, 1, discrete=True)
    _point_kind = "extended_logits"

    def statistic(self, y: Array) -> Array:
        return y

    def log_partition(self, theta: Array) -> Array:
        return np.logaddexp(0.0, theta)

    def gradient(self, theta: Array) -> Array:
        return special.expit(theta)

    def natural(self, *, p: Array) -> Array:
        return pack(special.logit, PROBABILITY, p=p)

    def params(self, theta: Array) -> Params:
        return {"p": self.gradient(theta)}

    def distribution(self, *, p: Array) -> Any:
        return scipy.stats.bernoulli(p)

    def log_likelihood(self, theta: Array, y: Array) -> Array:
        return -np.logaddexp(0.0, np.where(y == 1, -theta, theta))

    def entropy(self, theta: Array) -> Array:
        return kernel(two_logits(theta[None, ..., None]), "expected_entropy")

    def fit(self, belief: Expectations) -> Params:
        return {"p": np.minimum(belief.mean(), 1.0)}


class Categorical(LogSumExp, Family):
    """One of K classes, numbered from 0. θ is K logits, and the usual parameter is `probs`.

    Args:
        classes: K. Only `approximate` needs it, where the last classes may not occur in samples.

    Examples:
        >>> import bregma as bg
        >>> bg.approximate([0, 1, 1, 1], bg.families.Categorical(classes=3)).params
        {'probs': array([0.25, 0.75, 0.  ])}
    """

    def __init__(self, classes: int | None = None) -> None:
        if classes is not None and operator.index(classes) < 2:
            raise ValueError(f"expected at least 2 classes, got {classes}")
        self.classes = classes

    @property
    def size(self) -> int | None:  # type: ignore[override]
        return self.classes

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(0, self.classes - 1 if self.classes else np.inf, discrete=True)

    def statistic(self, y: Array) -> Array:
        classes = self.classes or int(y.max()) + 1
        return (y[..., None] == np.arange(classes, like=y)).astype(np.float64)

    def log_partition(self, theta: Array) -> Array:
        return kernel(theta[None], "logsumexp")

    def gradient(self, theta: Array) -> Array:
        return np.exp(kernel(theta[None], "arithmetic"))

    def natural(self, *, probs: Array) -> Array:
        return pack(np.log, NON_NEGATIVE, probs=probs)

    def params(self, theta: Array) -> Params:
        return {"probs": self.gradient(theta)}

    def distribution(self, *, probs: Array) -> Any:
        """A distribution of the class number; for a batch, a `multinomial` of one trial."""
        probs = np.asarray(probs, np.float64)
        probs = probs / probs.sum(axis=-1, keepdims=True)
        if probs.ndim > 1:
            return scipy.stats.multinomial(1, probs)
        return scipy.stats.rv_discrete(values=(np.arange(len(probs)), probs)).freeze()

    def log_likelihood(self, theta: Array, y: Array) -> Array:
        return lookup(kernel(theta[None], "arithmetic"), y, -np.inf)

    def entropy(self, theta: Array) -> Array:
        return kernel(theta[None], "expected_entropy")

    def fit(self, belief: Expectations) -> Params:
        classes = self.classes or max(np.max(belief.support.high) + 1, 2)
        self.require(np.bool(classes <= _MOST_CLASSES), f"it takes over {_MOST_CLASSES:,} values")
        return {"probs": belief.class_probabilities(int(classes))}


def lookup(table: np.ndarray, index: np.ndarray, default: float) -> np.ndarray:
    """`table[..., index]` with leading axes broadcast; `default` where there is no such entry."""
    valid = Support(0, table.shape[-1] - 1, discrete=True).holds(index)
    rows = np.indices(table.shape[:-1], sparse=True)
    return np.where(valid, table[(*rows, np.where(valid, index, 0).astype(np.intp))], default)


class Poisson(Family):
    """Counts. θ is the log of the usual parameter `rate`; `-inf` is a rate of 0.

    Examples:
        >>> import bregma as bg
        >>> bg.families.Poisson().natural(rate=[1, 10]).round(4)
        array([0.    , 2.3026])
    """

    support = Support(0, np.inf, discrete=True)
    domain = "a finite rate"
    allows_masks = True

    def statistic(self, y: Array) -> Array:
        return y

    def log_partition(self, theta: Array) -> Array:
        return np.exp(theta)

    def gradient(self, theta: Array) -> Array:
        return np.exp(theta)

    def log_base(self, y: Array) -> Array:
        return -special.gammaln(y + 1)

    def natural(self, *, rate: Array) -> Array:
        return pack(np.log, NON_NEGATIVE, rate=rate)

    def params(self, theta: Array) -> Params:
        return {"rate": np.exp(theta)}

    def distribution(self, *, rate: Array) -> Any:
        return scipy.stats.poisson(rate)

    def divergence(self, x: Array, y: Array) -> Array:
        return remainders.exponential(x, y)

    def log_likelihood(self, theta: Array, y: Array) -> Array:
        counts = np.maximum(y, 1.0)
        at_best = -stirling.value(counts) - np.log(counts)
        misfit = counts * remainders.exp_remainder(theta - np.log(counts))
        return np.where(y == 0, -np.exp(theta), at_best - misfit)

    def entropy(self, theta: Array) -> Array:
        rate = np.exp(theta)
        series = remainders.polynomial(1 / rate, _POISSON_ENTROPY) / rate
        small, total = np.minimum(theta, np.log(100)), 0.0
        for count in range(200):
            log_p = count * small - np.exp(small) - float(special.gammaln(count + 1))
            total = total - np.exp(log_p) * log_p
        result = np.where(rate < 100, total, 0.5 * (1 + LOG_2PI + theta) - series)
        return np.where(rate == 0, 0.0, result)

    def fit(self, belief: Expectations) -> Params:
        rate = belief.mean()
        self.require(np.isfinite(rate), "its mean is not finite")
        return {"rate": rate}
