"""Functions of one prediction, and divergences between two."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from bregma._backends.dispatch import reduce
from bregma._boundary.description import Ensemble, Input, describe
from bregma._boundary.ensemble import as_stack, pair, prediction, tempered
from bregma._boundary.labels import labelled
from bregma._boundary.libraries import unwrap
from bregma._boundary.masks import masked
from bregma._boundary.native import Array


def _one(members: Ensemble, output: str) -> Array:
    return members.wrap(reduce(members, [output])[0])


def logsumexp(
    x: Array,
    axis: int | tuple[int, ...] | None = -1,
    *,
    mask: Array = None,
    temperature: float = 1.0,
) -> Array:
    """`log Σ exp(x)` along `axis`, with SciPy's results for infinities, NaN and an empty axis.

    `axis` may also be several axes, or None for all. With one axis, `mask` is as for `entropy`.
    `temperature` divides `x`.

    Examples:
        >>> import bregma as bg
        >>> print(f"{bg.logsumexp([0, -50, -50]):.7e}")
        3.8574997e-22
    """
    if axis is None or isinstance(axis, tuple):
        if mask is not None:
            raise ValueError("expected one axis with a mask: reshape x, so that the axes are one")
        native = unwrap(x, "x")
        ndim = native.data.ndim
        # One axis at a time from the last, since joining them might copy the array.
        for each in sorted(normalize_axis_tuple(range(ndim) if axis is None else axis, ndim))[::-1]:
            x, temperature = logsumexp(x, each, temperature=temperature), 1.0
        if ndim and axis != ():
            return x
        return logsumexp(native.holding(native.data[..., None]), temperature=temperature)
    rows = as_stack(x, axis, name="x")
    *shape, length = rows.data.shape
    if not length:
        dtype = describe([rows]).dtype
        nothing = np.full_like(rows.data, -np.inf, dtype, shape=(*shape, 1))
        rows = rows._replace(data=nothing, bfloat16=False)
    members = tempered(describe([rows]), temperature)
    return _one(members if mask is None else masked(members, mask), "logsumexp")


def entropy(
    logits: Array,
    axis: int = -1,
    *,
    binary: bool = False,
    input: Input = None,
    mask: Array = None,
    temperature: float = 1.0,
) -> Array:
    """The entropy of each prediction, in nats.

    Args:
        logits: `(..., classes)`. `-inf` masks a class.
        axis: Where the classes are.
        binary: One logit per instance, and no class axis.
        input: `"logits"` or `"probs"`. If left out, rows that look like probabilities are an error.
        mask: Whether each instance counts, as booleans or 0 and 1. The others are not read, and
            give 0.
        temperature: What the logits are divided by.

    Examples:
        >>> import bregma as bg
        >>> print(round(bg.entropy([3, float("-inf"), 3]), 4))
        0.6931
    """
    return _one(
        prediction(logits, axis, binary, input, False, mask, temperature), "expected_entropy"
    )


def confidence(
    logits: Array,
    axis: int = -1,
    *,
    binary: bool = False,
    input: Input = None,
    mask: Array = None,
    temperature: float = 1.0,
) -> Array:
    """The probability of the top class. The arguments are those of `entropy`.

    The result is always float64 and comes from the mass off the top class, so that confident
    predictions still rank.

    Examples:
        >>> import bregma as bg, numpy as np
        >>> print(f"{1 - bg.confidence(np.float32([25, 0])):.3e}")
        1.389e-11
    """
    return _one(prediction(logits, axis, binary, input, False, mask, temperature), "confidence")


def cross_entropy(
    logits: Array,
    labels: Array,
    *,
    ignore_index: int | None = -100,
    axis: int = -1,
    binary: bool = False,
    input: Input = None,
    mask: Array = None,
    temperature: float = 1.0,
) -> Array:
    """`-log p[label]` for each instance. The other arguments are those of `entropy`.

    An instance labelled `ignore_index` gives 0, whatever its row holds. Any other label out of
    range is an error.

    Examples:
        >>> import bregma as bg
        >>> bg.cross_entropy([[2, 0], [2, 0]], [1, -100]).round(4)
        array([2.1269, 0.    ])
    """
    members = prediction(logits, axis, binary, input, True, mask, temperature)
    return _one(labelled(members, labels, ignore_index), "log_error")


def js_divergence(
    p: Array,
    q: Array,
    axis: int = -1,
    *,
    binary: bool = False,
    input: Input = None,
    mask: Array = None,
    temperature: float = 1.0,
    beta: float = 0.5,
) -> Array:
    """The Jensen-Shannon divergence, between 0 and ln 2.

    It is `β KL(p‖m) + (1 - β) KL(q‖m)` for the mixture `m = βp + (1 - β)q`, with `beta` strictly
    between 0 and 1. The other arguments are those of `kl_divergence`.

    Examples:
        >>> import bregma as bg
        >>> print(round(bg.js_divergence([1, 0], [0, 1], input="probs"), 4))
        0.6931
    """
    if not 0 < beta < 1:
        raise ValueError(
            f"expected beta strictly between 0 and 1, got {beta}: at either end use kl_divergence"
        )
    weights = None if beta == 0.5 else np.array([float(beta), 1 - float(beta)])
    both = pair(p, q, axis, binary, input, mask=mask, temperature=temperature, weights=weights)
    return _one(both, "mutual_information")
