"""The functions of logits beside what users would write, with one read as the limit."""

import functools

import numpy as np
import pytest
import torch
from scipy import special

import bregma as bg
from bregma._support import workloads as work
from peers import torch_compare, torch_entropy, torch_js, torch_kl, torch_uncertainty

MEASURES = ["bregman_information", "mutual_information", "entropy", "confidence"]
AWKWARD = [
    (7, 1_000_003, 3),
    (3, 200_003, 37),
    (5, 20_011, 257),
    (300, 5_003, 21),
    (2, 1, 20_000_003),
]
ensemble = functools.lru_cache(1)(work.ensemble)


def label(shape):
    return "x".join(map(str, shape))


def run(benchmark, who, ours, peer, *arrays):
    """Times `ours` on `arrays`, `peer` on the same memory as tensors, or a read of them."""
    if who == "read":
        ours = lambda *arrays: [work.read(array) for array in arrays]  # noqa: E731
    elif who.startswith("torch"):
        torch.compiler.reset()
        ours = torch.compile(peer, dynamic=False) if who == "torch.compile" else peer
        arrays = tuple(map(torch.from_numpy, arrays))
    benchmark.pedantic(ours, arrays, rounds=3, warmup_rounds=1)


def scipy_information(z):
    return special.logsumexp(z, -1).mean(0) - special.logsumexp(z.mean(0), -1)


@pytest.mark.parametrize("who", ["bregma", "read", "numpy", "scipy", "torch", "torch.compile"])
@pytest.mark.parametrize("spread", [1, 1e-3])
@pytest.mark.parametrize("shape", [*work.SHAPES, *AWKWARD], ids=label)
def test_bregman_information(benchmark, shape, spread, who):
    benchmark.group = f"bregman_information {label(shape)}, spread {spread}"
    on_arrays = {"numpy": work.numpy_information, "scipy": scipy_information}
    ours = on_arrays.get(who, bg.bregman_information)
    run(benchmark, who, ours, work.torch_information, ensemble(shape, spread))


@pytest.mark.parametrize("times", [1, 10])
@pytest.mark.parametrize("shape", work.SHAPES, ids=label)
def test_ten_times_the_size(benchmark, shape, times):
    benchmark.group = f"bregman_information {label(shape)}, and ten times the instances"
    logits = np.tile(ensemble(shape), (1, times, 1))
    benchmark.pedantic(bg.bregman_information, (logits,), rounds=5, warmup_rounds=1)


PAIRS = {"kl_divergence": torch_kl, "js_divergence": torch_js, "compare": torch_compare}


@pytest.mark.parametrize("who", ["bregma", "read", "torch", "torch.compile"])
@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("spread", [1, 1e-3])
@pytest.mark.parametrize("shape", work.SHAPES, ids=label)
def test_pairs(benchmark, shape, spread, name, who):
    shape = (2, shape[0] * shape[1] // 2, shape[2])
    benchmark.group = f"{name} {label(shape)}, spread {spread}"
    p, q = ensemble(shape, spread)
    labels = [p.argmax(-1)] if name == "compare" and who != "read" else []
    run(benchmark, who, getattr(bg, name), PAIRS[name], p, q, *labels)


@pytest.mark.parametrize("who", ["bregma", "read", "torch", "torch.compile"])
@pytest.mark.parametrize("spread", [1, 1e-3])
@pytest.mark.parametrize("shape", work.SHAPES, ids=label)
def test_uncertainty(benchmark, shape, spread, who):
    benchmark.group = f"uncertainty {label(shape)}, spread {spread}"
    ours = functools.partial(bg.uncertainty, measures=MEASURES)
    run(benchmark, who, ours, torch_uncertainty, ensemble(shape, spread))


SINGLE = {
    "logsumexp": lambda z: z.logsumexp(-1),
    "entropy": torch_entropy,
    "cross_entropy": lambda z, y: torch.nn.functional.cross_entropy(z, y, reduction="none"),
}


@pytest.mark.parametrize("who", ["bregma", "torch", "torch.compile"])
@pytest.mark.parametrize("name", SINGLE)
@pytest.mark.parametrize("shape", work.SHAPES, ids=label)
def test_single_predictions(benchmark, shape, name, who):
    rows = ensemble(shape).reshape(-1, shape[2])
    benchmark.group = f"{name} {label(rows.shape)}"
    labels = [rows.argmax(-1)] if name == "cross_entropy" else []
    run(benchmark, who, getattr(bg, name), SINGLE[name], rows, *labels)


@pytest.mark.parametrize("who", ["bregma", "bregma on a tensor", "torch"])
def test_small_call(benchmark, who):
    benchmark.group = "bregman_information 10x32x10"
    logits = work.ensemble((10, 32, 10))
    function = work.torch_information if who == "torch" else bg.bregman_information
    argument = logits if who == "bregma" else torch.from_numpy(logits)
    benchmark.pedantic(function, (argument,), rounds=20, iterations=500)
