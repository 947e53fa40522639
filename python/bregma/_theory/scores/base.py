"""What `decompose` asks of a scoring rule."""

import abc
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bregma._backends.blocks import map_slabs
from bregma._boundary.description import Ensemble
from bregma._boundary.labels import labelled, per_instance
from bregma._boundary.native import Array, Native
from bregma._support.shapes import Shape
from bregma._theory.generators.named import LogSumExp
from bregma._theory.generators.spaces import Space
from bregma._theory.slabs import only_where


class Terms(NamedTuple):
    """Native arrays, one entry per instance."""

    error: Array
    noise: Array
    bias: Array
    variance: Array
    center: Array


class ScoringRule(abc.ABC):
    """A strictly proper scoring rule, with its own way to each term."""

    name: str

    space = Space(LogSumExp())
    """How predictions are read. By default each is a vector that is taken as it is."""

    pools: tuple[str, ...] = ()
    """The ways of pooling members for which it has `subset_terms`."""

    of_classes = False
    """Whether an outcome is a class label."""

    threads = True
    """Whether its slabs may run side by side, which a user's code never does."""

    def read(self, predictions: Array, **layout: Any) -> Ensemble:
        """Describe the predictions, given the arguments of `ensemble`."""
        return self.space.read(predictions, **layout)

    def with_outcomes(self, members: Ensemble, outcomes: Array, ignored: int | None) -> Ensemble:
        """`members` with what was observed among their extras."""
        if self.of_classes:
            return labelled(members, outcomes, ignored)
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

    def load(self, part: Ensemble, *rows: Array) -> tuple[Array, Array]:
        """A slab's members `(members, n, ...)`, and where they and its rows are usable."""
        raise NotImplementedError

    def map_terms(
        self, terms: Callable, members: Ensemble, extras: list[Native], center: Shape, cost: int = 0
    ) -> Terms:
        """`terms(x, weights, *rows)` of each slab, with a centre of this shape."""

        def slab(part: Ensemble, *given: Array) -> list[Array]:
            rows = [each.astype(np.float64) for each in given]
            x, good = self.load(part, *rows)
            return only_where(good, lambda x, *rows: terms(x, part.weights, *rows), x, *rows)

        layouts = [(shape, members.dtype) for shape in [(), (), (), (), center]]
        return Terms(*map_slabs(slab, members, extras, layouts, cost=cost, threads=self.threads))

    def __repr__(self) -> str:
        return self.name


def by_size(terms: Iterable[Sequence[Array]]) -> list[Array]:
    """For each size a list of terms, as one array per term with the sizes last."""
    return [np.stack(term, axis=-1) for term in zip(*terms, strict=True)]
