"""Likely mistakes are errors that name the cure."""

import numpy as np
import pytest

import bregma as bg

Z = np.arange(24.0).reshape(2, 3, 4) ** 0.5


@pytest.mark.parametrize(
    ("call", "error", "cure"),
    [
        (lambda: bg.bregman_information(Z[0]), ValueError, "member_axis=0"),
        (lambda: bg.bregman_information(Z[:1]), ValueError, "at least 2 members"),
        (lambda: bg.uncertainty([Z[0]]), ValueError, "at least 2 members"),
        (lambda: bg.pool(Z[:0]), ValueError, "at least 1 member,"),
        (lambda: bg.bregman_information(Z[..., :1]), ValueError, "binary=True"),
        (lambda: bg.entropy(Z[..., :1]), ValueError, "binary=True"),
        (lambda: bg.bregman_information(Z[0, 0]), ValueError, "binary=True"),
        (lambda: bg.bregman_information(Z, member_axis=2), ValueError, "different axes"),
        (lambda: bg.bregman_information(Z, class_axis=3), ValueError, "class_axis=3"),
        (lambda: bg.bregman_information(Z, class_axis=1, binary=True), ValueError, "no class axis"),
        (lambda: bg.bregman_information(list(Z), member_axis=1), ValueError, "stack the list"),
        (lambda: bg.bregman_information([Z[0], Z[1, :2]]), ValueError, r"\(3, 4\), \(2, 4\)"),
        (lambda: bg.bregman_information([[[1, 2]], [[1]]]), ValueError, "equal length"),
        (lambda: bg.bregman_information(Z, weights=[1]), ValueError, "2 weights"),
        (lambda: bg.bregman_information(Z, weights=[1, -1]), ValueError, "non-negative"),
        (lambda: bg.bregman_information(Z, weights=[0, 0]), ValueError, "not all 0"),
        (lambda: bg.bregman_information(Z, weights=[1, np.nan]), ValueError, "finite"),
        (
            lambda: bg.bregman_information(Z, weights=[1, 2], estimator="jackknife"),
            ValueError,
            "drop weights",
        ),
        (lambda: bg.bregman_information(Z, estimator="mean"), ValueError, "jackknife"),
        (lambda: bg.bregman_information(Z, input="probabilities"), ValueError, 'input="probs"'),
        (lambda: bg.bregman_information(Z + 0j), TypeError, "complex128"),
        (lambda: bg.bregman_information(Z.astype(str)), TypeError, "float32"),
        (lambda: bg.bregman_information(None), TypeError, "object"),
        (lambda: bg.bregman_information(np.ma.masked_less(Z, 1)), ValueError, "filled"),
        (lambda: bg.uncertainty(Z, ["entropie"]), ValueError, "expected_entropy"),
        (lambda: bg.pool(Z, "harmonic"), ValueError, "geometric"),
        (lambda: bg.kl_divergence([0, 0], [0, 0, 7]), ValueError, "2 and 3"),
        (lambda: bg.kl_divergence(Z[0], Z[1, :2]), ValueError, "broadcast"),
        (lambda: bg.cross_entropy(Z[0], [0.0, 0.9, 2.0]), TypeError, "integer labels"),
        (lambda: bg.cross_entropy(Z[0], [0, 1]), ValueError, r"shape \(3,\)"),
        (lambda: bg.entropy(3.0), ValueError, "out of range"),
        (lambda: bg.set_threads(0), ValueError, "at least 1"),
    ],
)
def test_mistakes(call, error, cure):
    with pytest.raises(error, match=cure):
        call()


def test_a_tensor_that_records_gradients():
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match="detach"):
        bg.uncertainty(torch.ones(2, 3, 4, requires_grad=True))


def test_one_member_has_an_entropy():
    np.testing.assert_allclose(bg.uncertainty(Z[:1], "entropy").entropy, bg.entropy(Z[0]))


def test_an_explicit_member_axis_allows_one_instance():
    assert bg.bregman_information(Z[:, 0], member_axis=0) == bg.bregman_information(Z)[0]


def test_huge_weights_do_not_overflow():
    np.testing.assert_array_equal(
        bg.bregman_information(Z, weights=[1e308] * 2), bg.bregman_information(Z)
    )
