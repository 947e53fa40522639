"""What rounding its weights costs a language model.

Needs PyTorch and transformers, and downloads DistilGPT-2 (350 MB) unless given another model:

    python examples/quantisation.py [--model NAME_OR_FOLDER] [--text FILE]
"""

import argparse
import copy
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import bregma as bg

TOKENS = 128  # of each example
TOP = (20, 256, 1024)
TEXT = """
The ferry left the harbour an hour late, and by then the wind had turned to the north. Most of the
passengers went below, where a man was selling tea and yesterday's newspapers. On deck, two
students argued about whether the island would be visible before dark. The older one had made the
crossing many times and said that it depended entirely on the weather, which nobody could predict
for more than a few hours. Her friend had read that the lighthouse was the tallest on that coast,
and that its keeper had once rowed out alone to rescue the crew of a fishing boat. They were still
talking when the engine slowed. A line of white houses appeared through the rain, then a church,
and at last the end of the pier, where a dozen people stood waiting with bicycles, dogs and empty
crates for the morning's bread. The captain apologised for the delay and reminded everyone that
the last bus had already gone.
"""


def rounded(model: torch.nn.Module, bits: int, group: int = 64) -> torch.nn.Module:
    """A copy with each matrix but the embeddings rounded to `bits`, with one scale per `group`."""
    model = copy.deepcopy(model)
    embeddings = {m.weight for m in model.modules() if isinstance(m, torch.nn.Embedding)}
    for weight in model.parameters():
        if weight.ndim == 2 and weight not in embeddings and weight.numel() % group == 0:
            groups = weight.view(-1, group)
            step = groups.abs().amax(dim=1, keepdim=True) / (2 ** (bits - 1) - 1)
            groups.copy_(torch.where(step > 0, (groups / step).round() * step, 0))
    return model


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(
        description="What rounding its weights costs a language model."
    )
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--text", type=Path, help="a file with one example on each line")
    arguments = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    texts = " ".join(TEXT.split()).replace(". ", ".\n")
    texts = arguments.text.read_text("utf-8-sig") if arguments.text else texts
    candidates = {bits: rounded(model, bits) for bits in (8, 4)}
    reports = {(bits, k): bg.Comparison() for bits in candidates for k in (None, *TOP)}
    for text in texts.splitlines():
        tokens = tokenizer(text, return_tensors="pt").input_ids[:, : TOKENS + 1]
        if tokens.numel() < 2:
            continue
        inputs, following = tokens[:, :-1], tokens[:, 1:]
        reference = model(inputs).logits
        stored = {k: bg.TopK.from_logits(reference, k) for k in TOP}
        for bits, candidate in candidates.items():
            logits = candidate(inputs).logits
            for k in (None, *TOP):
                reports[bits, k].add(stored.get(k, reference), logits, following)

    for bits in candidates:
        print(f"\n{bits}-bit weights against float32\n\n{reports[bits, None]}\n")
        for k in TOP:
            share = reports[bits, k].mean_kl / reports[bits, None].mean_kl
            mass = reports[bits, k].covered_mass
            print(f"The top {k} classes hold {mass:.1%} of the mass and show {share:.1%} of KL.")
    print(f"\n8 bits against 4 bits\n\n{reports[8, None].versus(reports[4, None])}")


if __name__ == "__main__":
    main()
