"""Back ends offer the same few kernels. Nothing above this package knows the device."""

import importlib
from collections.abc import Sequence
from typing import cast

import numpy as np

from bregma._boundary.ensemble import Logits
from bregma._boundary.libraries import Array

from . import cpu
from .contract import Backend

# By the package that defines the array's type. The earliest entry wins among mixed arguments.
_BY_PACKAGE = {"dask": "dask", "bregma": "chunked", "cupy": "cuda"}


def backend_of(*arrays: Array) -> Backend:
    """The back end for these native arrays."""
    packages = {type(a).__module__.partition(".")[0] for a in arrays if type(a) is not np.ndarray}
    for package, name in _BY_PACKAGE.items():
        if package in packages:
            return cast(Backend, importlib.import_module(f"{__package__}.{name}"))
    return cpu


def reduce(
    logits: Logits, outputs: Sequence[str], labels: Array = None, ignore_index: int | None = None
) -> list[Array]:
    """The outputs that `contract` names, as native arrays; `logits.wrap` hands them back."""
    on_host = labels is None or type(labels) is np.ndarray
    for stack in logits.stacks:
        on_host = on_host and type(stack.data) is np.ndarray
    backend = cpu if on_host else backend_of(*[stack.data for stack in logits.stacks], labels)
    return backend.reduce(logits, outputs, labels, ignore_index)
