"""Values that are no logits are refused, each cure works, and odd logits pass."""

import numpy as np
import pytest
from scipy import special

import bregma as bg

ROUNDED = [[[0.901, 0.066, 0.034]], [[0.034, 0.066, 0.901]]]
LOGITS = 2 * np.random.default_rng(0).standard_normal((4, 60, 7))
PROBS = special.softmax(LOGITS, -1)


def accumulated(members, **options):
    accumulator = bg.Accumulator()
    for member in members:
        accumulator.add_member(member, **options)
    return accumulator.bregman_information()


def lazily(members, **options):
    da = pytest.importorskip("dask.array")
    return bg.bregman_information(da.from_array(members, 9), **options).compute()


def from_a_file(members, **options):
    np.save("members.npy", members)
    return bg.score_files("members.npy", **options)["bregman_information"]


def from_columns(members, **options):
    pa = pytest.importorskip("pyarrow")
    columns = [pa.chunked_array([m[:1].tolist(), m[1:].tolist()]) for m in members]
    return bg.bregman_information(columns, **options)


ENSEMBLES = {
    "stack": bg.bregman_information,
    "list": lambda z, **options: bg.bregman_information(list(z), **options),
    "weights": lambda z, **options: bg.pool(z, weights=range(1, len(z) + 1), **options),
    "accumulator": accumulated,
    "dask": lazily,
    "file": from_a_file,
    "arrow": from_columns,
}
CALLS = ENSEMBLES | {
    "uncertainty": lambda z, **options: bg.uncertainty(z, **options).mutual_information,
    "kl": lambda z, **options: bg.kl_divergence(z[0], z[1], **options),
    "js": lambda z, **options: bg.js_divergence(z[0], z[1], **options),
    "compare": lambda z, **options: bg.compare(z[0], z[1], **options).kl,
    "entropy": lambda z, **options: bg.entropy(z[0], **options),
    "loss": lambda z, **options: bg.cross_entropy(z[0], np.ones(z.shape[1], int), **options),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
every_ensemble = pytest.mark.parametrize("call", ENSEMBLES.values(), ids=ENSEMBLES)


@pytest.fixture(autouse=True)
def _own_folder_and_small_pieces(tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bregma._boundary.columns._PIECE_BYTES", 500)


def test_rounded_probabilities():
    with pytest.raises(ValueError, match='input="probs"'):
        bg.bregman_information(ROUNDED)
    assert bg.bregman_information(ROUNDED, input="probs") == pytest.approx(0.878, abs=5e-4)
    assert bg.bregman_information(ROUNDED, input="logits") == pytest.approx(0.069, abs=5e-4)


@every_call
@pytest.mark.parametrize("loss", ["two decimals", "bfloat16", "a missing first row"])
def test_probabilities_that_lost_digits(call, loss):
    if loss == "bfloat16":
        probs = PROBS.astype(pytest.importorskip("ml_dtypes").bfloat16).astype(np.float32)
    else:
        probs = PROBS.round(2).clip(0.005)
        probs[:, 0] *= np.nan if loss == "a missing first row" else 1
    with pytest.raises(ValueError, match='input="probs"'):
        call(probs)
    expected = call(np.log(probs, dtype=float), input="logits")
    np.testing.assert_allclose(call(probs, input="probs"), expected, rtol=1e-4, atol=1e-6)


@every_call
@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_percentages(call, decimals):
    with pytest.raises(ValueError, match="divide them by 100"):
        call((100 * PROBS).round(decimals))
    np.testing.assert_allclose(call(100 * PROBS / 100, input="probs"), call(LOGITS))


@pytest.mark.parametrize("padding", [0, -1, -100, np.nan])
@pytest.mark.parametrize("padded", [np.s_[:20], np.s_[20:]])
@pytest.mark.parametrize("values", [PROBS, 100 * PROBS, special.expit(LOGITS[..., :2])])
def test_rows_of_padding_hide_nothing(values, padded, padding):
    values = values.copy()
    values[:, padded] = padding
    with pytest.raises(ValueError, match='input="probs"'):
        bg.bregman_information(values)


def test_two_single_rows_of_percentages():
    with pytest.raises(ValueError, match="percentages"):
        bg.kl_divergence([70, 20, 10], [60, 30, 10])
    assert bg.kl_divergence([100, 0], [0, 100]) == pytest.approx(100)


@every_call
def test_sigmoid_outputs(call):
    with pytest.raises(ValueError, match='binary=True and input="probs"'):
        call(special.expit(LOGITS))


@pytest.mark.parametrize("count", [1, 3, 60])
def test_sigmoid_outputs_as_binary(count):
    logits = LOGITS[:, :count]
    with pytest.raises(ValueError, match='input="probs"'):
        bg.bregman_information(special.expit(logits), binary=True)
    found = bg.bregman_information(special.expit(logits), binary=True, input="probs")
    np.testing.assert_allclose(found, bg.bregman_information(logits, binary=True))


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("shape", [(3, 4, 2), (3, 4, 5000), (3, 2, 4, 90, 70), (3, 1000, 9)])
def test_classes_on_another_axis(shape, scale):
    axis = shape.index(4 if 4 in shape else 1000)
    logits = 4 * np.random.default_rng(1).standard_normal(shape)
    shares = scale * special.softmax(logits, axis)
    with pytest.raises(ValueError, match=r"another axis.*class_axis="):
        bg.bregman_information(shares)
    with pytest.raises(ValueError, match=r"another axis.* axis="):
        bg.entropy(shares[0])
    found = bg.bregman_information(shares / scale, class_axis=axis, input="probs")
    np.testing.assert_allclose(found, bg.bregman_information(logits, class_axis=axis))


@pytest.mark.parametrize("ascending", [False, True])
@pytest.mark.parametrize("call", [bg.kl_divergence, bg.js_divergence, bg.compare])
def test_sorted_top_log_probabilities(call, ascending):
    rows = special.log_softmax(3 * np.random.default_rng(2).standard_normal((6, 50)), -1)
    top = np.sort(rows)[:, -5:][:, :: 1 if ascending else -1]
    with pytest.raises(ValueError, match="all classes in their own order"):
        call(top, top)
    assert (bg.kl_divergence(rows, rows[:, ::-1]) > 1).all()


@every_ensemble
@pytest.mark.parametrize("member", [0, 1, 39])
@pytest.mark.parametrize("kind", ["softmax", "sigmoid"])
def test_one_member_of_probabilities(call, member, kind):
    mixed = np.tile(LOGITS, (10, 1, 1))
    mixed[member] = PROBS[0] if kind == "softmax" else special.expit(LOGITS[0])
    with pytest.raises(ValueError, match="look like probabilities"):
        call(mixed)
    mixed[member] = np.log(mixed[member])
    assert np.isfinite(call(mixed)).all()


def test_a_member_of_weight_zero_is_not_judged():
    found = bg.bregman_information([PROBS[0], *LOGITS], weights=[0, 1, 1, 1, 1])
    np.testing.assert_allclose(found, bg.bregman_information(LOGITS))


ODD_LOGITS = {
    "small": 1e-3 * LOGITS,
    "tiny": 1e-9 * LOGITS,
    "zero": 0 * LOGITS,
    "constant": 0 * LOGITS + 0.5,
    "non-negative": abs(LOGITS),
    "rectified": LOGITS.clip(0),
    "whole": LOGITS.round(),
    "cosines times 100": 25 + LOGITS,
    "near a constant that sums to 100 over the instances": 100 / 60 + LOGITS / 100,
    "log-probabilities": np.log(PROBS),
    "sorted log-probabilities of all classes": -np.sort(-np.log(PROBS)),
    "far below 0": LOGITS - 100,
    "masked": np.where(np.arange(7) % 3 == 0, -np.inf, LOGITS),
}


@every_call
@pytest.mark.parametrize("logits", ODD_LOGITS.values(), ids=ODD_LOGITS)
def test_other_logits_pass(call, logits):
    np.testing.assert_array_equal(call(logits), call(logits, input="logits"))


@pytest.mark.parametrize("call", [bg.bregman_information, ENSEMBLES["list"], accumulated])
@pytest.mark.parametrize("shape", [(1, 2), (2, 3), (1,), (5,)])
def test_short_members_that_resemble_probabilities_by_chance_pass(call, shape):
    logits, binary = np.random.default_rng(3).standard_normal((200, *shape)), len(shape) == 1
    expected = call(logits, binary=binary, input="logits")
    np.testing.assert_array_equal(call(logits, binary=binary), expected)


def test_bfloat16_probabilities_in_a_mixture():
    probs = special.softmax(np.random.default_rng(4).standard_normal((2, 5000, 7)), -1)
    probs = probs.astype(pytest.importorskip("ml_dtypes").bfloat16)
    mixture = bg.beliefs.Mixture([bg.beliefs.Discrete(member) for member in probs])
    fit = bg.approximate(mixture, bg.families.Categorical())
    np.testing.assert_allclose(fit.params["probs"], np.exp(bg.pool(probs, input="probs")), 1e-5)
