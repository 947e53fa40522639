"""Time Bregman Information on a GPU, beside the textbook formula and a device-to-device copy.

Needs CuPy and PyTorch. GB/s counts the bytes of logits read, and for the copy those read and
written. Peers use the textbook formula, which does less work and loses digits.
"""

import argparse
import functools
import statistics

import cupy
import torch

import bregma as bg
from bregma._backends.cuda.cards import describe_card
from bregma._boundary.libraries import unwrap
from bregma._support.workloads import SHAPES, torch_information

PEERS = ["CuPy", "PyTorch", "torch.compile"]


def ensemble(shape, dtype):
    """Members 1 apart round logits whose top class leads by about 8."""
    _, instances, classes = shape
    centre = 2 * torch.randn(instances, classes, device="cuda")
    top = torch.randint(classes, (instances, 1), device="cuda")
    centre.scatter_add_(1, top, torch.full((instances, 1), 8.0, device="cuda"))
    logits = torch.empty(shape, dtype=dtype, device="cuda")
    for member in logits:
        member.copy_(torch.randn_like(centre).add_(centre))
    return logits


def textbook_cupy(native):
    def logsumexp(x):
        top = x.max(-1)
        shifted = x - top[..., None]
        return top + cupy.log(cupy.exp(shifted, out=shifted).sum(-1))

    z = native.values()  # bfloat16 is widened first
    return logsumexp(z).mean(0) - logsumexp(z.mean(0))


def seconds(run, rounds):
    """The median between CUDA events, which includes the call's time on the host."""
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()
    times = []
    try:
        run()  # compiles
        while len(times) < rounds and sum(times) < 2:
            torch.cuda.synchronize()
            start.record()
            run()
            stop.record()
            stop.synchronize()
            times.append(cupy.cuda.get_elapsed_time(start, stop) / 1e3)
    finally:
        cupy.get_default_memory_pool().free_all_blocks()
        torch.cuda.empty_cache()
    return statistics.median(times)


def measure(logits, rounds):
    """Seconds by name. A peer that fails, as for want of memory, is reported and left out."""
    sample = logits[:, -64:]
    expected = torch_information(sample.double())
    got = bg.bregman_information(logits)[-64:].double()
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-12)
    torch.compiler.reset()
    times = {
        "bregma": seconds(lambda: bg.bregman_information(logits), rounds),
        "copy": seconds(functools.partial(torch.empty_like(logits).copy_, logits), rounds),
    }
    compiled = torch.compile(torch_information, dynamic=False)
    runs = [(textbook_cupy, unwrap(logits)), (torch_information, logits), (compiled, logits)]
    for name, run in zip(PEERS, runs, strict=True):
        try:
            times[name] = seconds(functools.partial(*run), rounds)
        except (MemoryError, RuntimeError) as error:
            print(f"{name} failed on the next shape: {str(error).partition(chr(10))[0]}")
    return times


def line(label, cells):
    print(f"{label:<32}" + "".join(f"{cell:>15}" for cell in cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4, help="of logits in each shape")
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()
    card = describe_card()
    if card.startswith("none") or not torch.cuda.is_available():
        raise SystemExit(f"this needs a GPU that both CuPy and PyTorch see. GPU: {card}")
    print(f"{card}; PyTorch {torch.__version__}")
    torch.manual_seed(0)
    line("GB/s", ["bregma", *PEERS, "copy", "× best peer", "of the copy"])
    for dtype in (torch.float32, torch.bfloat16):
        for members, _, classes in SHAPES:
            instances = int(args.gigabytes * 1e9) // (members * classes * dtype.itemsize)
            shape = (members, max(instances // 64, 1) * 64, classes)
            size = shape[0] * shape[1] * shape[2] * dtype.itemsize / 1e9
            times = measure(ensemble(shape, dtype), args.rounds)
            rates = {name: size / taken for name, taken in times.items()}
            rates["copy"] *= 2
            best = max((rates[name] for name in PEERS if name in rates), default=float("nan"))
            cells = [f"{rates.get(name, float('nan')):.0f}" for name in ["bregma", *PEERS, "copy"]]
            ratios = [f"{rates['bregma'] / best:.2f}", f"{rates['bregma'] / rates['copy']:.0%}"]
            line(f"{' × '.join(map(str, shape))} {str(dtype)[6:]}", cells + ratios)


if __name__ == "__main__":
    main()
