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
