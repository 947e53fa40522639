"""Functions of one prediction, and divergences between two."""

import numbers

import numpy as np

from bregma._autodiff.call import Call
from bregma._autodiff.losses import Loss
from bregma._backends.dispatch import reduce
from bregma._boundary.arrangement import as_stack, axis_number
from bregma._boundary.description import Input, describe
from bregma._boundary.ensemble import member_weights, pair, prediction, tempered
from bregma._boundary.labels import labelled
from bregma._boundary.libraries import unwrap
from bregma._boundary.masks import masked
from bregma._boundary.native import Array
from bregma._boundary.tracing import framework_of
from bregma._support.compiling import untraced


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
    framework = framework_of(x, mask)
    if axis is None or isinstance(axis, tuple):
        if mask is not None:
            raise ValueError("expected one axis with a mask: reshape x, so that the axes are one")
        whole = x if framework else unwrap(x, "x").data
        axes = [axis_number(a, whole.shape) for a in (range(whole.ndim) if axis is None else axis)]
        if len(set(axes)) < len(axes):
            raise ValueError(f"expected each axis once, got axis={axis}")
        if not axes:
            x, axes = x[..., None] if framework else unwrap(x).holding(whole[..., None]), [-1]
        # One axis at a time from the last, since joining them might copy the array.
        for each in sorted(axes, reverse=True):
            x, temperature = logsumexp(x, each, temperature=temperature), 1.0
        return x
    if framework:
        call = Call("logsumexp", "logits", False, temperature)
        return Loss(framework, call, mask).of_prediction(x, axis)
    return _logsumexp(x, axis, mask, temperature)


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
    return _of_prediction(Call("expected_entropy", input, binary, temperature), logits, axis, mask)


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
    return _eagerly_of_prediction(
        Call("confidence", input, binary, temperature), logits, axis, mask
    )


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
    if labels is None:
        raise TypeError("expected labels, got None: without labels, see entropy")
    call = Call("log_error", input, binary, temperature, ignore_index)
    return _of_prediction(call, logits, axis, mask, labels)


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
    if not isinstance(beta, numbers.Real):
        raise TypeError(f"expected a plain number as beta, got {type(beta).__name__}: pass a float")
    if not 0 < float(beta) < 1:
        raise ValueError(
            f"expected beta strictly between 0 and 1, got {beta}: at either end use kl_divergence"
        )
    shares = None if beta == 0.5 else (float(beta), 1 - float(beta))
    call = Call("mutual_information", input, binary, temperature, weights=shares)
    return of_pair(call, p, q, axis, mask)


def of_pair(call: Call, p: Array, q: Array, axis: int, mask: Array) -> Array:
    if framework := framework_of(p, q, mask):
        return Loss(framework, call, mask).of_pair(p, q, axis)
    return _eagerly_of_pair(call, p, q, axis, mask)


def _of_prediction(
    call: Call, logits: Array, axis: int, mask: Array, labels: Array = None
) -> Array:
    if framework := framework_of(logits, labels, mask):
        return Loss(framework, call, mask).of_prediction(logits, axis, labels)
    return _eagerly_of_prediction(call, logits, axis, mask, labels)


@untraced
def _eagerly_of_pair(call: Call, p: Array, q: Array, axis: int, mask: Array) -> Array:
    weights = None if call.weights is None else member_weights(call.weights, 2)
    both = pair(p, q, axis, call.binary, call.input, True, False, mask, call.temperature, weights)
    return both.wrap(reduce(both, [call.output])[0])


@untraced
def _eagerly_of_prediction(
    call: Call, logits: Array, axis: int, mask: Array, labels: Array = None
) -> Array:
    has_labels = labels is not None
    members = prediction(logits, axis, call.binary, call.input, has_labels, mask, call.temperature)
    if has_labels:
        members = labelled(members, labels, call.ignore_index)
    return members.wrap(reduce(members, [call.output])[0])


@untraced
def _logsumexp(x: Array, axis: int, mask: Array, temperature: float) -> Array:
    rows = as_stack(x, axis, name="x")
    *shape, length = rows.data.shape
    if not length:
        dtype = describe([rows]).dtype
        nothing = np.full_like(rows.data, -np.inf, dtype, shape=(*shape, 1))
        rows = rows._replace(data=nothing, bfloat16=False)
    members = tempered(describe([rows]), temperature)
    members = members if mask is None else masked(members, mask)
    return members.wrap(reduce(members, ["logsumexp"])[0])
