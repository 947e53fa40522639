"""Belief approximation against the NumPy formula and SciPy's maximum-likelihood fits."""

import numpy as np
import pytest
from scipy import stats

import bregma as bg
from bregma.beliefs import Grid, LogDensity, Mixture
from bregma.families import Beta, Gamma, Normal


@pytest.mark.parametrize("who", ["bregma", "numpy"])
def test_collapse(benchmark, who):
    benchmark.group = "collapse a million ensembles of ten Gaussians"
    rng = np.random.default_rng(0)
    mu, sd = rng.normal(size=(10, 1_000_000)), rng.uniform(0.5, 2, (10, 1_000_000))

    def with_bregma():
        return bg.approximate(Mixture([stats.norm(mu[i], sd[i]) for i in range(10)]), Normal())

    def with_numpy():
        mean = mu.mean(0)
        return mean, (sd**2 + mu**2).mean(0) - mean**2

    benchmark.pedantic(with_bregma if who == "bregma" else with_numpy, rounds=5, warmup_rounds=1)


@pytest.mark.parametrize("who", ["bregma", "scipy"])
@pytest.mark.parametrize("name", ["gamma", "beta"])
def test_fits(benchmark, name, who):
    benchmark.group = f"10,000 {name} fits of 100 samples"
    rng = np.random.default_rng(0)
    samples = getattr(rng, name)(*rng.uniform(0.5, 5, (2, 10_000)), (100, 10_000))
    family, fixed = (
        (Gamma(), {"floc": 0}) if name == "gamma" else (Beta(), {"floc": 0, "fscale": 1})
    )
    jobs = {
        "bregma": lambda: bg.approximate(samples, family),
        "scipy": lambda: [getattr(stats, name).fit(column, **fixed) for column in samples.T],
    }
    benchmark.pedantic(jobs[who], rounds=3)


def two_modes():
    return Mixture([stats.norm(-3, 1), stats.norm(3, 1)])


X = np.linspace(-12, 12, 2001)
ONE_BELIEF = {
    "mixture": lambda: bg.approximate(two_modes(), Normal()),
    "log-normal": lambda: bg.approximate(stats.lognorm(0.5), Gamma()),
    "log-density": lambda: bg.approximate(LogDensity(lambda x: -((x * x - 4) ** 2)), Normal()),
    "grid": lambda: bg.approximate(Grid(X, np.exp(-np.abs(X))), Normal()),
    "reverse": lambda: bg.approximate(
        two_modes(), Normal(), direction="reverse", start=stats.norm(2, 1)
    ),
}


@pytest.mark.parametrize("who", ["bregma"])
@pytest.mark.parametrize("name", ONE_BELIEF)
def test_one_belief(benchmark, name, who):
    benchmark.group = f"one belief of one variable, with its KL: {name}"
    benchmark.pedantic(lambda: ONE_BELIEF[name]().kl, rounds=5, warmup_rounds=1)
