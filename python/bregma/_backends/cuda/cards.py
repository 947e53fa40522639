"""Which GPUs there are, and copies to the current one."""

from types import ModuleType

from bregma._boundary.device import refuse_under_capture, require_cupy
from bregma._boundary.native import Array, on_device


def require_card() -> ModuleType:
    """CuPy, if it is installed and sees a GPU."""
    cupy = require_cupy()
    try:
        cupy.cuda.runtime.getDeviceCount()  # raises if there is none
    except RuntimeError as error:
        raise RuntimeError(
            f"CuPy {cupy.__version__} finds no GPU ({error}): install NVIDIA's driver, and check "
            "that nvidia-smi lists a card and that CUDA_VISIBLE_DEVICES does not hide it"
        ) from None
    return cupy


def describe_card() -> str:
    """One line on the GPUs that bregma can use, or on what is missing. It never raises."""
    try:
        cupy = require_card()
        runtime = cupy.cuda.runtime
        cards = [
            f"{card['name'].decode()} ({card['totalGlobalMem'] / 2**30:.0f} GiB, "
            f"sm_{card['major']}{card['minor']})"
            for card in map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
        ]
    except Exception as error:  # a broken CUDA installation can raise nearly anything
        return f"none; {' '.join(str(error).split())}"
    return f"{', '.join(cards)}, through CuPy {cupy.__version__}"


def upload(data: Array) -> Array:
    """`data` on the current device. A broadcast axis is sent once."""
    cupy = require_card()
    if on_device(data):
        return cupy.asarray(data)
    refuse_under_capture("a copy from the host", "move all arguments to the GPU, and stack lists")
    once = data[tuple(slice(None if stride else 1) for stride in data.strides)]
    return cupy.broadcast_to(cupy.asarray(once), data.shape)
