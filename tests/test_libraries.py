"""Every function gives NumPy's bits through every array library, in the caller's library."""

import pickle
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special

import bregma as bg

RNG = np.random.default_rng(0)
# Multiples of 1/8 below 8 are exact in every type, bfloat16 included.
LOGITS = RNG.integers(-60, 60, (4, 23, 5)) / 8
LOGITS[1, 3, 2] = -np.inf
PROBS = RNG.multinomial(59, [0.2] * 5, (4, 23)) / 64 + 1 / 64
LABELS = np.array([-100, *RNG.integers(5, size=22)])
SCORES = RNG.permutation(120)[:46].reshape(2, 23) / 8
THRESHOLD = bg.Threshold(7.3)


def accumulated(members):
    accumulator = bg.Accumulator()
    for member in members:
        accumulator.add_member(member)
    return pickle.loads(pickle.dumps(accumulator)).bregman_information()


def summary(comparison):
    return [comparison.mean_kl, comparison.top1_agreement, comparison.candidate_perplexity]


# Each takes a function that moves an array into the library under test.
ARRAY_CALLS = {
    "bregman_information": lambda to: bg.bregman_information(to(LOGITS)),
    "member list": lambda to: bg.bregman_information([to(member) for member in LOGITS]),
    "instances first": lambda to: bg.bregman_information(to(LOGITS.swapaxes(0, 1)), member_axis=1),
    "classes first": lambda to: bg.bregman_information(to(LOGITS.T), member_axis=2, class_axis=0),
    "one instance": lambda to: bg.bregman_information(to(LOGITS[:, 0]), member_axis=0),
    "binary": lambda to: bg.bregman_information(to(LOGITS[..., 0].T), member_axis=1, binary=True),
    "probs": lambda to: bg.bregman_information(to(PROBS), input="probs"),
    "weights": lambda to: bg.bregman_information(to(LOGITS), weights=to(np.array([1.0, 0, 2, 4]))),
    "jackknife": lambda to: bg.bregman_information(to(LOGITS), estimator="jackknife"),
    "uncertainty": lambda to: tuple(bg.uncertainty(to(LOGITS)).to_dict().values()),
    "pool": lambda to: (bg.pool(to(LOGITS)), bg.pool([to(z) for z in LOGITS], "geometric")),
    "logsumexp": lambda to: (bg.logsumexp(to(LOGITS)), bg.logsumexp(to(LOGITS[0]), axis=0)),
    "entropy": lambda to: (bg.entropy(to(LOGITS[1])), bg.entropy(to(SCORES[0]), binary=True)),
    "confidence": lambda to: bg.confidence(to(LOGITS[1])),
    "cross_entropy": lambda to: bg.cross_entropy(to(LOGITS[0]), to(LABELS)),
    "kl_divergence": lambda to: bg.kl_divergence(to(LOGITS[0]), to(LOGITS[1])),
    "broadcast": lambda to: bg.kl_divergence(to(LOGITS[0]), to(LOGITS[1, 0])),
    "js_divergence": lambda to: bg.js_divergence(to(LOGITS), to(LOGITS[1])),
    "compare": lambda to: bg.compare(to(LOGITS[0]), to(LOGITS[2]), to(LABELS)).kl,
    "bregman_divergence": lambda to: bg.bregman_divergence(to(PROBS[0]), to(PROBS[1]), "burg"),
    "generator": lambda to: bg.bregman_information(to(PROBS), generator="squared"),
    "total_information": lambda to: bg.total_information(to(LOGITS.reshape(2, 2, 23, 5))).between,
    "decompose": lambda to: bg.decompose(to(LOGITS), to(LABELS)).bias,
    "confidence_region": lambda to: bg.confidence_region(to(LOGITS), estimator="plugin").radius,
    "Accumulator": lambda to: accumulated(map(to, LOGITS)),
    "flag": lambda to: THRESHOLD.flag(to(SCORES)),
    "classify": lambda to: THRESHOLD.classify(to(SCORES[0]), to(LABELS)),
    "risk_coverage": lambda to: bg.metrics.risk_coverage(*map(to, SCORES)),
}
NUMBER_CALLS = {
    "quantile": lambda to: bg.quantile(to(SCORES), [0, 0.3, 1]),
    "fit": lambda to: bg.Threshold.fit(to(SCORES[0]), 0.7).value,
    "compare": lambda to: summary(bg.compare(to(LOGITS[0]), to(LOGITS[2]), to(LABELS))),
    "ensemble_curve": lambda to: bg.ensemble_curve(to(LOGITS), to(LABELS)).variance,
    "auroc": lambda to: bg.metrics.auroc(*map(to, SCORES)),
    "average_precision": lambda to: bg.metrics.average_precision(*map(to, SCORES)),
    "fpr_at_tpr": lambda to: bg.metrics.fpr_at_tpr(*map(to, SCORES), 0.5),
    "aurc": lambda to: bg.metrics.aurc(*map(to, SCORES)),
    "augrc": lambda to: bg.metrics.augrc(*map(to, SCORES)),
    "retention": lambda to: bg.metrics.retention(*map(to, SCORES[[0, 1, 0]]), [0.5, 0.9]),
}


class Library(NamedTuple):
    convert: Callable
    result_type: type | tuple = (np.ndarray, np.generic)
    narrows: bool = False


def arrow_column(values):
    pa = pytest.importorskip("pyarrow")
    column = pa.array(values.ravel())
    for length in values.shape[:0:-1]:
        column = pa.FixedSizeListArray.from_arrays(column, length)
    return column


def library_named(name, bfloat16):
    def stored(values):
        wanted = bfloat16 and values.dtype.kind == "f"
        return values.astype(pytest.importorskip("ml_dtypes").bfloat16) if wanted else values

    match name.split():
        case ["torch"]:
            torch = pytest.importorskip("torch")
            dtypes = {np.dtype("f4"): torch.bfloat16} if bfloat16 else {}
            return Library(lambda a: torch.from_numpy(a).to(dtypes.get(a.dtype)), torch.Tensor)
        case ["jax", mode]:
            jax = pytest.importorskip("jax")
            return Library(lambda a: jax.numpy.asarray(stored(a)), jax.Array, mode == "x32")
        case ["dask", chunks]:
            da = pytest.importorskip("dask.array")
            return Library(lambda a: da.from_array(stored(a), int(chunks)), da.Array)
        case ["arrow"]:
            return Library(arrow_column)
        case ["arrow", "chunks"]:
            pa = pytest.importorskip("pyarrow")
            return Library(lambda a: pa.chunked_array(map(arrow_column, np.array_split(a, 3))))
        case ["polars"]:
            pl = pytest.importorskip("polars")
            return Library(lambda a: pl.concat(map(pl.Series, np.array_split(a, 2)), rechunk=False))
        case ["pandas"]:
            pd = pytest.importorskip("pandas")
            return Library(lambda a: pd.DataFrame(a) if a.ndim == 2 else pd.Series(a.tolist()))
        case ["lists"]:
            return Library(np.ndarray.tolist)
        case ["masked"]:
            return Library(lambda a: np.ma.masked_array(a, False))
    return Library(stored)


CASES = [
    *(("torch", dtype) for dtype in ("float64", "float32", "float16", "bfloat16")),
    *(("jax x32", dtype) for dtype in ("float32", "float16", "bfloat16")),
    *(("jax x64", dtype) for dtype in ("float64", "bfloat16")),
    ("dask -1", "float64"),
    ("dask 3", "float32"),
    ("dask 7", "bfloat16"),
    ("arrow", "float32"),
    *(("arrow chunks", dtype) for dtype in ("float64", "float32", "float16")),
    ("polars", "float32"),
    ("pandas", "float64"),
    ("lists", "float64"),
    ("masked", "float32"),
    ("numpy", "bfloat16"),
]


@pytest.fixture(params=CASES, ids=" ".join)
def case(request, monkeypatch):
    """The library, a function that moves arrays into it, and one to NumPy in the same type."""
    name, dtype = request.param
    library = library_named(name, dtype == "bfloat16")

    def typed(values):
        return (
            values.astype(dtype.replace("bfloat16", "f4")) if values.dtype.kind == "f" else values
        )

    twin = library_named("numpy", dtype == "bfloat16")
    arguments = library, lambda a: library.convert(typed(a)), lambda a: twin.convert(typed(a))
    if name in ("arrow chunks", "polars"):
        monkeypatch.setattr("bregma._boundary.columns._PIECE_BYTES", 64)  # or chunks are joined
    if name.startswith("jax"):
        with pytest.importorskip("jax").enable_x64(name == "jax x64"):
            yield arguments
    else:
        yield arguments


@pytest.mark.parametrize("call", ARRAY_CALLS.values(), ids=ARRAY_CALLS)
def test_arrays_come_back_in_the_callers_library(case, call):
    library, *converters = case
    results, expectations = (r if isinstance(r, tuple) else (r,) for r in map(call, converters))
    for result, expected in zip(results, expectations, strict=True):
        assert isinstance(result, library.result_type)
        if library.narrows and expected.dtype.itemsize == 8:
            expected = expected.astype(f"{expected.dtype.kind}4")
        np.testing.assert_array_equal(np.asarray(result), expected, strict=True)


@pytest.mark.parametrize("call", NUMBER_CALLS.values(), ids=NUMBER_CALLS)
def test_summaries_are_the_same_numbers(case, call):
    _, to_library, to_numpy = case
    np.testing.assert_array_equal(call(to_library), call(to_numpy), strict=True)


@pytest.mark.parametrize("call", [*ARRAY_CALLS.values(), *NUMBER_CALLS.values()])
def test_hidden_values_of_masked_arrays_are_never_read(call):
    with pytest.raises(ValueError, match="masked array"):
        call(lambda a: np.ma.masked_array(a, np.arange(a.size).reshape(a.shape) == 1))


def test_tensors_that_record_gradients_are_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match="detach"):
        bg.Accumulator().add_member(torch.zeros(3, 2, requires_grad=True))


def test_libraries_mix():
    torch, da = pytest.importorskip("torch"), pytest.importorskip("dask.array")
    expected = bg.bregman_information(LOGITS)
    members = [LOGITS[0], torch.from_numpy(LOGITS[1]), arrow_column(LOGITS[2]), LOGITS[3].tolist()]
    assert torch.equal(bg.bregman_information(members), torch.from_numpy(expected))
    members[1] = da.from_array(LOGITS[1], 4)
    np.testing.assert_array_equal(bg.bregman_information(members).compute(), expected)


def test_a_list_of_tensors_is_read_as_each_tensor_would_be():
    torch = pytest.importorskip("torch")
    rows = torch.from_numpy(LOGITS[0]).bfloat16()
    assert bg.entropy(list(rows)).equal(bg.entropy(rows))
    assert bg.entropy([list(rows)] * 2)[1].equal(bg.entropy(rows))
    assert bg.quantile(list(rows[:, 0]), 0.5) == np.median(LOGITS[0, :, 0])
    with pytest.raises(ValueError, match="detach"):
        bg.confidence([torch.ones(3, requires_grad=True)])
    with pytest.raises(ValueError, match="equal length"):
        bg.entropy([rows[0], rows[1, :2]])


def test_what_is_no_array_is_named():
    with pytest.raises(TypeError, match="got a generator"):
        bg.bregman_information(member for member in LOGITS)


@pytest.mark.parametrize("axis", [None, (), (1,), (0, -1), (2, 0, 1)])
def test_logsumexp_takes_the_axes_that_scipy_does(axis):
    np.testing.assert_allclose(bg.logsumexp(LOGITS, axis), special.logsumexp(LOGITS, axis))
    assert bg.logsumexp(3, None) == 3


@pytest.mark.parametrize(("name", "bfloat16"), [("torch", True), ("dask 3", False)])
def test_binary_outcomes_may_be_floats_of_any_library(name, bfloat16):
    to, z, y = library_named(name, bfloat16).convert, LOGITS[..., 0], LABELS % 2
    found = bg.decompose(z, to(y.astype("f4")), binary=True).bias
    np.testing.assert_array_equal(found, bg.decompose(z, y, binary=True).bias)
    with pytest.raises(TypeError, match=r"integer labels, got 0\.5"):
        np.asarray(bg.decompose(z, to((y / 2).astype("f4")), binary=True).bias)


def test_a_region_of_tensors_can_be_pickled():
    members = pytest.importorskip("torch").from_numpy(LOGITS[:, 4:])
    region = bg.confidence_region(members, estimator="plugin")
    assert pickle.loads(pickle.dumps(region)).bounds()[0].equal(region.bounds()[0])
