"""What only the GPU kernels have: tilings, routes into shared memory, retries and selection."""

import ml_dtypes
import numpy as np
import pytest
from devices import to_device

import bregma as bg
from bregma._backends import cuda
from bregma._backends.cuda import launcher
from bregma._backends.cuda.variants import Route
from bregma._backends.dispatch import reduce
from bregma._backends.outputs import COMPARISON, OUTPUTS
from bregma._boundary import ensemble as boundary
from bregma._boundary.labels import labelled
from reference import assert_promised, ensemble, exact, softmax

TOGETHER = [name for name in OUTPUTS if name not in (*COMPARISON, "normalisers", "gradient")]
SIGNED = ("arithmetic", "geometric", "spherical", "logsumexp")


@pytest.fixture
def tilings(cupy, monkeypatch):
    """The tiling of each call's first launch."""
    seen, plan = [], launcher.plan_launches

    def spy(*arguments):
        launches = plan(*arguments)
        seen.append(launches[0].tiling)
        return launches

    monkeypatch.setattr(launcher, "plan_launches", spy)
    return seen


def everything(logits, labels, **options):
    """Every output, by the back end that the logits call for."""
    members = labelled(boundary.ensemble(logits, **{"input": "logits", **options}), labels, -100)
    names = [name for name in TOGETHER if name != "jackknife" or members.weights is None]
    results = dict(zip(names, reduce(members, names), strict=True))
    members = boundary.ensemble(logits[:2], **{"input": "logits", **options, "weights": None})
    results |= zip(COMPARISON, reduce(labelled(members, labels, -100), COMPARISON), strict=True)
    return {name: getattr(value, "get", value.copy)() for name, value in results.items()}


def on_device(cupy, logits, **options):
    labels = np.arange(logits.shape[1]) % 2
    labels[1::3] = -100
    return everything(to_device(cupy, logits), labels, **options), labels


def check_against_the_cpu(cupy, logits, **options):
    """The CPU's float64 results are held to mpmath, and are as good as exact for float32."""
    got, labels = on_device(cupy, logits, **options)
    wide = logits.astype(np.float64)
    for name, expected in everything(wide, labels, **options).items():
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(got[name], expected)
        elif name in SIGNED:
            if name == "spherical":  # its lift, and so each probability, has an absolute error
                got[name], expected = np.exp(got[name]), np.exp(expected)
            ulps = 16 * np.finfo(got[name].dtype).eps
            # The geometric pool is good to a few ULP of its largest term, a logit.
            largest = np.abs(wide[wide > -1e8]).max() / 2 if name == "geometric" else 0
            np.testing.assert_allclose(
                got[name], expected, ulps, ulps * (1 + largest), err_msg=name
            )
        else:
            assert_promised(name, got[name], expected, logits.dtype != np.float64)


def assert_same(got, expected):
    for name, value in expected.items():
        np.testing.assert_array_equal(got[name], value, name)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("members", "classes"), [(3, 2), (2, 9), (5, 100), (2, 1100), (4, 4500), (7, 2500), (13, 4500)]
)
def test_every_output_agrees_with_the_cpu(cupy, members, classes, dtype):
    logits = ensemble((members, 3 + 70 // classes, classes), dtype, margin=3)
    logits[1, 0, 0] = -np.inf  # for the retry
    check_against_the_cpu(cupy, logits)
    if logits.itemsize > 2:
        check_against_the_cpu(cupy, softmax(logits), input="probs", weights=np.arange(members) + 1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_binary(cupy, rng, kind, dtype):
    values = rng.uniform(0.01, 0.99, (21, 40)).astype(dtype)
    check_against_the_cpu(cupy, values, binary=True, input=kind)
    check_against_the_cpu(cupy, values[:, 1::2], binary=True, input=kind)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("classes", [2, 5, 25])
def test_every_route_gives_the_same_bits(cupy, tilings, classes, dtype):
    logits = ensemble((3, 40, classes), dtype)
    padded = np.full((3, 40, 32), np.nan, dtype)
    padded[..., :classes] = logits
    results = []
    for view, route in [
        (logits, Route.PACKED),
        (padded[..., :classes], Route.ROWS),
        (np.asfortranarray(logits), Route.VALUES),
    ]:
        tilings.clear()
        results.append(on_device(cupy, view[:, :37])[0])
        assert tilings[0].route == route
        assert_same(results[-1], results[0])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int16])
def test_values_at_odd_addresses(cupy, dtype):
    logits = ensemble((3, 5, 7)).astype(dtype)
    odd = np.ndarray(logits.shape, dtype, bytearray(logits.nbytes + 1), 1)
    odd[...] = logits
    assert_same(on_device(cupy, odd)[0], on_device(cupy, logits)[0])


@pytest.mark.parametrize(("members", "classes"), [(200, 2), (70, 7), (70, 300), (600, 3)])
def test_more_members_than_shared_memory_holds(cupy, tilings, members, classes):
    logits = ensemble((members, 2 + 80 // classes**2, classes), margin=3)
    logits[:, 0, 1] = logits[-1, 1, 0] = -np.inf
    check_against_the_cpu(cupy, logits)
    assert tilings[0].window


@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_regimes_and_masks(cupy, seed):
    rng = np.random.default_rng(seed)
    members, classes = rng.choice([2, 3, 5, 12, 40]), int(np.exp(rng.uniform(0.7, 7.5)))
    regime = {"spread": [1e-3, 1, 30], "margin": [0, 8, 60], "drift": [0, 10], "offset": [0, -100]}
    regime = {name: rng.choice(values) for name, values in regime.items()}
    dtype = [np.float32, ml_dtypes.bfloat16][seed % 2]
    logits = ensemble((members, 2 + 90 // classes, classes), dtype, seed=seed, **regime)
    mask = rng.choice([-np.inf, -1e9, float(ml_dtypes.finfo(dtype).min)])
    start, stop = np.sort(rng.integers(classes, size=2))
    logits[:, ::3, start:stop] = mask
    logits[rng.integers(members), 1::3, start:stop] = mask
    check_against_the_cpu(cupy, logits)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("classes", [7, 1031])
def test_rows_may_start_anywhere(cupy, tilings, classes, dtype):
    logits = ensemble((3, 3, classes), dtype)
    expected, labels = on_device(cupy, logits)
    memory = cupy.asarray(np.zeros((3, logits[0].size + 8), dtype))
    for shift in range(1, 8, 2):
        members = [memory[i, (shift + i) % 8 :][: logits[0].size].reshape(3, -1) for i in range(3)]
        for member, values in zip(members, logits, strict=True):
            member[...] = cupy.asarray(values)
        assert_same(everything(members, labels), expected)
    assert Route.VALUES not in {tiling.route for tiling in tilings}


@pytest.mark.parametrize("shape", [(3, 7, 700), (3, 1000, 3), (12, 7, 700)])
def test_a_small_grid_changes_no_bit(cupy, monkeypatch, request, shape):
    logits = ensemble(shape)
    logits[1, ::2, 0] = -np.inf
    expected, _ = on_device(cupy, logits)
    for name, value in [("_SEGMENTS", 3), ("_BUSY_BLOCKS", 2), ("_SCRATCH_BYTES", 1)]:
        monkeypatch.setattr(launcher, name, value)
    launcher.plan_launches.cache_clear()
    request.addfinalizer(launcher.plan_launches.cache_clear)
    assert_same(on_device(cupy, logits)[0], expected)


def test_a_list_too_long_for_the_arguments(cupy):
    logits = ensemble((500, 3, 4))
    expected, labels = on_device(cupy, logits)
    assert_same(everything(list(cupy.asarray(logits)), labels), expected)


@pytest.mark.parametrize("order", ["ascending", "descending", "as drawn"])
@pytest.mark.parametrize("spread", [1e-3, 1])
def test_rows_of_many_ranges(cupy, order, spread):
    """Ascending logits move the pivot again and again, and any long range ends at last."""
    logits = ensemble((2, 1, 150_000), spread=spread, margin=5)
    if order != "as drawn":
        logits = logits[..., logits[0, 0].argsort()[:: 1 if order == "ascending" else -1]]
    check_against_the_cpu(cupy, np.ascontiguousarray(logits))


def test_a_giant_row_is_summed_in_double(api):
    row = np.full((1 << 20) + 1, -17.5, np.float32)
    row[0] = 0
    got = api.logsumexp(row)
    assert got.dtype == np.float32
    assert got == pytest.approx(np.log1p(2**20 * np.exp(-17.5)), rel=1e-7)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("spread", [1e-2, 1])
@pytest.mark.parametrize("shape", [(64, 64, 2), (10, 64, 10), (10, 8, 1000), (4, 4, 20011)])
def test_ordinary_logits_need_no_retry(api, monkeypatch, shape, spread, dtype):
    plan = launcher.plan_launches
    monkeypatch.setattr(launcher, "plan_launches", lambda *arguments: plan(*arguments)[:1])
    logits = ensemble(shape, dtype, spread=spread)
    if shape[-1] > 2:
        logits[..., 1], logits[..., -3:] = -np.inf, -1e9
    assert np.isfinite(api.bregman_information(logits)).all()
    assert np.isfinite(api.kl_divergence(*logits[:2])).all()


def test_subnormal_probabilities_are_not_zero(api):
    probs = np.array([[[0.5, 0.5, 1e-42]], [[1, 1e-44, 1e-40]], [[1e-39, 0.5, 0.5]]], np.float32)
    got = api.uncertainty(probs, input="probs")
    for name in ["bregman_information", "reverse_mutual_information"]:
        assert_promised(name, getattr(got, name), exact(name, probs, probs=True))


def test_offsets_past_32_bits(cupy, api):
    rows = ensemble((3, 8, 8), np.float16)
    memory = cupy.empty((1 << 31) + 80, np.float16)
    spaced = cupy.ndarray(rows.shape, rows.dtype, memory.data, ((1 << 31) + 16, 16, 2))
    spaced[...] = cupy.asarray(rows)
    for order in [(0, 1, 2), (1, 0, 2), (1, 2, 0)]:
        got = api.bregman_information(spaced.transpose(order))
        np.testing.assert_array_equal(got, api.bregman_information(rows.transpose(order)))


def test_host_and_device_arguments_mix(cupy, api):
    p, q = ensemble((2, 20, 6))
    got = bg.kl_divergence(p[0], cupy.asarray(q))
    np.testing.assert_array_equal(got.get(), api.kl_divergence(p[0], q))
    labels = q.argmax(-1)
    got = bg.cross_entropy(p, cupy.asarray(labels))
    np.testing.assert_array_equal(got, bg.cross_entropy(p, labels), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64])
def test_selection(cupy, rng, dtype):
    scores = rng.normal(0, 50, (30, 8)).astype(dtype)
    if dtype != np.int64:
        scores[::7, 2] = [np.nan, -np.inf, np.inf, -np.nan, 0]
    view = to_device(cupy, scores[:, ::2])
    ranks = [119, 0, 0, *range(1, 120, 2)]
    expected = np.sort(scores[:, ::2], axis=None)[ranks]
    np.testing.assert_array_equal(cuda.order_statistics(view, ranks), expected)
    assert cuda.count_nan(view) == np.isnan(scores).sum()


@pytest.mark.parametrize("side", ["left", "right"])
def test_sorted_search(cupy, side):
    values = np.array([-np.inf, -2, -1e-44, -0.0, 0, 1e-44, 2e-44, 1, 1, np.inf], np.float32)
    got = cuda.search_sorted(cupy.asarray(values), cupy.asarray(values), side)
    np.testing.assert_array_equal(got.get(), np.searchsorted(values, values, side))
