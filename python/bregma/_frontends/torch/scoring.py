"""Three ways to make an ensemble of PyTorch models."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import torch

from bregma._boundary.description import Input
from bregma._boundary.native import Array
from bregma._measures.uncertainty import Uncertainty

from .batches import Forward, member
from .loop import Loop
from .modes import dropout_layers, evaluating, runnable
from .padding import Mask

Measures: TypeAlias = str | Iterable[str] | None

_DEFAULT = ("bregman_information", "confidence", "prediction")


def score_ensemble(
    models: Iterable[Any],
    data: Any,
    measures: Measures = _DEFAULT,
    *,
    forward: Forward | None = None,
    class_axis: int | None = None,
    binary: bool = False,
    input: Input = None,
    mask: Mask = None,
    temperature: float = 1.0,
    weights: Array = None,
) -> Uncertainty:
    """The uncertainty of an ensemble of models on each instance of `data`.

    Args:
        models: Two or more. Each gets its batches on the device of its parameters.
        data: A `DataLoader` that does not shuffle, any iterable of batches, or one tensor. A model
            gets a tensor as it is, the first item of a tuple or list, or a dict as keywords. It
            gives logits `(batch, ..., classes)`, or something with `logits`.
        measures: As for `bg.uncertainty`; None means all.
        forward: `forward(model, batch)` gives the logits, where those rules do not fit.
        class_axis: Where the classes are in a model's logits. It must be given for four axes or
            more: 1 for the `(batch, classes, height, width)` of segmentation.
        binary: The models give one logit per instance, as `(batch,)` or `(batch, 1)`.
        input: `"probs"` if the models end in a softmax or sigmoid.
        mask: Which instances count. By default it is a dict's `attention_mask`, if the logits are
            those of its tokens. Otherwise pass a function of the batch, one tensor for all of
            `data`, or False.
        temperature: What the logits are divided by.
        weights: One non-negative number per model.

    Returns:
        The measures as CPU tensors, in the order of `data`. Batches of different lengths are padded
        at the end. Padding holds NaN, and is false in the result's `mask`.

    Examples:
        >>> import bregma as bg, torch
        >>> models = [torch.nn.Linear(4, 3) for _ in range(5)]
        >>> loader = torch.utils.data.DataLoader(torch.randn(100, 4), batch_size=32)
        >>> bg.torch.score_ensemble(models, loader).bregman_information.shape
        torch.Size([100])
    """
    if isinstance(models, torch.nn.Module) and not isinstance(models, torch.nn.ModuleList):
        raise TypeError(
            "expected a list of models, got one: pass several, or use score_dropout or "
            "score_augmented"
        )
    models = list(map(runnable, models))
    members = [member(model, forward) for model in models]
    loop = Loop(models, members, measures, class_axis, binary, input, mask, temperature, weights)
    with evaluating(models):
        return loop.run(data, "pass separately trained models")


def score_dropout(
    model: Any,
    data: Any,
    measures: Measures = _DEFAULT,
    *,
    passes: int = 32,
    layers: Iterable[Any] = (),
    forward: Forward | None = None,
    class_axis: int | None = None,
    binary: bool = False,
    input: Input = None,
    mask: Mask = None,
    temperature: float = 1.0,
) -> Uncertainty:
    """The uncertainty over passes with dropout on, and all else in evaluation mode.

    It turns on dropout and stochastic-depth modules, attention and recurrent layers, and any module
    that keeps a rate above 0 under a name such as `dropout`. A model with none is an error.
    `torch.manual_seed` makes the result repeat. The other arguments are those of `score_ensemble`.

    Args:
        model: A `torch.nn.Module`.
        passes: The number of members.
        layers: More modules to put in training mode, without their children: those that call
            `F.dropout(..., training=self.training)` with a rate that they do not keep.

    Examples:
        >>> import bregma as bg, torch
        >>> model = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(40, 3)).eval()
        >>> result = bg.torch.score_dropout(model, torch.randn(8, 40))
        >>> bool((result.bregman_information > 0).all()), model[0].training
        (True, False)
    """
    model = runnable(model)
    members = [member(model, forward)] * operator.index(passes)
    loop = Loop([model], members, measures, class_axis, binary, input, mask, temperature)
    with evaluating([model], dropout_layers(model, layers)):
        return loop.run(data, "dropout never reaches its logits")


def score_augmented(
    model: Any,
    data: Any,
    augment: Callable[[Any], Any] | Sequence[Callable[[Any], Any]],
    measures: Measures = _DEFAULT,
    *,
    passes: int | None = None,
    forward: Forward | None = None,
    class_axis: int | None = None,
    binary: bool = False,
    input: Input = None,
    mask: Mask = None,
    temperature: float = 1.0,
) -> Uncertainty:
    """The uncertainty of one model over test-time augmentations.

    The other arguments are those of `score_ensemble`.

    Args:
        augment: A random function of the model's input for a whole batch, or a list of functions,
            one per member. Each gets a copy to change; with `forward`, of the whole batch.
        passes: How often to apply each function: by default 20 for one, and once for a list.

    Examples:
        >>> import bregma as bg, torch
        >>> model, rows = torch.nn.Linear(4, 3), torch.ones(2, 4)
        >>> bg.torch.score_augmented(model, rows, [torch.clone, torch.neg]).confidence.dtype
        torch.float64
    """
    model = runnable(model)
    functions, usual = (list(augment), 1) if isinstance(augment, list | tuple) else ([augment], 20)
    members = [member(model, forward, each) for each in functions]
    members *= operator.index(usual if passes is None else passes)
    loop = Loop([model], members, measures, class_axis, binary, input, mask, temperature)
    with evaluating([model]):
        return loop.run(data, "pass a random function, or several")
