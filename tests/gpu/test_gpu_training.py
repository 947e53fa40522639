"""The losses on a card, through PyTorch and JAX. tests/backend holds the kernels to mpmath."""

import numpy as np
import pytest

import bregma as bg
from reference import ensemble

LOGITS = ensemble((3, 6, 3001), spread=0.1)
LABELS, MASK = np.array([5, -100, 0, 7, 7, 3000]), np.arange(6) != 3


def loss(z, labels, mask):
    """Each member's gradient comes from one term, so no order of summing matters."""
    options = {"mask": mask, "input": "logits", "temperature": 2}
    return (
        bg.cross_entropy(z[0], labels, **options) + bg.js_divergence(z[1], z[2], **options)
    ).sum()


def assert_close(got, expected, dtype):
    scale = float(abs(expected).max())
    np.testing.assert_allclose(got, expected, 1e-4 if dtype == "float32" else 1e-2, 1e-6 * scale)


def on_card(torch, dtype="float32"):
    z = torch.from_numpy(LOGITS).to("cuda", getattr(torch, dtype)).requires_grad_()
    return z, torch.from_numpy(LABELS).cuda(), torch.from_numpy(MASK).cuda()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_pytorch_gives_the_gradient_of_the_cpu(torch, dtype):
    z, *others = on_card(torch, dtype)
    host = z.detach().cpu().requires_grad_()
    [expected] = torch.autograd.grad(loss(host, LABELS, MASK), host)
    with torch.cuda.stream(torch.cuda.Stream()):
        [got] = torch.autograd.grad(loss(z, *others), z)
        assert (got.device, got.dtype) == (z.device, z.dtype)
        assert_close(got.cpu().double().numpy(), expected.double().numpy(), dtype)


def test_a_compiled_loss_gives_the_eager_bits(torch):
    z, *others = on_card(torch, "bfloat16")
    eager, compiled = (
        torch.autograd.grad(function(z, *others), z)[0]
        for function in (loss, torch.compile(loss, fullgraph=True))
    )
    assert torch.equal(eager, compiled)


@pytest.mark.parametrize("classes", [5, 3001])
def test_opcheck(torch, classes):
    z, _, mask = on_card(torch)
    bg.entropy(z)  # the first loss registers the operators
    call = (None, mask, None, "bregman_information", None, False, 2.0, None, [1.0, 0.0, 2.0])
    stacks = [z.detach()[..., :classes].requires_grad_()]
    torch.library.opcheck(torch.ops.bregma.forward, (True, stacks, *call))


def test_a_training_step_in_a_graph(torch):
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        z, *others = on_card(torch)
        [expected] = torch.autograd.grad(loss(z, *others), z)
        with torch.cuda.graph(graph, stream=side):
            [got] = torch.autograd.grad(loss(z, *others), z)
        graph.replay()
        assert torch.equal(got, expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_gives_the_gradient_of_the_cpu(jax, dtype):
    arguments, gradient = (jax.numpy.asarray(LOGITS, dtype), LABELS, MASK), jax.jit(jax.grad(loss))
    got, expected = (
        gradient(*arguments),
        gradient(*jax.device_put(arguments, jax.devices("cpu")[0])),
    )
    assert got.device.platform == "gpu"
    assert_close(np.asarray(got, float), np.asarray(expected, float), dtype)
    mapped = jax.vmap(jax.grad(lambda z: bg.bregman_information(z, member_axis=0)), 1, 1)
    whole = jax.grad(lambda z: bg.bregman_information(z).sum())
    np.testing.assert_array_equal(mapped(arguments[0]), whole(arguments[0]))
