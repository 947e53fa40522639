"""`cupy.RawKernel`, compiled by the host's C++ compiler against shim.hpp."""

import ctypes
import functools
import hashlib
import os
import platform
import subprocess
import tempfile
from pathlib import Path

import numpy as np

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
_EXPORTS = "EXPORT(sweep)\n#if SLOTS > 2\nEXPORT(merge)\nEXPORT(finish)\n#endif\n"


@functools.cache
def build(source):
    text = (_HERE / "shim.hpp").read_text() + source + _EXPORTS
    path = _CACHE / f"{hashlib.sha256(repr((_COMMAND, text)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:
            fresh = Path(folder, path.name)
            command = [*_COMMAND, "-x", "c++", "-", "-o", fresh]
            subprocess.run(command, input=text, text=True, check=True)
            fresh.replace(path)
    return ctypes.PyDLL(str(path))  # keeps the GIL: the shim runs one launch at a time


class RawKernel:
    def __init__(self, code, name, options=()):
        self.code, self.name = code, name

    def __call__(self, grid, block, args, *, shared_mem=0):
        [job] = args
        assert isinstance(job, np.ndarray)
        assert job.size == 1, "CuPy passes only arrays of one element by value"
        launch = getattr(build(self.code), f"launch_{self.name}")
        launch.restype = ctypes.c_char_p
        fault = launch(*grid, *block, shared_mem, ctypes.c_void_p(job.ctypes.data))
        assert fault is None, fault.decode()
