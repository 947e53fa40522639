"""Which GPUs there are."""

from types import ModuleType

from bregma._boundary.device import require_cupy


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
