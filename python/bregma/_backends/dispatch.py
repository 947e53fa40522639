"""The kernels on any native array: each call goes to the back end of its device."""

import functools
import importlib
from collections.abc import Sequence

import numpy as np

from bregma._boundary.description import LOGITS, Ensemble, describe
from bregma._boundary.native import Array, Native, is_lazy, on_device, plain

from . import cpu
from .blocks import map_blocks
from .contract import Backend, Side
from .nulls import has_few_nulls, reduce_around_nulls
from .outputs import layout

_cuda = functools.cache(lambda: importlib.import_module(".cuda", __package__))


def _backend(*arrays: Array) -> Backend:
    return _cuda() if any(map(on_device, arrays)) else cpu


def reduce(members: Ensemble, outputs: Sequence[str]) -> list[Array]:
    """The named entries of `OUTPUTS`, as native arrays. `members.wrap` hands them back."""
    for native in (*members.stacks, *members.extras.values()) if members.extras else members.stacks:
        if type(native.data) is not np.ndarray:
            if all(type(array).__module__ == "cupy" for array in members.arrays):
                return _cuda().reduce(members, outputs)
            if has_few_nulls(members):
                return reduce_around_nulls(members, outputs)
            layouts = [layout(name, members) for name in outputs]
            function = functools.partial(_reduce, tuple(outputs))
            # One piece of an Arrow column is copied while another is computed.
            threads = not any(map(is_lazy, members.arrays))
            return map_blocks(function, members, layouts, threads=threads)
    return cpu.reduce(members, outputs)


def _reduce(outputs: Sequence[str], block: Ensemble) -> list[Array]:
    return _backend(*(stack.data for stack in block.stacks)).reduce(block, outputs)


def differentiate(members: Ensemble, output: str, gradients: Sequence[Array]) -> None:
    if 0 not in members.instances:
        _backend(members.stacks[0].data).differentiate(members, output, gradients)


def kernel(z: Array | list[Array], output: str, weights: Array = None) -> Array:
    """One output for bregma's own logits `(members, ..., classes)`, or a list of such stacks."""
    stacks = [Native(stack, False, plain) for stack in (z if isinstance(z, list) else [z])]
    return reduce(describe(stacks, LOGITS, weights), [output])[0]


def order_statistics(scores: Array, ranks: Sequence[int]) -> np.ndarray:
    if is_lazy(scores):
        from . import dask

        return dask.order_statistics(scores, ranks)
    return _backend(scores).order_statistics(scores, ranks)


def count_nan(scores: Array) -> int:
    if is_lazy(scores):
        return int(np.isnan(scores).sum().compute())
    return _backend(scores).count_nan(scores)


def search_sorted(haystack: Array, needles: Array, side: Side) -> Array:
    if haystack.dtype.kind != "f":
        return np.searchsorted(haystack, needles, side)
    return _backend(haystack).search_sorted(haystack, needles, side)
