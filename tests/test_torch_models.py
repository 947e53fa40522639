"""`bg.torch` on sequences, images, real loaders and exported models."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

torch = pytest.importorskip("torch")

from bregma._frontends.torch import loop  # noqa: E402
from bregma.torch import score_augmented, score_dropout, score_ensemble  # noqa: E402

nn, DataLoader = torch.nn, torch.utils.data.DataLoader
MASK = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 0, 1, 1, 1]])
BATCH = {"input_ids": torch.arange(3, 18).view(3, 5), "attention_mask": MASK}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["held", "streamed"])
def either_way(request, monkeypatch):
    if request.param == "streamed":
        for name, value in {"_SMALL_BYTES": 0, "_POOLS": 0, "_MOST_HELD": 2}.items():
            monkeypatch.setattr(loop, name, value)


def textbook(members, mask=1, weights=None):
    z = torch.stack(members).detach().double().numpy()
    mean_logits = np.average(z, 0, weights)
    information = np.average(logsumexp(z, -1), 0, weights) - logsumexp(mean_logits, -1)
    return np.where(mask, information, np.nan)


def assert_scores(result, *arguments):
    assert_allclose(result.bregman_information, textbook(*arguments), 1e-4, strict=False)


class Tagger(nn.Embedding):
    def __init__(self):
        super().__init__(20, 4)

    def forward(self, input_ids, attention_mask=None, **others):
        return super().forward(input_ids)


def taggers():
    models = [Tagger() for _ in range(3)]
    return models, [model(**BATCH) for model in models]


@pytest.mark.usefixtures("either_way")
def test_padding_is_masked_and_batches_may_differ_in_length():
    models, logits = taggers()
    spans = [(slice(1), 5), (slice(1, 2), 3), (slice(2, 3), 5)]
    batches = [{name: x[rows, :length] for name, x in BATCH.items()} for rows, length in spans]
    result = score_ensemble(models, batches, temperature=2, weights=[1, 2, 1])
    assert_scores(result, [z / 2 for z in logits], MASK, [1, 2, 1])
    pool = np.average(softmax(torch.stack(logits).detach().numpy() / 2, -1), 0, [1, 2, 1])
    assert_allclose(result.confidence, np.where(MASK, pool.max(-1), np.nan), 1e-5)
    assert (result.prediction.numpy() == np.where(MASK, pool.argmax(-1), -1)).all()
    assert result.mask.equal(MASK.bool())
    made = result.members, result.classes, result.weights, result.temperature
    assert made == (3, 4, (0.25, 0.5, 0.25), 2)
    expected = np.nanmean(result.bregman_information.numpy(), 1)
    assert_allclose(result.per_example().bregman_information, expected, 1e-6)


def test_short_batches_without_a_mask_get_one():
    models, logits = taggers()
    ids = BATCH["input_ids"]
    result = score_ensemble(models, [ids[:1], ids[1:, :2]])
    assert_scores(result, logits, [[1] * 5, [1, 1, 0, 0, 0], [1, 1, 0, 0, 0]])
    assert result.mask.sum() == 9
    assert score_ensemble(models, ids).mask is None


def test_other_ways_to_give_a_mask():
    models, logits = taggers()
    pairs = DataLoader(torch.utils.data.TensorDataset(*BATCH.values()), 2)
    assert_scores(score_ensemble(models, pairs, mask=lambda batch: batch[1]), logits, MASK)
    assert_scores(score_ensemble(models, pairs, mask=MASK), logits, MASK)
    assert_scores(score_ensemble(models, [(BATCH, "labels")]), logits, MASK)
    assert_scores(score_ensemble(models, BATCH, mask=False), logits)
    for wrong in (MASK.repeat(2, 1), MASK[:2], MASK[:, :4], 2 * MASK):
        with pytest.raises(ValueError, match="expected a mask"):
            score_ensemble(models, pairs, mask=wrong)


def test_logits_that_are_not_those_of_the_tokens():
    models, logits = taggers()

    def scored(pick, batch=BATCH, **options):
        return score_ensemble(models, batch, forward=lambda m, b: pick(m(**b)), **options)

    assert_scores(scored(lambda z: z[:, 0]), [z[:, 0] for z in logits])
    assert_scores(scored(lambda z: z[MASK == 1]), [z[MASK == 1] for z in logits])
    assert scored(lambda z: z.flatten(0, 1)).mask.equal(MASK.flatten() == 1)
    with pytest.raises(ValueError, match="mask=lambda"):
        scored(lambda z: z[:, 1:])
    result = scored(lambda z: z[:, 1:], mask=lambda batch: batch["attention_mask"][:, 1:])
    assert_scores(result, [z[:, 1:] for z in logits], MASK[:, 1:])
    translated = BATCH | {"decoder_input_ids": BATCH["input_ids"]}
    with pytest.raises(ValueError, match="encoder's"):
        scored(torch.clone, translated)
    result = scored(torch.clone, translated | {"decoder_attention_mask": MASK.flip(0)})
    assert_scores(result, logits, MASK.flip(0))


def test_only_instances_that_count_show_what_the_members_are():
    padding = {"input_ids": BATCH["input_ids"], "attention_mask": 0 * MASK}
    with pytest.raises(ValueError, match='input="probs"'):
        score_ensemble(taggers()[0], [padding, BATCH], forward=lambda m, b: m(**b).softmax(-1))
    with pytest.raises(ValueError, match="same logits"):
        score_augmented(
            Tagger(),
            BATCH,
            lambda b: b | {"input_ids": MASK.where(MASK == 1, torch.randint(9, (3, 5)))},
        )


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("shape", [(2, 3, 6), (2, 3, 6, 5), (2, 3, 2, 6, 5)])
def test_segmentation_needs_its_class_axis(shape):
    layer = getattr(nn, f"Conv{len(shape) - 2}d")
    models, images = [layer(3, 4, 1) for _ in range(3)], torch.randn(shape)
    with pytest.raises(ValueError, match="class_axis=1"):
        score_ensemble(models, images)
    logits = [model(images) for model in models]
    for axis in (1, -1):
        result = score_ensemble(models, images, class_axis=axis)
        assert_scores(result, [z.movedim(axis, -1) for z in logits])
    for options in (
        {"class_axis": 0},
        {"class_axis": -len(shape)},
        {"class_axis": 1, "binary": True},
    ):
        with pytest.raises(ValueError, match="after the batch's"):
            score_ensemble(models, images, **options)


def test_a_map_of_one_logit():
    models, images = [nn.Conv2d(3, 1, 1) for _ in range(3)], 5 * torch.randn(2, 3, 6, 5)
    result = score_ensemble(models, images, binary=True, class_axis=1)
    assert_scores(result, [nn.functional.pad(m(images).movedim(1, -1), (1, 0)) for m in models])


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_dropout_in_a_hugging_face_model_is_that_of_training(kind, attention):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    own = {"intermediate_size": 8, "attention_dropout": 0.3} if kind == "llama" else {}
    own |= {"bos_token_id": 0, "eos_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, **sizes, **own, initializer_range=0.5)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    torch.manual_seed(1)
    result = score_dropout(model.eval(), BATCH, passes=5)
    assert not any(module.training for module in model.modules())
    torch.manual_seed(1)
    with torch.no_grad():
        assert_scores(result, [model.train()(**BATCH).logits for _ in range(5)], MASK)


class Stream(torch.utils.data.IterableDataset):
    rows = torch.arange(-20.0, 20).view(10, 4)

    def __iter__(self):
        return iter(self.rows)


@pytest.mark.filterwarnings("ignore:.*(in_order|worker)")
def test_loaders_give_each_instance_once_and_in_order():
    models, rows = [nn.Linear(4, 3) for _ in range(3)], Stream.rows
    logits = [model(rows) for model in models]
    for loader in (DataLoader(Stream(), 3), DataLoader(rows, 5, drop_last=True)):
        assert_scores(score_ensemble(models, loader), logits)
    for loader, cure in [
        (DataLoader(rows, 3, drop_last=True), "drop_last=False"),
        (DataLoader(Stream(), 3, drop_last=True), "drop_last=False"),
        (DataLoader(rows, 3, num_workers=2, in_order=False), "in_order=True"),
        (DataLoader(Stream(), 3, num_workers=2), "num_workers=1"),
    ]:
        with pytest.raises(ValueError, match=cure):
            score_ensemble(models, loader)
    assert_scores(score_ensemble(models, DataLoader(Stream(), 3, num_workers=1)), logits)


def test_exported_and_frozen_models():
    def network():
        return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))

    models, rows = [network().eval() for _ in range(4)], torch.randn(6, 4)
    frozen = copy.deepcopy(models[0])
    del frozen.training  # as torch.jit.freeze does, in the versions that have it
    program, module = (torch.export.export(model, (rows,)) for model in models[1:3])
    result = score_ensemble([frozen, program, nn.Sequential(module.module()), models[3]], rows)
    assert_scores(result, [model(rows) for model in models])
    with pytest.raises(ValueError, match="no dropout"):
        score_dropout(program, rows)
    for layer in (nn.Dropout(), nn.BatchNorm1d(4)):
        with pytest.raises(ValueError, match=r"export model.eval\(\)"):
            score_ensemble([torch.export.export(layer, (rows,)), torch.neg], rows)
