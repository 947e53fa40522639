"""Zarr stores."""

import dataclasses
import functools
import posixpath
from typing import Any

import numpy as np

from bregma._frontends.files.places import Place
from bregma._frontends.files.sources import Source
from bregma._support.extras import require
from bregma._support.shapes import Index

from .request import Part, Request, pick
from .stores import Chunked, Packing, check_stored, chunk_count

zarr = require("zarr", "zarr")


def open_zarr(place: Place, request: Request) -> Part:
    root = _root(place)
    nodes = [("", root)] if isinstance(root, zarr.Array) else root.members(max_depth=None)
    found = {name: node for name, node in nodes if isinstance(node, zarr.Array)}
    arrays: dict[str, Source] = {
        name: _describe(place, name, found[name], request.sparse) for name in sorted(found)
    }
    return pick(arrays, request)


def _root(place: Place) -> Any:
    store = place.path if place.remote else zarr.storage.LocalStore(place.path, read_only=True)
    return zarr.open(store, mode="r")


def _describe(place: Place, name: str, array: Any, sparse: bool) -> Source:
    attributes, fill = array.attrs.asdict(), array.fill_value
    dimensions = getattr(array.metadata, "dimension_names", None)
    numeric = array.dtype.kind in "fiu"
    if "_ARRAY_DIMENSIONS" in attributes:  # xarray in Zarr 2, where the fill value means missing
        dimensions, attributes["_FillValue"] = attributes["_ARRAY_DIMENSIONS"], fill
    packing = Packing.of(attributes) if numeric else Packing()
    fill = array.dtype.type() if fill is None else fill
    harmless = sparse or fill in packing.missing
    return _Array(
        place=place,
        name=name,
        shape=array.shape,
        dtype=packing.dtype(array.dtype),
        grain=array.chunks,
        packing=packing,
        dimensions=tuple(dimensions or ()),
        unwritten=None if harmless else fill,
        suspect_values=(packing.unpack(np.full(1, fill))[0],) if numeric and not harmless else (),
        files=0 if sparse else chunk_count(array.shape, array.shards or array.chunks),
    )


@dataclasses.dataclass(kw_only=True)
class _Array(Chunked):
    files: int
    """How many it must have at least."""

    def verify(self) -> None:
        """A quick count, before any work. What it overlooks is found as the chunks are read."""
        folder = self.place.beside(posixpath.join("/", self.name).rstrip("/"))
        metadata = ("zarr.json", ".zarray", ".zattrs")
        check_stored(sum(not name.endswith(metadata) for name in folder.tree()), self.files)

    @functools.cached_property
    def _array(self) -> Any:
        return _root(self.place)[self.name] if self.name else _root(self.place)

    def read(self, index: Index) -> np.ndarray:
        return np.asarray(self._array[index])
