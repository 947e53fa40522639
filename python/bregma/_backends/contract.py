"""What every back end computes, and the errors that it raises on the way."""

from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias

import numpy as np

from bregma._boundary.ensemble import Logits
from bregma._boundary.libraries import Array

Side: TypeAlias = Literal["left", "right"]

# p_i is member i's distribution, a and g the arithmetic and geometric pools, y the label, and
# "mean" is weighted over members.
PER_INSTANCE = (
    "bregman_information",  # mean KL(g‖p_i)
    "jackknife",  # its jackknife estimate; no weights
    "kl_divergence",  # KL(p_0‖p_1); two members, and no other output in the same call
    "mutual_information",  # mean KL(p_i‖a)
    "reverse_mutual_information",  # mean KL(a‖p_i)
    "pairwise_kl",  # the sum of those two
    "entropy",  # of a
    "confidence",  # max a; float64
    "prediction",  # argmax a, the first of equals; int64, -1 on a NaN row
    "logsumexp",  # mean LSE(z_i); infinities as in SciPy
    "expected_entropy",  # mean entropy of p_i
    "brier_variance",  # mean ‖p_i - a‖²
    "spherical_variance",  # the λ that makes mean(p_i/‖p_i‖) + λ a unit vector s
)
LABELLED = (  # per instance too; 0 where the label is ignored, whatever the row holds
    "log_error",  # mean -log p_iy
    "log_bias",  # -log g_y
    "brier_error",  # mean ‖p_i - onehot(y)‖²
    "brier_bias",  # ‖a - onehot(y)‖²
    "spherical_error",  # mean 1 - p_iy/‖p_i‖
    "spherical_bias",  # 1 - s_y
)
PER_CLASS = (  # log-probabilities (*instances, classes)
    "arithmetic",
    "geometric",  # NaN where members have no class in common
    "spherical",  # of s, normalised to sum to 1
)
_FIXED_TYPES: dict[str, type[np.generic]] = {"confidence": np.float64, "prediction": np.int64}


class Backend(Protocol):
    """A module that computes on one kind of native array, and returns that kind."""

    def reduce(
        self, logits: Logits, outputs: Sequence[str], labels: Array, ignore_index: int | None
    ) -> list[Array]:
        """The named outputs, from one read of the logits."""

    def order_statistics(self, scores: Array, ranks: Sequence[int]) -> np.ndarray:
        """The float64 values at 0-based `ranks` of all of `scores`, sorted with NaN last."""

    def count_nan(self, scores: Array) -> int:
        """How many of `scores` are NaN."""

    def search_sorted(self, haystack: Array, needles: Array, side: Side) -> Array:
        """`np.searchsorted` for sorted needles. Both are 1-D float32 or both float64, no NaN."""


def output_type(name: str, logits: Logits) -> type[np.generic]:
    return _FIXED_TYPES.get(name) or logits.dtype


def output_shape(name: str, logits: Logits) -> tuple[int, ...]:
    return (*logits.instances, logits.classes) if name in PER_CLASS else logits.instances


class InstanceError(ValueError):
    """A fault of one instance, which code that works in blocks can place in the whole."""

    def __init__(self, template: str, position: tuple[int, ...]) -> None:
        super().__init__(template, position)  # all in `args`, so that it pickles
        self.template, self.position = template, position

    def __str__(self) -> str:
        index = self.position or (0,)
        return self.template.format(f"instance {index[0] if len(index) == 1 else index}")

    def shifted(self, origin: Sequence[int]) -> "InstanceError":
        """The same fault, if the block in which it arose starts at the index `origin`."""
        position = tuple(at + start for at, start in zip(self.position, origin, strict=True))
        return InstanceError(self.template, position)


def _position(instance: int, logits: Logits) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(instance, logits.instances)))


def not_probabilities(instance: int, logits: Logits) -> InstanceError:
    """The error for the first instance, counted in C order, that fails `input="probs"`."""
    expected = (
        "lie between 0 and 1"
        if logits.binary
        else "are non-negative and sum to 1 over the classes (within 1e-3, or 2e-2 in 16 bits)"
    )
    return InstanceError(
        f'with input="probs", expected values that {expected}, but {{}} '
        'does not fit: check the class axis, normalise the rows, or pass input="logits"',
        _position(instance, logits),
    )


def bad_label(instance: int, label: int, logits: Logits) -> InstanceError:
    """The error for the first label that is neither a class nor ignored."""
    return InstanceError(
        f"expected labels from 0 to {logits.classes - 1}, got {label} at {{}}: number the classes "
        f"from 0, or pass ignore_index={label} to skip such instances",
        _position(instance, logits),
    )
