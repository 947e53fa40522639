"""What users would write in PyTorch, beside the formula that `bregma bench` times."""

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
