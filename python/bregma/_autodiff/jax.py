"""A custom VJP whose passes are callbacks. They work in place on XLA's buffers."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as xp
import numpy as np
from jax.custom_derivatives import custom_vjp_primal_tree_values
from jax.experimental.buffer_callback import buffer_callback

from bregma._boundary.device import require_cupy
from bregma._boundary.native import Array

from . import call as passes
from .call import Call, Operands

ARRAY = jax.Array
_DLPACK_CPU = 1


def hides_values() -> bool:
    """Whether even NumPy's arrays are being traced, which JAX never does."""
    return False


def _forward(call: Call, operands: Operands, saving: bool) -> tuple[Array, Array]:
    shape, saved, single = passes.results_of(operands.stacks, saving)
    dtype = xp.float32 if single else jax.dtypes.canonicalize_dtype(xp.float64)
    results = jax.ShapeDtypeStruct(shape, dtype), jax.ShapeDtypeStruct(saved, xp.float32)
    return _run(_fill_results, call, results, operands)


def _fill_results(call: Call, rooms: tuple[Array, Array], operands: Operands) -> None:
    _, value, normalisers = passes.forward(call, operands, saving=bool(rooms[1].size))
    rooms[0][...], rooms[1][...] = value, normalisers


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def apply(call: Call, operands: Operands) -> Array:
    return _forward(call, operands, False)[0]


def _save(call: Call, primals: Operands) -> tuple[Array, Any]:
    if call.input == "probs":
        raise passes.refuse_probabilities()
    if any(other is not None and other.perturbed for other in primals[1:]):
        raise ValueError(
            "only logits have gradients: pass the weights, labels and mask through stop_gradient"
        )
    operands = custom_vjp_primal_tree_values(primals)
    value, normalisers = _forward(call, operands, True)
    # Only arrays pass to the backward rule, so the structure of this list says what is wanted.
    wanted = [() if stack.perturbed else None for stack in primals.stacks]
    return value, (operands, normalisers, wanted)


def _differentiate(call: Call, saved: Any, upstream: Array) -> tuple[Operands]:
    operands, normalisers, wanted = saved
    if isinstance(upstream, jax.custom_derivatives.SymbolicZero):
        return (Operands([None] * len(wanted)),)
    results = [
        None if each is None else jax.ShapeDtypeStruct(stack.shape, stack.dtype)
        for stack, each in zip(operands.stacks, wanted, strict=True)
    ]
    return (Operands(_run(_fill_gradients, call, results, operands, normalisers, upstream)),)


def _fill_gradients(
    call: Call, rooms: list[Array], operands: Operands, normalisers: Array, upstream: Array
) -> None:
    # Under vmap, the members of a stack may not lie one after the other.
    dense = [r if r is None or r.flags.c_contiguous else np.empty_like(r, order="C") for r in rooms]
    passes.backward(call, operands, normalisers, upstream, dense)
    for room, gradient in zip(rooms, dense, strict=True):
        if room is not gradient:
            room[...] = gradient


apply.defvjp(_save, _differentiate, symbolic_zeros=True)


def _run(
    fill: Callable[..., None], call: Call, results: Any, operands: Operands, *more: Any
) -> Any:
    """`fill(call, rooms, operands, *more)` as an operation of JAX, which has no derivative."""
    # Under vmap, mapped axes become instance axes. Instances cannot have weights of their own.
    method = "broadcast_all" if operands.weights is None else "sequential"
    callback = _callback(fill, call, operands.stacks[0].ndim)
    run = jax.custom_jvp(buffer_callback(callback, results, vmap_method=method))
    run.defjvp(_differentiate_again)
    return run(operands, *more)


def _differentiate_again(*_: Any) -> Any:
    raise passes.refuse_second_derivative()


@functools.lru_cache(maxsize=256)  # JAX compiles anew for each function that it has not seen
def _callback(fill: Callable[..., None], call: Call, ndim: int) -> Callable[..., None]:
    def members_first(stacks: list[Array]) -> list[Array]:
        return [s if s is None else np.moveaxis(s, -ndim, 0) for s in stacks]

    def callback(context: Any, *buffers: Any) -> None:
        with contextlib.ExitStack() as stack:
            view = np.asarray
            kind, index = buffers[1].stacks[0].__dlpack_device__()
            if kind != _DLPACK_CPU:
                cupy = require_cupy()
                stack.enter_context(cupy.cuda.Device(index))
                stack.enter_context(cupy.cuda.ExternalStream(context.stream, index))
                view = cupy.from_dlpack
            rooms, operands, *more = jax.tree.map(view, buffers)
            operands = operands._replace(stacks=members_first(operands.stacks))
            fill(call, members_first(rooms) if more else rooms, operands, *more)

    return callback
