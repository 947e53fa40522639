"""The losses in JAX: `grad`, `jit` and `vmap`."""

import numpy as np
import pytest

import bregma as bg
import gradients
from reference import LONG_ROW, ensemble

jax = pytest.importorskip("jax")
jnp = jax.numpy

LABELS, MASK = np.array([2, 1, 0]), np.array([True, False, True])
# By the name of the output. Each takes three members' logits (3, classes).
LOSSES = {
    "logsumexp": lambda z, **k: bg.logsumexp(z[0], **k),
    "expected_entropy": lambda z, **k: bg.entropy(z[0], **k),
    "log_error": lambda z, **k: bg.cross_entropy(z[0], LABELS, **k),
    "kl_divergence": lambda z, **k: bg.kl_divergence(z[0], z[1], **k),
    "mutual_information": lambda z, **k: bg.js_divergence(z[0], z[1], **k),
    "bregman_information": lambda z, **k: bg.bregman_information(z, **k),
}


def summed(loss):
    return lambda *arguments: loss(*arguments).sum()


@pytest.mark.parametrize("name", LOSSES)
def test_gradients_of_close_members(name):
    z = ensemble((3, 3, LONG_ROW), spread=1e-3)
    loss = summed(lambda z, mask: LOSSES[name](z, mask=mask, temperature=0.7))
    got, count = jax.jit(jax.grad(loss))(z, MASK), gradients.FUNCTIONS[name]
    expected = gradients.exact(name, z[:count], LABELS, temperature=0.7) * MASK[:, None]
    assert gradients.errors(np.asarray(got[:count]), expected).max() <= 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["log_error", "mutual_information", "bregman_information"])
def test_jit_gives_the_eager_bits(name, dtype):
    z, loss = jnp.asarray(ensemble((3, 3, LONG_ROW)), dtype), LOSSES[name]
    np.testing.assert_array_equal(jax.jit(loss)(z), loss(z), strict=True)
    gradient = jax.grad(summed(loss))
    assert gradient(z).dtype == dtype
    np.testing.assert_array_equal(jax.jit(gradient)(z), gradient(z))


@pytest.mark.parametrize("weights", [None, [0.1, 0, 0.7], jnp.arange(3.0)])
def test_vmap_and_jacrev(weights):
    z = jnp.asarray(ensemble((3, 4, LONG_ROW)))

    def loss(z):
        return bg.bregman_information(z, member_axis=0, weights=weights)

    values, found = jax.vmap(jax.value_and_grad(loss), 1, (0, 1))(z)
    np.testing.assert_array_equal(values, loss(z))
    np.testing.assert_array_equal(found, jax.grad(summed(loss))(z))
    np.testing.assert_array_equal(jax.jacrev(loss)(z).sum(0), found)


def test_a_constant_teacher_broadcasts():
    teacher, student = ensemble((2, 3, 5))
    got = jax.grad(summed(lambda q: bg.kl_divergence(teacher[0], q)))(student)
    expected = jax.nn.softmax(student) - jax.nn.softmax(teacher[0])
    np.testing.assert_allclose(got, expected, atol=1e-6)


def test_float64():
    z = ensemble((3, 2, 4), float, spread=1e-9)
    with jax.enable_x64():
        got = np.asarray(jax.grad(summed(bg.bregman_information))(z))
    assert got.dtype == np.float64
    assert gradients.errors(got, gradients.exact("bregman_information", z)).max() <= 1


def test_the_guard_runs_with_the_operator():
    with pytest.raises(Exception, match="look like probabilities"):
        jax.jit(bg.entropy)(jax.nn.softmax(ensemble((4, 3)))).block_until_ready()


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (jax.jit(bg.pool), TypeError, "cannot be a loss"),
        (jax.grad(lambda z: bg.entropy(z, input="probs").sum()), ValueError, "cannot be a loss"),
        (
            jax.grad(lambda z: bg.bregman_information(z, weights=z[:, 0, 0] ** 2).sum()),
            ValueError,
            "only logits",
        ),
        (jax.hessian(summed(bg.entropy)), NotImplementedError, "first derivatives"),
        (
            jax.grad(summed(jax.grad(summed(bg.entropy)))),
            NotImplementedError,
            "first derivatives",
        ),
    ],
)
def test_what_has_no_derivative_is_refused(function, error, message):
    with pytest.raises(error, match=message):
        function(jnp.asarray(ensemble((3, 2, 4))))
