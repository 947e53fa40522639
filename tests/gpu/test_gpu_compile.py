"""NVRTC builds every part of the kernel, for old cards and new."""

import itertools

import numpy as np
import nvrtc
import pytest

from bregma._backends.cuda import launcher, selection
from bregma._backends.cuda.variants import Route
from bregma._backends.outputs import COMPARISON, OUTPUTS
from bregma._boundary.description import LOGITS, Encoding

TOGETHER = tuple(name for name in OUTPUTS if name not in (*COMPARISON, "normalisers", "gradient"))


def launches(shape, dtype, outputs=TOGETHER, encoding=LOGITS, order="C", backward=None):
    array, single = np.empty(shape, dtype, order), dtype != np.float64
    form = (shape, array.strides, array.dtype, False, 0)
    plan = launcher.plan_launches.__wrapped__
    return plan((form,), outputs, encoding, single, single, False, True, -100, True, True, backward)


@pytest.mark.usefixtures("cupy")
@pytest.mark.parametrize(
    ("architecture", "route", "arguments"),
    [
        ("sm_75", Route.PACKED, ((3, 9, 10), np.float16)),
        ("sm_75", Route.VALUES, ((2, 9, 5000), np.float32, COMPARISON, LOGITS, "F")),
        ("sm_80", Route.ROWS, ((4, 9, 5000), np.float32)),
        ("sm_80", Route.PACKED, ((200, 9, 1), np.float32, TOGETHER, Encoding("probs", True))),
        ("sm_90", Route.ROWS, ((50, 9, 5000), np.float64, TOGETHER, Encoding("probs"))),
        ("sm_120", Route.VALUES, ((5, 9, 100), np.float16, TOGETHER, LOGITS, "F")),
    ],
)
def test_a_variant_and_its_retry_compile(architecture, route, arguments):
    for launch in launches(*arguments):
        assert launch.tiling.route == route
        assert nvrtc.build(launch.kernel.code, architecture).cubin


@pytest.mark.usefixtures("cupy")
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("encoding", [LOGITS, Encoding("probs")])
def test_shared_memory_fits_every_card(dtype, encoding, monkeypatch):
    monkeypatch.setattr(launcher, "reduce_source", lambda *_, **constants: "")
    for members, classes, order in itertools.product(
        [*range(1, 14), 20, 42, 43, 170, 5000], [2, 16, 33, 256, 512, 1024, 3000, 50_000], "CF"
    ):
        for launch in launches((members, 2, classes), dtype, TOGETHER, encoding, order):
            assert launch.shared_bytes <= (48 << 10) - 16, vars(launch.tiling)


@pytest.mark.parametrize("size", [4, 8])
def test_selection_compiles(size):
    assert nvrtc.build(selection.source(size), "sm_75").local_bytes == 0
