"""Which instances of a batch count, and batches of different lengths as one result."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from bregma._measures.uncertainty import Uncertainty
from bregma._support.shapes import Shape

from .batches import model_input

Mask: TypeAlias = Callable[[Any], Any] | torch.Tensor | bool | None

_CURE = (
    "pass mask=lambda batch: ... to give one boolean for each of them, or mask=False if all count"
)


def mask_of(batch: Any, instances: Shape, mask: Mask, start: int, models: Sequence[Any]) -> Any:
    """The mask of a batch whose first example has the number `start`, or None."""
    if mask is False:
        return None
    if mask is not None and mask is not True:
        own = torch.as_tensor(mask(batch) if callable(mask) else mask[start : start + instances[0]])
        if own.shape != instances:
            raise ValueError(
                f"expected a mask with one entry per instance, shape {instances} for this batch, "
                f"got {tuple(own.shape)}: for batches of different lengths, pass a function"
            )
        return own
    inputs = model_input(batch)
    return _attention_mask(inputs, instances, models) if isinstance(inputs, Mapping) else None


def _attention_mask(inputs: Mapping[str, Any], instances: Shape, models: Sequence[Any]) -> Any:
    """The batch's own mask, if the logits are those of its tokens."""
    decoder_mask = inputs.get("decoder_attention_mask")
    given = inputs.get("attention_mask") if decoder_mask is None else decoder_mask
    if given is None:
        return None
    mask = torch.as_tensor(given)
    if len(instances) == 1 and instances[0] != mask.numel():
        return None  # one for each sequence, or for each token that counts
    configs = (getattr(model, "config", None) for model in models)
    decodes = any(getattr(config, "is_encoder_decoder", False) for config in configs)
    if decoder_mask is None and (decodes or "decoder_input_ids" in inputs):
        raise ValueError(
            f"attention_mask is the encoder's, and the logits are a decoder's: {_CURE}"
        )
    if instances in (mask.shape, (mask.numel(),)):
        return mask.reshape(instances)
    if (mask == 1).all():
        return None
    raise ValueError(
        f"attention_mask has padding and shape {tuple(mask.shape)}, so it is unclear which of the "
        f"logits' instances, of shape {instances}, count: {_CURE}"
    )


def joined(parts: Sequence[Uncertainty]) -> Uncertainty:
    """The batches' results as one. Short ones are padded at the end, with masked instances."""
    columns = [part.to_dict() for part in parts]
    shapes = [next(iter(each.values())).shape for each in columns]
    longest = tuple(map(max, zip(*(shape[1:] for shape in shapes), strict=True)))

    def padded(tensors: list[Any], blank: float) -> Any:
        whole = tensors[0].new_full((sum(map(len, tensors)), *longest), blank)
        for rows, tensor in zip(whole.split([*map(len, tensors)]), tensors, strict=True):
            rows[tuple(map(slice, tensor.shape))] = tensor
        return whole

    ragged = any(shape[1:] != longest for shape in shapes)
    join = padded if ragged else lambda tensors, blank: torch.cat(tensors)
    fields = {
        name: join([each[name] for each in columns], math.nan if first.is_floating_point() else -1)
        for name, first in columns[0].items()
    }
    if ragged or any(part.mask is not None for part in parts):
        masks = [
            torch.ones(shape, dtype=torch.bool) if part.mask is None else part.mask
            for part, shape in zip(parts, shapes, strict=True)
        ]
        fields["mask"] = join(masks, False)
    return dataclasses.replace(parts[0], **fields)
