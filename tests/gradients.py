"""The backward kernels without a framework, and the gradients that mpmath gives."""

import numpy as np

import reference
from bregma._autodiff.call import Call, Operands, backward, forward
from reference import mp

# Each function's output, and how many members it takes.
FUNCTIONS = {
    "logsumexp": 1,
    "expected_entropy": 1,
    "log_error": 1,
    "kl_divergence": 2,
    "mutual_information": 2,
    "bregman_information": None,
}


def of_kernels(name, stacks, labels=None, mask=None, upstream=None, wanted=None, **settings):
    """The gradient by each stack of NumPy or CuPy, in a dict by its position."""
    call = Call(name, "logits", **{"binary": False, "temperature": 1.0, **settings})
    operands = Operands(stacks, labels if name == "log_error" else None, mask)
    _, value, normalisers = forward(call, operands, saving=True)
    rooms = [np.empty_like(stack, order="C") for stack in stacks]
    rooms = [room if wanted is None or i in wanted else None for i, room in enumerate(rooms)]
    upstream = np.ones_like(value) if upstream is None else upstream
    backward(call, operands, normalisers, upstream, rooms)
    return {i: room for i, room in enumerate(rooms) if room is not None}


def _centred(p, logs):
    """The gradient of `Σ p logs` by the logits of p, where `logs` is `ln p` less anything."""
    mean = mp.fsum(a * x for a, x in zip(p, logs, strict=True) if a)
    return [a * (x - mean) if a else a for a, x in zip(p, logs, strict=True)]


def _less(row, other):
    return [a - b for a, b in zip(row, other, strict=True)]


def _of_instance(name, instance, lifts):
    logs, probs = instance.logs, instance.probs
    if name == "logsumexp":
        return probs
    if name == "log_error":
        return [_less(probs[0], instance.target)]
    if name == "expected_entropy":
        return [_centred(probs[0], _less(lifts, logs[0]))]
    if name == "kl_divergence":
        return [_centred(probs[0], _less(*logs)), _less(probs[1], probs[0])]
    if name == "mutual_information":
        pool = instance.arithmetic()
        rows = [_centred(p, _less(row, pool)) for p, row in zip(probs, logs, strict=True)]
    else:
        pool = [mp.exp(x) for x in instance.geometric()]
        rows = [_less(p, pool) for p in probs]
    return [[w * x for x in row] for w, row in zip(instance.weights, rows, strict=True)]


def exact(name, logits, labels=None, repeats=1, temperature=1.0, **options):
    """For logits (members, instances, classes) and positive weights, as float64.

    The rows may stand for longer ones, in which each class that is no label is repeated so often.
    """
    found, repeats = [], np.broadcast_to(repeats, logits.shape[-1])
    # Equal classes are one class of their joint probability.
    lifts = np.array([mp.log(count) for count in repeats.tolist()])
    for i in range(logits.shape[1]):
        rows = [[mp.mpf(float(z)) / temperature for z in row] + lifts for row in logits[:, i]]
        instance = reference.Instance(rows, label=0 if labels is None else labels[i], **options)
        found.append(_of_instance(name, instance, np.resize(lifts, len(instance.target))))
    gradients = np.array(found, float).swapaxes(0, 1)[..., -len(repeats) :] / repeats / temperature
    return np.repeat(np.where(logits == -np.inf, 0, gradients), repeats, -1)


def errors(got, expected, atol=1e-30):
    """Each row's, as a multiple of the promised tolerance. 0 where both are broken."""
    rtol = 1e-10 if got.dtype == np.float64 else 1e-4
    scale = np.maximum(abs(expected).max(-1, keepdims=True), 1e-30)  # squares must stay in range
    with np.errstate(invalid="ignore", over="ignore"):
        miss, size = (np.linalg.norm(x / scale, axis=-1) for x in (got - expected, expected))
        ratio = miss / (rtol * size + atol / scale[..., 0])
        broken = [~np.isfinite(x.astype(got.dtype)).all(-1) for x in (got, expected)]
    return np.where(broken[0] | broken[1], np.where(broken[0] == broken[1], 0, np.inf), ratio)
