"""Dropout passes of a language model, beside loops that give the same three measures.

The model hands out logits that were made beforehand, so its own time is left out.
"""

import itertools

import pytest

import bregma as bg

torch = pytest.importorskip("torch")


class Replay(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.dropout = torch.nn.Dropout()
        centre = 3 * torch.randn(shape)
        self.outputs = itertools.cycle([centre + 0.4 * torch.randn(shape) for _ in range(4)])

    def forward(self, tokens):
        return next(self.outputs)


def ours(model, tokens, passes):
    return bg.torch.score_dropout(model, tokens, passes=passes)


def textbook(model, tokens, passes):
    logits, probs, normalisers = 0, 0, 0
    for _ in range(passes):
        z = model(tokens)
        logits += z
        probs += z.softmax(-1)
        normalisers += z.logsumexp(-1)
    return normalisers / passes - (logits / passes).logsumexp(-1), (probs / passes).max(-1)


def tuned(model, tokens, passes):
    """One new tensor for each pass, and all else in place."""
    logs, probs = 0, 0
    for _ in range(passes):
        z = model(tokens).log_softmax(-1)
        logs += z
        probs += z.exp_()
    return -logs.div_(passes).logsumexp(-1), probs.div_(passes).max(-1)


@pytest.mark.parametrize("who", [ours, textbook, tuned])
@pytest.mark.parametrize("passes", [16, 17, 32, 64])
def test_dropout(benchmark, passes, who):
    benchmark.group = f"{passes} dropout passes over 2 × 128 × 50,257"
    torch.manual_seed(0)
    benchmark.pedantic(who, (Replay((2, 128, 50_257)), torch.zeros(2, 128), passes), rounds=3)
