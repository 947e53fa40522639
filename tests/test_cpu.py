"""What only the CPU back end has: odd memory, threads, instruction sets, forks and signals."""

import os
import subprocess
import sys
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import bregma as bg
from reference import ensemble

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, /proc or rlimits")


def run_python(code, **environment):
    inherited = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    command = [sys.executable, "-c", "import numpy as np, bregma as bg\n" + textwrap.dedent(code)]
    done = subprocess.run(
        command, env=inherited | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def restore_threads():
    yield
    bg.set_threads(None)


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
)
@pytest.mark.parametrize("classes", [2, 3, 11, 200])
def test_alignment_byte_order_and_write_protection(tmp_path, classes, dtype):
    logits = (ensemble((3, 40, classes)) + 20).astype(dtype)
    expected = bg.bregman_information(logits.astype(np.float32 if dtype in ("f2", "f4") else float))
    shifted = np.frombuffer(b"." + logits.tobytes(), dtype, offset=1).reshape(logits.shape)
    record = np.zeros(logits.shape, [("pad", "u1"), ("z", dtype)])
    record["z"] = logits
    np.save(tmp_path / "z.npy", logits)
    swapped = logits.astype(logits.dtype.newbyteorder())
    for view in [logits, shifted, record["z"], swapped, np.load(tmp_path / "z.npy", mmap_mode="r")]:
        np.testing.assert_array_equal(bg.bregman_information(view), expected)


@pytest.mark.parametrize(
    "shape", [(4, 30_001, 5), (3, 301, 700), (3, 1, 600_000), (2, 5, 200_000), (400, 20, 100)]
)
@pytest.mark.usefixtures("restore_threads")
def test_any_thread_count_gives_the_same_bits(shape):
    logits = ensemble(shape)
    logits[1, ::3, 0] = -np.inf
    results = []
    for threads in [1, 2, 7]:
        bg.set_threads(threads)
        assert bg.get_threads() <= threads
        results.append([*bg.uncertainty(logits).to_dict().values(), bg.pool(logits)])
    np.testing.assert_equal(results[1], results[0])
    np.testing.assert_equal(results[2], results[0])


def test_the_environment_limits_threads():
    count = "print(bg.get_threads())"
    assert (
        run_python(count, OMP_NUM_THREADS="1") == run_python(count, BREGMA_NUM_THREADS="1") == "1"
    )
    assert run_python(count, OMP_NUM_THREADS="1", BREGMA_NUM_THREADS="9999") == run_python(count)


def test_an_unknown_instruction_set_is_an_error():
    code = """
        try: bg.logsumexp([1, 2])
        except ValueError as error: print(error)
    """
    assert "avx512, avx2, neon or scalar" in run_python(code, BREGMA_SIMD="sse")


@pytest.mark.parametrize("level", ["scalar", "avx2"])
def test_lower_instruction_sets_pass_the_back_end_suite(level):
    if (
        run_python("print(bg.instruction_set())", BREGMA_SIMD=level) != level
        or level == bg.instruction_set()
    ):
        pytest.skip("not a lower set of this CPU")
    suite = str(Path(__file__).with_name("backend"))
    run_python(
        f"import pytest; raise SystemExit(pytest.main(['-qx', {suite!r}]))", BREGMA_SIMD=level
    )


def test_calls_from_many_threads():
    logits = ensemble((4, 5000, 30))
    expected = bg.bregman_information(logits)
    with ThreadPoolExecutor(8) as threads:
        for got in threads.map(bg.bregman_information, [logits] * 64):
            np.testing.assert_array_equal(got, expected)


def test_more_than_two_billion_elements():
    logits = np.zeros((32769, 65536), np.float16)  # pages that are never written cost no memory
    logits[-1] = 1
    assert bg.logsumexp(logits)[-2:] == pytest.approx([11.090355, 12.090355], rel=2e-7)


def test_more_classes_than_float32_can_number():
    logits = np.zeros((2, 1, 2**24 + 10), np.float32)
    logits[..., -7] = 2
    assert bg.uncertainty(logits, "prediction").prediction == 2**24 + 3


def test_nothing_of_the_input_size_is_allocated():
    logits = ensemble((8, 2000, 100))[:, ::-1, ::2].swapaxes(0, 1)
    tracemalloc.start()
    bg.uncertainty(logits, member_axis=1)
    bg.kl_divergence(logits[:, :1], logits)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < logits.nbytes / 10


@linux
def test_a_forked_child_computes():
    code = """
        import os
        logits = np.random.default_rng(0).normal(size=(4, 50_000, 10))
        expected = bg.bregman_information(logits)
        if not os.fork():
            os._exit(not np.array_equal(bg.bregman_information(logits), expected))
        print(os.wait()[1])
    """
    assert run_python(code) == "0"


@linux
@pytest.mark.parametrize("shape", [(10, 10**7, 10**5), (2, 1, 10**13)])
def test_ctrl_c_ends_a_call_that_would_take_hours(shape):
    code = f"""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        try: bg.bregman_information(np.broadcast_to(np.float32(2), {shape}))
        except KeyboardInterrupt: print(bg.logsumexp([0, 0]).round(3))
    """
    assert run_python(code) == "0.693"


@linux
def test_running_out_of_memory_is_an_exception():
    code = """
        import resource
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
        for members in 10**5, 3 * 10**5, 10**6, 10**7, 10**9:
            try: bg.uncertainty(np.broadcast_to(np.float32(2), (members, 1, 20)))
            except MemoryError: print(members)
    """
    assert run_python(code).endswith(str(10**9))


@linux
def test_calls_leak_nothing():
    code = """
        import sys
        logits = np.arange(24.0).reshape(2, 3, 4)
        def resident_after(calls):
            for _ in range(calls):
                bg.uncertainty(logits)
                try: bg.entropy(logits, input="probs")
                except ValueError: pass
            return int(open("/proc/self/statm").read().split()[1]), sys.getrefcount(logits)
        before, after = resident_after(1000), resident_after(50_000)
        print(after[0] - before[0] < 64, after[1] == before[1])
    """
    assert run_python(code) == "True True"


@pytest.mark.parametrize("threads", [1, 2])
def test_the_callers_floating_point_mode_changes_no_bit(threads):
    torch = pytest.importorskip("torch")
    p, q = (np.tile(np.float32(row), (400_000, 1)) for row in ([0.5, 0.5], [1, 1e-40]))
    weights, scores = np.array([1, 1e-320]), np.float32([1e-40, 2e-40, 3e-40])

    def results():
        accumulator = bg.Accumulator()
        for member in (p, q):
            accumulator.add_member(member, input="probs")
        threshold = bg.Threshold.fit(scores, 0.5)
        return [
            bg.kl_divergence(p, q, input="probs"),
            bg.pool([p[:1], q[:1] * [1, 0]], "geometric", weights=weights, input="probs"),
            accumulator.bregman_information(),
            threshold.value,
            threshold.flag(scores),
            bg.metrics.auroc(scores[:2], scores[1:]),
            bg.metrics.aurc(scores, [0, 0, 1]),
            bg.metrics.retention(scores, scores, [1, 1, 0], 0.5),
        ]

    expected = results()
    np.testing.assert_allclose(expected[0], 45.3586, 2e-6)
    bg.set_threads(threads)
    try:
        if not torch.set_flush_denormal(True):
            pytest.skip("this CPU cannot flush subnormal numbers")
        found = results()
    finally:
        torch.set_flush_denormal(False)
        bg.set_threads(None)
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("shape", [(4000, 8, 500), (3, 8000, 700), (2, 1000, 4, 2000)])
def test_the_guard_copies_only_a_sample(shape):
    logits = np.random.default_rng(0).random(shape, np.float32)
    logits[:, -1, ..., -1] = -9  # which only the last run of the sample finds
    tracemalloc.start()
    bg.bregman_information(logits)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < logits.nbytes / 3
