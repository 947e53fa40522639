"""The decomposition against the same terms in NumPy, and against Bregman Information alone."""

import functools

import numpy as np
import pytest

import bregma as bg

SHAPES = [(64, 262_144, 2), (10, 262_144, 10), (10, 32_768, 100), (10, 5_000, 1_000)]


@functools.lru_cache(maxsize=1)
def ensemble(shape):
    rng = np.random.default_rng(0)
    z = rng.standard_normal(shape, np.float32)
    z += 3 * rng.standard_normal(shape[1:], np.float32)
    return z, rng.integers(shape[2], size=shape[1])


def logsumexp(z):
    top = z.max(-1, keepdims=True)
    return np.log(np.exp(z - top).sum(-1)) + top[..., 0]


def numpy_log(z, labels):
    mean = z.mean(0)
    each, pooled, picked = logsumexp(z).mean(0), logsumexp(mean), mean[np.arange(len(mean)), labels]
    return each - picked, pooled - picked, each - pooled, mean - pooled[:, None]


def numpy_brier(z, labels):
    p = np.exp(z - z.max(-1, keepdims=True))
    p /= p.sum(-1, keepdims=True)
    center = p.mean(0)
    each, pooled = np.einsum("mnk,mnk->n", p, p) / len(p), np.einsum("nk,nk->n", center, center)
    rest = 1 - 2 * center[np.arange(len(center)), labels]
    return each + rest, pooled + rest, each - pooled, center


def numpy_normal(theta, y):
    def loss(theta):
        variance = -0.5 / theta[..., 1]
        mean = theta[..., 0] * variance
        return 0.5 * (np.log(2 * np.pi * variance) + (y - mean) ** 2 / variance)

    def log_partition(theta):
        return -(theta[..., 0] ** 2) / (4 * theta[..., 1]) - 0.5 * np.log(-2 * theta[..., 1])

    center = theta.mean(0)
    variance = log_partition(theta).mean(0) - log_partition(center)
    return loss(theta).mean(0), loss(center), variance, center


@pytest.mark.parametrize("who", ["bregma", "bregman_information", "numpy"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_log_score(benchmark, shape, who):
    benchmark.group = f"decompose, log score, {shape}"
    jobs = {
        "bregma": bg.decompose,
        "bregman_information": lambda z, _: bg.bregman_information(z),
        "numpy": numpy_log,
    }
    benchmark.pedantic(jobs[who], ensemble(shape), rounds=3, warmup_rounds=1)


@pytest.mark.parametrize("who", ["bregma", "numpy"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_brier_score(benchmark, shape, who):
    benchmark.group = f"decompose, Brier score, {shape}"
    jobs = {"bregma": functools.partial(bg.decompose, score="brier"), "numpy": numpy_brier}
    benchmark.pedantic(jobs[who], ensemble(shape), rounds=3, warmup_rounds=1)


@pytest.mark.parametrize("who", ["bregma", "numpy"])
def test_gaussians(benchmark, who):
    benchmark.group = "decompose, a million ensembles of ten Gaussians"
    rng, family, shape = np.random.default_rng(0), bg.families.Normal(), (10, 1_000_000)
    theta = family.natural(mean=rng.normal(size=shape), variance=rng.uniform(0.5, 2, shape))
    jobs = {"bregma": functools.partial(bg.decompose, score=family), "numpy": numpy_normal}
    benchmark.pedantic(jobs[who], (theta, rng.normal(size=shape[1])), rounds=5, warmup_rounds=1)
