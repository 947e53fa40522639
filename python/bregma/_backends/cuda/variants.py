"""The kernels' source, and its variants. Each is compiled with its own constants in front."""

import enum
import functools
import pathlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bregma._backends.outputs import OUTPUTS
from bregma._boundary.device import require_cupy

OPTIONS = ("--std=c++17", "--fmad=false")
BITS = {name: i for i, name in enumerate(OUTPUTS)}
"""Each output's bit in the constant `WANTED`, and its place in `Job::results`."""
Kind = enum.IntEnum("Kind", "F16 BF16 F32 F64 SIGNED UNSIGNED", start=0)
Route = enum.IntEnum("Route", "PACKED ROWS VALUES", start=0)
_FOLDER = pathlib.Path(__file__).with_name("source")
_FILES = ["hardware.cuh", "math.cuh", "job.cuh", "tile.cuh", "reduce.cuh", "softmax.cuh"]
_FILES += ["summary.cu", "divergence.cu", "careful.cu", "arithmetic.cu", "geometric.cu"]
_FILES += ["quadratic.cu", "gradient.cu", "kernel.cu"]


@functools.cache
def reduce_source(in_float32: bool, outputs: tuple[str, ...], **constants: int) -> str:
    bits = ", ".join(f"{name.upper()} = 1ll << {i}" for name, i in BITS.items())
    head = [
        f"using real = {'float' if in_float32 else 'double'};",
        f"using Class = {'int' if in_float32 else 'long long'};",  # the number of one
        f"enum Output : long long {{ {bits} }};",
        f"constexpr long long WANTED = {sum(1 << BITS[name] for name in outputs)};",
        *(f"enum {{ {', '.join(each.__members__)} }};" for each in (Kind, Route)),
    ]
    return joined_source(head, {"outputs": len(BITS), **constants}, _FILES)


def joined_source(head: list[str], constants: Mapping[str, int], files: Iterable[str]) -> str:
    lines = head + [f"constexpr int {name.upper()} = {n:d};" for name, n in constants.items()]
    lines += [f'#line 1 "{name}"\n{(_FOLDER / name).read_text("utf-8")}' for name in files]
    # CuPy writes the source to a file in the locale's encoding, and only comments need more.
    return "\n".join(lines).encode("ascii", "replace").decode()


@functools.cache
def load(source: str, name: str) -> Any:
    """CuPy compiles a kernel at its first launch, and keeps the result on disk."""
    return require_cupy().RawKernel(source, name, OPTIONS)


def by_value(job: bytes) -> tuple[np.ndarray]:
    """The arguments of a kernel that takes one struct. CuPy copies an array of one element."""
    return (np.frombuffer(job, f"V{len(job)}"),)
