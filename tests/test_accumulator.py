import copy
import functools
import itertools
import pickle
import tracemalloc

import mpmath
import numpy as np
import pytest
from scipy import special

import bregma as bg
import reference
from bregma._measures.accumulator import batch, extended

INF = np.inf
DISAGREEMENTS = [
    "bregman_information",
    "mutual_information",
    "reverse_mutual_information",
    "pairwise_kl",
]


def filled(members, weights=None, *, hold=16, measures=None, **options):
    accumulator = bg.Accumulator(measures, hold=hold)
    for i, member in enumerate(members):
        accumulator.add_member(member, weight=1 if weights is None else weights[i], **options)
    return accumulator


@pytest.fixture(params=[1, 2, 16], ids="hold={}".format)
def accumulate(request):
    """The few members of a test are merged one by one, in batches, or not at all."""
    return functools.partial(filled, hold=request.param)


def exact(members, weights=None, input="logits", binary=False):
    """The textbook formula at 100 digits, for (members, instances, classes)."""
    shares = [mpmath.mpf(float(w)) for w in (np.ones(len(members)) if weights is None else weights)]

    def mean(values):
        return mpmath.fdot(shares, values) / mpmath.fsum(shares)

    def lse(row):
        return mpmath.log(mpmath.fsum(map(mpmath.exp, row)))

    def information(rows):
        rows = [[mpmath.mpf(float(value)) for value in np.atleast_1d(row)] for row in rows]
        if binary:
            rows = [[1 - value if input == "probs" else 0, value] for [value] in rows]
        if input == "probs":
            rows = [list(map(mpmath.log, row)) for row in rows]
        return mean(map(lse, rows)) - lse(map(mean, zip(*rows, strict=True)))

    with mpmath.workdps(100):
        return np.array([float(information(rows)) for rows in np.swapaxes(members, 0, 1)])


def assert_accurate(accumulator, members, **options):
    result = accumulator.bregman_information()
    single = members.dtype.itemsize <= 4
    assert result.dtype == (np.float32 if single else np.float64)
    np.testing.assert_allclose(result, exact(members, **options), 1e-4 if single else 1e-10, 1e-30)


def assert_every_measure(accumulator, members):
    found, single = accumulator.uncertainty().to_dict(), members.dtype.itemsize <= 4
    pool = reference.exact("arithmetic", members)
    np.testing.assert_array_equal(found.pop("prediction"), pool.argmax(-1))
    for name, values in found.items():
        reference.assert_promised(name, values, reference.exact(name, members), single)


def regimes(spreads, members=7):
    """One instance for each spread, margin, offset and drift."""
    rng, instances = np.random.default_rng(0), []
    for spread, margin, (offset, drift) in itertools.product(
        spreads, (0, 15, 50), ((0, 0), (-100, 0), (0, 10))
    ):
        centre = 2 * rng.standard_normal(4) + [0, margin, 0, 0] + offset
        levels = drift * rng.standard_normal((members, 1))
        instances.append(centre + spread * rng.standard_normal((members, 4)) + levels)
    return np.stack(instances, 1)


@pytest.mark.parametrize("weights", [None, [1e-9, 3, 0.1, 7, 2, 1e6, 1]], ids=["equal", "weighted"])
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("input", ["logits", "probs"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_accuracy_one_at_a_time_and_merged(accumulate, dtype, input, binary, weights):
    members = regimes([1e-13, 1e-11, 1e-9, 1e-7, 1e-4, 1e-2, 1, 10])
    if input == "probs":
        members = special.softmax(members, -1)
    members = (members[..., 0] if binary else members).astype(dtype)
    options = {"input": input, "binary": binary}
    assert_accurate(accumulate(members, weights, **options), members, weights=weights, **options)
    left, right = (
        accumulate(members[part], weights and weights[part], **options)
        for part in (slice(3), slice(3, None))
    )
    assert_accurate(left.merge(right), members, weights=weights, **options)
    assert (left.members, right.members) == (7, 4)


@pytest.mark.parametrize(("dtype", "spread"), [(np.float32, 1e-4), (np.float64, 1e-9)])
def test_thousands_of_members_keep_their_digits_in_constant_memory(accumulate, dtype, spread):
    noise = np.random.default_rng(1).standard_normal((2000, 1, 3))
    members = ([-100, -90, -103] + spread * noise).astype(dtype)
    accumulator = accumulate(members)
    assert_accurate(accumulator, members)
    assert len(pickle.dumps(accumulator)) <= len(pickle.dumps(accumulate(members[:2]))) + 8


@pytest.mark.parametrize("input", ["logits", "probs"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_identical_members_give_exactly_zero(accumulate, dtype, input):
    member = np.random.default_rng(2).dirichlet(np.ones(5), 200).astype(dtype)
    if input == "logits":
        member[::3, 2], member[1] = -INF, member[1] - np.finfo(dtype).max / 2
    accumulator = accumulate([member] * 7, input=input)
    for _ in range(2):
        for name, values in accumulator.uncertainty(DISAGREEMENTS).to_dict().items():
            assert not values.any(), name
        accumulator.merge(accumulate([member] * 3, [1, 0.3, 7], input=input))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_masks_in_every_order(accumulate, dtype):
    lowest = np.finfo(dtype).min
    instances = [
        [[0, 0, -INF], [0, 2, -INF], [1, 0, -INF]],
        [[0, -0.5, -25], [0, -0.5001, -INF], [0, -0.5, -26]],
        [[0, 1, -1e9], [0, 1.001, -1e9], [0, 1, -30]],
        [[0, 1, lowest], [0, 2, lowest], [0, 1, lowest]],
        [[0, 1, lowest], [0, 2, 3], [0, 1, 1]],
        [[0, -30, -INF], [0, -190, -INF], [0, -100, -INF]],
        [[0, -INF, -INF], [-INF, 0, -INF], [1, 2, 3]],
        [[0, 0, -INF], [-INF, 0, 0], [0, -INF, 0]],
    ]
    for order in itertools.permutations(range(3)):
        members = np.array(instances, dtype).swapaxes(0, 1)[list(order)]
        assert_accurate(accumulate(members), members)
    probs = np.array([[[0.5, 0.5, 0]], [[0.25, 0.25, 0.5]], [[0.125, 0.875, 0]]], dtype)
    assert_accurate(accumulate(probs, input="probs"), probs, input="probs")
    certain = np.array([[1, 0, 1], [1, 0.5, 0], [1, 0.25, 0.5]], dtype)
    options = {"input": "probs", "binary": True}
    assert_accurate(accumulate(certain, **options), certain, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_of_finite_masks_is_uniform(accumulate, dtype):
    level = np.array([[[0, 0.001]], [[0, 0]], [[0, 0.002]]], dtype)
    members = level.copy()
    members[1] = np.finfo(dtype).min
    assert_accurate(accumulate(members), level)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("row", [[np.nan, 0], [INF, 0], [-INF, -INF]])
@pytest.mark.parametrize("turn", range(4))
def test_a_bad_row_gives_nan_and_touches_no_other(accumulate, dtype, row, turn):
    members = np.random.default_rng(3).standard_normal((4, 3, 2)).astype(dtype)
    members[:2, 0] = [[0, -INF], [-INF, 0]]
    expected = accumulate(members).bregman_information()
    members[turn, :2], expected[:2] = row, np.nan
    np.testing.assert_array_equal(accumulate(members).bregman_information(), expected)


@pytest.mark.parametrize("shape", [(3,), (0, 3), (30_000, 3), (2, 3, 9000, 4), (3, 70_000)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_any_shape_agrees_with_the_whole_ensemble(accumulate, shape, dtype):
    members = (3 * np.random.default_rng(4).standard_normal((3, *shape))).astype(dtype)
    accumulator = accumulate([np.moveaxis(m, -1, 0) for m in members], axis=0, input="logits")
    expected = bg.bregman_information(list(members), input="logits")
    rtol = 1e-4 if dtype is np.float32 else 1e-10
    np.testing.assert_allclose(
        accumulator.bregman_information(), expected, rtol, 1e-30, strict=True
    )


def test_an_instance_has_the_same_bits_in_any_batch(accumulate):
    members = np.random.default_rng(5).standard_normal((3, 40_000, 3))
    members[1, 7, 0] = -INF
    whole = accumulate(members).bregman_information()
    np.testing.assert_array_equal(whole[9:12], accumulate(members[:, 9:12]).bregman_information())


def test_buffers_and_results_are_the_callers_own():
    members = regimes([1])
    accumulator, buffer = bg.Accumulator(), np.empty_like(members[0])
    for member in members:
        buffer[:] = member
        accumulator.add_member(buffer)
        np.testing.assert_array_equal(buffer, member)
    accumulator.bregman_information()[:] = 0
    bg.Accumulator().merge(accumulator).add_member(members[0])
    assert_accurate(accumulator.merge(bg.Accumulator()), members)
    assert_accurate(accumulator.merge(accumulator), members)


def test_a_pickled_accumulator_carries_on_in_a_wider_type(accumulate):
    members = regimes([1e-4]).astype(np.float32)
    accumulator = pickle.loads(pickle.dumps(accumulate(members[:1])))
    for member in members[1:]:
        accumulator.add_member(member.astype(np.float64))
    assert_accurate(accumulator, members.astype(np.float64))


@pytest.mark.parametrize(
    ("member", "options", "message"),
    [
        (np.zeros((3, 2)), {}, r"\(2, 2\), got \(3, 2\)"),
        ([[0.5, 0.5], [0.1, 0.9]], {}, "look like probabilities"),
        ([[0.5, 0.5], [0.1, 0.3]], {"input": "probs"}, "instance 1"),
        (np.zeros((2, 2)), {"weight": -1}, "weight"),
        (np.zeros((2, 2)), {"weight": np.nan}, "weight"),
    ],
)
def test_a_failed_add_changes_nothing(accumulate, member, options, message):
    accumulator = accumulate([[[0, 2], [3, 0]], [[2, 0], [4, 0]]])
    before = pickle.dumps(accumulator)
    with pytest.raises(ValueError, match=message):
        accumulator.add_member(member, **options)
    assert pickle.dumps(accumulator) == before
    accumulator.add_member([[-INF, 900], [np.nan, 0]], weight=0)
    expected = pickle.loads(before).bregman_information()
    np.testing.assert_allclose(accumulator.bregman_information(), expected, rtol=1e-12)


def test_too_few_members_and_bad_merges(accumulate):
    one = accumulate([[[0, 2]]])
    with pytest.raises(ValueError, match="at least 2 members, got 1"):
        one.bregman_information()
    with pytest.raises(ValueError, match="each batch"):
        one.merge(accumulate([[[0, 2, 3]]]))
    with pytest.raises(TypeError, match="add_member"):
        one.merge([[0, 2]])
    with pytest.raises(ValueError, match="finite sum"):
        accumulate([[[0, 2]], [[2, 0]]], [1e308, 1e308])


def test_an_add_needs_no_more_than_the_new_state():
    members = np.random.default_rng(6).standard_normal((2, 4000, 1000), np.float32)
    accumulator = bg.Accumulator("bregman_information")
    accumulator.add_member(members[0])
    tracemalloc.start()
    accumulator.add_member(members[1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * members[1].nbytes


def test_the_extended_logarithm_holds_its_bound():
    rng = np.random.default_rng(7)
    values = np.concatenate([rng.random(500), 10 ** rng.uniform(-320, 0, 200), [1, 0.5, 1.001]])
    with mpmath.workdps(50):
        for value, high, low in zip(values, *extended.log(values, 0), strict=True):
            assert abs(mpmath.log(value) - high - low) < 3e-21


@pytest.mark.parametrize("weights", [None, [1e-9, 3, 0.1, 7, 2, 1e6, 1]], ids=["equal", "weighted"])
@pytest.mark.parametrize("input", ["logits", "probs"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_measure_keeps_the_promise(accumulate, dtype, input, weights):
    members = regimes([1e-9, 1e-5, 1e-2, 1, 10])
    members = (special.softmax(members, -1) if input == "probs" else members).astype(dtype)
    left, right = (
        accumulate(members[part], weights and weights[part], input=input)
        for part in (slice(3), slice(3, None))
    )
    found = left.merge(right).uncertainty().to_dict()
    expected = bg.uncertainty(members, weights=weights, input=input).to_dict()
    assert found.keys() == expected.keys()
    tolerances = (1e-4, 1e-9) if dtype is np.float32 else (1e-10, 1e-20)
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], *tolerances, err_msg=name, strict=True)


def test_only_the_measures_named_are_kept(accumulate):
    members, entropy = regimes([1]), bg.Accumulator("expected_entropy")
    for member in members:
        entropy.add_member(member)
    assert list(entropy.uncertainty().to_dict()) == ["expected_entropy"]
    assert len(pickle.dumps(entropy)) < len(pickle.dumps(accumulate(members))) / 2
    with pytest.raises(ValueError, match="when you make the Accumulator"):
        entropy.bregman_information()
    with pytest.raises(ValueError, match="same measures"):
        entropy.merge(bg.Accumulator())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_measure_with_masks_in_some_batches(accumulate, dtype):
    members = reference.ensemble((19, 6, 5), dtype, spread=0.01, margin=3)
    members[:, 0, 1], members[:, 1, 1] = -INF, np.finfo(dtype).min
    members[17, 2, 1], members[3, 3, 1], members[:16, 4, 1] = -INF, -1e9, -INF
    members[5, 5], members[6, 5] = 2.0**100, -(2.0**100)
    assert_every_measure(accumulate(members), members)


@pytest.mark.parametrize("step", [1e-3, 4e-3, 2e-2])
def test_pools_keep_more_digits_than_float32(step):
    """Each batch is one model, and repeated values make a pool's roundings add up."""
    members = np.zeros((32, 3, 60), np.float32)
    members[..., ::2] = [[0.1], [0.7], [1.3]]
    members[16:, :, ::2] += step
    assert_every_measure(filled(members, input="logits"), members[::16])


def test_a_prediction_tells_apart_what_float32_cannot(accumulate):
    members = np.float32([[[1, 0]], [[0, 1]]] * 9 + [[[0, 1e-9]]])
    assert accumulate(members, input="logits").uncertainty("prediction").prediction == 1


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", ">f8", "i2", "bfloat16"])
@pytest.mark.parametrize("classes", [2, 7, 16, 4099])
def test_every_type_is_averaged_to_the_end_of_a_row(dtype, classes):
    members = np.random.default_rng(8).integers(-9, 9, (5, 2, classes)).astype(np.float32)
    if dtype == "bfloat16":
        torch = pytest.importorskip("torch")
        given = torch.from_numpy(members).bfloat16()
    else:
        given = members.astype(dtype)
    found = np.asarray(filled(given, hold=3, input="logits").bregman_information())
    wide = members.astype(float)
    expected = special.logsumexp(wide, -1).mean(0) - special.logsumexp(wide.mean(0), -1)
    np.testing.assert_allclose(found, expected, 1e-4 if found.dtype == np.float32 else 1e-10)


def test_members_may_differ_in_encoding(accumulate):
    members = reference.ensemble((7, 4, 2), np.float64, margin=1)
    accumulator = accumulate(members[:3])
    for member in members[3:5]:
        accumulator.add_member(reference.softmax(member), input="probs")
    for member in members[5:]:
        accumulator.add_member(member[:, 1] - member[:, 0], binary=True, input="logits")
    assert_every_measure(accumulator, members)


@pytest.mark.parametrize(("narrow", "dtype"), [(3, np.float64), (4, np.float32)])
def test_results_are_float32_once_a_batch_was_computed_in_it(narrow, dtype):
    members = reference.ensemble((8, 4, 3))
    given = [*members[:narrow], *members[narrow:].astype(float)]
    assert_accurate(filled(given, hold=3), members.astype(dtype))


def test_neither_threads_nor_room_nor_questions_change_a_bit(monkeypatch):
    members = reference.ensemble((7, 700, 400))
    expected = filled(members, hold=5).uncertainty().to_dict()
    monkeypatch.setattr(batch, "_ROOM", 2 * members[0].nbytes)
    bg.set_threads(1)
    try:
        accumulator = bg.Accumulator(hold=5)
        for member in members:
            accumulator.add_member(np.asfortranarray(member))
            accumulator.uncertainty("entropy")
            copy.copy(accumulator).add_member(members[0])
        np.testing.assert_equal(accumulator.uncertainty().to_dict(), expected)
    finally:
        bg.set_threads(None)


@pytest.mark.parametrize("hold", [1, 16])
def test_memory_is_the_members_held_and_two_states(hold):
    member = reference.ensemble((1, 4000, 1000))[0]
    tracemalloc.start()
    filled([member] * (3 * hold + 1), hold=hold, measures="bregman_information")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (hold + 2 * 2 + 1) * member.nbytes


def test_large_members_are_held_in_smaller_batches(monkeypatch):
    member = reference.ensemble((1, 4000, 1000))[0]
    monkeypatch.setattr("bregma._measures.accumulator.accumulator._HELD_BYTES", 2 * member.nbytes)
    tracemalloc.start()
    filled([member] * 17, hold=None, measures="bregman_information")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (2 + 2 * 2 + 1) * member.nbytes


def test_at_least_one_member_is_held():
    with pytest.raises(ValueError, match="hold=0"):
        bg.Accumulator(hold=0)


@pytest.mark.parametrize("temperature", [1e-3, 0.7, 30])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_temperature_keeps_the_promise(accumulate, dtype, temperature):
    members = (temperature * regimes([1e-9, 1e-4, 1], members=5)[:, ::2]).astype(dtype)
    members[:, 0, 3] = -INF
    options = {"input": "logits", "temperature": temperature}
    found = accumulate(members[:2], **options).merge(accumulate(members[2:], **options))
    expected = bg.uncertainty(members, **options).to_dict()
    tolerances = (1e-4, 1e-9) if dtype is np.float32 else (1e-10, 1e-20)
    for name, values in found.uncertainty().to_dict().items():
        np.testing.assert_allclose(values, expected[name], *tolerances, err_msg=name)
    assert found.uncertainty().temperature == temperature


@pytest.mark.parametrize("counts", [[[1, 0, 1], [0, 0, 1]], [[0] * 3] * 2, [[1] * 3] * 2])
@pytest.mark.parametrize("order", "CF")
def test_masked_instances_may_hold_anything(accumulate, counts, order):
    probs = special.softmax(reference.ensemble((5, 2, 3, 4), np.float64), -1)
    mask, weights = np.array(counts, bool), [1, 0, 2, 2, 5]
    members = [np.array(np.where(mask[..., None], each, -9), order=order) for each in probs]
    accumulator = accumulate(members[:3], weights[:3], mask=counts, input="probs")
    copy.copy(accumulator).merge(accumulator)
    accumulator.merge(accumulate(members[3:], weights[3:], mask=mask, input="probs"))
    found = pickle.loads(pickle.dumps(accumulator)).uncertainty()
    pool = np.average(probs, 0, weights)
    entropy = np.where(mask, special.entr(pool).sum(-1), np.nan)
    np.testing.assert_allclose(found.entropy, entropy)
    np.testing.assert_array_equal(found.prediction, np.where(mask, pool.argmax(-1), -1))
    np.testing.assert_array_equal(found.mask, mask, strict=True)
    whole = bg.uncertainty(probs, weights=weights, input="probs")
    assert (found.members, found.classes, found.weights) == (4, 4, whole.weights)


def test_members_agree_on_their_mask_and_temperature(accumulate):
    member, mask = [[0, 2], [3, 0]], np.array([True, False])
    accumulator = accumulate([member] * 2, [3, 3], mask=mask)
    mask[1] = True
    for options in ({}, {"mask": mask}, {"mask": [1, 0], "temperature": 2}):
        with pytest.raises(ValueError, match="pass the same"):
            accumulator.add_member(member, **options)
        with pytest.raises(ValueError, match="pass the same"):
            accumulator.merge(accumulate([member], **options))
    assert (accumulator.uncertainty().members, accumulator.uncertainty().weights) == (2, None)
