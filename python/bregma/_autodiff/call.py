"""The two passes of an operator, which both frameworks run on arrays whose values can be seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bregma._backends.dispatch import differentiate, reduce
from bregma._backends.outputs import NORMALISER
from bregma._boundary.description import Ensemble, Input, counting_order, describe
from bregma._boundary.ensemble import encoding_of, guarded, member_weights
from bregma._boundary.labels import labelled
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array
from bregma._core import FEW_CLASSES
from bregma._support.shapes import Shape


class Call(NamedTuple):
    """All about a call that is no array."""

    output: str
    input: Input
    binary: bool
    temperature: float
    ignore_index: int | None = None
    weights: Sequence[float] | None = None


class Operands(NamedTuple):
    stacks: list[Array]
    """As `(members, *instances, width)`."""
    labels: Array = None
    mask: Array = None
    weights: Array = None
    """In place of the call's, if they are an array of the framework."""


def results_of(stacks: Sequence[Array], saving: bool) -> tuple[Shape, Shape, bool]:
    """The shapes of the value and of the normalisers, and whether the value is float32.

    Short rows and float64 save nothing: their backward pass finds the normalisers anew.
    """
    single = all(str(stack.dtype).endswith(("float32", "float16")) for stack in stacks)
    *instances, width = stacks[0].shape[1:]
    saving = saving and single and width > FEW_CLASSES
    members = sum(stack.shape[0] for stack in stacks) if saving else 0
    return tuple(instances), (*instances, members, NORMALISER), single


def forward(call: Call, operands: Operands, saving: bool) -> tuple[Ensemble, Array, Array]:
    """The members, and as native arrays their value and what `backward` will need."""
    axis = "class_axis" if call.output == "bregman_information" else "axis"
    has_labels, shape = operands.labels is not None, results_of(operands.stacks, saving)[1]
    members = guarded(_describe(call, operands), operands.mask, call.input, axis, has_labels)
    if has_labels:
        members = labelled(members, operands.labels, call.ignore_index)
    if not shape[-2]:
        [value] = reduce(members, [call.output])
        return members, value, np.empty_like(value, np.float32, shape=shape)
    value, normalisers = reduce(members, [call.output, "normalisers"])
    if normalisers.shape != shape:  # members of weight 0 have none, which the framework cannot know
        counted, normalisers = normalisers, np.zeros_like(normalisers, shape=shape)
        normalisers[..., : members.members, :] = counted
    return members, value, normalisers


def backward(
    call: Call, operands: Operands, normalisers: Array, upstream: Array, gradients: Sequence[Array]
) -> None:
    """Fill `gradients`: for each stack an array of its shape and type in C order, or None."""
    members = _describe(call, operands)
    # The forward pass has checked these.
    given = {"labels": operands.labels, "mask": operands.mask}
    given |= {"normalisers": normalisers[..., : members.members, :], "upstream": upstream}
    members.extras = {name: unwrap(each) for name, each in given.items() if each is not None}
    members.ignore_index = call.ignore_index
    rows: list[Array] = []
    for stack, gradient in zip(members.given, gradients, strict=True):
        rows += [None] * len(stack.data) if gradient is None else list(unwrap(gradient).data)
    if members.shares is not None:
        order = counting_order(members.shares)
        for weightless in {*range(len(rows))} - {*order}:
            if rows[weightless] is not None:
                rows[weightless].fill(0)
        rows = [rows[i] for i in order]
    differentiate(members, call.output, rows)


def _describe(call: Call, operands: Operands) -> Ensemble:
    stacks = [unwrap(stack) for stack in operands.stacks]
    weights = call.weights if operands.weights is None else operands.weights
    if weights is not None:
        weights = member_weights(weights, sum(len(stack.data) for stack in stacks))
    members = describe(stacks, encoding_of(call.input, call.binary), weights)
    members.temperature = call.temperature
    return members


def refuse_probabilities() -> ValueError:
    return ValueError(
        'only logits have gradients, so with input="probs" the result cannot be a loss: pass '
        "logits, and the logarithm of any probabilities"
    )


def refuse_second_derivative() -> NotImplementedError:
    return NotImplementedError(
        "bregma gives first derivatives alone, in reverse mode: for a Hessian or a gradient "
        "penalty, write that term with the framework's own log_softmax"
    )
