"""HDF5 and Zarr: trees of chunked arrays."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from bregma._frontends.files.errors import Refusal
from bregma._frontends.files.sources import Chunked, Raw, Source
from bregma._support.extras import require

from .request import Request, pick


def open_hdf5(path: str, request: Request) -> list[Source]:
    h5py = require("h5py", "hdf5")
    found: dict[str, Any] = {}
    with h5py.File(path, "r") as file:
        file.visititems(lambda name, item: found.update({name: item}))
        arrays = {
            name: _from_hdf5(path, name, item)
            for name, item in found.items()
            if isinstance(item, h5py.Dataset) and item.shape is not None
        }
        picked = pick(arrays, request)
        for name, array in picked.items():
            if not (dataset := found[name]).is_virtual:
                if dataset.chunks:
                    counts = dataset.id.get_num_chunks(), _chunk_count(array.shape, dataset.chunks)
                else:
                    counts = min(dataset.id.get_storage_size(), 1), min(dataset.size, 1)
                _refuse_gaps(*counts, dataset.fillvalue, request)
    return [*picked.values()]


def _from_hdf5(path: str, name: str, dataset: Any) -> Source:
    shape, dtype = dataset.shape, dataset.dtype
    in_one_piece = dataset.id.get_offset() is not None and dataset.id.get_storage_size() > 0
    if in_one_piece and dtype.kind == "f" and _is_ieee(dataset):
        return Raw(shape=shape, dtype=dtype, offset=dataset.id.get_offset())
    grain = dataset.chunks or (1,) * len(shape)
    opener = functools.partial(_dataset, path, name, math.prod(grain) * dtype.itemsize)
    return Chunked(shape=shape, dtype=dtype, grain=grain, open=opener)


def _is_ieee(dataset: Any) -> bool:
    """HDF5 can store floats of any layout, such as bfloat16, and converts them as it reads."""
    return dataset.id.get_type() == require("h5py", "hdf5").h5t.py_create(dataset.dtype)


@contextlib.contextmanager
def _dataset(path: str, name: str, chunk_bytes: int) -> Iterator[Any]:
    # No chunk is needed twice. But without room for one, HDF5 reads it a few values at a time.
    with require("h5py", "hdf5").File(path, "r", rdcc_nbytes=chunk_bytes) as file:
        yield file[name]


def open_zarr(path: str, request: Request) -> list[Source]:
    zarr = require("zarr", "zarr")
    root = _store(path)
    bare = isinstance(root, zarr.Array)
    nodes = [("", root)] if bare else sorted(root.members(max_depth=None), key=lambda node: node[0])
    found = {name: node for name, node in nodes if isinstance(node, zarr.Array)}
    arrays = {
        name: Chunked(
            shape=array.shape,
            dtype=array.dtype,
            grain=array.chunks,
            open=functools.partial(_array, path, name),
        )
        for name, array in found.items()
    }
    if bare:  # it has no name for a key to match
        request = dataclasses.replace(request, key=request.key if request.role == "ids" else None)
    picked = pick(arrays, request)
    for array in map(found.__getitem__, picked if request.role == "logits" else ()):
        total = _chunk_count(array.shape, array.shards or array.chunks)
        _refuse_gaps(_zarr_chunks(path, array), total, array.fill_value, request)
    return [*picked.values()]


def _store(path: str) -> Any:
    zarr = require("zarr", "zarr")
    return zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")


@contextlib.contextmanager
def _array(path: str, name: str) -> Iterator[Any]:
    yield _store(path)[name] if name else _store(path)


def _zarr_chunks(path: str, array: Any) -> int:
    """The files of chunks. Zarr's own count walks the whole grid, however large it claims to be."""
    return sum(
        name.lstrip("c.")[:1].isdigit() or name == "c"
        for _, _, names in os.walk(os.path.join(path, array.path))
        for name in names
    )


def _chunk_count(shape: tuple[int, ...], chunk: tuple[int, ...]) -> int:
    return math.prod(-(-size // step) for size, step in zip(shape, chunk, strict=True))


def _refuse_gaps(stored: int, total: int, fill: Any, request: Request) -> None:
    """Both libraries read a missing chunk as the fill value, which would pass for agreement."""
    if stored < total and not request.sparse:
        raise Refusal(
            f"holds {stored:,} of the {total:,} chunks that its header promises, so it may be "
            f"truncated or unfinished: write it again, or pass sparse=True if the rest are meant "
            f"to be {np.asarray(0 if fill is None else fill)}"
        )
