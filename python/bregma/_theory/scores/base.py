"""What `decompose` asks of a score."""

import abc
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bregma._backends.outputs import Layout
from bregma._boundary.description import VALUES, Ensemble, Input
from bregma._boundary.ensemble import ensemble
from bregma._boundary.labels import per_instance
from bregma._boundary.native import Array


class Terms(NamedTuple):
    """Native arrays, one entry per instance."""

    error: Array
    noise: Array
    bias: Array
    variance: Array
    center: Array


class Score(abc.ABC):
    """A strictly proper score, with its own way to each term."""

    pools: tuple[str, ...] = ()
    """The ways of pooling members for which it has `subset_terms`."""

    threads = True
    """Whether its slabs may run side by side, which a user's code never does."""

    def read(self, predictions: Array, *, binary: bool, input: Input, **layout: Any) -> Ensemble:
        """Describe the predictions. By default each is a vector that is taken as it is."""
        if binary or input not in (None, "logits"):
            raise ValueError(f"binary= and input= are for classifiers, not for {self!r}: drop them")
        return ensemble(predictions, input=VALUES, **layout)

    def with_outcomes(
        self, members: Ensemble, outcomes: Array, ignore_index: int | None
    ) -> Ensemble:
        """`members` with what was observed among their extras. By default that is one number."""
        return members.with_extras(outcomes=per_instance(outcomes, "outcomes", members))

    def subset_terms(self, part: Ensemble, subsets: list[np.ndarray], how: str) -> list[Array]:
        """A slab's error, bias and variance `(n, sizes)`, of the pools of each size's subsets."""
        raise NotImplementedError

    @abc.abstractmethod
    def observed(self, members: Ensemble) -> Terms:
        """The terms for members that have their outcomes."""

    @abc.abstractmethod
    def expected(self, members: Ensemble, truth: Any) -> Terms:
        """The terms for a known distribution of outcomes."""


def term_layouts(members: Ensemble, center: tuple[int, ...]) -> list[Layout]:
    """The results of a slab that computes the four terms and a centre of this shape."""
    return [((), members.dtype)] * 4 + [(center, members.dtype)]


def outcome_rows(part: Ensemble, name: str = "outcomes") -> Array:
    """One of a slab's extras as float64 `(n, width)`."""
    return part.extras[name].values().astype(np.float64).reshape(math.prod(part.instances), -1)


def by_size(terms: Iterable[Sequence[Array]]) -> list[Array]:
    """For each size a list of terms, as one array per term with the sizes last."""
    return [np.stack(term, axis=-1) for term in zip(*terms, strict=True)]


def no_noise(error: Array) -> Array:
    """0, but NaN for an instance that is NaN."""
    return np.where(np.isnan(error), error, np.zeros((), error.dtype)[()])
