"""The operators `bregma::forward` and `bregma::backward`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from bregma._boundary.tracing import records_gradients, refuse_transforms

from . import call as passes
from .call import Call, Operands

xp, ARRAY, hides_values = torch, torch.Tensor, torch.compiler.is_compiling

# The fields of `Operands` and of `Call`.
_ARGUMENTS = (
    "Tensor[] stacks, Tensor? labels, Tensor? mask, Tensor? weights, str output, str? input, "
    "bool binary, float temperature, int? ignore_index, float[]? constant_weights"
)
_OPERANDS = len(Operands._fields)


def apply(call: Call, operands: Operands) -> Any:
    stacks, *others = operands
    if any(other is not None and records_gradients(other) for other in others):
        raise ValueError("only logits have gradients: detach the weights, labels and mask")
    saving = any(records_gradients(stack) for stack in stacks)
    if saving and call.input == "probs":
        raise passes.refuse_probabilities()
    for stack in () if hides_values() else stacks:
        refuse_transforms(stack)
    for stack in stacks:
        if not stack.is_cpu:
            stacks = [each.to(stack.device) for each in stacks]
            break
    if saving and not hides_values() and _are_plain(stacks):
        return _Eager.apply(call, *others, *stacks)
    return forward(saving, stacks, *others, *call)[0]


def _are_plain(stacks: list[Any]) -> bool:
    """Whether no subclass or tracing mode, such as that of `make_fx`, needs to see the operator."""
    subclassed = any(type(stack) is not torch.Tensor for stack in stacks)
    return not (subclassed or torch.overrides.has_torch_function(stacks))


class _Eager(torch.autograd.Function):
    """The operators' two passes without PyTorch's dispatcher, which slows a small step by half."""

    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Any) -> Any:
        inputs: Any = (True, tensors[_OPERANDS - 1 :], *tensors[: _OPERANDS - 1], *call)
        value, normalisers = _forward(*inputs)
        _save(ctx, inputs, normalisers)
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> tuple[Any, ...]:
        # A second derivative and a compiler need the operator.
        run = backward if torch.is_grad_enabled() or hides_values() else _backward
        return *[None] * _OPERANDS, *_gradients(run, ctx, upstream)


def _parsed(arguments: Sequence[Any]) -> tuple[Call, Operands]:
    stacks, *others = arguments[:_OPERANDS]
    return Call(*arguments[_OPERANDS:]), Operands([stack.detach() for stack in stacks], *others)


def _forward(saving: bool, *arguments: Any) -> tuple[Any, Any]:
    call, operands = _parsed(arguments)
    members, value, normalisers = passes.forward(call, operands, saving)
    if not normalisers.size:
        return members.wrap(value), _fake_forward(saving, operands.stacks)[1]
    return members.wrap(value), members.wrap(normalisers)


def _fake_forward(saving: bool, stacks: list[Any], *_: Any) -> tuple[Any, Any]:
    shape, saved, single = passes.results_of(stacks, saving)
    value = stacks[0].new_empty(shape, dtype=torch.float32 if single else torch.float64)
    return value, stacks[0].new_empty(saved, dtype=torch.float32)


def _backward(normalisers: Any, upstream: Any, wanted: list[bool], *arguments: Any) -> list[Any]:
    call, operands = _parsed(arguments)
    rooms = [_room(s) if w else None for s, w in zip(operands.stacks, wanted, strict=True)]
    passes.backward(call, operands, normalisers, upstream.detach(), rooms)
    return [room for room in rooms if room is not None]


def _fake_backward(_: Any, __: Any, wanted: list[bool], stacks: list[Any], *___: Any) -> list[Any]:
    return [stack.new_empty(stack.shape) for stack, w in zip(stacks, wanted, strict=True) if w]


def _room(stack: Any) -> Any:
    """NumPy asks for huge pages, which take less than half as long to fill as PyTorch's."""
    if not stack.is_cpu or not stack.numel():
        return stack.new_empty(stack.shape)
    return torch.from_numpy(np.empty(stack.shape, f"i{stack.itemsize}")).view(stack.dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], normalisers: Any) -> None:
    _, stacks, *others = inputs[: 1 + _OPERANDS]
    ctx.call, ctx.wanted = inputs[1 + _OPERANDS :], [stack.requires_grad for stack in stacks]
    ctx.save_for_backward(normalisers, *others, *stacks)


def _gradients(run: Any, ctx: Any, upstream: Any) -> list[Any]:
    normalisers, *saved = ctx.saved_tensors
    others, stacks = saved[: _OPERANDS - 1], saved[_OPERANDS - 1 :]
    found = iter(run(normalisers, upstream, ctx.wanted, stacks, *others, *ctx.call))
    return [next(found) if wanted else None for wanted in ctx.wanted]


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, Any]) -> None:
    _save(ctx, inputs, output[1])
    ctx.mark_non_differentiable(output[1])


def _differentiate(ctx: Any, upstream: Any, _: Any) -> tuple[Any, ...]:
    return None, _gradients(backward, ctx, upstream), *[None] * (_OPERANDS - 1 + len(ctx.call))


def _differentiate_again(*_: Any) -> None:
    raise passes.refuse_second_derivative()


def _operator(name: str, own: str, results: str, function: Any, fake: Any) -> Any:
    """Registers a pass, which takes its `own` arguments and then those of every call."""
    schema = f"({own}, {_ARGUMENTS}) -> {results}"
    operator = torch.library.custom_op(f"bregma::{name}", function, mutates_args=(), schema=schema)
    operator.register_fake(fake)
    return operator


forward = _operator("forward", "bool saving", "(Tensor, Tensor)", _forward, _fake_forward)
forward.register_autograd(_differentiate, setup_context=_setup)
backward = _operator(
    "backward",
    "Tensor normalisers, Tensor upstream, bool[] wanted",
    "Tensor[]",
    _backward,
    _fake_backward,
)
backward.register_autograd(_differentiate_again)
