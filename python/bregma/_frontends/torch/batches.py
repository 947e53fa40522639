"""From a loader's batches to a model's logits."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import torch
from torch.utils import data as loading

Forward: TypeAlias = Callable[[Any, Any], Any]
Member: TypeAlias = Callable[[Any], Any]
"""From a batch to logits."""


def batches(data: Any) -> Iterable[Any]:
    """`data` as batches whose order the caller can know."""
    if isinstance(data, torch.Tensor | Mapping):
        return [data]
    if isinstance(data, loading.Dataset) or hasattr(data, "__array__"):
        raise TypeError(
            f"expected a DataLoader, a tensor or an iterable of batches, got {type(data).__name__}"
            ", which gives single instances: pass DataLoader(data, batch_size=256)"
        )
    shuffling = loading.RandomSampler | loading.SubsetRandomSampler | loading.WeightedRandomSampler
    sampler = getattr(data, "sampler", None)
    sampler = getattr(getattr(data, "batch_sampler", None) or sampler, "sampler", sampler)
    if isinstance(sampler, shuffling) or getattr(sampler, "shuffle", False) is True:
        raise ValueError(
            "this DataLoader shuffles, so the scores could not be matched to instances: pass one "
            "with shuffle=False, or iter(loader) if their order does not matter"
        )
    return data


def member(model: Any, forward: Forward | None, augment: Any = None) -> Member:
    """The model's logits for a copy of each batch, which it or `augment` may change in place."""
    device = None
    if isinstance(model, torch.nn.Module):
        tensors = itertools.chain(model.parameters(), model.buffers())
        device = next((tensor.device for tensor in tensors), None)

    def run(batch: Any) -> Any:
        if forward is None and isinstance(batch, tuple | list):
            batch = batch[0]
        inputs = _copied(batch, device)
        if augment is not None:
            inputs = augment(inputs)
        if forward is not None:
            output = forward(model, inputs)
        else:
            output = model(**inputs) if isinstance(inputs, Mapping) else model(inputs)
        logits = output.get("logits") if isinstance(output, Mapping) else output
        logits = getattr(logits, "logits", logits)
        if not isinstance(logits, torch.Tensor):
            raise TypeError(
                f"expected the model to give a tensor or something with logits, got "
                f"{type(output).__name__}: pass forward=lambda model, batch: ... to pick them"
            )
        return logits if logits.is_cpu or logits.is_cuda else logits.cpu()

    return run


def _copied(value: Any, device: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(device=device, copy=True)
    if isinstance(value, Mapping):
        return {name: _copied(item, device) for name, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_copied(item, device) for item in value]
        return getattr(value, "_make", type(value))(items)  # a named tuple has _make
    return value.to(device) if device is not None and hasattr(value, "to") else value
