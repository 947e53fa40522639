"""Forward and backward beside `torch.compile`, and what a mask saves."""

import numpy as np
import pytest
import torch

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
