"""Forward and backward beside `torch.compile`, and what a mask saves."""

import numpy as np
import pytest
import torch

import bregma as bg
from bregma._support import workloads as work
from peers import LOSSES, training_step

VOCABULARIES = [32_000, 50_257, 128_256, 262_144]


def logits_of(loss, classes, dtype, spread=1):
    shape = (LOSSES[loss][2], 25_000_000 // classes, classes)
    return torch.from_numpy(work.ensemble(shape, spread)).to(getattr(torch, dtype))


@pytest.mark.parametrize("who", ["bregma", "bregma, close members", "torch.compile"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("classes", [10, 1000, *VOCABULARIES])
@pytest.mark.parametrize("loss", LOSSES)
def test_forward_and_backward(benchmark, loss, classes, dtype, who):
    benchmark.group = f"{loss} forward and backward, {classes} classes, {dtype}"
    ours, peer, _ = LOSSES[loss]
    torch.compiler.reset()
    function = torch.compile(peer, dynamic=False) if who == "torch.compile" else ours
    logits = logits_of(loss, classes, dtype, 1e-2 if "close" in who else 1)
    benchmark.pedantic(training_step(loss, function, logits), rounds=5, warmup_rounds=1)


@pytest.mark.parametrize("who", ["bregma", "torch"])
@pytest.mark.parametrize("shape", [(32, 10), (64, 1000), (16, 32_000)], ids=str)
def test_a_small_step(benchmark, shape, who):
    benchmark.group = f"kl_divergence forward and backward, {shape}, uncompiled"
    ours, peer, members = LOSSES["kl_divergence"]
    logits = torch.from_numpy(work.ensemble((members, *shape), 1))
    benchmark(training_step("kl_divergence", ours if who == "bregma" else peer, logits))


@pytest.mark.parametrize("who", ["bregma", "jax.jit"])
@pytest.mark.parametrize("classes", VOCABULARIES)
def test_jax(benchmark, classes, who):
    benchmark.group = f"kl_divergence forward and backward in JAX, {classes} classes"
    jax = pytest.importorskip("jax")

    def textbook(p, q):
        log_p = jax.nn.log_softmax(p)
        return (jax.numpy.exp(log_p) * (log_p - jax.nn.log_softmax(q))).sum(-1)

    function = bg.kl_divergence if who == "bregma" else textbook
    step = jax.jit(jax.value_and_grad(lambda p, q: function(p, q).sum(), 1))
    p, q = map(jax.numpy.asarray, logits_of("kl_divergence", classes, "float32").numpy())
    benchmark.pedantic(lambda: jax.block_until_ready(step(p, q)), rounds=5, warmup_rounds=1)


@pytest.mark.parametrize("share", [1, 0.5])
@pytest.mark.parametrize("classes", [10, *VOCABULARIES])
@pytest.mark.parametrize("loss", ["kl_divergence", "js_divergence", "bregman_information"])
def test_a_mask(benchmark, loss, classes, share):
    benchmark.group = f"{loss} of {classes} classes, by the share of instances that count"
    logits = logits_of(loss, classes, "float32")
    mask = np.random.default_rng(0).permutation(logits.shape[1]) < share * logits.shape[1]
    arguments = tuple(logits) if len(logits) == 2 else (logits,)
    options = {"mask": mask} if share < 1 else {}
    benchmark.pedantic(LOSSES[loss][0], arguments, options, rounds=9, warmup_rounds=1)
