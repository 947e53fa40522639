"""KL between a `TopK` and logits that PyTorch or JAX is differentiating or compiling.

These are the steps of `coarse.py`, from the framework's own gather and scatter and bregma's
operators. They take one copy of the logits, in float32 or wider, and sum its rest in that type.
"""

import math
import sys
from typing import Any

from bregma._autodiff.call import Call
from bregma._autodiff.losses import Loss
from bregma._boundary.arrangement import common_instances
from bregma._boundary.description import Input
from bregma._boundary.native import Array
from bregma._boundary.tracing import Framework, records_gradients
from bregma._measures.predictions import entropy, logsumexp

from .listed import checked, without_empty_places
from .outside import closest, exactly

_CONSTANT = "a TopK has no gradient: make it under torch.no_grad() or jax.lax.stop_gradient"


class _Torch:
    def __init__(self, logits: Array) -> None:
        self.xp = sys.modules["torch"]
        self.device, self.wide = self.xp.as_tensor(logits).device, self.xp.float64
        self.index = self.xp.int64

    def array(self, values: Array, dtype: Any = None) -> Array:
        return self.xp.as_tensor(values, device=self.device).to(dtype=dtype)

    def detached(self, values: Array) -> Array:
        return values.detach()

    def constant(self, values: Array) -> Array:
        if records_gradients(values := self.array(values)):
            raise ValueError(_CONSTANT)
        return values

    def gather(self, logits: Array, ids: Array) -> Array:
        return logits.gather(-1, ids)

    def without(self, own: Array, ids: Array) -> Array:
        # A class of -inf gets no gradient, so autograd need not know, and spares a copy.
        own.detach().scatter_(-1, ids, -math.inf)
        return own


class _Jax:
    def __init__(self, logits: Array) -> None:
        self.jax = sys.modules["jax"]
        self.xp, self.wide = self.jax.numpy, self.jax.numpy.result_type(float)
        self.index = self.xp.result_type(int)

    def array(self, values: Array, dtype: Any = None) -> Array:
        return self.xp.asarray(values, dtype)

    def detached(self, values: Array) -> Array:
        return self.jax.lax.stop_gradient(values)

    def constant(self, values: Array) -> Array:
        def refuse(*_: Any) -> None:
            raise ValueError(_CONSTANT)

        same = self.jax.custom_jvp(lambda each: each)
        same.defjvp(refuse)
        return same(self.array(values))

    def gather(self, logits: Array, ids: Array) -> Array:
        return self.xp.take_along_axis(logits, ids, -1)

    def without(self, own: Array, ids: Array) -> Array:
        return self.xp.put_along_axis(own, ids, -math.inf, -1, inplace=False)


def _guarded_level(xp: Any, logits: Array, input: Input, mask: Array) -> Array:
    """A number near each row's top, from which the rest's log-sum-exp keeps its digits.

    The entropy is there only because its operator runs the guard and checks the mask. A compiler
    would drop that operator if nothing used its result.
    """
    return xp.amax(logits, -1) + entropy(logits, input=input, mask=mask)


def traced_kl(
    framework: Framework,
    top: Any,
    logits: Array,
    top_is_p: bool,
    axis: int,
    input: Input,
    mask: Array,
) -> Array:
    library = _Torch(logits) if framework == "torch" else _Jax(logits)
    xp, wide = library.xp, library.wide
    logits = xp.moveaxis(library.array(logits), axis, -1)
    instances = common_instances(tuple(top.ids.shape[:-1]), tuple(logits.shape[:-1]), True)
    logits = xp.broadcast_to(logits, (*instances, logits.shape[-1]))
    ids, stored = (
        xp.broadcast_to(each, (*instances, each.shape[-1]))
        for each in (library.array(top.ids, library.index), library.constant(top.logprobs))
    )
    rest = None if top.rest is None else library.array(library.constant(top.rest), wide)
    shift = _guarded_level(xp, library.detached(logits), input, mask)
    counted = None if mask is None else library.array(mask) != 0
    step = float(xp.finfo(stored.dtype).eps)
    listed = checked(xp, ids, library.array(stored, wide), rest, step, logits.shape[-1], counted)

    at = without_empty_places(xp, listed.ids)
    chosen = library.array(library.gather(logits, at), wide) - shift[..., None]
    others = logsumexp(library.without(logits - shift[..., None], at), mask=mask)
    chosen = xp.where(listed.ids < 0, -math.inf, chosen)
    dense = xp.concatenate([chosen, library.array(others, wide)[..., None]], -1)
    seen = library.detached(dense)
    bounds = exactly(seen[..., -1] - logsumexp(seen))
    if top_is_p:
        outside, _ = closest(xp, listed.rest, bounds)
    else:
        _, outside = closest(xp, bounds, listed.rest)
    known = xp.concatenate([listed.logprobs, xp.broadcast_to(outside, instances)[..., None]], -1)
    p, q = (known, dense) if top_is_p else (dense, known)
    kl = Loss(framework, Call("kl_divergence", "logits", False, 1.0), mask).of_pair(p, q, -1)
    return library.array(kl, xp.promote_types(shift.dtype, stored.dtype))
