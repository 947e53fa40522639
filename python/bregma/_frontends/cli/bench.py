"""`bregma bench`."""

import importlib
import importlib.util
import time
from collections.abc import Callable
from typing import Any

import click

from bregma._dispatch import bregman_information
from bregma._support import workloads
from bregma._support.tables import table
from bregma._support.threads import get_threads, instruction_set

from .command import Command


def _seconds(function: Callable[[Any], object], argument: Any, rounds: int) -> float:
    times = []
    for _ in range(rounds):
        time.sleep(0.03)  # lets the last runner's threads stop spinning
        start = time.perf_counter()
        function(argument)
        times.append(time.perf_counter() - start)
    return min(times)


@click.command(cls=Command)
@click.option(
    "--scale",
    type=click.FloatRange(1e-3, 10),
    default=0.5,
    show_default=True,
    help="The arrays' size, where 1 is 260 to 420 MB.",
)
@click.option(
    "--rounds", type=click.IntRange(1), default=3, show_default=True, help="The best counts."
)
def bench(scale: float, rounds: int) -> None:
    """Time Bregman Information on this machine.

    Beside it stand NumPy, PyTorch if it is installed, and one read of the array.
    """
    runners: dict[str, tuple[Callable[[Any], object], Callable[[Any], Any]]] = {
        "bregma": (bregman_information, lambda array: array),
        "one read": (workloads.read, lambda array: array),
        "NumPy": (workloads.numpy_information, lambda array: array),
    }
    if importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        torch.set_num_threads(get_threads())
        runners["PyTorch"] = (workloads.torch_information, torch.from_numpy)
    click.echo(f"GB/s of float32 logits, with {instruction_set()} on {get_threads()} threads")
    rows = []
    for members, instances, classes in workloads.SHAPES:
        logits = workloads.ensemble((members, max(1, round(instances * scale)), classes))
        seconds = [_seconds(run, convert(logits), rounds) for run, convert in runners.values()]
        rates = (f"{logits.nbytes / taken / 1e9:.2f}" for taken in seconds)
        rows.append([" × ".join(f"{length:,}" for length in logits.shape), *rates])
    click.echo(table(["members × instances × classes", *runners], rows))
