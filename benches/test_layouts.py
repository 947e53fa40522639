"""What layout, type, content and threads cost, beside the plain float32 array of the same size."""

import timeit

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import bregma as bg
from bregma._support.workloads import ensemble

SHAPES = [
    (16, 600_001, 2),
    (7, 200_003, 21),
    (10, 20_001, 150),
    (8, 4_001, 1_000),
    (3, 201, 50_257),
]


def moved(z, *order):
    return np.ascontiguousarray(z.transpose(order)), {
        "member_axis": order.index(0),
        "class_axis": order.index(2),
    }


def masked(z, shape):
    hidden = np.random.default_rng(0).random(shape) < 0.2
    hidden[..., -1] = False
    return np.where(hidden, np.float32(-np.inf), z), {}


VARIANTS = {
    "plain": lambda z: (z, {}),
    "list of members": lambda z: ([member.copy() for member in z], {}),
    "instances first": lambda z: moved(z, 1, 0, 2),
    "classes on axis 1": lambda z: moved(z, 0, 2, 1),
    "members last": lambda z: moved(z, 1, 2, 0),
    "float16": lambda z: (z.astype(np.float16), {}),
    "bfloat16": lambda z: (z.astype(ml_dtypes.bfloat16), {}),
    "float64": lambda z: (z.astype(float), {}),
    "very confident": lambda z: (ensemble(z.shape, margin=90), {}),
    "close members": lambda z: (ensemble(z.shape, spread=1e-3), {}),
    "far members": lambda z: (ensemble(z.shape, spread=30), {}),
    "shared masks": lambda z: masked(z, z.shape[1:]),
    "masks that differ": lambda z: masked(z, z.shape),
    "probabilities": lambda z: (special.softmax(z, -1), {"input": "probs"}),
    "weights": lambda z: (z, {"weights": np.arange(1, len(z) + 1)}),
    "one thread": lambda z: (z, {}),
}


@pytest.mark.parametrize("who", VARIANTS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_variants(benchmark, shape, who):
    benchmark.group = f"variants of {shape}"
    plain, plain_times = ensemble(shape), []
    logits, options = VARIANTS[who](plain)

    def time_plain():
        """In turns with the variant, since the pace of a shared machine drifts."""
        bg.set_threads(None)
        plain_times.append(timeit.timeit(lambda: bg.bregman_information(plain), number=1))
        bg.set_threads(1 if who == "one thread" else None)

    benchmark.pedantic(
        lambda: bg.bregman_information(logits, **options), setup=time_plain, rounds=21
    )
    bg.set_threads(None)
    benchmark.extra_info["times_plain"] = round(
        benchmark.stats["median"] / np.median(plain_times), 2
    )
