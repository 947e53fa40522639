"""Members one at a time, beside the textbook running sums and the call that holds them all."""

import numpy as np
import pytest
from scipy.special import logsumexp

import bregma as bg


def accumulated(members, measures="bregman_information"):
    accumulator = bg.Accumulator(measures)
    for member in members:
        accumulator.add_member(member)
    return accumulator.uncertainty()


def running_sums(members):
    """The textbook formula in float64, which cancels on confident instances."""
    total, total_lse = np.zeros(members[0].shape), 0
    for member in members:
        wide = member.astype(np.float64)
        total += wide
        total_lse += logsumexp(wide, -1)
    return total_lse / len(members) - logsumexp(total / len(members), -1)


WHO = {"bregma": accumulated, "scipy": running_sums, "bregma, all at once": bg.bregman_information}


@pytest.mark.parametrize("who", WHO)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "shape", [(1000, 32, 10), (16, 100_000, 10), (16, 1000, 1000), (64, 500, 1000)], ids=str
)
def test_accumulator(benchmark, shape, dtype, who):
    benchmark.group = f"Accumulator, {shape} {dtype}"
    members = np.random.default_rng(0).standard_normal(shape, dtype)
    benchmark.pedantic(WHO[who], (members,), rounds=3)


@pytest.mark.parametrize("who", [accumulated, bg.uncertainty], ids=["one at a time", "all at once"])
@pytest.mark.parametrize("shape", [(10, 2000, 1000), (64, 32_768, 10), (64, 500, 1000)], ids=str)
def test_every_measure(benchmark, shape, who):
    benchmark.group = f"Accumulator of every measure, {shape}"
    members = np.random.default_rng(0).standard_normal(shape, np.float32)
    benchmark.pedantic(who, (members, None), rounds=3)
