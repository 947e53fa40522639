"""What both back ends offer, and the errors that it raises on the way."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from bregma._boundary.description import SUM_TOLERANCE, Ensemble
from bregma._boundary.native import Array
from bregma._support.options import option

Side: TypeAlias = Literal["left", "right"]


class Backend(Protocol):
    """A module that computes on NumPy's or on CuPy's arrays, and returns that kind."""

    def reduce(self, members: Ensemble, outputs: Sequence[str]) -> list[Array]:
        """The named entries of `outputs.OUTPUTS`, from one read of the members.

        Whatever else a kernel needs is part of `members`. A setting, such as a temperature, is a
        field. An array with an entry for each instance, such as a mask, is one of its `extras`.
        """

    def differentiate(self, members: Ensemble, output: str, gradients: Sequence[Array]) -> None:
        """Fill in the gradient of `output` by each member that has an array in `gradients`.

        Those are in C order, of the member's shape and type. Among the extras are `upstream`, which
        each instance's gradient is multiplied by, and the `normalisers` of the forward pass, which
        may be empty. An instance that is masked, or whose label is ignored, gets 0.
        """

    def order_statistics(self, scores: Array, ranks: Sequence[int]) -> np.ndarray:
        """The float64 values at 0-based `ranks` of all of `scores`, sorted with NaN last."""

    def count_nan(self, scores: Array) -> int:
        """How many of `scores` are NaN."""

    def search_sorted(self, haystack: Array, needles: Array, side: Side) -> Array:
        """`np.searchsorted` for sorted needles. Both are 1-D float32 or both float64, no NaN."""


class InstanceError(ValueError):
    """A fault of one instance, which code that works in blocks can place in the whole."""

    def __init__(self, template: str, position: Sequence[Any]) -> None:
        super().__init__(template, position)  # all in `args`, so that it pickles
        self.template, self.position = template, tuple(map(int, position))

    def __str__(self) -> str:
        index = self.position or (0,)
        return self.template.format(f"instance {index[0] if len(index) == 1 else index}")


@contextlib.contextmanager
def located(origin: Sequence[int]) -> Iterator[None]:
    """Makes errors about a block that starts at the index `origin` name positions in the whole."""
    try:
        yield
    except InstanceError as error:
        position = tuple(at + start for at, start in zip(error.position, origin, strict=True))
        raise InstanceError(error.template, position) from None


def not_probabilities(instance: int, members: Ensemble) -> InstanceError:
    """The error for the first instance, counted in C order, that fails `input="probs"`."""
    expected, cure = "lie between 0 and 1", "divide percentages by 100"
    if not members.encoding.scalar:
        expected = f"are non-negative and sum to 1 over the classes (within {SUM_TOLERANCE:.2f})"
        binary = option("binary", True)
        cure = (
            "check the class axis, leave out any column that is no class, normalise the rows, "
            f"pass {binary} for sigmoid outputs"
        )
    return InstanceError(
        f"with {option('input', 'probs')}, expected values that {expected}, but {{}} does not fit: "
        f"{cure}, or pass {option('input', 'logits')} for logits or log-probabilities",
        np.unravel_index(instance, members.instances),
    )


def bad_label(instance: int, label: int, members: Ensemble) -> InstanceError:
    """The error for the first label that is neither a class nor ignored."""
    return InstanceError(
        f"expected labels from 0 to {members.classes - 1}, got {label} at {{}}: number the classes "
        f"from 0, or pass {option('ignore_index', label)} to skip such instances",
        np.unravel_index(instance, members.instances),
    )
