"""Running modules without changing them."""

import contextlib
import numbers
import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

_DROPOUT_CLASS = re.compile("Dropout|DropPath|StochasticDepth")
_ATTENTION_CLASS = re.compile("Attention|Attn")
_RATE = re.compile("dropout|pdrop|drop_(p|prob|rate)$")


def runnable(model: Any) -> Any:
    """The model, or the module of an exported program."""
    return model.module() if isinstance(model, torch.export.ExportedProgram) else model


@contextlib.contextmanager
def evaluating(models: Iterable[Any], active: Iterable[Any] = ()) -> Iterator[None]:
    """No gradients, and evaluation mode for all but the `active` modules themselves."""
    roots = [model for model in models if isinstance(model, nn.Module)]
    modules = dict.fromkeys(module for root in roots for module in root.modules())
    for module in modules:
        _check_not_exported_in_training(module)
    # A frozen module has no mode.
    modes = {module: module.training for module in modules if hasattr(module, "training")}
    try:
        _set_modes(roots, dict.fromkeys(modes, False))
        for module in active:
            module.training = True  # train() would reach its children, batch norm among them
        with torch.no_grad():
            yield
    finally:
        _set_modes(roots, modes)


def _set_modes(roots: list[Any], modes: dict[Any, bool]) -> None:
    """A module may override `train` to do more than set the flag. An exported one refuses it."""
    for root in filter(modes.__contains__, roots):
        with contextlib.suppress(NotImplementedError):
            root.train(modes[root])
    for module, training in modes.items():
        if module.training != training:
            module.training = training


def _check_not_exported_in_training(module: Any) -> None:
    """An exported graph keeps the mode that it was exported in."""
    for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
        if node.op == "call_function" and re.search("dropout|batch_norm", str(node.target)):
            found = node.normalized_arguments(module, normalize_to_only_use_kwargs=True)
            given = found.kwargs if found else {}
            training = given.get("train") or given.get("training")
            if training and (given.get("p") or given.get("running_mean") is not None):
                raise ValueError(
                    "this model was exported in training mode, so its dropout or batch norm cannot "
                    "be turned off: export model.eval(), or pass the model itself"
                )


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
    return layers + [module for module in modules if _skips_dropout(module)]


def _drops(module: Any) -> bool:
    """Whether it has a rate above 0. Names take in the modules of any library."""
    if isinstance(module, nn.RNNBase):
        return module.dropout > 0 and module.num_layers > 1
    rates = [value for name, value in vars(module).items() if _RATE.search(name)]
    if _is_named(module, _DROPOUT_CLASS):
        rates += [getattr(module, name, None) for name in ("p", "drop_prob")]
    return any(isinstance(rate, numbers.Real) and 0 < float(rate) < 1 for rate in rates)


def _skips_dropout(module: Any) -> bool:
    """In evaluation mode these hand a fused kernel the rate 0, and call no dropout module."""
    return isinstance(module, nn.TransformerEncoderLayer) or _is_named(module, _ATTENTION_CLASS)


def _is_named(module: Any, pattern: re.Pattern[str]) -> bool:
    """TorchScript keeps the name of a module's class as `original_name`."""
    names = [getattr(module, "original_name", ""), *(c.__name__ for c in type(module).__mro__)]
    return any(map(pattern.search, names))
