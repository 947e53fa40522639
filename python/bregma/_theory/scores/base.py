"""What `decompose` asks of a score."""

import abc
from typing import Any, NamedTuple

import numpy as np

from bregma._backends.slabs import Output
from bregma._boundary.ensemble import Input, Logits
from bregma._boundary.libraries import Array
from bregma._theory.generators.points import read_vectors


class Terms(NamedTuple):
    """Native arrays, one entry per instance."""

    error: Array
    noise: Array
    bias: Array
    variance: Array
    center: Array
    counted: Array = None
    """Which instances count in a mean; None for all."""


class Score(abc.ABC):
    """A strictly proper score, with its own way to each term."""

    def read(self, predictions: Array, *, binary: bool, input: Input, **layout: Any) -> Logits:
        """Describe the predictions. By default each is a vector that is taken as it is."""
        if binary or input not in (None, "logits"):
            raise ValueError(f"binary= and input= are for classifiers, not for {self!r}: drop them")
        return read_vectors(predictions, **layout)

    @abc.abstractmethod
    def observed(self, members: Logits, outcomes: Array, ignore_index: int | None) -> Terms:
        """The terms for observed outcomes."""

    @abc.abstractmethod
    def expected(self, members: Logits, truth: Any) -> Terms:
        """The terms for a known distribution of outcomes."""


def term_outputs(members: Logits, center: tuple[int, ...]) -> list[Output]:
    """The outputs of a slab that computes the four terms and a centre of this shape."""
    return [((), members.dtype)] * 4 + [(center, members.dtype)]


def no_noise(error: Array) -> Array:
    """0, but NaN for an instance that is NaN."""
    return np.where(np.isnan(error), error, np.zeros((), error.dtype)[()])
