"""A slice of `make soak`."""

import numpy as np
import pytest

import gradients
import soak
import soak_gradients


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="needs extended precision")
@pytest.mark.parametrize(
    "seeds",
    [
        range(400),
        [7867, 12275, 13076, 16626, 19101, 605634, 606300, 609414],
        pytest.param(range(400, 3000), marks=pytest.mark.large),
    ],
)
def test_random_cases(api, seeds):
    error, name, seed = max((*soak.worst_error(seed, api), seed) for seed in seeds)
    assert error <= 1, f"{name}, seed {seed}"


def test_random_gradients(on_backend):
    of_kernels = on_backend(gradients.of_kernels)
    seeds = [*range(150), 1608, 2007, 2273]
    error, seed = max((soak_gradients.error(seed, of_kernels), seed) for seed in seeds)
    assert error <= 1, f"seed {seed}"
