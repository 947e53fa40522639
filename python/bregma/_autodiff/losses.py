"""From the arguments of a loss to an operator's call. A compiler traces this code."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from bregma._boundary.arrangement import as_stack, check_classes, member_stacks, pair_stacks
from bregma._boundary.description import VALUES
from bregma._boundary.ensemble import checked_temperature, encoding_of
from bregma._boundary.native import Array, Native, plain
from bregma._boundary.tracing import Framework, framework_of

from .call import Call, Operands


class Loss:
    """One call of a differentiable function, on the arrays of this framework."""

    def __init__(self, framework: Framework, call: Call, mask: Array) -> None:
        self._operator: ModuleType
        if framework == "torch":
            from . import torch as operator
        else:
            from . import jax as operator  # type: ignore[no-redef]
        self._operator, self._encoding = operator, encoding_of(call.input, call.binary)
        temperature = checked_temperature(call.temperature, self._encoding)
        self._call, self._mask = call._replace(temperature=temperature), mask

    def of_prediction(self, logits: Array, axis: int, labels: Array = None) -> Array:
        return self._apply([as_stack(logits, axis, self._call.binary, view=self._view)], labels)

    def of_pair(self, p: Array, q: Array, axis: int) -> Array:
        stacks, instances = pair_stacks(p, q, axis, self._call.binary, True, self._view)
        shape, xp = (*instances, stacks[0].data.shape[-1]), self._operator.xp
        for i, (data, *_) in enumerate(stacks):
            if tuple(data.shape[1:]) != shape:
                stacks[i] = self._view(xp.broadcast_to(data[0], shape)[None])
        return self._apply(stacks)

    def of_ensemble(
        self, logits: Array, member_axis: int | None, class_axis: int, weights: Array
    ) -> Array:
        stacks, _ = member_stacks(logits, member_axis, class_axis, self._encoding, 2, self._view)
        return self._apply(stacks, weights=weights)

    def _view(self, array: Array, name: str = "") -> Native:
        return Native(self._array(array), False, plain)

    def _array(self, array: Array) -> Array:
        xp = self._operator.xp
        if array is None or isinstance(array, self._operator.ARRAY):
            return array
        if framework_of(array):
            return xp.stack([self._array(item) for item in array])
        return xp.asarray(np.asarray(array))

    def _apply(
        self, stacks: Sequence[Native], labels: Array = None, weights: Array = None
    ) -> Array:
        call = self._call
        check_classes(stacks[0], VALUES if call.output == "logsumexp" else self._encoding)
        if framework_of(weights) or isinstance(weights, self._operator.ARRAY):
            weights = self._array(weights)
        elif weights is not None:  # as a constant, which keeps float64 in JAX too
            call, weights = call._replace(weights=tuple([float(w) for w in weights])), None
        arrays = [stack.data for stack in stacks]
        operands = Operands(arrays, self._array(labels), self._array(self._mask), weights)
        return self._operator.apply(call, operands)
