"""`cupy.RawKernel`, compiled by the host's C++ compiler against shim.hpp."""

import ctypes
import functools
import hashlib
import os
import platform
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from .arrays import allocations

_HERE = Path(__file__).parent
_CACHE = _HERE.parents[2] / "build" / "emulated"
_COMMAND = [
    os.environ.get("CXX", "c++"),
    *["-std=c++17", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-fno-math-errno"],
    "-ffp-contract=off",
    "-U_FORTIFY_SOURCE",  # its longjmp refuses to change stacks
    "-fcf-protection=none",
    "-Werror=double-promotion",  # most cards are slow at doubles
    "-fsanitize=alignment,bounds",
    "-fsanitize-undefined-trap-on-error",
    *["-mfma"] * (platform.machine() == "x86_64"),
]
_CONSTANT = re.compile(r"^constexpr (int|long long) (\w+) = (\d+);\n", re.MULTILINE)
_ROOMS = {"SLOT_ROOM": 32, "HELD_ROOM": 10, "TABLE_ROOM": 448}
_LOCK = threading.Lock()
launches = []
"""The constants of each launch, and the bytes that it loaded from the members."""


def _generalised(source):
    """The source with a variant's constants as variables, so that one build serves all variants."""
    head, line, rest = source.partition("#line")
    constants, declared, setters = {}, [], []
    for kind, name, value in _CONSTANT.findall(head):
        if name in _ROOMS or name in ("OUTPUTS", "MOST_PREFIXES"):
            assert int(value) <= _ROOMS.get(name, int(value))
            declared.append(f"constexpr int {name} = {_ROOMS.get(name, value)};")
        else:
            declared.append(f"static {kind} {name};")
            setters.append(f"{name} = values[{len(constants)}];")
            constants[name] = int(value)
    declared.append(f'extern "C" void set(long long* values) {{ {" ".join(setters)} }}\n')
    return _CONSTANT.sub("", head) + "\n".join(declared) + line + rest, constants


@functools.cache
def _build(source, name):
    export = f"EXPORT({name}, {str('using real = float' in source).lower()})\n"
    text = (_HERE / "shim.hpp").read_text() + source + export
    path = _CACHE / f"{hashlib.sha256(repr((_COMMAND, text)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:
            fresh = Path(folder, path.name)
            command = [*_COMMAND, "-x", "c++", "-", "-o", fresh]
            subprocess.run(command, input=text, text=True, check=True)
            fresh.replace(path)
    library = ctypes.PyDLL(str(path))  # keeps the GIL: the shim runs one launch at a time
    library.launch.restype, library.loaded_bytes.restype = ctypes.c_char_p, ctypes.c_uint64
    return library


class RawKernel:
    local_size_bytes = 0

    def __init__(self, code, name, options=()):
        self.code, self.name = code, name
        self.source, self.constants = _generalised(code)

    def __call__(self, grid, block, args, *, shared_mem=0):
        [job] = args
        assert isinstance(job, np.ndarray)
        assert job.size == 1, "CuPy passes only arrays of one element by value"
        library = _build(self.source, self.name)
        with _LOCK:
            library.set((ctypes.c_int64 * len(self.constants))(*self.constants.values()))
            ends = sorted(allocations)
            library.set_ends((ctypes.c_size_t * len(ends))(*ends), len(ends))
            fault = library.launch(*grid, *block, shared_mem, job.tobytes(), job.nbytes)
            launches.append((self.constants, library.loaded_bytes()))
        assert fault is None, fault.decode()
