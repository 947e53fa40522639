"""What users would write in PyTorch, beside the formula that `bregma bench` times."""

import torch

import bregma as bg
from bregma._support.workloads import torch_information


def torch_kl(p, q):
    log_p = p.log_softmax(-1)
    return (log_p.exp() * (log_p - q.log_softmax(-1))).sum(-1)


def torch_uncertainty(z):
    """Bregman Information, mutual information, entropy and confidence."""
    logs = z.log_softmax(-1)
    probs = logs.exp()
    pool = probs.mean(0)
    entropy = -(pool * pool.log()).sum(-1)
    return torch_information(z), entropy + (probs * logs).sum(-1).mean(0), entropy, pool.amax(-1)


def torch_js(p, q):
    log_p, log_q = p.log_softmax(-1), q.log_softmax(-1)
    p, q = log_p.exp(), log_q.exp()
    log_m = ((p + q) / 2).log()
    return ((p * (log_p - log_m)).sum(-1) + (q * (log_q - log_m)).sum(-1)) / 2


def torch_compare(p, q, labels=None):
    """KL, agreement on the top class, and with labels each model's log-probability of the label."""
    log_p, log_q = p.log_softmax(-1), q.log_softmax(-1)
    labelled = () if labels is None else (log_p, log_q)
    at_label = [logs.gather(-1, labels[..., None]) for logs in labelled]
    return (log_p.exp() * (log_p - log_q)).sum(-1), p.argmax(-1) == q.argmax(-1), *at_label


def torch_entropy(z):
    return z.logsumexp(-1) - (z.softmax(-1) * z).sum(-1)


def _in_float32(formula):
    return lambda *logits: formula(*(z.float() for z in logits))


def _cross_entropy(z, labels):
    return torch.nn.functional.cross_entropy(z.float(), labels, reduction="none")


# Each with its textbook formula, and the number of members that it is timed on.
LOSSES = {
    "kl_divergence": (bg.kl_divergence, _in_float32(torch_kl), 2),
    "js_divergence": (bg.js_divergence, _in_float32(torch_js), 2),
    "bregman_information": (bg.bregman_information, _in_float32(torch_information), 4),
    "entropy": (bg.entropy, _in_float32(torch_entropy), 1),
    "cross_entropy": (bg.cross_entropy, _cross_entropy, 1),
}


def training_step(loss, function, logits):
    """Forward and backward through `function`. Of a pair, only the second gets a gradient."""
    trained = (logits if loss == "bregman_information" else logits[-1]).detach().requires_grad_()
    arguments = [logits[0], trained] if len(logits) == 2 else [trained]
    if loss == "cross_entropy":
        arguments.append(logits[0].argmax(-1))
    return lambda: torch.autograd.grad(function(*arguments).sum(), trained)
