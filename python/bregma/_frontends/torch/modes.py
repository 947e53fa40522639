"""Running modules without changing them."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

_DROPOUT_NAMES = ("Dropout", "DropPath", "StochasticDepth")


@contextlib.contextmanager
def evaluating(models: Iterable[Any], active: Iterable[Any] = ()) -> Iterator[None]:
    """No gradients, and evaluation mode for all but the `active` modules themselves."""
    roots = {model: model.training for model in models if isinstance(model, nn.Module)}
    modes = {module: module.training for root in roots for module in root.modules()}
    try:
        for root in roots:
            root.eval()
        for module in active:
            module.training = True  # train() would reach its children, batch norm among them
        with torch.no_grad():
            yield
    finally:
        for root, training in roots.items():
            root.train(training)  # a module may override it to do more than set the flag
        for module, training in modes.items():
            module.training = training


def dropout_layers(model: Any, named: Iterable[Any]) -> list[Any]:
    """The modules that must be in training mode for dropout to act, with those that are `named`."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, got {type(model).__name__}")
    modules, layers = set(model.modules()), list(named)
    if not modules.issuperset(layers):
        raise ValueError("expected modules of this model in layers=, such as [model.head]")
    layers += [module for module in modules if _drops(module)]
    if not layers:
        raise ValueError(
            "this model has no dropout with a rate above 0, so all passes would agree. If a "
            "module calls F.dropout(..., training=self.training), name it in layers=; otherwise "
            "use score_ensemble or score_augmented"
        )
    # In evaluation mode these take a fused path that skips their dropout modules.
    return layers + [module for module in modules if isinstance(module, nn.TransformerEncoderLayer)]


def _drops(module: Any) -> bool:
    if isinstance(module, nn.RNNBase):
        return module.dropout > 0 and module.num_layers > 1
    if isinstance(module, nn.MultiheadAttention):
        return module.dropout > 0
    # By name, to take in the modules of torchvision and timm.
    names = [kind.__name__ for kind in type(module).__mro__]
    rate = getattr(module, "p", getattr(module, "drop_prob", 0))
    return any(word in name for name in names for word in _DROPOUT_NAMES) and rate > 0
