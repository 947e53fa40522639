"""A comparison beside its kernel, and `TopK` beside what users would write in PyTorch."""

import numpy as np
import pytest

import bregma as bg
from bregma._backends.dispatch import reduce
from bregma._backends.outputs import COMPARISON
from bregma._boundary.ensemble import pair
from bregma._boundary.labels import labelled
from peers import torch_compare

torch = pytest.importorskip("torch")
SHAPES = [(4, 128, 50_257), (1, 16, 50_257), (100, 100, 1000), (1000, 1000, 10)]


def models(shape):
    reference, noise = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    return 3 * reference, 3 * reference + 0.3 * noise, reference.argmax(-1)


@pytest.mark.parametrize("who", ["add", "kernel", "torch"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_add(benchmark, shape, who):
    benchmark.group = f"Comparison.add, {shape}"
    p, q, labels = models(shape)
    both = labelled(pair(p, q), labels, -100)
    jobs = {
        "add": lambda: bg.Comparison().add(p, q, labels),
        "kernel": lambda: reduce(both, COMPARISON),
        "torch": lambda: torch_compare(*map(torch.from_numpy, (p, q, labels))),
    }
    benchmark(jobs[who])


@pytest.mark.parametrize("examples", [10, 1000, 10_000])
def test_report(benchmark, examples):
    benchmark.group = "the report on examples of 500 tokens"
    benchmark.pedantic(str, (bg.compare(*models((examples, 500, 4))),), rounds=3)


def torch_top_kl(ids, logprobs, logits):
    """The remainders are `1 - sum`, which loses their digits on confident rows."""
    theirs = logits.log_softmax(-1).gather(-1, ids)
    left, right = 1 - logprobs.exp().sum(-1), 1 - theirs.exp().sum(-1)
    return (logprobs.exp() * (logprobs - theirs)).sum(-1) + left * (left / right).log()


@pytest.mark.parametrize("who", ["bregma", "torch"])
@pytest.mark.parametrize("job", ["from_logits", "kl_divergence"])
@pytest.mark.parametrize("shape", SHAPES[:3], ids=str)
def test_top_20(benchmark, shape, job, who):
    benchmark.group = f"TopK {job}, {shape}"
    p, q, _ = map(torch.from_numpy, models(shape))
    top = bg.TopK.from_logits(p, 20)
    jobs = {
        ("from_logits", "bregma"): lambda: bg.TopK.from_logits(p, 20),
        ("from_logits", "torch"): lambda: p.log_softmax(-1).topk(20),
        ("kl_divergence", "bregma"): lambda: bg.kl_divergence(top, q),
        ("kl_divergence", "torch"): lambda: torch_top_kl(top.ids, top.logprobs, q),
    }
    benchmark(jobs[job, who])
