"""What HDF5 and Zarr share: chunks, fill values, and the packing that NetCDF and xarray apply."""

import abc
import base64
import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from bregma._boundary.description import Input
from bregma._frontends.files import sources
from bregma._frontends.files.errors import Refusal
from bregma._frontends.files.sources import Raw, Scratch, Source
from bregma._support.options import option
from bregma._support.shapes import Index, Shape, block_shape, blocks

_LONG_RUN = 16


class Packing(NamedTuple):
    """How stored numbers become values, by the CF conventions."""

    missing: tuple[float, ...] = ()
    scale: float | None = None
    offset: float | None = None
    unsigned: bool = False
    since: str = ""
    """The units of times, such as `days since 2020-01-01`. They are read as text that says so."""

    @classmethod
    def of(cls, attributes: Mapping[str, Any]) -> "Packing":
        def numbers(*names: str) -> list[float]:
            found = [attributes[name] for name in names if attributes.get(name) is not None]
            return [number for value in found for number in np.ravel(_number(value)).tolist()]

        missing = [n for n in numbers("_FillValue", "missing_value") if not math.isnan(n)]
        scale, offset = (next(iter(numbers(n)), None) for n in ("scale_factor", "add_offset"))
        unsigned, units = (_text(attributes.get(name)) for name in ("_Unsigned", "units"))
        return cls(tuple(missing), scale, offset, unsigned == "true", units * (" since " in units))

    def dtype(self, stored: np.dtype) -> np.dtype:
        if self.since:
            return np.dtype(object)
        if self == Packing() or (stored.kind == "f" and self.scale is self.offset is None):
            return stored
        return np.dtype(np.float64)

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        if self == Packing():
            return stored
        if self.since:
            return np.strings.add(stored.astype(str), f" {self.since}").astype(object)
        numbers = stored.view(stored.dtype.str.replace("i", "u")) if self.unsigned else stored
        values = numbers.astype(self.dtype(stored.dtype))
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        for missing in self.missing:
            values[stored == missing] = np.nan
        return values


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _number(value: Any) -> Any:
    """xarray writes a float's fill value into Zarr's JSON as eight bytes in base 64."""
    if isinstance(value, str) and value.endswith("="):
        return np.frombuffer(base64.b64decode(value), "<f8")
    return np.asarray(value, np.float64)


@dataclasses.dataclass(kw_only=True)
class Chunked(Source):
    """An array that its library slices, decoding every chunk that a slice touches."""

    name: str
    grain: Shape
    packing: Packing
    unwritten: Any = None
    """A chunk that holds only this is taken never to have been written. None takes all as data."""

    @abc.abstractmethod
    def read(self, index: Index) -> np.ndarray:
        """The stored values."""

    def blocks(self, steps: Shape, scratch: Scratch) -> Iterator[np.ndarray]:
        whole_chunks = all(map(int.__ge__, steps, map(min, self.grain, self.shape)))
        if whole_chunks or self.dtype.kind in "OT":
            return map(self._values, blocks(self.shape, steps))
        most = sources.BLOCK_BYTES // self.dtype.itemsize
        with scratch.appending() as file:
            raw = Raw(place=self.place, shape=self.shape, dtype=self.dtype, offset=file.tell())
            for index in blocks(self.shape, block_shape(self.shape, most, self.grain)):
                raw.write(file, index, self._values(index))
        return raw.blocks_in(scratch, steps)

    def _values(self, index: Index) -> np.ndarray:
        stored = self.read(index)
        if self.unwritten is not None:
            self._check_chunks(stored, index)
        return self.packing.unpack(stored)

    def _check_chunks(self, stored: np.ndarray, index: Index) -> None:
        """Look at the first value of each chunk that starts here, and if need be at the rest."""
        sizes = list(zip(index, self.grain, strict=True))
        corners = stored[tuple(slice(-at.start % size, None, size) for at, size in sizes)]
        for found in np.argwhere(corners == self.unwritten).tolist():
            starts = [(i - at.start // -n) * n for i, (at, n) in zip(found, sizes, strict=True)]
            chunk = tuple(slice(a, a + n) for a, n in zip(starts, self.grain, strict=True))
            if (self.read(chunk) == self.unwritten).all():
                where = f"the chunk of {self.name or 'its array'} at {tuple(starts)}"
                raise unwritten(where, self.unwritten)


def check_rows_written(
    source: Source,
    block: np.ndarray,
    axis: int,
    binary: bool,
    input: Input,
    mask: np.ndarray | bool,
) -> None:
    """Refuse a row of classes, along `axis`, that holds only what is read where nothing is written.

    With one number per instance a run of instances stands for the row. It must be longer for
    probabilities and integers, of which any one may well be 0. `mask` broadcasts to `block`, and is
    false at instances that do not count.
    """
    rows, counts = (np.moveaxis(a, axis, -1) for a in np.broadcast_arrays(block, mask))
    if binary:
        run = _LONG_RUN if input == "probs" or source.dtype.kind != "f" else 2
        if rows.shape[-1] < run:
            return
        rows, counts = (
            np.lib.stride_tricks.sliding_window_view(a, run, -1) for a in (rows, counts)
        )
    for fill in source.suspect_values:
        suspects = (rows[..., 0] == fill) & counts[..., 0]
        if ((rows[suspects] == fill) & counts[suspects]).all(axis=-1).any():
            raise unwritten("a run of instances" if binary else "a row", fill)


def chunk_count(shape: Shape, chunk: Shape) -> int:
    return math.prod(-(-size // step) for size, step in zip(shape, chunk, strict=True))


def unwritten(what: str, fill: Any) -> Refusal:
    """Both libraries read what is missing as the fill value, which would pass for agreement."""
    return Refusal(
        f"{what} holds only the fill value {np.asarray(fill).item()!r}, so it may never have been "
        f"written: write it again, or pass {option('sparse', True)} if that is meant"
    )


def check_stored(stored: int, total: int) -> None:
    if stored < total:
        raise Refusal(
            f"holds {stored:,} of the {total:,} chunks that its header promises, so it may be "
            f"truncated or unfinished: write it again, or pass {option('sparse', True)} if the "
            "rest are meant to hold the fill value"
        )
