"""The log, Brier and spherical scores of a classifier, on the kernels."""

from typing import Any, cast

import numpy as np

from bregma._backends.blocks import map_slabs
from bregma._backends.dispatch import kernel, reduce
from bregma._boundary.description import SUM_TOLERANCE, Ensemble, describe
from bregma._boundary.distributions import is_distribution
from bregma._boundary.labels import labelled, per_instance, zero_where_ignored
from bregma._boundary.native import Array, Native, plain, to_numpy
from bregma._theory.approximation.projection import approximate
from bregma._theory.families.base import Family
from bregma._theory.families.discrete import Categorical
from bregma._theory.generators.named import LogSumExp
from bregma._theory.generators.spaces import LogitSpace, as_member, space_of
from bregma._theory.slabs import average, joined, load_logits

from .base import ScoringRule, Terms, by_size

# The kernel outputs that are each score's variance and centre.
KERNELS = {
    "log": ("bregman_information", "geometric"),
    "brier": ("brier_variance", "arithmetic"),
    "spherical": ("spherical_variance", "spherical"),
}


class ClassScore(ScoringRule):
    """A named rule. `family` is `Categorical()` or `Bernoulli()` if the log score came as one."""

    space: LogitSpace
    of_classes, threads = True, False  # the kernels have threads of their own

    def __init__(self, name: str, family: Family | None = None) -> None:
        self.name, self.family = name, family
        self.space = cast(LogitSpace, space_of(family or "logsumexp"))
        self.pools = ("geometric", "arithmetic") if name == "log" else ()

    def observed(self, members: Ensemble) -> Terms:
        outputs = [f"{self.name}_error", f"{self.name}_bias", *KERNELS[self.name]]
        error, bias, variance, center = self.space.reduce(members, outputs)
        variance = zero_where_ignored(members, variance)
        noise = np.where(np.isnan(error), error, members.dtype(0))
        return Terms(error, noise, bias, variance, as_member(center, members.encoding))

    def expected(self, members: Ensemble, truth: Any) -> Terms:
        target = read_truth(truth, members)
        variance, center = self.space.reduce(members, KERNELS[self.name])
        formulas = {"log": _log_terms, "brier": _brier_terms, "spherical": _spherical_terms}

        def slab(part: Ensemble, rows: Array, variance: Array) -> list[Array]:
            z, weights = load_logits(part), part.weights
            # The centre again, since the bias needs it in float64.
            pooled = kernel(z, KERNELS[self.name][1], weights)[None]
            q = true_probabilities(rows, part.encoding.scalar)
            noise, excess = formulas[self.name](q, joined([z, pooled], 0))
            terms = (noise + average(excess[:-1], weights), noise, excess[-1])
            return [np.where(np.isnan(variance[:, 0]), np.nan, term) for term in terms]

        extras = [target, per_instance(variance, "variance", members)]
        error, noise, bias = map_slabs(slab, members, extras, [((), members.dtype)] * 3)
        return Terms(error, noise, bias, variance, as_member(center, members.encoding))

    def subset_terms(self, part: Ensemble, subsets: list[np.ndarray], how: str) -> list[Array]:
        z, good = self.space.load(part)
        members = [member[None].copy() for member in z]

        def terms(chosen: np.ndarray) -> list[Array]:
            pools = np.stack([kernel([members[i] for i in row], how) for row in chosen.tolist()])
            pooled = describe([Native(pools, False, plain)] * (2 if len(pools) == 1 else 1))
            pooled = labelled(pooled, part.labels.reshape(-1), part.ignore_index)
            return reduce(pooled, ["log_error", "log_bias", "bregman_information"])

        # One broken member spoils the instance, also in subsets that leave it out.
        return [np.where(good[:, None], term, np.nan) for term in by_size(map(terms, subsets))]

    def __repr__(self) -> str:
        return repr(self.family) if self.family else self.name


def read_truth(truth: Any, members: Ensemble) -> Native:
    """The true class probabilities, as an extra of a slab."""
    binary = members.encoding.scalar
    if is_distribution(truth):
        truth = approximate(truth, Categorical(members.classes)).params["probs"]
        truth = truth[..., 1] if binary else truth
    return per_instance(truth, "truth", members, () if binary else (members.classes,))


def true_probabilities(rows: Array, binary: bool) -> Array:
    """A slab of `read_truth`, checked and renormalised."""
    q = rows.astype(np.float64)
    q = joined([1 - q, q] if binary else [q], -1)
    totals = q.sum(axis=-1, keepdims=True)
    wrong = (q < 0).any(axis=-1) | (np.abs(totals[:, 0] - 1) > SUM_TOLERANCE)
    if wrong.any():
        raise ValueError(
            "expected truth to hold class probabilities, non-negative and summing to 1, got "
            f"{np.array2string(to_numpy(rows[wrong][0]), threshold=12)}: take the softmax of "
            "logits, and pass observed labels as outcomes"
        )
    return q / totals


def probabilities(z: Array) -> Array:
    """The softmax of each member of a slab."""
    exps = np.exp(z - z.max(axis=-1, keepdims=True))
    return exps / exps.sum(axis=-1, keepdims=True)


# Each returns the loss of predicting the truth q, and what each row of logits loses beyond that.


def _log_terms(q: Array, z: Array) -> tuple[Array, Array]:
    return kernel(np.log(q)[None], "expected_entropy"), LogSumExp().divergence(np.log(q), z)


def _brier_terms(q: Array, z: Array) -> tuple[Array, Array]:
    return _gini(q), ((probabilities(z) - q) ** 2).sum(axis=-1)


def _spherical_terms(q: Array, z: Array) -> tuple[Array, Array]:
    p, length = probabilities(z), np.linalg.norm(q, axis=-1)
    step = p / np.linalg.norm(p, axis=-1, keepdims=True) - q / length[:, None]
    return _gini(q) / (1 + length), length / 2 * (step**2).sum(axis=-1)


def _gini(q: Array) -> Array:
    """1 - ‖q‖², with the complement of a dominant class taken from the others."""
    top = q > 0.75
    rest = np.where(top, 0.0, q).sum(axis=-1, keepdims=True)
    return (q * np.where(top, rest, 1 - q)).sum(axis=-1)
