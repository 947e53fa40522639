"""HDF5 files, which includes NetCDF 4."""

import dataclasses
import math
import os
import posixpath
from collections.abc import Iterator
from typing import Any

import numpy as np

from bregma._frontends.files.errors import Refusal
from bregma._frontends.files.places import Place, place
from bregma._frontends.files.sources import Raw, Scratch, Source, Unreadable
from bregma._support.extras import require
from bregma._support.shapes import Index, Shape

from .request import Part, Request, pick
from .stores import Chunked, Packing, check_stored, chunk_count

h5py = require("h5py", "hdf5")

_DEEPEST = 32  # of virtual datasets that draw on virtual datasets


def open_hdf5(where: Place, request: Request) -> Part:
    arrays: dict[str, Source] = {}
    described: dict[Any, Source] = {}
    with _file(where) as file:
        for name, item in _items(file, "", [file]):
            try:
                if item is None:
                    raise Refusal("is a link to something that is not there")
                if item not in described:
                    described[item] = _describe(where, name, item, request.sparse)
                arrays[name] = described[item]
            except (TypeError, ValueError) as error:  # h5py's TypeError: NumPy has no such type
                reason, eligible = f"{name}: {error}", not isinstance(error, TypeError)
                arrays[name] = Unreadable(place=where, reason=reason, eligible=eligible)
    return pick(arrays, request)


def _file(where: Place, **options: Any) -> Any:
    return h5py.File(where.open(1 << 20) if where.remote else where.path, "r", **options)


def _items(group: Any, prefix: str, above: list[Any]) -> Iterator[tuple[str, Any]]:
    """Each dataset under each of its names, which h5py's own walk omits. None is a broken link."""
    for name in group:
        item = group.get(name)
        if isinstance(item, h5py.Group) and item not in above:
            yield from _items(item, f"{prefix}{name}/", [*above, item])
        elif item is None or (isinstance(item, h5py.Dataset) and _has_values(item)):
            yield prefix + name, item


def _has_values(dataset: Any) -> bool:
    """NetCDF stores an axis without coordinates as a scale that is never written."""
    bare_axis = dataset.is_scale and not dataset.id.get_storage_size()
    return dataset.shape is not None and not bare_axis


def _describe(where: Place, name: str, dataset: Any, sparse: bool) -> Source:
    shape, dtype = dataset.shape, dataset.dtype
    numeric = dtype.kind in "fiu"
    packing = Packing.of(dataset.attrs) if numeric else Packing()
    # A virtual dataset shows its own fill value in its gaps, and 0 in those of its sources.
    fills = np.array([dataset.fillvalue, 0], dtype) if numeric and not sparse else None
    plain = dtype.kind == "f" and dataset.id.get_type() == h5py.h5t.py_create(dtype)
    in_place = plain and dataset.id.get_storage_size() and _is_in(dataset, where)
    return _Dataset(
        place=where,
        name=name,
        shape=shape,
        dtype=packing.dtype(dtype),
        grain=dataset.chunks or (1,) * len(shape),
        packing=packing,
        dimensions=_dimensions(dataset),
        suspect_values=()
        if fills is None
        else tuple(packing.unpack(fills[: 1 + dataset.is_virtual])),
        linked=tuple(dict.fromkeys(_linked(dataset, where, 0))),
        offset=dataset.id.get_offset() if in_place else None,
        sparse=sparse,
    )


def _dimensions(dataset: Any) -> tuple[str, ...]:
    if dataset.is_scale:
        return (posixpath.basename(dataset.name),)
    if "DIMENSION_LIST" not in dataset.attrs:
        return ()
    return tuple(posixpath.basename(axis[0].name) if len(axis) else "" for axis in dataset.dims)


def _is_in(dataset: Any, where: Place) -> bool:
    return where.remote or dataset.file.filename == where.path


def _linked(dataset: Any, where: Place, depth: int) -> Iterator[Place]:
    """The other files that hold its values. HDF5 itself reads a missing one as the fill value."""
    if not _is_in(dataset, where):
        yield place(dataset.file.filename)
    yield from (place(name) for name, _, _ in dataset.external or ())
    sources = dataset.virtual_sources() if dataset.is_virtual else ()
    for file_name, name in dict.fromkeys((s.file_name, s.dset_name) for s in sources):
        if where.remote or depth > _DEEPEST:
            raise Refusal("is a virtual dataset that cannot be followed: save it as a plain one")
        own = dataset.file.filename
        beside = own if file_name == "." else os.path.join(os.path.dirname(own), file_name)
        if not (path := next(filter(os.path.isfile, (beside, file_name)), None)):
            raise Refusal(f"its source {file_name} is missing: put it beside this file")
        with h5py.File(path, "r") as file:
            if name not in file:
                raise Refusal(f"its source {file_name} holds no dataset {name!r}")
            yield from _linked(file[name], where, depth + 1)


@dataclasses.dataclass(kw_only=True)
class _Dataset(Chunked):
    offset: int | None
    """Where its values lie in the file, if they are plain floats in one piece."""
    sparse: bool

    def verify(self) -> None:
        with _file(self.place) as file:
            dataset = file[self.name]
            if self.sparse or dataset.is_virtual:
                return
            if dataset.chunks:
                check_stored(dataset.id.get_num_chunks(), chunk_count(self.shape, self.grain))
            else:
                check_stored(min(dataset.id.get_storage_size(), 1), min(dataset.size, 1))

    def blocks(self, steps: Shape, scratch: Scratch) -> Iterator[np.ndarray]:
        if self.offset is None or self.packing != Packing():
            return super().blocks(steps, scratch)
        raw = Raw(place=self.place, shape=self.shape, dtype=self.dtype, offset=self.offset)
        return raw.blocks(steps, scratch)

    def read(self, index: Index) -> np.ndarray:
        # No chunk is needed twice. But without room for one, HDF5 reads it a few values at a time.
        with _file(self.place, rdcc_nbytes=math.prod(self.grain) * self.dtype.itemsize) as file:
            return np.asarray(file[self.name][index])
