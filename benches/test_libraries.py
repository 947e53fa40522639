"""What each array library costs on top of the same call on NumPy arrays."""

import numpy as np
import pytest

import bregma as bg

require = pytest.importorskip


def arrow(member, rows=None, nulls=False):
    pa = require("pyarrow")
    mask = pa.array(np.arange(len(member)) % 100 == 0) if nulls else None
    column = pa.FixedSizeListArray.from_arrays(member.ravel(), member.shape[1], mask=mask)
    rows = rows or len(member)
    return pa.chunked_array([column[i : i + rows] for i in range(0, len(member), rows)])


WHO = {
    "numpy": lambda z: z,
    "numpy, list of members": list,
    "torch": lambda z: require("torch").from_numpy(z),
    "jax": lambda z: require("jax").device_put(z).block_until_ready(),
    "dask": lambda z: require("dask.array").from_array(z, (-1, z.shape[1] // 4, -1)).persist(),
    "dask, chunked members": lambda z: require("dask.array").from_array(z, (1, -1, -1)).persist(),
    "arrow": lambda z: [arrow(member) for member in z],
    "arrow, 8 chunks": lambda z: [arrow(member, len(member) // 8) for member in z],
    "arrow, 1000 chunks": lambda z: [arrow(member, len(member) // 1000) for member in z],
    "arrow, 1% nulls": lambda z: [arrow(member, nulls=True) for member in z],
    "polars": lambda z: [require("polars").Series(member) for member in z],
    "pandas": lambda z: [require("pandas").DataFrame(member, copy=False) for member in z],
}


@pytest.fixture(scope="module", params=[(10, 512_000, 10), (10, 8000, 1000)], ids=str)
def logits(request):
    return np.random.default_rng(0).standard_normal(request.param, np.float32)


@pytest.mark.parametrize("who", WHO)
def test_bregman_information(benchmark, logits, who):
    benchmark.group = f"array libraries, {logits.shape}"
    held = WHO[who](logits)
    benchmark.pedantic(lambda: np.asarray(bg.bregman_information(held)), rounds=5, warmup_rounds=1)
