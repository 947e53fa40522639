"""Compiling for a GPU that is not there."""

import re

from cuda.bindings import nvrtc

from bregma._backends.cuda.variants import OPTIONS

# CuPy adds the first two to every kernel's options.
_EXTRA = ("-ftz=true", "--device-as-default-execution-space", "--ptxas-options=-v", "--no-cache")
_SUCCESS = nvrtc.nvrtcResult.NVRTC_SUCCESS


def build(source, architecture):
    """Compiles to machine code, and returns the log."""
    status, program = nvrtc.nvrtcCreateProgram(source.encode(), b"bregma.cu", 0, [], [])
    assert status == _SUCCESS
    options = [option.encode() for option in (*OPTIONS, *_EXTRA, f"-arch={architecture}")]
    [status] = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == _SUCCESS, log.decode()
    return log.decode()


def local_bytes(log):
    """What each kernel keeps outside registers: its stack frame, spill stores and spill loads."""
    pattern = r"for (\w+)\s.*?(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill"
    return {name: sum(map(int, sizes)) for name, *sizes in re.findall(pattern, log)}
