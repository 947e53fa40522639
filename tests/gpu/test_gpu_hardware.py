"""What only a card can show: streams, DLPack, several devices and large arrays."""

import numpy as np
import pytest

import bregma as bg
from bregma._boundary.libraries import unwrap
from reference import ensemble

LOGITS = ensemble((4, 1000, 10))
DELAY = 200_000_000  # cycles, about a tenth of a second


def assert_close(got, logits=LOGITS):
    np.testing.assert_allclose(got, bg.bregman_information(logits.astype(np.float64)), 1e-4)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_tensors_come_and_go_without_a_copy(torch, dtype):
    tensor = torch.from_numpy(LOGITS).to("cuda", getattr(torch, dtype))[:, ::2]
    native = unwrap(tensor)
    assert native.data.data.ptr == tensor.data_ptr()
    assert native.wrap(native.data).data_ptr() == tensor.data_ptr()
    result = bg.bregman_information(tensor)
    assert result.device == tensor.device
    assert_close(result.cpu().numpy(), tensor.double().cpu().numpy())
    assert bg.bregman_information(tensor[:, 0], member_axis=0).shape == ()
    assert bg.bregman_information(tensor[:, :0]).shape == (0,)


@pytest.mark.parametrize("kind", [None, "logits"])
def test_a_tensor_still_being_written_on_another_stream(torch, kind):
    source = torch.from_numpy(LOGITS).cuda()
    tensor = torch.zeros_like(source)
    bg.bregman_information(source).clone()  # compiling or allocating would outlast the delay
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY)
        tensor.copy_(source)
        result = bg.bregman_information(tensor, input=kind).clone()
        tensor.zero_()
    torch.cuda.synchronize()
    assert_close(result.cpu().numpy())


@pytest.mark.parametrize("side_stream", [False, True])
def test_a_call_returns_before_its_input_is_written(torch, side_stream):
    source = torch.from_numpy(LOGITS).cuda()
    with torch.cuda.stream(torch.cuda.Stream() if side_stream else None):
        for delay in (0, 5 * DELAY):  # the first round compiles and allocates
            torch.cuda.synchronize()
            torch.cuda._sleep(delay)
            written = torch.cuda.current_stream().record_event()
            results = bg.uncertainty(source * 1, input="logits")
            comparison = bg.compare(source[0], source[1], input="logits")
        assert not written.query()
        assert_close(results.bregman_information.cpu().numpy())
        assert comparison.top1_agreement == bg.compare(LOGITS[0], LOGITS[1]).top1_agreement


def captured(torch, job):
    job()  # compiles
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = job()
    return graph, result


@pytest.mark.parametrize("shape", [(4, 1000, 10), (60, 5, 3000)])
def test_a_graph_gives_the_results_of_each_replay(torch, shape):
    tensor = torch.zeros(shape, device="cuda")
    graph, result = captured(torch, lambda: bg.bregman_information(tensor, input="logits"))
    for seed in range(3):
        logits = ensemble(shape, seed=seed)
        logits[1, seed, 0] = -np.inf  # for the retry
        tensor.copy_(torch.from_numpy(logits))
        graph.replay()
        assert_close(result.cpu().numpy(), logits)


def test_a_bad_row_in_a_graph_gives_nan(torch):
    probs, labels = torch.full((3, 2), 0.5, device="cuda"), torch.zeros(3, device="cuda").long()
    graph, losses = captured(torch, lambda: bg.cross_entropy(probs, labels, input="probs"))
    probs[0], labels[1] = 0.7, 2
    graph.replay()
    np.testing.assert_allclose(losses.cpu().numpy(), [np.nan, np.nan, np.log(2)], 1e-6)


@pytest.mark.parametrize(
    ("job", "cure"),
    [
        (bg.bregman_information, 'input="logits"'),
        (lambda z: bg.kl_divergence(z[0], LOGITS[1], input="logits"), "move all arguments"),
        (lambda z: bg.Threshold.fit(z, 0.9), "outside the graph"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused(torch, job, cure):
    tensor = torch.from_numpy(LOGITS).cuda()
    with pytest.raises(ValueError, match=cure):
        captured(torch, lambda: job(tensor))


def test_array_operations_are_ordered_with_the_callers_stream(cupy, torch):
    source = torch.arange(1000.0, device="cuda")
    threshold, scores = bg.Threshold.fit(source, 0.9), torch.zeros_like(source)
    expected = threshold.flag(source).cpu()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        torch.cuda._sleep(DELAY)
        scores.copy_(source)
        flags = threshold.flag(scores).clone()
        scores.zero_()
    torch.cuda.synchronize()
    assert torch.equal(flags.cpu(), expected)


def test_cupy_arrays_are_read_on_the_current_stream(cupy):
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin(long long cycles) {'
        "  for (const long long start = clock64(); clock64() - start < cycles;); }",
        "spin",
    )
    source, array = cupy.asarray(LOGITS), cupy.zeros(LOGITS.shape, np.float32)
    bg.bregman_information(source)
    with cupy.cuda.Stream(non_blocking=True):
        spin((1,), (1,), (np.int64(DELAY),))
        array[...] = source
        assert_close(bg.bregman_information(array, input="logits").get())


def test_a_tensor_on_a_second_card(torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    tensor = torch.from_numpy(LOGITS).to("cuda:1")
    result = bg.bregman_information(tensor)
    assert result.device == tensor.device
    assert torch.cuda.current_device() == 0
    assert_close(result.cpu().numpy())
    with pytest.raises(ValueError, match="on one GPU"):
        bg.kl_divergence(tensor[0], tensor[1].to("cuda:0"))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays(jax, dtype):
    array = jax.numpy.asarray(LOGITS, dtype) * 2  # which may still be running
    assert unwrap(array).data.data.ptr == array.unsafe_buffer_pointer()
    result = bg.uncertainty(array)
    assert result.prediction.devices() == array.devices()
    assert result.confidence.dtype == jax.dtypes.canonicalize_dtype(np.float64)
    assert_close(result.bregman_information, np.asarray(array))


def test_beyond_two_billion_elements(cupy):
    rows = cupy.zeros((32769, 65536), np.float16)
    rows[-1] = 1
    np.testing.assert_allclose(bg.logsumexp(rows)[-2:].get(), [11.090355, 12.090355], 2e-7)


@pytest.mark.parametrize("shape", [(64, 1 << 19, 2), (10, 1 << 16, 100), (4, 128, 128256)])
def test_a_full_card_needs_little_memory_and_repeats_its_bits(cupy, shape):
    logits = ensemble(shape)
    array, pool = cupy.asarray(logits), cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        first = bg.bregman_information(array).get()
    assert pool.total_bytes() < array.nbytes / 10
    assert_close(first, logits)
    for _ in range(5):
        np.testing.assert_array_equal(bg.bregman_information(array).get(), first)
