"""The backward kernels against mpmath."""

import ml_dtypes
import numpy as np
import pytest

import gradients
import reference
from gradients import FUNCTIONS
from reference import SEVERAL_BLOCKS, ensemble, mp

LONG = 1031  # both back ends start so long a row from what the forward pass saved
REGIMES = {
    "ordinary": {},
    "close": {"spread": 1e-3, "margin": 1},
    "closer than the rounding of a mean": {"spread": 1e-5, "offset": -100},
    "close but drifting": {"spread": 1e-4, "drift": 10},
    "confident": {"margin": 45},
    "confident and close": {"margin": 25, "spread": 1e-3},
    "far apart": {"spread": 40},
}
FLOATS = [np.float32, np.float64]
each_function = pytest.mark.parametrize("name", FUNCTIONS)


@pytest.fixture
def gradient(on_backend):
    def of(name, logits, labels=None, **options):
        return on_backend(gradients.of_kernels)(name, [logits], labels, **options)[0]

    return of


@pytest.fixture
def check(gradient):
    """Holds a gradient to mpmath's. Each class of the logits may be repeated so many times."""

    def check(name, logits, repeats=1, **options):
        logits, counts = logits[: FUNCTIONS[name]], np.broadcast_to(repeats, logits.shape[-1])
        labels = logits[0].argmax(-1)
        labels[:1] = 0
        expected = gradients.exact(name, logits, labels, repeats, **options)
        starts = np.cumsum(counts) - counts
        got = gradient(name, np.repeat(logits, counts, -1), starts[labels], **options)
        assert gradients.errors(got, expected).max() <= 1

    return check


def long_rows(dtype, length, **regime):
    """A few classes, with how often to repeat each. The first and the top ones stay single."""
    logits = ensemble((3, 3, 24), dtype, **regime)
    repeats = np.full(24, length // 20)
    repeats[[0, *logits[0].argmax(-1)]] = 1
    return logits, repeats


@each_function
def test_the_reference_is_the_derivative(name):
    logits, settings = ensemble((3, 1, 3), float)[: FUNCTIONS[name]], {"temperature": 0.7}
    if name in ("mutual_information", "bregman_information"):
        settings["weights"] = [1, 2, 4][: len(logits)]
    for at, expected in np.ndenumerate(gradients.exact(name, logits, **settings)[:, 0]):
        rows = [[mp.mpf(z) for z in row] for row in logits[:, 0]]
        before = getattr(reference.Instance(rows, **settings), name)()
        rows[at[0]][at[1]] += mp.mpf(10) ** -40
        after = getattr(reference.Instance(rows, **settings), name)()
        assert float((after - before) * 10**40) == pytest.approx(expected, rel=1e-12)


@each_function
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("regime", REGIMES)
def test_regimes(check, name, regime, dtype):
    check(name, ensemble((3, 9, 2), dtype, **REGIMES[regime]))
    check(name, ensemble((3, 2, 40), dtype, **REGIMES[regime]), temperature=0.7)
    check(name, *long_rows(dtype, 2 * LONG, **REGIMES[regime]))
    check(name, *long_rows(dtype, 2 * SEVERAL_BLOCKS, **REGIMES[regime]), temperature=1.3)


@each_function
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mask", ["-inf", "-1e9", "finfo.min"])
@pytest.mark.parametrize("members", [slice(None), slice(1), slice(1, 2)])
def test_masked_classes(check, name, members, mask, dtype):
    logits, repeats = long_rows(dtype, SEVERAL_BLOCKS, spread=0.01)
    hidden = (np.arange(24) > 10) & (repeats > 1)
    logits[members, :, hidden] = np.finfo(dtype).min if mask == "finfo.min" else dtype(mask)
    check(name, logits)
    check(name, logits, repeats)


@pytest.mark.parametrize("name", ["kl_divergence", "mutual_information"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_truncated_copy_and_a_confident_opponent(check, name, dtype):
    logits, repeats = long_rows(dtype, SEVERAL_BLOCKS, spread=0)
    logits[0, 0, 1::2] = -np.inf
    logits[0, 1, 0], logits[1, 1, logits[0, 1].argmax()] = 50, 60
    logits[0, 2, 1:12] -= 40
    logits[1, 2, 12:] -= 40
    repeats[[1, *logits[0].argmax(-1)]] = 1
    check(name, logits)
    check(name, logits, repeats)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("spread", [1e-3, 3])
@pytest.mark.parametrize("weights", [(1, 2, 5), (1e-9, 1, 1e-4)])
def test_weights(check, weights, spread, dtype):
    logits, repeats = long_rows(dtype, SEVERAL_BLOCKS, spread=spread)
    for name, some in [("bregman_information", weights), ("mutual_information", weights[:2])]:
        check(name, logits, weights=some)
        check(name, logits, repeats, weights=some)


@pytest.mark.parametrize("members", [12, 70])
def test_many_members(check, members):
    logits = ensemble((members, 1, 4), spread=0.1, margin=3)
    check("bregman_information", logits)
    check("bregman_information", logits, np.array([1, LONG, LONG, LONG]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_member_in_the_middle_of_the_others(check, dtype):
    middle, step = ensemble((2, 4, 3), dtype, margin=1)
    check(
        "bregman_information", np.stack([middle - step, middle + dtype(1e-4) * step, middle + step])
    )


@pytest.mark.parametrize("name", list(FUNCTIONS)[1:])
@pytest.mark.parametrize("dtype", FLOATS)
def test_binary(check, gradient, rng, name, dtype):
    logits = rng.normal(rng.normal(0, 9, (70, 1)), 0.01, (3, 70, 1)).astype(dtype)[
        : FUNCTIONS[name]
    ]
    labels = rng.integers(2, size=70)
    expected = gradients.exact(name, logits, labels, binary=True)
    assert gradients.errors(gradient(name, logits, labels, binary=True), expected).max() <= 1


@pytest.mark.parametrize("name", list(FUNCTIONS)[3:])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("classes", [5, SEVERAL_BLOCKS])
def test_identical_members_have_none(gradient, name, classes, dtype):
    logits = ensemble((3, 2, classes), dtype, spread=0)[: FUNCTIONS[name]]
    assert not gradient(name, logits).any()


@each_function
@pytest.mark.parametrize("classes", [3, LONG])
def test_rows_do_not_affect_one_another(gradient, rng, name, classes):
    logits = ensemble((3, 2 + 200 // classes, classes), drift=9)[: FUNCTIONS[name]]
    labels, upstream = logits[0].argmin(-1), 2.0 ** rng.integers(-3, 3, logits.shape[1])
    expected = gradient(name, logits, labels) * upstream[:, None]
    np.testing.assert_array_equal(
        gradient(name, np.asfortranarray(logits), labels, upstream=upstream), expected
    )
    mask = np.arange(len(labels)) % 3 != 1
    logits[:, ~mask], logits[-1, 0, 1], expected[:, ~mask], expected[:, 0] = (
        np.inf,
        np.nan,
        0,
        np.nan,
    )
    got = gradient(name, logits, np.where(mask, labels, -7), mask=mask, upstream=upstream)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("classes", [3, LONG])
def test_an_ignored_label_and_a_weightless_member_have_none(gradient, classes):
    logits = ensemble((3, 2, classes))
    logits[0, 1] = np.nan
    got = gradient("log_error", logits[:1], np.array([0, -100]), ignore_index=-100)
    assert got[0, 0].all()
    assert not got[0, 1].any()
    got = gradient("bregman_information", logits, weights=(0, 1, 3))
    np.testing.assert_array_equal(
        got[1:], gradient("bregman_information", logits[1:], weights=(1, 3))
    )
    assert not got[0].any()


@pytest.mark.parametrize("name", ["kl_divergence", "mutual_information", "bregman_information"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("classes", [7, LONG])
def test_each_argument_gets_its_own_type(on_backend, name, classes, dtype):
    p, q = ensemble((2, 1, 3, classes), dtype)
    of = on_backend(gradients.of_kernels)
    wide = of(name, [p.astype(np.float32), q.astype(np.float32)])
    for stacks, wanted in [([p, q], [0, 1]), ([p.astype(np.float32), q], [1]), ([p, q], [0])]:
        got = of(name, stacks, wanted=wanted)
        assert list(got) == wanted
        for i in wanted:
            assert got[i].tobytes() == wide[i].astype(dtype).tobytes()
