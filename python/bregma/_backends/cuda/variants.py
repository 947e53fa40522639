"""The kernels' source, its variants, and the structs that it shares with Python."""

import enum
import functools
import importlib.resources
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bregma._backends.outputs import OUTPUTS

OPTIONS = ("--std=c++17", "--fmad=false")

# The classes that a thread may hold, by family and by whether it computes in float32. More slots
# spread a row's fixed costs, and take registers.
_SLOTS: dict[str, dict[bool, tuple[int, ...]]] = {
    "divergence": {True: (2, 4, 10, 13, 16), False: (2, 4, 8)},
    "summary": {True: (2, 4, 13, 32), False: (2, 8)},
    "probabilities": {True: (2, 13), False: (2, 8)},
    "geometric": {True: (2, 10), False: (2, 4)},
    "quadratic": {True: (2, 10), False: (2, 4)},
    "careful": {True: (), False: (2, 4)},
}
_USUAL_SLOTS = {True: (2, 4, 10), False: (2, 4)}
_HEADERS = ("hardware.cuh", "math.cuh", "job.cuh", "tile.cuh", "softmax.cuh")
_C_TYPES = {"int": "i4", "i64": "i8", "float": "f4", "double": "f8"}


@functools.cache
def read(name: str) -> str:
    return (importlib.resources.files(__package__) / "source" / name).read_text("utf-8")


def _body(keyword: str, name: str) -> str:
    text = re.sub(r"//.*", "", read("job.cuh"))
    return text.partition(f"{keyword} {name} {{")[2].partition("}")[0]


def _enum(name: str) -> Any:
    return enum.IntEnum(name, re.findall(r"\w+", _body("enum", name)), start=0)


def _struct(name: str) -> np.dtype:
    fields = re.findall(r"(\w+)(\*?) (\w+)(\[OUTPUTS\])?;", _body("struct", name))
    return np.dtype(
        [
            (field, "u8" if pointer else _C_TYPES[kind], (len(OUTPUTS),) if array else ())
            for kind, pointer, field, array in fields
        ],
        align=True,
    )


Kind, Route, Mode = _enum("Kind"), _enum("Route"), _enum("Mode")
MEMBER, JOB = _struct("Member"), _struct("Job")


class Variant(NamedTuple):
    """One compiled module. Where `staged` or `probs` is -1, the kernel reads it from the job."""

    family: str
    in_float32: bool
    slots: int
    staged: int = -1
    probs: int = -1

    @classmethod
    def of(cls, family: str, in_float32: bool, slots: int, staged: int, probs: bool) -> "Variant":
        """Only the divergences are fast enough to gain from knowing the input in advance."""
        if family != "divergence":
            return cls(family, in_float32, slots)
        return cls(
            family, in_float32, slots, int(staged) if in_float32 and not probs else -1, int(probs)
        )

    def source(self) -> str:
        lines = [
            f"#define REAL {'float' if self.in_float32 else 'double'}",
            f"#define SLOTS {self.slots}",
            f"#define STAGED {self.staged}",
            f"#define PROBS {self.probs}",
            f"enum Output {{ {', '.join(OUTPUTS).upper()}, OUTPUTS }};",
        ]
        for name in (*_HEADERS, f"{self.family}.cu", "entries.cuh"):
            lines += [f'#line 1 "{name}"', read(name)]
        lines.append(f"static_assert(sizeof(Job) == {JOB.itemsize});")
        lines.append(f"static_assert(sizeof(Member) == {MEMBER.itemsize});\n")
        # CuPy writes the source to a file in the locale's encoding, and only comments need more.
        return "\n".join(lines).encode("ascii", "replace").decode()


def slot_choices(family: str, in_float32: bool, probs: bool) -> tuple[int, ...]:
    # Steps between probabilities are logarithms, which take as many registers as doubles do.
    return _SLOTS.get(family, _USUAL_SLOTS)[in_float32 and not (probs and family == "divergence")]


def every_variant() -> Iterator[Variant]:
    yield from dict.fromkeys(
        Variant.of(family, in_float32, slots, staged, probs)
        for family in (*_SLOTS, *(output.kernel for output in OUTPUTS.values()))
        for in_float32 in (True, False)
        for probs in (False, True)
        for slots in slot_choices(family, in_float32, probs)
        for staged in (Kind.F16, Kind.BF16, Kind.F32)
    )
