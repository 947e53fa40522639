import copy
import types
import weakref

import numpy as np
import pytest
from scipy.special import logsumexp

import bregma as bg

torch = pytest.importorskip("torch")

from bregma._frontends.torch import loop  # noqa: E402
from bregma.torch import score_augmented, score_dropout, score_ensemble  # noqa: E402

nn, DataLoader, TensorDataset = (
    torch.nn,
    torch.utils.data.DataLoader,
    torch.utils.data.TensorDataset,
)


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(50, 4)


def network(rate=0.5, classes=3):
    return nn.Sequential(
        nn.Linear(4, 16), nn.BatchNorm1d(16), nn.Dropout(rate), nn.Linear(16, classes)
    )


def textbook(members):
    z = torch.stack(members).detach().double().numpy()
    return logsumexp(z, -1).mean(0) - logsumexp(z.mean(0), -1)


def modes(model):
    return [module.training for module in model.modules()]


def test_an_ensemble_over_a_loader(x):
    models = [network() for _ in range(4)]
    result = score_ensemble(models, DataLoader(TensorDataset(x, torch.zeros(50)), batch_size=7))
    logits = [model.eval()(x) for model in models]
    np.testing.assert_allclose(result.bregman_information, textbook(logits), rtol=1e-4)
    assert result.prediction.equal(torch.stack(logits).softmax(-1).mean(0).argmax(-1))


def test_dropout_is_on_and_batch_norm_is_not(x):
    model = network()
    torch.manual_seed(1)
    result = score_dropout(model, x, passes=6)
    model.eval()[2].train()
    torch.manual_seed(1)
    expected = textbook([model(x) for _ in range(6)])
    np.testing.assert_allclose(result.bregman_information, expected, rtol=1e-4)


def test_augmentations_get_a_copy(x):
    model, before = network(), x.clone()
    result = score_augmented(model, x, [torch.Tensor.neg_, torch.Tensor.abs_, torch.clone])
    assert x.equal(before)
    expected = textbook([model.eval()(each) for each in (-x, x.abs(), x)])
    np.testing.assert_allclose(result.bregman_information, expected, rtol=1e-4)


SCORERS = {
    "ensemble": lambda model, data: score_ensemble([model, network()], data),
    "dropout": score_dropout,
    "augmented": lambda model, data: score_augmented(model, data, lambda x: x + torch.rand(4)),
}


@pytest.mark.parametrize("scorer", SCORERS)
def test_the_model_is_left_as_it_was_even_after_an_error(x, scorer):
    model = network()
    model[2].eval()
    state, before = copy.deepcopy(model.state_dict()), modes(model)
    SCORERS[scorer](model, x)
    assert modes(model) == before
    with pytest.raises(RuntimeError):
        SCORERS[scorer](model, [x, x[:, :2]])
    assert modes(model) == before
    assert torch.is_grad_enabled()
    assert all(value.equal(state[name]) for name, value in model.state_dict().items())


class Functional(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x, training=self.training)


class DropPath(Functional):
    drop_prob = 0.5


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2),
        lambda: Recurrent(4, 3, num_layers=2, dropout=0.5, batch_first=True),
        lambda: nn.Sequential(nn.Dropout(inplace=True), nn.Linear(4, 3)),
        lambda: nn.Sequential(nn.AlphaDropout(), nn.Linear(4, 3)),
        DropPath,
    ],
)
def test_kinds_of_dropout(x, make):
    scores = score_dropout(make().eval(), x.view(5, 10, 4)).bregman_information
    assert scores.shape == (5, 10)
    assert (scores > 0).all()


def test_a_model_without_working_dropout_is_refused(x):
    for model in (network(0.0), nn.Linear(4, 3), Functional()):
        with pytest.raises(ValueError, match="no dropout"):
            score_dropout(model, x)
    unused = nn.Linear(4, 3)
    unused.spare = nn.Dropout()
    with pytest.raises(ValueError, match="never reaches"):
        score_dropout(unused, x)
    model = Functional()
    assert (score_dropout(model, x, layers=[model]).bregman_information > 0).all()


def test_dicts_objects_and_forward(x):
    models = [nn.Linear(4, 3) for _ in range(3)]
    expected = score_ensemble(models, x).bregman_information
    keyed = [lambda pixels, m=m: types.SimpleNamespace(logits=m(pixels)) for m in models]
    assert score_ensemble(keyed, [{"pixels": x}]).bregman_information.equal(expected)
    picked = score_ensemble(models, [("name", x)], forward=lambda model, batch: model(batch[1]))
    assert picked.bregman_information.equal(expected)


def test_a_reused_output_buffer(x):
    buffer, models = torch.empty(50, 3), [nn.Linear(4, 3) for _ in range(3)]
    result = score_ensemble(models, x, forward=lambda model, batch: buffer.copy_(model(batch)))
    assert result.bregman_information.equal(score_ensemble(models, x).bregman_information)


def test_one_logit_and_a_last_batch_that_looks_like_a_probability():
    data = DataLoader(torch.tensor([[-3.0], [4.0], [0.5]]), batch_size=2)
    result = score_ensemble([torch.clone, lambda x: x / 2], data, binary=True)
    z = torch.tensor([[0, -3.0], [0, 4.0], [0, 0.5]])
    np.testing.assert_allclose(result.bregman_information, textbook([z, z / 2]), rtol=1e-4)


def test_probabilities_must_be_named(x):
    models = [nn.Sequential(nn.Linear(4, 3), nn.Softmax(-1)) for _ in range(3)]
    with pytest.raises(ValueError, match='input="probs"'):
        score_ensemble(models, x)
    scores = score_ensemble(models, x, input="probs").bregman_information
    np.testing.assert_allclose(scores, textbook([model[0](x) for model in models]), rtol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("spread", [1e-3, 1, 30])
@pytest.mark.parametrize("binary", [False, True])
def test_members_too_large_to_hold_give_the_same(x, monkeypatch, dtype, spread, binary):
    z = (5 * x + spread * torch.randn(41, 50, 4)).to(getattr(torch, dtype))
    z[:, 0, 1] = z[3, 1, 1] = z[0, 2, :2] = z[1, 2, 2:] = -torch.inf
    z[5, 3, 0] = torch.nan
    z = z[..., 0] if binary else z
    held = bg.uncertainty(z, binary=binary)
    monkeypatch.setattr(loop, "_SMALL_BYTES", 0)
    result = score_ensemble(range(41), [x], None, forward=lambda i, _: z[i], binary=binary)
    for name, expected in bg.uncertainty(z.double(), binary=binary).to_dict().items():
        expected = expected.to(getattr(held, name).dtype)
        rtol = 1e-10 if dtype == "float64" else 1e-4
        torch.testing.assert_close(
            getattr(result, name), expected, rtol=rtol, atol=1e-20, equal_nan=True
        )


def test_memory_does_not_grow_with_the_passes(x, monkeypatch):
    alive, counts = weakref.WeakSet(), []

    def counted(model, batch):
        alive.add(made := model(batch))
        counts.append(len(alive))
        return made

    monkeypatch.setattr(loop, "_SMALL_BYTES", 0)
    monkeypatch.setattr(loop, "_room_for", None)  # no buffer for all passes
    score_dropout(network(), [x, x], passes=50, forward=counted)
    assert len(counts) == 100
    assert max(counts) <= 3


def test_likely_mistakes(x):
    models = [network(), network()]
    for given, data, error, message in [
        (models[0], x, TypeError, "list of models"),
        (models[:1], x, ValueError, "at least 2"),
        (models[:1] * 3, x, ValueError, "same logits"),
        (models, DataLoader(x, 5, shuffle=True), ValueError, "shuffle=False"),
        (models, DataLoader(x, None, shuffle=True), ValueError, "shuffle=False"),
        (models, TensorDataset(x), TypeError, "DataLoader"),
        (models, x.numpy(), TypeError, "DataLoader"),
        (models, [], ValueError, "at least one batch"),
        ([torch.neg, torch.abs], list(x), ValueError, "batches of instances"),
        ([torch.neg, torch.abs], [x.view(5, 10, 4), x.view(5, 4, 10)], ValueError, "class_axis="),
        ([lambda x: (x, x)] * 2, x, TypeError, "forward="),
    ]:
        with pytest.raises(error, match=message):
            score_ensemble(given, data)


def test_members_may_differ_in_type_but_not_in_shape():
    rows = torch.randn(6, 3, generator=torch.Generator().manual_seed(0))
    models = [torch.Tensor.half, torch.neg, lambda x: x.double() / 3, torch.Tensor.bfloat16]
    found = bg.torch.score_ensemble(models, rows).bregman_information
    assert found.equal(bg.bregman_information([model(rows) for model in models]))
    with pytest.raises(ValueError, match="one shape"):
        bg.torch.score_ensemble([torch.neg, lambda x: x[:1]], rows)


@pytest.mark.parametrize("held_bytes", [0, 1 << 28], ids=["streamed", "held"])
def test_bfloat16_probabilities_however_many_rows(monkeypatch, held_bytes):
    monkeypatch.setattr(loop, "_SMALL_BYTES", held_bytes)
    torch.manual_seed(0)
    model = nn.Sequential(network(), nn.Softmax(-1)).bfloat16()
    rows = torch.randn(5000, 4).bfloat16()
    torch.manual_seed(1)
    result = score_dropout(model, rows, passes=41, input="probs")
    model.eval()[0][2].train()
    torch.manual_seed(1)
    expected = textbook([model(rows).double().log() for _ in range(41)])
    np.testing.assert_allclose(result.bregman_information, expected, rtol=1e-4)
