"""A distribution of which only the likeliest classes were stored or served."""

import dataclasses
import operator
from typing import Any

import numpy as np

from bregma._boundary.arrangement import as_stack, common_instances
from bregma._boundary.description import Ensemble, Input, describe
from bregma._boundary.ensemble import encoding_of, prediction
from bregma._boundary.libraries import unwrap
from bregma._boundary.masks import masked
from bregma._boundary.native import Array, Native
from bregma._boundary.tracing import framework_of
from bregma._support.compiling import untraced
from bregma._support.shapes import Shape

from .coarse import coarse_kl
from .dense import top_classes
from .traced import traced_kl


@dataclasses.dataclass(frozen=True, eq=False)
class TopK:
    """The largest log-probabilities of each prediction, for `kl_divergence` and `compare`.

    It may stand on either side, or on both. Classes that both sides know are compared one by one,
    and all others as one class, which gives a lower bound on KL. Values are checked where they are
    used, so masked instances may hold anything. Indexing it selects instances.

    Attributes:
        ids: `(..., k)`, distinct class numbers in any order. -1 fills a row that is shorter.
        logprobs: `(..., k)`, their natural log-probabilities in the whole distribution, and `-inf`
            at an id of -1.
        rest: `(...)`, the log of the remaining mass. If left out, it is what `logprobs` leave of 1,
            as far as their rounding shows it.

    Examples:
        >>> import bregma as bg, numpy as np
        >>> served = bg.TopK([2, 0], np.log([0.5, 0.3]))
        >>> print(round(bg.kl_divergence(served, [1, 0, 1, 0]), 4))
        0.0381
    """

    ids: Array
    logprobs: Array
    rest: Array = None

    def __post_init__(self) -> None:
        for name in ("ids", "logprobs", "rest"):
            value = getattr(self, name)  # lists and tables become arrays, and tensors stay
            stays = framework_of(value) or hasattr(value, "reshape")
            if value is not None and not (stays and hasattr(value, "ndim")):
                native = unwrap(value, name)
                object.__setattr__(self, name, native.wrap(native.values()))
        if "int" not in str(self.ids.dtype) or "float" not in str(self.logprobs.dtype):
            raise TypeError(
                f"expected integer ids and then logprobs as floats, got {self.ids.dtype} and "
                f"{self.logprobs.dtype}"
            )
        shape = tuple(self.ids.shape)
        if not (shape and shape[-1]) or tuple(self.logprobs.shape) != shape:
            raise ValueError(
                f"expected ids and logprobs of one shape (..., k), got {shape} and "
                f"{tuple(self.logprobs.shape)}"
            )
        if self.rest is not None and tuple(self.rest.shape) != shape[:-1]:
            raise ValueError(
                f"expected one rest per instance, shape {shape[:-1]}, got {tuple(self.rest.shape)}"
            )

    def __getitem__(self, index: Any) -> "TopK":
        rows = (*index, slice(None)) if isinstance(index, tuple) else (index, slice(None))
        rest = None if self.rest is None else self.rest[index]
        return TopK(self.ids[rows], self.logprobs[rows], rest)

    @classmethod
    @untraced
    def from_logits(
        cls, logits: Array, k: int, *, axis: int = -1, input: Input = None, mask: Array = None
    ) -> "TopK":
        """The `k` likeliest classes in falling order, with an accurate `rest`.

        The other arguments are those of `entropy`. A masked instance holds NaN.

        Examples:
            >>> import bregma as bg
            >>> top = bg.TopK.from_logits([0, 50, 1, -50], 2)
            >>> top.ids, top.logprobs.round(), top.rest.round()
            (array([1, 2]), array([ -0., -49.]), np.float64(-50.0))
        """
        model = prediction(logits, axis, False, input, False, mask)
        if not 1 <= operator.index(k) <= model.width:
            raise ValueError(
                f"expected k from 1 to {model.width:,}, the number of classes, got {k}"
            )
        return cls(*map(model.wrap, top_classes(model, k)))


def kl_divergence(
    p: Array, q: Array, axis: int, binary: bool, input: Input, mask: Array, temperature: float
) -> Array:
    """`bregma.kl_divergence` with a `TopK` on either side."""
    top, other = (p, q) if isinstance(p, TopK) else (q, p)
    framework = framework_of(other, mask, top.ids, top.logprobs, top.rest)
    if not framework or isinstance(other, TopK) or input == "probs":
        return _eagerly(p, q, axis, binary, input, mask, temperature)
    _check_settings(binary, temperature)
    return traced_kl(framework, top, other, top is p, axis, input, mask)


@untraced
def _eagerly(
    p: Array, q: Array, axis: int, binary: bool, input: Input, mask: Array, temperature: float
) -> Array:
    models = coarse_pair(p, q, axis, binary, input, mask, temperature)
    return models.wrap(coarse_kl(models))


def coarse_pair(
    p: Array,
    q: Array,
    axis: int,
    binary: bool,
    input: Input,
    mask: Array,
    temperature: float,
    broadcast: bool = True,
) -> Ensemble:
    """Describe a pair as `coarse.py` takes it. `axis` and `input` are those of a dense side."""
    _check_settings(binary, temperature)
    stacks = [
        as_stack(side.logprobs, name="logprobs") if isinstance(side, TopK) else as_stack(side, axis)
        for side in (p, q)
    ]
    instances = common_instances(stacks[0].data.shape[1:-1], stacks[1].data.shape[1:-1], broadcast)
    extras = {}
    for i, side in enumerate((p, q)):
        if not isinstance(side, TopK):
            own = mask if stacks[i].data.shape[1:-1] == instances else None
            [stacks[i]] = prediction(side, axis, False, input, False, own).stacks
            continue
        ids = unwrap(side.ids, "ids")
        extras[f"ids{i}"] = _spread(ids, (*instances, ids.data.shape[-1]))
        if side.rest is not None:
            extras[f"rest{i}"] = _spread(unwrap(side.rest, "rest"), instances)
    stacks = [_spread(stack, (1, *instances, stack.data.shape[-1])) for stack in stacks]
    models = describe(stacks, encoding_of(input, False)).with_extras(**extras)
    return models if mask is None else masked(models, mask)


def _check_settings(binary: bool, temperature: float) -> None:
    if binary:
        raise ValueError("a TopK lists classes, so binary=True does not apply: pass both logits")
    if temperature != 1:
        raise ValueError(
            "a temperature would change the mass that a TopK leaves out by an unknown amount: make "
            "it with TopK.from_logits(logits / temperature, k), and divide the other side likewise"
        )


def _spread(array: Native, shape: Shape) -> Native:
    return array if array.data.shape == shape else array.holding(np.broadcast_to(array.data, shape))
