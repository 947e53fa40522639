"""From the arguments of a loss to an operator's call. A compiler traces this code."""

from types import ModuleType

import numpy as np

from bregma._boundary.arrangement import as_stack, check_classes, member_stacks, pair_stacks
from bregma._boundary.description import VALUES
from bregma._boundary.ensemble import checked_temperature, encoding_of
from bregma._boundary.libraries import unwrap
from bregma._boundary.names import Names, check_no_ids, common_names
from bregma._boundary.native import Array, Native, on_device, plain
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
        self._names: Names = None

    def of_prediction(self, logits: Array, axis: int, labels: Array = None) -> Array:
        return self._apply([as_stack(logits, axis, self._call.binary, view=self._view)], labels)

    def of_pair(self, p: Array, q: Array, axis: int) -> Array:
        stacks, instances = pair_stacks(p, q, axis, self._call.binary, True, self._view)
        shape, xp = (*instances, stacks[0].data.shape[-1]), self._operator.xp
        for i, (data, *_) in enumerate(stacks):
            if tuple(data.shape[1:]) != shape:
                stacks[i] = Native(xp.broadcast_to(data[0], shape)[None], False, plain)
        return self._apply(stacks)

    def of_ensemble(
        self, logits: Array, member_axis: int | None, class_axis: int, weights: Array
    ) -> Array:
        stacks, _ = member_stacks(logits, member_axis, class_axis, self._encoding, 2, self._view)
        return self._apply(stacks, weights=weights)

    def _view(self, array: Array, name: str) -> Native:
        return Native(self._array(array, name), False, plain)

    def _array(self, array: Array, name: str, copy: bool = False) -> Array:
        """Any argument as an array of the framework, once it has passed the usual checks."""
        operator = self._operator
        if array is None or isinstance(array, operator.ARRAY):
            return array
        if framework_of(array):
            return operator.xp.stack([self._array(item, name, copy) for item in array])
        if operator.hides_values():
            return operator.xp.asarray(np.asarray(array))
        is_logits = name in ("logits", "p", "q")
        self._names = common_names([array], self._call.binary or not is_logits, self._names)
        if is_logits and self._call.input != "probs":
            check_no_ids([array])
        values = unwrap(array, name).values()
        if not on_device(values):
            values = np.require(values, values.dtype.newbyteorder("="), ["C", "A", "W"])
        return operator.xp.asarray(values.copy() if copy else values)

    def _apply(self, stacks: list[Native], labels: Array = None, weights: Array = None) -> Array:
        call = self._call
        check_classes(stacks[0], VALUES if call.output == "logsumexp" else self._encoding)
        constant = not (isinstance(weights, self._operator.ARRAY) or framework_of(weights))
        if weights is not None and constant and not self._operator.hides_values():
            # JAX would narrow an array to float32.
            call = call._replace(weights=tuple(unwrap(weights, "weights").values().tolist()))
            weights = None
        # The backward pass reads these again, when the caller may have filled them anew.
        small = {"labels": labels, "mask": self._mask, "weights": weights}
        others = [self._array(array, name, copy=True) for name, array in small.items()]
        return self._operator.apply(call, Operands([stack.data for stack in stacks], *others))
