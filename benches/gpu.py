"""Time the main jobs on a GPU, beside `torch.compile` of the textbook formulas and one read.

The losses are also timed forward and backward, beside Liger Kernel where it has them.

Needs CuPy and PyTorch. A time runs from before the call until the card is idle, as a caller sees
it. The textbook formulas do less work than bregma, and lose digits.
"""

import argparse
import functools
import itertools
import statistics
import time

import torch

import bregma as bg
from bregma._backends.cuda.cards import describe_card
from bregma._support.workloads import torch_information
from peers import (
    LOSSES,
    torch_compare,
    torch_entropy,
    torch_js,
    torch_kl,
    torch_uncertainty,
    training_step,
)

SHAPES = ["64x2", "10x10", "10x100", "10x1000", "4x50257", "4x128256"]
VOCABULARIES = [32_000, 128_256, 262_144]
SPREADS = {"distant": 1, "close": 1e-2}
SMALL = (8, 256, 1000)
MEASURES = ["bregman_information", "mutual_information", "entropy", "confidence"]


PAIRS = {
    "kl_divergence": (bg.kl_divergence, torch_kl),
    "js_divergence": (bg.js_divergence, torch_js),
    "compare": (bg.compare, torch_compare),
}
JOBS = {
    "bregman_information": (bg.bregman_information, torch_information),
    "uncertainty": (functools.partial(bg.uncertainty, measures=MEASURES), torch_uncertainty),
    "entropy": (bg.entropy, torch_entropy),
    **PAIRS,
}


def ensemble(shape, dtype, spread):
    """Members `spread` apart round logits whose top class leads by about 8."""
    _, instances, classes = shape
    centre = 2 * torch.randn(instances, classes, device="cuda")
    top = torch.randint(classes, (instances, 1), device="cuda")
    centre.scatter_add_(1, top, torch.full((instances, 1), 8.0, device="cuda"))
    logits = torch.empty(shape, dtype=dtype, device="cuda")
    for member in logits:
        member.copy_(torch.randn_like(centre).mul_(spread).add_(centre))
    return logits


def seconds(run, rounds):
    """The median times until `run` returns and until the card is idle. The first run compiles."""
    times = []
    for _ in range(rounds + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        run()
        queued = time.perf_counter()
        torch.cuda.synchronize()
        times.append((queued - start, time.perf_counter() - start))
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def calls(job, logits, *functions):
    arguments = (logits[0], logits[1]) if job in PAIRS else (logits,)
    return [functools.partial(function, *arguments) for function in functions]


def compiled(peer):
    torch.compiler.reset()
    return torch.compile(lambda *arrays: peer(*(z.float() for z in arrays)), dynamic=False)


def line(label, cells):
    print(f"{label:<52}" + "".join(f"{cell:>15}" for cell in cells), flush=True)


def time_large(job, shape, dtype, gigabytes, rounds):
    members, classes = map(int, shape.split("x"))
    members, dtype = 2 if job in PAIRS else members, getattr(torch, dtype)
    size = (members, max(int(gigabytes * 1e9) // (members * classes * dtype.itemsize), 1), classes)
    ours, peer = JOBS[job][0], compiled(JOBS[job][1])
    for name, spread in SPREADS.items():
        logits = ensemble(size, dtype, spread)
        runs = [*calls(job, logits, ours, peer), logits.sum]
        rates = [logits.nbytes / seconds(run, rounds)[1] / 1e9 for run in runs]
        ratios = [f"{rates[0] / rates[1]:.2f}", f"{rates[2] / rates[0]:.2f}"]
        label = f"{job} {members}x{classes} {str(dtype)[6:]} {name}"
        line(label, [f"{rate:.0f}" for rate in rates] + ratios)


def liger(loss):
    """Its divergences take log-probabilities, and its cross entropy overwrites the logits."""
    from liger_kernel import transformers as kernels

    kl, js = kernels.LigerKLDIVLoss(reduction="sum", log_target=True), kernels.LigerJSD()
    return {
        "kl_divergence": lambda p, q: kl(q.log_softmax(-1), p.log_softmax(-1)),
        "js_divergence": lambda p, q: js(q.log_softmax(-1), p.log_softmax(-1)),
        "cross_entropy": kernels.LigerCrossEntropyLoss(reduction="sum"),
    }.get(loss)


def time_backward(loss, classes, dtype, gigabytes, rounds):
    ours, peer, members = LOSSES[loss]
    dtype = getattr(torch, dtype)
    size = (members, max(int(gigabytes * 1e9) // (members * classes * dtype.itemsize), 1), classes)
    torch.compiler.reset()
    rivals = [ours, torch.compile(peer, dynamic=False), liger(loss)]
    for name, spread in SPREADS.items():
        logits = ensemble(size, dtype, spread)
        steps = [rival and training_step(loss, rival, logits) for rival in rivals]
        times = [step and seconds(step, rounds)[1] for step in [logits.sum, *steps]]
        cells = [f"{1e3 * taken:.2f}" if taken else "" for taken in [*times[1:], times[0]]]
        best = min(filter(None, times[2:]))
        line(f"{loss} {classes} {str(dtype)[6:]} {name}", [*cells, f"{best / times[1]:.2f}"])


def time_small(job):
    ours, peer = JOBS[job]
    logits = ensemble(SMALL, torch.float32, 1)
    runs = calls(job, logits, functools.partial(ours, input="logits"), ours, peer)
    named, guarded, eager = (seconds(run, 200) for run in runs)
    line(job, [f"{1e6 * taken:.0f}" for taken in (*named, guarded[1], eager[1])])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="*", choices=JOBS, default=list(JOBS))
    parser.add_argument("--losses", nargs="*", choices=LOSSES, default=list(LOSSES))
    parser.add_argument("--vocabularies", nargs="+", type=int, default=VOCABULARIES)
    parser.add_argument("--shapes", nargs="*", default=SHAPES, help="members x classes")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--gigabytes", type=float, default=2, help="of logits in each shape")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    card = describe_card()
    if card.startswith("none") or not torch.cuda.is_available():
        raise SystemExit(f"this needs a GPU that both CuPy and PyTorch see. GPU: {card}")
    print(f"{card}; PyTorch {torch.__version__}")
    torch.manual_seed(0)
    line(f"µs for {'x'.join(map(str, SMALL))}", ["on the host", "bregma", "with guard", "eager"])
    for job in args.jobs:
        time_small(job)
    line("GB/s of logits", ["bregma", "torch.compile", "one read", "× the peer", "reads"])
    for case in itertools.product(args.jobs, args.shapes, args.dtypes):
        time_large(*case, args.gigabytes, args.rounds)
    line("ms forward and backward", ["bregma", "torch.compile", "Liger", "one read", "× the best"])
    for case in itertools.product(args.losses, args.vocabularies, args.dtypes):
        time_backward(*case, args.gigabytes, args.rounds)


if __name__ == "__main__":
    main()
