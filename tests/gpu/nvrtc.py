"""Compiling for a GPU that is not there."""

import re
from typing import NamedTuple

from cuda.bindings import nvrtc

from bregma._backends.cuda.variants import OPTIONS

# CuPy adds the first two to every kernel's options.
_EXTRA = ("-ftz=true", "--device-as-default-execution-space", "--ptxas-options=-v", "--no-cache")
_UNUSED = "--diag-suppress=128,177,550"  # each variant leaves some code and constants unused
_SUCCESS = nvrtc.nvrtcResult.NVRTC_SUCCESS


class Build(NamedTuple):
    cubin: bytes
    registers: int
    local_bytes: int
    """What the kernel keeps outside registers: its stack frame, spill stores and spill loads."""


def build(source, architecture):
    """Compiles one kernel to machine code. A warning is an error."""
    status, program = nvrtc.nvrtcCreateProgram(source.encode(), b"bregma.cu", 0, [], [])
    assert status == _SUCCESS
    options = [option.encode() for option in (*OPTIONS, *_EXTRA, _UNUSED, f"-arch={architecture}")]
    [status] = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    log = log.decode()
    assert status == _SUCCESS, log
    assert "warning" not in log, log
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcDestroyProgram(program)
    local = sum(map(int, re.findall(r"(\d+) bytes (?:stack|spill)", log)))
    return Build(bytes(cubin), int(re.search(r"Used (\d+) registers", log)[1]), local)
