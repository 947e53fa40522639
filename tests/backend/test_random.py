"""A slice of `make soak`."""

import numpy as np
import pytest

import soak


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
