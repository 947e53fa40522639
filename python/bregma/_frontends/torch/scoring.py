"""Three ways to make an ensemble of PyTorch models, and the one loop that scores them."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import torch

from bregma._backends.outputs import measure_names
from bregma._boundary.description import Input
from bregma._boundary.ensemble import encoding_of
from bregma._measures.accumulator.accumulator import STREAMED, Accumulator
from bregma._measures.ensembles import uncertainty
from bregma._measures.uncertainty import Uncertainty

from .batches import Forward, Member, batches, member
from .modes import dropout_layers, evaluating

Measures: TypeAlias = str | Iterable[str] | None

_DEFAULT = ("bregman_information", "confidence", "prediction")
_HELD_BYTES = 1 << 28
_HELD_MEMBERS = 24  # an Accumulator's copies and running sums can take the room of this many


def score_ensemble(
    models: Iterable[Any],
    data: Any,
    measures: Measures = _DEFAULT,
    *,
    forward: Forward | None = None,
    binary: bool = False,
    input: Input = None,
) -> Uncertainty:
    """The uncertainty of an ensemble of models on each instance of `data`.

    Args:
        models: Two or more. Each gets its batches on the device of its parameters.
        data: A `DataLoader` that does not shuffle, any iterable of batches, or one tensor. A model
            gets a tensor as it is, the first item of a tuple or list, or a dict as keywords. It
            gives logits `(batch, ..., classes)`, or something with `logits`.
        measures: As for `bg.uncertainty`; None means all.
        forward: `forward(model, batch)` gives the logits, where those rules do not fit.
        binary: The models give one logit per instance, as `(batch,)` or `(batch, 1)`.
        input: `"probs"` if the models end in a softmax or sigmoid.

    Returns:
        The measures as CPU tensors, in the order of `data`.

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
    models = list(models)
    members = [member(model, forward) for model in models]
    with evaluating(models):
        return _score(members, data, measures, binary, input, "pass separately trained models")


def score_dropout(
    model: Any,
    data: Any,
    measures: Measures = _DEFAULT,
    *,
    passes: int = 32,
    layers: Iterable[Any] = (),
    forward: Forward | None = None,
    binary: bool = False,
    input: Input = None,
) -> Uncertainty:
    """The uncertainty over passes with dropout on, and all else in evaluation mode.

    It turns on dropout and stochastic-depth modules, and the dropout of PyTorch's attention and
    recurrent layers. A model with none is an error. `torch.manual_seed` makes the result repeat.
    The other arguments are those of `score_ensemble`.

    Args:
        model: A `torch.nn.Module`.
        passes: The number of members.
        layers: More modules to put in training mode, without their children: those that call
            `F.dropout(..., training=self.training)` themselves.

    Examples:
        >>> import bregma as bg, torch
        >>> model = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(40, 3)).eval()
        >>> result = bg.torch.score_dropout(model, torch.randn(8, 40))
        >>> bool((result.bregman_information > 0).all()), model[0].training
        (True, False)
    """
    members = [member(model, forward)] * operator.index(passes)
    with evaluating([model], dropout_layers(model, layers)):
        return _score(members, data, measures, binary, input, "dropout never reaches its logits")


def score_augmented(
    model: Any,
    data: Any,
    augment: Callable[[Any], Any] | Sequence[Callable[[Any], Any]],
    measures: Measures = _DEFAULT,
    *,
    passes: int | None = None,
    forward: Forward | None = None,
    binary: bool = False,
    input: Input = None,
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
    functions, usual = (list(augment), 1) if isinstance(augment, list | tuple) else ([augment], 20)
    members = [member(model, forward, each) for each in functions]
    members *= operator.index(usual if passes is None else passes)
    with evaluating([model]):
        return _score(members, data, measures, binary, input, "pass a random function, or several")


def _score(
    members: Sequence[Member], data: Any, measures: Measures, binary: bool, input: Input, cure: str
) -> Uncertainty:
    names = measure_names(measures)
    if len(members) < 2:
        raise ValueError(f"expected at least 2 models or passes, got {len(members)}")
    differ = False

    def outputs(batch: Any) -> Iterator[Any]:
        nonlocal differ
        # A compiled model may write its next output over this one.
        yield (first := _logits(members[0](batch), binary).clone())
        for run in members[1:]:
            logits = _logits(run(batch), binary).to(first.device)
            if logits.shape != first.shape:
                shapes = f"{tuple(first.shape)} and {tuple(logits.shape)}"
                raise ValueError(f"expected members of one shape, got {shapes}")
            differ = differ or not logits.equal(first)
            yield logits

    parts: list[dict[str, Any]] = []
    reading: Any = input
    for batch in batches(data):
        part = _measure(outputs(batch), len(members), names, binary, reading).to_dict()
        if parts and (shape := part[names[0]].shape[1:]) != parts[0][names[0]].shape[1:]:
            raise ValueError(
                f"expected results of one shape per instance, got "
                f"{tuple(parts[0][names[0]].shape[1:])} and {tuple(shape)}: pad the batches alike, "
                "or pass a forward= that gives (tokens, classes) for the real tokens"
            )
        parts.append({name: part[name].cpu() for name in names})
        reading = encoding_of(input, binary)  # the first batch has shown what the values are
    if not parts:
        raise ValueError("expected at least one batch, got none: is the iterator used up?")
    result = {name: torch.cat([part[name] for part in parts]) for name in names}
    if not differ and result[names[0]].numel():
        raise ValueError(f"all {len(members)} members gave the same logits everywhere: {cure}")
    return Uncertainty(**result)


def _measure(
    logits: Iterator[Any], count: int, names: list[str], binary: bool, input: Input
) -> Uncertainty:
    """The measures of one batch, from `count` members that are held or, if too large, streamed."""
    first = next(logits)
    logits = itertools.chain([first], logits)
    if count > _HELD_MEMBERS and count * first.nbytes > _HELD_BYTES and {*names} <= {*STREAMED}:
        accumulator = Accumulator(names)
        for each in logits:
            accumulator.add_member(each, binary=binary, input=input)
        return accumulator.uncertainty()
    held = first.new_empty((count, *first.shape))
    for i, each in enumerate(logits):
        held = held.to(torch.promote_types(held.dtype, each.dtype))
        held[i] = each
    return uncertainty(held, names, member_axis=0, binary=binary, input=input)


def _logits(output: Any, binary: bool) -> Any:
    if output.ndim < 2 - binary:
        raise ValueError(
            f"expected logits of shape (batch, ..., classes), got {tuple(output.shape)}: pass "
            "batches of instances, and binary=True for one logit per instance"
        )
    return output.squeeze(-1) if binary and output.ndim > 1 else output
