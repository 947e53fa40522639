"""The log, Brier and spherical scores of a classifier, on the kernels."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from bregma._backends.slabs import map_slabs, per_instance
from bregma._boundary.distributions import is_distribution
from bregma._boundary.ensemble import Logits, class_labels
from bregma._boundary.libraries import Array, Native, is_lazy, to_numpy, unwrap
from bregma._boundary.probabilities import sum_tolerance
from bregma._boundary.scores import side_by_side
from bregma._theory.generators.named import LogSumExp
from bregma._theory.generators.points import read
from bregma._theory.slabs import average, kernel, load_logits, mean_logits

from .base import Score, Terms, no_noise

# The kernel outputs that are each score's variance and centre.
KERNELS = {
    "log": ("bregman_information", "geometric"),
    "brier": ("brier_variance", "arithmetic"),
    "spherical": ("spherical_variance", "spherical"),
}


class ClassScore(Score):
    """A named score; `family` is `Categorical()` or `Bernoulli()` if the log score came as one."""

    def __init__(self, name: str, family: LogSumExp | None = None) -> None:
        self.name, self.family, self.generator = name, family, family or LogSumExp()

    def read(self, predictions: Array, **layout: Any) -> Logits:
        return read(predictions, self.generator, **layout)

    def observed(self, members: Logits, outcomes: Array, ignore_index: int | None) -> Terms:
        labels, ignored, counted = read_labels(outcomes, members, ignore_index, bool(self.family))
        outputs = [f"{self.name}_error", f"{self.name}_bias", *KERNELS[self.name]]
        error, bias, variance, center = self.generator.reduce(members, outputs, labels, ignored)
        if counted is not None:
            variance = np.where(counted, variance, members.dtype(0))
        return Terms(error, no_noise(error), bias, variance, as_member(center, members), counted)

    def expected(self, members: Logits, truth: Any) -> Terms:
        target, normalise = read_truth(truth, members)
        variance, center = self.generator.reduce(members, KERNELS[self.name])
        formulas = {"log": _log_terms, "brier": _brier_terms, "spherical": _spherical_terms}

        def slab(part: Logits, rows: Array, variance: Array) -> list[Array]:
            z, weights = load_logits(part)
            noise, excess, bias = formulas[self.name](z, weights, normalise(rows))
            broken = np.isnan(variance[:, 0])
            terms = (noise + average(excess, weights), noise, bias)
            return [np.where(broken, np.nan, term) for term in terms]

        extras = [target, per_instance(variance, "variance", members)]
        error, noise, bias = map_slabs(slab, members, extras, [((), members.dtype)] * 3)
        return Terms(error, noise, bias, variance, as_member(center, members))

    def __repr__(self) -> str:
        return repr(self.family) if self.family else self.name


def read_labels(
    outcomes: Array, members: Logits, ignore_index: int | None, is_family: bool = False
) -> tuple[Array, int | None, Array]:
    """The labels, the one to ignore, and which instances count (None for all)."""
    native = unwrap(outcomes, "outcomes")
    # Outcomes of a family are numbers, and 0/1 targets are commonly floats.
    if (is_family or members.binary) and (native.bfloat16 or native.data.dtype.kind == "f"):
        values = native.values()
        outcomes = values.map_blocks(_whole, dtype=np.int64) if is_lazy(values) else _whole(values)
    labels = side_by_side(class_labels(outcomes, members), *(s.data for s in members.stacks))[0]
    if ignore_index is None:
        return labels, None, None
    ignored = operator.index(ignore_index)
    counted = labels != ignored
    return labels, ignored, counted if is_lazy(counted) or not counted.all() else None


def _whole(values: Array) -> Array:
    whole = np.isfinite(values) & (values == np.floor(values))
    if not whole.all():
        raise TypeError(
            f"expected integer labels, got {to_numpy(values[~whole])[0]:g}: pass probabilities as "
            "truth=, and mark a missing label with ignore_index"
        )
    return values.astype(np.int64)


def read_truth(truth: Any, members: Logits) -> tuple[Native, Callable[[Array], Array]]:
    """The true class probabilities, and what checks and normalises a slab of them."""
    if is_distribution(truth):
        from bregma._theory.approximation.projection import approximate
        from bregma._theory.families.discrete import Categorical

        truth = approximate(truth, Categorical(members.classes)).params["probs"]
        truth = truth[..., 1] if members.binary else truth
    target = per_instance(truth, "truth", members, () if members.binary else (members.classes,))
    tolerance, binary = sum_tolerance(target), members.binary

    def normalise(rows: Array) -> Array:
        q = rows.astype(np.float64)
        q = np.concatenate([1 - q, q], axis=-1) if binary else q
        totals = q.sum(axis=-1, keepdims=True)
        wrong = (q < 0).any(axis=-1) | (np.abs(totals[:, 0] - 1) > tolerance)
        if wrong.any():
            raise ValueError(
                "expected truth to hold class probabilities, non-negative and summing to 1, got "
                f"{np.array2string(to_numpy(rows[wrong][0]), threshold=12)}: take the softmax of "
                "logits, and pass observed labels as outcomes"
            )
        return q / totals

    return target, normalise


def as_member(log_probs: Array, members: Logits) -> Array:
    """Log-probabilities of a centre, in the form in which the members came."""
    if members.input == "probs":
        return np.exp(log_probs[..., 1] if members.binary else log_probs)
    return log_probs[..., 1] - log_probs[..., 0] if members.binary else log_probs


def probabilities(z: Array) -> Array:
    """The softmax of each member of a slab."""
    return np.exp(kernel(z[None], "arithmetic"))


# Each returns the truth's entropy, every member's loss beyond that, and the bias.


def _log_terms(z: Array, weights: Array, q: Array) -> tuple[Array, Array, Array]:
    log_q = np.log(q)
    divergence = LogSumExp().divergence
    center = mean_logits(z, weights)
    return kernel(log_q[None], "expected_entropy"), divergence(log_q, z), divergence(log_q, center)


def _brier_terms(z: Array, weights: Array, q: Array) -> tuple[Array, Array, Array]:
    center = np.exp(kernel(z, "arithmetic", weights))
    return _gini(q), _squared_distance(probabilities(z), q), _squared_distance(center, q)


def _spherical_terms(z: Array, weights: Array, q: Array) -> tuple[Array, Array, Array]:
    length = np.linalg.norm(q, axis=-1)

    def excess(p: Array) -> Array:
        unit = p / np.linalg.norm(p, axis=-1, keepdims=True)
        return length / 2 * _squared_distance(unit, q / length[:, None])

    center = np.exp(kernel(z, "spherical", weights))
    return _gini(q) / (1 + length), excess(probabilities(z)), excess(center)


def _squared_distance(p: Array, q: Array) -> Array:
    return ((p - q) ** 2).sum(axis=-1)


def _gini(q: Array) -> Array:
    """1 - ‖q‖², with the complement of a dominant class taken from the others."""
    top = q > 0.75
    rest = np.where(top, 0.0, q).sum(axis=-1, keepdims=True)
    return (q * np.where(top, rest, 1 - q)).sum(axis=-1)
