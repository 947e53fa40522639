"""What the main jobs cost on long bfloat16 rows, counted without a card.

Instructions and registers are those of the machine code for an H100. Reads, launches and waits are
counted in emulation.
"""

from typing import NamedTuple

import machine_code
import ml_dtypes
import numpy as np
import nvrtc
import pytest

import bregma as bg
from bregma._backends.cuda import launcher
from reference import ensemble, softmax

LOGITS = ensemble((4, 2, 50_257), ml_dtypes.bfloat16)
LABELS = np.array([5, -100])
MEASURES = ["bregman_information", "mutual_information", "entropy", "confidence"]


class Cost(NamedTuple):
    instructions: float
    """Per logit, in the hot loops of all passes."""
    registers: int
    reads: float
    launches: int
    """With the retry, which reads nothing unless it finds work."""
    waits: int = 0


# Each job with its members, the exponentials per class in each pass, and its budget.
JOBS = {
    "entropy": (lambda z, **named: bg.entropy(z[0], **named), [1], Cost(12, 128, 1, 1)),
    "kl_divergence": (lambda z, **k: bg.kl_divergence(*z[:2], **k), [2], Cost(16, 128, 1, 2)),
    "bregman_information": (bg.bregman_information, [5], Cost(23, 128, 1, 2)),
    "compare": (lambda z, **named: bg.compare(*z[:2], **named), [4], Cost(26, 128, 1, 2)),
    "js_divergence": (lambda z, **k: bg.js_divergence(*z[:2], **k), [2, 2], Cost(38, 128, 2, 1)),
    "uncertainty": (lambda z, **k: bg.uncertainty(z, MEASURES, **k), [9, 4], Cost(60, 128, 2, 2)),
}


@pytest.fixture
def emulated(cupy):
    """Runs a job, and returns its launches and the host's waits."""
    from emulator import arrays, kernels

    def run(job, *values, **options):
        on_device = [cupy.asarray(value) for value in values]
        for _ in range(2):  # the first call on a card sets it up
            kernels.launches.clear()
            arrays.downloads.clear()
            job(*on_device, **options)
        return kernels.launches, len(arrays.downloads)

    return run


@pytest.mark.parametrize("name", JOBS)
def test_a_job_keeps_to_its_budget(emulated, name, monkeypatch, capsys):
    job, exponentials, budget = JOBS[name]
    plans, plan = [], launcher.plan_launches
    monkeypatch.setattr(launcher, "plan_launches", lambda *a: plans.append(plan(*a)) or plans[-1])
    launches, waits = emulated(job, LOGITS, input="logits")
    tiling, build = plans[0][0].tiling, nvrtc.build(plans[0][0].kernel.code, "sm_90")
    cost = Cost(
        round(sum(machine_code.per_logit(build.cubin, tiling, exponentials)), 2),
        build.registers,
        round(sum(loaded for _, loaded in launches) / LOGITS[: tiling.held].nbytes, 1),
        len(launches),
        waits,
    )
    with capsys.disabled():
        figures = (f"{a} {b} (of {c})" for a, b, c in zip(Cost._fields, cost, budget, strict=True))
        print(f"\n{name}: {', '.join(figures)}", end=" ")
    assert all(np.less_equal(cost, budget)), cost


@pytest.mark.parametrize("name", JOBS)
def test_a_check_of_the_values_waits_once(emulated, name):
    job = JOBS[name][0]
    assert emulated(job, LOGITS[..., :100])[1] == 1
    assert emulated(job, softmax(LOGITS[..., :100].astype(np.float32)), input="probs")[1] == 1


@pytest.mark.parametrize("kind", [None, "logits", "probs"])
@pytest.mark.parametrize("job", [bg.cross_entropy, lambda z, y, **k: bg.compare(z, z, y, **k)])
def test_labels_share_that_wait(emulated, job, kind):
    values = LOGITS[0, :, :100].astype(np.float32)
    launches, waits = emulated(
        job, softmax(values) if kind == "probs" else values, LABELS, input=kind
    )
    assert waits == 1
    assert sum(not constants["RETRY"] for constants, _ in launches) == 1
