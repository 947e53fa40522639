"""The one loop that takes members over batches, and measures their logits."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np
import torch

from bregma._backends.outputs import measure_names
from bregma._boundary.description import Encoding, Input
from bregma._boundary.ensemble import encoding_of, member_weights
from bregma._measures.accumulator.accumulator import STREAMED, PassAccumulator
from bregma._measures.ensembles import uncertainty
from bregma._measures.uncertainty import Uncertainty

from .batches import Member, batches
from .padding import Mask, joined, mask_of

# One batch's logits are held for as many members as fit in _HELD_BYTES, within these limits. Up to
# _SMALL_BYTES there is no limit. More members are folded into pools, which take room too.
_HELD_BYTES, _SMALL_BYTES = 1 << 31, 1 << 28
_FEWEST_HELD, _MOST_HELD, _POOLS = 4, 32, 8


@dataclasses.dataclass
class Loop:
    """One run over the data. `score_ensemble` describes the fields that it has too."""

    models: Sequence[Any]
    members: Sequence[Member]
    measures: str | Iterable[str] | None
    class_axis: int | None
    binary: bool
    input: Input | Encoding
    mask: Mask
    temperature: float
    weights: Any = None
    _differ: bool = dataclasses.field(default=False, init=False)

    def run(self, data: Any, cure: str) -> Uncertainty:
        """`cure` is for members that never differ."""
        names, count = measure_names(self.measures), len(self.members)
        if count < 2:
            raise ValueError(f"expected at least 2 models or passes, got {count}")
        if self.weights is not None:
            member_weights(self.weights, count)  # checks them before the work
        parts: list[Uncertainty] = []
        examples, counted, outline = 0, False, None
        for batch in batches(data):
            first = self._logits(self.members[0], batch)
            instances = tuple(first.shape if self.binary else first.shape[:-1])
            outline = outline or (len(instances), first.shape[len(instances) :])
            if outline != (len(instances), first.shape[len(instances) :]):
                raise ValueError(
                    f"expected the first batch's classes and number of axes, got logits of shape "
                    f"{tuple(first.shape)}: set class_axis= to the axis of the classes"
                )
            mask = mask_of(batch, instances, self.mask, examples, self.models)
            mask = None if mask is None else mask.to(first.device)
            parts.append(_on_cpu(self._measure(first, batch, mask, names)))
            examples += instances[0]
            if math.prod(instances) and (mask is None or mask.any()):
                # This batch has shown what the values are. A small one may look like anything.
                self.input, counted = encoding_of(self.input, self.binary), True
            del first
        if not parts:
            raise ValueError("expected at least one batch, got none: is the iterator used up?")
        if isinstance(self.mask, Sized) and len(self.mask) != examples:
            raise ValueError(f"expected a mask of {examples} examples, got {len(self.mask)}")
        if counted and not self._differ:
            raise ValueError(f"all {count} members gave the same logits everywhere: {cure}")
        return joined(parts)

    def _logits(self, member: Member, batch: Any) -> Any:
        """The member's output, with any classes last."""
        output, axis = member(batch), self.class_axis
        shape = tuple(output.shape)
        if len(shape) < 2 - self.binary:
            raise ValueError(
                f"expected logits of shape (batch, ..., classes), got {shape}: pass batches of "
                "instances, and binary=True for one logit per instance"
            )
        if axis is None:
            if not self.binary and self._may_have_channels(shape):
                raise ValueError(
                    f"logits of shape {shape} are ambiguous: pass class_axis=1 if they are (batch, "
                    "classes, ...), as in segmentation, or class_axis=-1 if the classes are last"
                )
        elif not 0 < abs(axis) < len(shape) or (self.binary and shape[axis] != 1):
            raise ValueError(
                f"expected class_axis to name an axis {'of length 1 ' * self.binary}after the "
                f"batch's, got {axis} for logits of shape {shape}"
            )
        else:
            output = output.movedim(axis, -1)
        return output.squeeze(-1) if self.binary and len(shape) > 1 else output

    def _may_have_channels(self, shape: tuple[int, ...]) -> bool:
        """Three axes are a sequence's, unless only the second fits the model's weights, or a
        convolution could have made it."""
        if len(shape) != 3 or not isinstance(self.models[0], torch.nn.Module):
            return len(shape) > 3
        made = (getattr(m, "out_channels", None) == shape[1] for m in self.models[0].modules())
        return shape[1] in self._widths and (shape[2] not in self._widths or any(made))

    @functools.cached_property
    def _widths(self) -> set[int]:
        return {len(weights) for weights in self.models[0].parameters() if weights.ndim}

    def _outputs(self, first: Any, batch: Any, mask: Any) -> Iterator[Any]:
        """Each member's logits, which must be copied before the next are asked for."""
        yield first
        # A compiled model may write its next output over this one.
        counted = ... if mask is None else mask != 0
        seen = None if self._differ else first[counted].clone()
        for member in self.members[1:]:
            logits = self._logits(member, batch).to(first.device)
            if logits.shape != first.shape:
                shapes = f"{tuple(first.shape)} and {tuple(logits.shape)}"
                raise ValueError(f"expected members of one shape, got {shapes}")
            if seen is not None and not logits[counted].equal(seen):
                self._differ, seen = True, None
            yield logits

    def _measure(self, first: Any, batch: Any, mask: Any, names: list[str]) -> Uncertainty:
        count, outputs = len(self.members), self._outputs(first, batch, mask)
        options: dict[str, Any] = {"binary": self.binary, "input": self.input, "mask": mask}
        options["temperature"] = self.temperature
        hold = min(max(_HELD_BYTES // max(first.nbytes, 1), _FEWEST_HELD), _MOST_HELD)
        small = count <= hold + _POOLS or count * first.nbytes <= _SMALL_BYTES
        if small or not {*names} <= {*STREAMED}:
            held = _room_for(count, first)
            for i, logits in enumerate(outputs):
                held = held.to(torch.promote_types(held.dtype, logits.dtype))
                held[i] = logits
            return uncertainty(held, names, member_axis=0, weights=self.weights, **options)
        accumulator = PassAccumulator(names, hold=hold)
        weights = itertools.repeat(1.0) if self.weights is None else self.weights
        for logits, weight in zip(outputs, weights, strict=False):
            accumulator.add_member(logits, weight=float(weight), **options)
        return accumulator.uncertainty()


def _room_for(count: int, logits: Any) -> Any:
    """A stack of so many members, each with its axes in memory as `logits` has them."""
    shape, strides = (count, *logits.shape), (logits.numel(), *torch.empty_like(logits).stride())
    if not logits.is_cpu or not logits.numel():
        return logits.new_empty_strided(shape, strides)
    # NumPy asks for huge pages, which fill several times as fast as PyTorch's.
    memory = torch.from_numpy(np.empty(count * logits.nbytes, np.uint8))
    return memory.view(logits.dtype).as_strided(shape, strides)


def _on_cpu(result: Uncertainty) -> Uncertainty:
    fields = result.to_dict() | ({} if result.mask is None else {"mask": result.mask})
    return dataclasses.replace(result, **{name: each.cpu() for name, each in fields.items()})
