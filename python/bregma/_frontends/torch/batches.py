"""From a loader's batches to a model's logits."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sized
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
    if fault := _disorder(data):
        raise ValueError(
            f"this DataLoader {fault[0]}, so the scores could not be matched to instances: pass "
            f"one with {fault[1]}, or iter(loader) if that does not matter"
        )
    return data


def _disorder(loader: Any) -> tuple[str, str] | None:
    """Why the loader may not give each instance once and in order, and the setting that would."""
    batcher = getattr(loader, "batch_sampler", None)
    sampler = getattr(loader, "sampler", None) if batcher is None else batcher
    sampler = getattr(sampler, "sampler", sampler)
    shuffling = loading.RandomSampler | loading.SubsetRandomSampler | loading.WeightedRandomSampler
    if isinstance(sampler, shuffling) or getattr(sampler, "shuffle", False) is True:
        return "shuffles", "shuffle=False"
    if not getattr(loader, "in_order", True):
        return "gives batches as they become ready", "in_order=True"
    streams = isinstance(getattr(loader, "dataset", None), loading.IterableDataset)
    if streams and getattr(loader, "num_workers", 0) > 1:
        return "mixes the streams of several workers", "num_workers=1"
    if isinstance(batcher, loading.BatchSampler) and batcher.drop_last:
        source = batcher.sampler
        if not isinstance(source, Sized) or len(source) % batcher.batch_size:
            return "drops its last batch", "drop_last=False"
    return None


def model_input(batch: Any) -> Any:
    """The part of a batch that a model gets, unless `forward` decides."""
    return batch[0] if isinstance(batch, tuple | list) else batch


def member(model: Any, forward: Forward | None, augment: Any = None) -> Member:
    """The model's logits for a copy of each batch, which it or `augment` may change in place."""
    device = None
    if isinstance(model, torch.nn.Module):
        tensors = itertools.chain(model.parameters(), model.buffers())
        device = next((tensor.device for tensor in tensors), None)

    def run(batch: Any) -> Any:
        inputs = _copied(model_input(batch) if forward is None else batch, device)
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
