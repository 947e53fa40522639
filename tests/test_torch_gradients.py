"""The losses in PyTorch: autograd, the operators' contract, and `torch.compile`."""

import numpy as np
import pytest

import bregma as bg
from reference import LONG_ROW, ensemble

torch = pytest.importorskip("torch")

LABELS, MASK = torch.tensor([2, -100, 0, 1]), torch.tensor([True, True, False, True])
# Each takes three members' logits (4, classes).
LOSSES = {
    "logsumexp": lambda z, **k: bg.logsumexp(z[0], **k),
    "entropy": lambda z, **k: bg.entropy(z[0], **k),
    "cross_entropy": lambda z, **k: bg.cross_entropy(z[0], LABELS, **k),
    "kl_divergence": lambda z, **k: bg.kl_divergence(z[0], z[1], **k),
    "js_divergence": lambda z, **k: bg.js_divergence(z[0], z[1], beta=0.3, **k),
    "bregman_information": lambda z, **k: bg.bregman_information(z, weights=[1, 0, 2], **k),
}


def logits(classes=3, dtype=torch.float64, instances=4):
    values = ensemble((3, instances, classes), float, margin=2)
    return torch.from_numpy(values).to(dtype).requires_grad_()


@pytest.mark.parametrize("options", [{}, {"mask": MASK.long(), "temperature": 0.7}])
@pytest.mark.parametrize("name", LOSSES)
def test_gradcheck(name, options):
    z = logits()
    assert torch.autograd.gradcheck(lambda z: LOSSES[name](z, **options), z)
    assert torch.equal(LOSSES[name](z, **options), LOSSES[name](z.detach(), **options))


@pytest.mark.parametrize(
    "loss",
    [
        lambda z: bg.logsumexp(z, None, temperature=2),
        lambda z: bg.logsumexp(z[0, 0, 0], ()),
        lambda z: bg.entropy(z, axis=1),
        lambda z: bg.entropy([z[0, 0], z[1, 1]]),
        lambda z: bg.cross_entropy(z[0, :, 0], [0, 1, 1, 0], binary=True),
        lambda z: bg.kl_divergence(z[0, 0], z[1:]),
        lambda z: bg.kl_divergence(np.arange(3.0), z),
        lambda z: bg.js_divergence(z[0, :, :1], z[1], binary=True),
        lambda z: bg.bregman_information(z, member_axis=2, class_axis=0),
        lambda z: bg.bregman_information([z[0], torch.ones(4, 3), z[2]], weights=torch.arange(3)),
    ],
)
def test_every_arrangement_of_the_arguments(loss):
    z = logits()
    assert torch.autograd.gradcheck(loss, z, fast_mode=True)
    assert torch.equal(loss(z), loss(z.detach()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_student_gets_a_gradient_of_its_own_type(dtype):
    teacher, student = logits(LONG_ROW, dtype).detach()[:2]
    bg.kl_divergence(teacher.float(), student.requires_grad_()).sum().backward()
    expected = student.double().softmax(-1) - teacher.double().softmax(-1)
    torch.testing.assert_close(student.grad, expected.to(dtype))


@pytest.mark.parametrize(("classes", "dtype"), [(3, torch.float64), (LONG_ROW, torch.bfloat16)])
def test_opcheck(classes, dtype):
    z = logits(classes, dtype)
    bg.entropy(z)  # the first loss registers the operators
    stacks = [z[:1].detach(), z[1:2].detach().requires_grad_()]
    call = (None, MASK, None, "kl_divergence", None, False, 2.0, None, None)
    torch.library.opcheck(torch.ops.bregma.forward, (True, stacks, *call))
    stacks = [stack.detach() for stack in stacks]
    value, saved = torch.ops.bregma.forward(True, stacks, *call)
    torch.library.opcheck(torch.ops.bregma.backward, (saved, value, [False, True], stacks, *call))


@pytest.mark.parametrize(
    ("dtype", "backend"), [(torch.bfloat16, "inductor"), (torch.float64, "aot_eager")]
)
def test_compiled_losses_are_the_eager_ones(dtype, backend):
    z = logits(LONG_ROW, dtype)

    # Each has its own logits, so that no sum of gradients is left for the compiler to reorder.
    def losses(*copies):
        return [
            f(z, mask=MASK, temperature=0.7) for f, z in zip(LOSSES.values(), copies, strict=True)
        ]

    found = []
    for function in (losses, torch.compile(losses, fullgraph=True, backend=backend)):
        copies = [z.detach().clone().requires_grad_() for _ in LOSSES]
        values = function(*copies)
        found.append([*values, *torch.autograd.grad(values, copies, values)])
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_one_graph_serves_any_number_of_instances():
    graphs = []

    def loss(z):
        information = bg.bregman_information(z, weights=np.array([1.0, 2, 3]))
        return bg.kl_divergence(z[0, :1], z[1]) + information + bg.logsumexp(z, (0, -1))

    def backend(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend=backend)
    for instances in (5, 7, 90):
        z = logits(6, instances=instances).detach()
        assert torch.equal(compiled(z), loss(z))
    assert len(graphs) == 1


def test_a_traced_gradient_follows_new_logits():
    def gradient(z):
        return torch.autograd.grad(bg.entropy(z).sum(), z)[0]

    traced = torch.fx.experimental.proxy_tensor.make_fx(gradient)(logits())
    other = (2 * logits()).detach().requires_grad_()
    assert torch.equal(traced(other), gradient(other))


def test_the_guard_runs_with_the_operator():
    compiled = torch.compile(bg.entropy, fullgraph=True, backend="aot_eager")
    probs = logits().detach().softmax(-1)
    with pytest.raises(ValueError, match="look like probabilities"):
        compiled(probs)
    assert torch.equal(compiled(probs, input="probs"), bg.entropy(probs, input="probs"))


@pytest.mark.parametrize(
    "function",
    [
        lambda z: bg.uncertainty(z).confidence,
        lambda z: bg.confidence(z[0]),
        lambda z: bg.pool(z),
        lambda z: bg.bregman_information(z, estimator="jackknife"),
        lambda z: bg.decompose(z, LABELS).variance,
        lambda z: bg.compare(z[0], z[1]).kl,
        lambda z: bg.quantile(z, 0.3),
        lambda z: bg.Threshold(0.5).flag(z),
    ],
)
def test_other_functions_run_between_compiled_graphs(function):
    z = logits(dtype=torch.bfloat16).detach()
    torch.compiler.reset()
    got = torch.compile(lambda z: function(z * 2), backend="eager")(z)
    torch.testing.assert_close(got, function(z * 2), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (bg.uncertainty, "cannot be a loss"),
        (bg.confidence, "cannot be a loss"),
        (lambda z: bg.bregman_information(z, estimator="jackknife"), "cannot be a loss"),
        (lambda z: bg.entropy(z.softmax(-1), input="probs"), "cannot be a loss"),
        (lambda z: bg.bregman_information(z.detach(), weights=z[:, 0, 0].exp()), "only logits"),
    ],
)
def test_what_has_no_gradient_is_refused(function, message):
    z = logits()
    with pytest.raises(ValueError, match=message):
        function(z)
    with torch.no_grad():
        assert function(z) is not None


def test_other_derivatives_are_refused():
    z = logits()
    [gradient] = torch.autograd.grad(bg.entropy(z).sum(), z, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives"):
        gradient.square().sum().backward()
    with pytest.raises(TypeError, match="plain number"):
        bg.entropy(z, temperature=torch.ones((), requires_grad=True))
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(ValueError, match="reverse mode"):
        bg.entropy(forward.make_dual(z.detach(), z.detach()))


def test_torch_func_is_refused():
    for transform in (torch.vmap, torch.func.jacrev):
        with pytest.raises(ValueError, match="whole batch"):
            transform(bg.entropy)(logits().detach())


@pytest.mark.parametrize(
    "convert", [np.flip, lambda z: np.broadcast_to(z, z.shape), np.ndarray.tolist]
)
def test_a_teacher_of_another_library_passes_the_usual_checks(convert):
    teacher, student = convert(ensemble((4, 3), ">f8")), logits()[0]
    assert torch.equal(
        bg.kl_divergence(teacher, student), bg.kl_divergence(teacher, student.detach())
    )
    with pytest.raises(ValueError, match="masked array"):
        bg.kl_divergence(np.ma.masked_less(teacher, 0), student)


def test_labels_and_a_mask_may_be_reused_before_the_backward_pass():
    z, labels, mask = logits(), LABELS.numpy().copy(), MASK.numpy().copy()
    loss = bg.cross_entropy(z[0], labels, mask=mask).sum()
    labels[:], mask[:] = 0, True
    expected = torch.nn.functional.cross_entropy(z[0, MASK], LABELS[MASK], reduction="sum")
    torch.testing.assert_close(*(torch.autograd.grad(each, z) for each in (loss, expected)))
