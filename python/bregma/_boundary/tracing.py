"""Arrays that a framework is following, to differentiate or compile what is done with them."""

import sys
from typing import Literal, TypeAlias

import numpy as np

from .native import Array

Framework: TypeAlias = Literal["torch", "jax"]

LOSSES = "logsumexp, entropy, cross_entropy, kl_divergence, js_divergence and bregman_information"


def framework_of(*arguments: Array) -> Framework | None:
    """The library that records gradients for one of these arrays or lists, or is tracing it."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    for argument in arguments:
        if argument is None or type(argument) is np.ndarray:
            continue
        for item in argument if isinstance(argument, (list, tuple)) else (argument,):
            if torch is not None and isinstance(item, torch.Tensor):
                if torch.compiler.is_compiling() or records_gradients(item):
                    return "torch"
            elif jax is not None and isinstance(item, jax.core.Tracer):
                return "jax"
    return None


def records_gradients(tensor: Array) -> bool:
    return tensor.requires_grad and sys.modules["torch"].is_grad_enabled()


def refuse_transforms(tensor: Array) -> None:
    """Raise for a tensor whose tangent or mapped axis would be lost."""
    torch = sys.modules["torch"]
    if torch.func.debug_unwrap(tensor) is not tensor:
        raise ValueError(
            "bregma cannot run inside torch.func or torch.vmap: pass the whole batch, which may "
            "have any number of axes, and differentiate with backward()"
        )
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError("bregma differentiates in reverse mode alone: use backward()")
