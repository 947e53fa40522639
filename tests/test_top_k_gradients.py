"""KL with a `TopK` as a loss. Its gradient is written out here, from SciPy's softmax."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import bregma as bg

RNG = np.random.default_rng(0)
TEACHER = np.float32(3 * RNG.standard_normal((6, 300)) - 100)
TEACHER[0, 7] += 30  # so confident that rounding swallows the remainder
STUDENT = np.float32(TEACHER + 0.1 * RNG.standard_normal(TEACHER.shape))
MASK = np.arange(6) != 2
TOP = bg.TopK.from_logits(np.float64(TEACHER), 5)


def expected_gradient(top_is_p, student=STUDENT):
    listed = (TOP.ids[..., None] == np.arange(300)).any(-2)
    teacher, student = special.softmax(np.float64([TEACHER, student]), -1)
    rests = [np.where(listed, 0, each).sum(-1, keepdims=True) for each in (teacher, student)]
    ratio = np.where(listed, teacher / student, rests[0] / rests[1])
    if top_is_p:
        gradient = student * (1 - ratio)
    else:
        gradient = student * (-np.log(ratio) + (student * np.log(ratio)).sum(-1, keepdims=True))
    gradient[0, 7] -= gradient[0].sum()  # that entry cancels, and each row sums to 0
    return gradient * MASK[:, None]


def loss(top, student, top_is_p):
    return bg.kl_divergence(*(top, student)[:: 1 if top_is_p else -1], mask=MASK)


def assert_rows_close(found, expected, rtol):
    error, size = (np.linalg.norm(each, axis=-1) for each in (found - expected, expected))
    assert (error <= rtol * size).all(), error / size


def padded():
    return np.where(MASK[:, None], STUDENT, np.nan)


@pytest.mark.parametrize(("top_is_p", "compiled"), [(True, False), (False, False), (True, True)])
def test_pytorch(top_is_p, compiled):
    torch = pytest.importorskip("torch")
    student = torch.tensor(padded(), requires_grad=True)

    def step(student, *fields):
        return loss(bg.TopK(*fields), student, top_is_p)

    step = torch.compile(step, fullgraph=True, backend="aot_eager") if compiled else step
    kl = step(student, *map(torch.tensor, (TOP.ids, TOP.logprobs, TOP.rest)))
    kl.sum().backward()
    assert_allclose(kl.detach(), loss(TOP, STUDENT, top_is_p), rtol=1e-4)
    assert_rows_close(student.grad.numpy(), expected_gradient(top_is_p), 1e-4)
    assert_allclose(student.detach(), padded(), rtol=0)


@pytest.mark.parametrize("top_is_p", [True, False])
def test_jax(top_is_p):
    jax = pytest.importorskip("jax")

    def step(student, *fields):
        return loss(bg.TopK(*fields), student, top_is_p).sum()

    total, gradient = jax.jit(jax.value_and_grad(step))(padded(), TOP.ids, TOP.logprobs, TOP.rest)
    assert total == pytest.approx(loss(TOP, STUDENT, top_is_p).sum(), rel=1e-4)
    assert_rows_close(np.asarray(gradient), expected_gradient(top_is_p), 1e-4)
    with pytest.raises(ValueError, match="stop_gradient"):
        jax.jit(jax.grad(step, 2))(STUDENT, TOP.ids, TOP.logprobs)


class TestPyTorch:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    def test_bfloat16(self, torch):
        student = torch.tensor(STUDENT).bfloat16().requires_grad_()
        loss(TOP, student, True).sum().backward()
        expected = expected_gradient(True, student.detach().float().numpy())
        assert student.grad.dtype == torch.bfloat16
        assert_rows_close(student.grad.float().numpy(), expected, 2**-8)

    @pytest.mark.parametrize("top_is_p", [True, False])
    def test_gradcheck_with_short_rows_no_rest_and_broadcasting(self, torch, top_is_p):
        top = bg.TopK([[2, -1], [0, 3]], [[-0.5, -np.inf], [-1.0, -2.0]])
        student = torch.tensor(RNG.standard_normal((3, 4, 1)), requires_grad=True)

        def kl(z):
            return bg.kl_divergence(*(top, z)[:: 1 if top_is_p else -1], axis=1)

        assert torch.autograd.gradcheck(kl, student)
        assert_allclose(kl(student).detach(), kl(student.detach()), rtol=1e-10)

    def test_a_swallowed_remainder_leaves_a_perfect_student_alone(self, torch):
        student = torch.tensor(TEACHER, requires_grad=True)
        top = bg.TopK(TOP.ids, np.float32(TOP.logprobs))
        (loss(top, student, True) + loss(top, student, False)).sum().backward()
        assert student.grad.abs().max() < 1e-6

    def test_what_is_refused(self, torch):
        student = torch.tensor(STUDENT, requires_grad=True)
        with pytest.raises(ValueError, match="instance 0 is not the top"):
            loss(bg.TopK(TOP.ids, TOP.logprobs + 1), student, True)
        with pytest.raises(ValueError, match="look like probabilities"):
            loss(TOP, student.softmax(-1), True)
        with pytest.raises(ValueError, match="cannot be a loss"):
            bg.kl_divergence(TOP, student.softmax(-1), input="probs")
        with pytest.raises(ValueError, match="no_grad"):
            loss(bg.TopK(TOP.ids, torch.tensor(TOP.logprobs, requires_grad=True)), student, True)
