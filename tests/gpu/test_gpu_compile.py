"""NVRTC builds every variant, and none leaves its registers."""

import os
from concurrent.futures import ThreadPoolExecutor

import nvrtc
import pytest

from bregma._backends.cuda.variants import Kind, Variant, every_variant


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_variant_compiles_without_spills(architecture):
    variants = list(every_variant())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        logs = list(pool.map(lambda variant: nvrtc.build(variant.source(), architecture), variants))
    for variant, log in zip(variants, logs, strict=True):
        assert "warning" not in log, log
        kernels = ["sweep"] if variant.slots == 2 else ["sweep", "merge", "finish"]
        assert nvrtc.local_bytes(log) == dict.fromkeys(kernels, 0), variant


def test_a_spill_is_noticed():
    source = Variant.of("divergence", True, 16, Kind.F32, False).source()
    cramped = source.replace("__launch_bounds__(32, ", "__launch_bounds__(1024, 2 + 0 * ")
    assert nvrtc.local_bytes(nvrtc.build(cramped, "sm_90"))["sweep"] > 0


def test_cards_without_asynchronous_copies():
    log = nvrtc.build(Variant.of("divergence", True, 4, Kind.F16, False).source(), "sm_75")
    assert "sweep" in nvrtc.local_bytes(log)
