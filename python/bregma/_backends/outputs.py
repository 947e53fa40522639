"""The table of what the kernels compute. All that Python knows of a measure stands here.

In the meanings, p_i is member i's distribution and z_i its logits, a and g are the arithmetic and
geometric pools, y is the label, and "mean" is weighted over the members.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from bregma._boundary.description import Ensemble
from bregma._boundary.native import Array
from bregma._boundary.scores import Reject
from bregma._support.shapes import Shape

Streaming: TypeAlias = Literal[
    "mean", "of_pool", "geometric_variance", "arithmetic_variance", "pool_gap"
]
"""A term that an `Accumulator` can keep up to date as members arrive:

- `mean`: the mean of each member's own value.
- `of_pool`: the value of the arithmetic pool, taken as a single member.
- `geometric_variance`, `arithmetic_variance`: the mean divergence of the members from that pool.
- `pool_gap`: KL(a‖g).
"""


class Output(NamedTuple):
    """One result that `reduce` offers."""

    meaning: str
    retry: bool = False
    """Whether the CUDA kernel may leave an instance to be redone in float64."""
    per_class: bool = False
    """Whether it is shaped like a member's logits."""
    dtype: type[np.generic] | None = None
    """Its type, if that does not follow the input's."""
    measure: bool = False
    """Whether `uncertainty` and the command line offer it."""
    least_members: int = 1
    reject: Reject | None = "high"
    """Which end of a measure a threshold flags. None if it is no score."""
    streaming: tuple[Streaming, ...] = ()
    """The terms that add up to it. Without any, it needs all members at once."""


_measure = functools.partial(Output, measure=True)
_disagreement = functools.partial(_measure, least_members=2)
_REVERSE: tuple[Streaming, ...] = ("geometric_variance", "pool_gap")

OUTPUTS = {
    "bregman_information": _disagreement(
        "mean KL(g‖p_i)", retry=True, streaming=("geometric_variance",)
    ),
    "mutual_information": _disagreement("mean KL(p_i‖a)", streaming=("arithmetic_variance",)),
    "reverse_mutual_information": _disagreement("mean KL(a‖p_i)", streaming=_REVERSE),
    "pairwise_kl": _disagreement(
        "the mean KL over all ordered pairs of members, each with itself included",
        streaming=("arithmetic_variance", *_REVERSE),
    ),
    "entropy": _measure("the entropy of a", streaming=("of_pool",)),
    "expected_entropy": _measure("the members' mean entropy", streaming=("mean",)),
    "confidence": _measure("max a", dtype=np.float64, reject="low", streaming=("of_pool",)),
    "prediction": _measure(
        "argmax a, the first of equals, and -1 on a NaN row",
        retry=True,
        dtype=np.int64,
        reject=None,
        streaming=("of_pool",),
    ),
    "jackknife": Output("Bregman Information without its bias; no weights", retry=True),
    "kl_divergence": Output("KL(p_0‖p_1) of a pair, alone or in COMPARISON", retry=True),
    "logsumexp": Output("mean LSE(z_i), with infinities as in SciPy"),
    "brier_variance": Output("mean ‖p_i - a‖²"),
    "spherical_variance": Output("the λ for which s = mean(p_i/‖p_i‖) + λ has norm 1"),
    "agreement": Output("whether a pair has one top class, and no NaN row", dtype=np.bool_),
    "reference_confidence": Output("max p_0 of a pair"),
    # These need labels. They are 0 where the label is ignored, whatever the row holds.
    "log_error": Output("mean -log p_iy"),
    "reference_loss": Output("-log p_0y of a pair"),
    "candidate_loss": Output("-log p_1y of a pair"),
    "log_bias": Output("-log g_y", retry=True),
    "brier_error": Output("mean ‖p_i - onehot(y)‖²"),
    "brier_bias": Output("‖a - onehot(y)‖²"),
    "spherical_error": Output("mean 1 - p_iy/‖p_i‖"),
    "spherical_bias": Output("1 - s_y"),
    "arithmetic": Output("log a", per_class=True),
    "geometric": Output("log g; NaN with no class in common", per_class=True),
    "spherical": Output("log s, normalised to sum to 1", per_class=True),
    # Beside a differentiable output of long rows. `rust/kernels/gradient/start.rs` defines them.
    "normalisers": Output("what a backward pass needs of each member", dtype=np.float32),
    "gradient": Output("NaN where CUDA's backward kernel is in doubt, and else 0", retry=True),
}

NORMALISER = 3
"""How many numbers are saved for each member."""
COMPARISON = (
    "kl_divergence",
    "agreement",
    "reference_confidence",
    "reference_loss",
    "candidate_loss",
)
"""These come together: the first three, or with labels all five."""
MEASURES = tuple(name for name, output in OUTPUTS.items() if output.measure)
SCORES = tuple(name for name in MEASURES if OUTPUTS[name].reject)
"""The measures that can be thresholded."""

Layout: TypeAlias = tuple[Shape, Any]
"""The shape of one instance's result, and its type."""


def layout(name: str, members: Ensemble) -> Layout:
    output = OUTPUTS[name]
    if name == "normalisers":
        return (members.members, NORMALISER), output.dtype
    return (members.classes,) if output.per_class else (), output.dtype or members.dtype


def allocate(names: Sequence[str], members: Ensemble, empty: Callable[..., Array]) -> list[Array]:
    """Room for these outputs, from NumPy's or CuPy's `empty`.

    The kernels pass over masked instances and some normalisers, so those get their values here.
    """
    instances, results = members.instances, []
    for name in names:
        tail, dtype = layout(name, members)
        results.append(empty(instances + tail, dtype))
        if "mask" in members.extras or name == "normalisers":
            results[-1].fill(_blank(members.blank, np.dtype(dtype)))
    return results


def _blank(value: float, dtype: np.dtype) -> float:
    return value if dtype.kind == "f" else -1 if dtype.kind == "i" and math.isnan(value) else 0


def measure_names(measures: str | Iterable[str] | None) -> list[str]:
    """`measures` checked, in the order given and without repeats. None means all."""
    if measures is None:
        return list(MEASURES)
    names = [measures] if isinstance(measures, str) else list(dict.fromkeys(measures))
    if not names or any(name not in MEASURES for name in names):
        raise ValueError(f"expected measures among {', '.join(MEASURES)}; got {names}")
    return names


def least_members(names: Iterable[str]) -> int:
    return max(OUTPUTS[name].least_members for name in names)
