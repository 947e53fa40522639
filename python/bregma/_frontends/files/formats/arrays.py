"""NumPy's `.npy` and `.npz`."""

import contextlib
import dataclasses
import math
import shutil
import struct
import zipfile
from collections.abc import Generator
from contextlib import AbstractContextManager
from typing import IO

import numpy as np

from bregma._frontends.files.errors import Refusal
from bregma._frontends.files.sources import Raw, Read, Source, Stream, fortran_strides, unpacked
from bregma._support.shapes import Shape

from .request import Request, pick

_MOST_DEFLATE_EXPANDS = 1032
_PIECE = 1 << 18


def open_npy(path: str, request: Request) -> list[Source]:
    """The file's one array, which has no name for a key to match."""
    if request.role == "ids":
        raise Refusal(f"holds one unnamed array, and so no ids: leave out {request.option}")
    with open(path, "rb") as file:
        return [_refuse_objects(_header(file))]


def open_npz(path: str, request: Request) -> list[Source]:
    arrays: dict[str, Source] = {}
    with zipfile.ZipFile(path) as archive, open(path, "rb") as file:
        for entry in archive.infolist():
            if not entry.filename.endswith(".npy"):
                continue
            with archive.open(entry) as stream:
                raw = _header(stream)
            name = entry.filename.removesuffix(".npy")
            if entry.compress_type == zipfile.ZIP_STORED:
                start = entry_start(file, entry)
                raw.offset, raw.end = start + raw.offset, start + entry.compress_size
                arrays[name] = raw
            else:
                arrays[name] = _Packed(
                    shape=raw.shape, dtype=raw.dtype, bfloat16=raw.bfloat16, entry=entry, raw=raw
                )
    return [_refuse_objects(array) for array in pick(arrays, request).values()]


def entry_start(file: IO[bytes], entry: zipfile.ZipInfo) -> int:
    """Where an entry's bytes begin, past its local header, which `zipfile` does not tell."""
    file.seek(entry.header_offset + 26)
    return entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))


def _header(file: IO[bytes]) -> Raw:
    major, _ = np.lib.format.read_magic(file)
    read = getattr(np.lib.format, f"read_array_header_{min(major, 2)}_0")
    shape, fortran, dtype = read(file)
    # NumPy saves the bfloat16 of JAX and ml_dtypes as two opaque bytes.
    bfloat16 = dtype == np.dtype("V2")
    return Raw(
        shape=shape,
        dtype=np.dtype("<u2") if bfloat16 else dtype,
        bfloat16=bfloat16,
        offset=file.tell(),
        strides=fortran_strides(shape, dtype.itemsize) if fortran else None,
    )


def _refuse_objects(array: Source) -> Source:
    if array.dtype.hasobject:
        raise Refusal(
            "holds pickled Python objects, and loading those could run code: save an array of "
            "numbers, or of fixed-width text"
        )
    return array


@dataclasses.dataclass(kw_only=True)
class _Packed(Stream):
    """A compressed entry of an `.npz` file."""

    entry: zipfile.ZipInfo
    raw: Raw
    """The array's place within the entry, once unpacked."""

    def verify(self) -> None:
        held = self.entry.file_size
        if self.entry.compress_type == zipfile.ZIP_DEFLATED:
            held = min(held, self.entry.compress_size * _MOST_DEFLATE_EXPANDS)
        needed = math.prod(self.shape) * self.dtype.itemsize
        if self.raw.offset + needed > held or min(self.shape, default=0) < 0:
            raise Refusal(f"truncated: its header promises shape {self.shape}, more than it holds")

    def reader(self, steps: Shape) -> AbstractContextManager[Read]:
        return super().reader(steps) if self.raw.strides is None else unpacked(self.unpack)

    def batches(self, rows: int) -> Generator[np.ndarray, None, None]:
        with self._open() as stream:
            stream.read(self.raw.offset)
            for start in range(0, self.shape[0], rows):
                batch = np.empty((min(rows, self.shape[0] - start), *self.shape[1:]), self.dtype)
                into = batch.reshape(-1).view(np.uint8).data
                for at in range(0, len(into), _PIECE):
                    into[at : at + _PIECE] = stream.read(min(_PIECE, len(into) - at))
                yield batch

    def unpack(self, file: IO[bytes]) -> Raw:
        with self._open() as stream:
            shutil.copyfileobj(stream, file, _PIECE)
        return self.raw

    @contextlib.contextmanager
    def _open(self) -> Generator[IO[bytes], None, None]:
        with zipfile.ZipFile(self.path) as archive, archive.open(self.entry) as stream:
            yield stream
