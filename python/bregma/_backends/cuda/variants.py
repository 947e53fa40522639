"""The kernels' source, its variants, and the structs that it shares with Python."""

import enum
import functools
import importlib.resources
import re
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bregma._backends.outputs import OUTPUTS
from bregma._boundary.device import require_cupy

OPTIONS = ("--std=c++17", "--fmad=false")
BITS = {name: i for i, name in enumerate(OUTPUTS)}
"""Each output's bit in `Variant.wanted`, and its place in `Job::results`."""
_HEADERS = ("hardware", "math", "job", "tile", "reduce", "softmax")
_MEASURES = ("summary", "probabilities", "divergence", "careful", "arithmetic", "geometric")
_FILES = (
    *(f"{name}.cuh" for name in _HEADERS),
    *(f"{name}.cu" for name in (*_MEASURES, "quadratic", "kernel")),
)


@functools.cache
def _read(name: str) -> str:
    return (importlib.resources.files(__package__) / "source" / name).read_text("utf-8")


def joined_source(head: list[str], files: Iterable[str]) -> str:
    text = "\n".join([*head, *(f'#line 1 "{name}"\n{_read(name)}' for name in files)])
    # CuPy writes the source to a file in the locale's encoding, and only comments need more.
    return text.encode("ascii", "replace").decode()


@functools.cache
def load(source: str, name: str) -> Any:
    """CuPy compiles a kernel at its first launch, and keeps the result on disk."""
    return require_cupy().RawKernel(source, name, OPTIONS)


def by_value(job: bytes) -> tuple[np.ndarray]:
    """The arguments of a kernel that takes one struct. CuPy copies an array of one element."""
    return (np.frombuffer(job, _opaque(len(job))),)


@functools.cache
def _opaque(size: int) -> np.dtype:
    return np.dtype([("bytes", np.uint8, size)])


def _body(keyword: str, name: str) -> str:
    text = re.sub(r"//.*", "", _read("job.cuh"))
    return text.partition(f"{keyword} {name} {{")[2].partition("}")[0]


def _enum(name: str) -> Any:
    return enum.IntEnum(name, re.findall(r"\w+", _body("enum", name)), start=0)


Kind, Route = _enum("Kind"), _enum("Route")
_PLAN = re.findall(r"(\w+) (\w+);", _body("struct", "Plan"))
_PLAN_FORMAT = "".join(
    {"int": "i", "i64": "q", "float": "f", "double": "d"}[kind] for kind, _ in _PLAN
)


def pack_plan(**fields: float) -> bytes:
    """The struct `Plan` of job.cuh."""
    return struct.pack(_PLAN_FORMAT, *(fields[name] for _, name in _PLAN))


class Variant(NamedTuple):
    """What is fixed when the kernel is compiled. The source has each as a constant in capitals."""

    in_float32: bool
    wanted: int  # a bit for each output
    retry: bool
    probs: bool
    binary: bool  # one stored value stands for [0, z] or [1 - p, p]
    labels: bool
    ignoring: bool
    stacked: bool  # all members are in one array
    weighted: bool
    short_classes: int  # or 0 for a long row
    # Tiling explains these five.
    long: bool
    slots: int
    lanes: int
    warps: int
    held: int
    # And Staging these.
    route: int
    kind: int
    rounds: int
    windowed: bool
    pitch: int
    strip: int
    copiers: int
    scratch: bool
    record_bytes: int
    table_room: int  # words of the table among the kernel's arguments
    uploaded: bool  # the table is too long for that, and lies in global memory
    blocks: int  # on a multiprocessor, whose registers must fit

    def source(self) -> str:
        constants = self._asdict() | {"slot_room": self.slots, "held_room": max(self.held, 1)}
        bits = ", ".join(f"{name.upper()} = 1ll << {i}" for name, i in BITS.items())
        head = [
            f"using real = {'float' if self.in_float32 else 'double'};",
            f"using Class = {'int' if self.in_float32 else 'long long'};",  # the number of one
            f"constexpr long long WANTED = {constants.pop('wanted')};",
            *(f"constexpr int {name.upper()} = {value:d};" for name, value in constants.items()),
            f"enum Output : long long {{ {bits} }};",
            f"constexpr int OUTPUTS = {len(BITS)};",
        ]
        size = struct.calcsize(_PLAN_FORMAT)
        return f"{joined_source(head, _FILES)}static_assert(sizeof(Plan) == {size});\n"
