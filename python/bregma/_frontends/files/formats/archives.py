"""Arrays within zip archives, which is what `.npz` and `.pt` files are."""

import dataclasses
import functools
import struct
import zipfile
from collections.abc import Iterator
from typing import IO

import numpy as np

from bregma._frontends.files.places import Place
from bregma._frontends.files.sources import Raw, Scratch, Source
from bregma._support.shapes import Shape

_MOST_DEFLATE_EXPANDS = 1032
_PIECE = 1 << 18
_REMOTE_PIECE = 1 << 22


@functools.lru_cache(maxsize=4)
def archive(place: Place, version: str) -> zipfile.ZipFile:
    """Kept for a while, since one archive may hold thousands of members."""
    return zipfile.ZipFile(place.open())


@dataclasses.dataclass(kw_only=True)
class Entry(Source):
    """An array in an entry of an archive. `zipfile` checks the entry's sum on reaching its end."""

    entry: zipfile.ZipInfo
    raw: Raw
    """The array's place within the entry, once unpacked."""

    @classmethod
    def of(cls, raw: Raw, entry: zipfile.ZipInfo) -> "Entry":
        shape, dtype, bfloat16 = raw.shape, raw.dtype, raw.bfloat16
        return cls(
            place=raw.place, shape=shape, dtype=dtype, bfloat16=bfloat16, entry=entry, raw=raw
        )

    def verify(self) -> None:
        held = self.entry.file_size
        if self.entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            most = _MOST_DEFLATE_EXPANDS if self.entry.compress_type else 1
            held = min(held, min(self.entry.compress_size, self.place.status.size) * most)
        self.raw.verify_within(held)

    def blocks(self, steps: Shape, scratch: Scratch) -> Iterator[np.ndarray]:
        stored = self.entry.compress_type == zipfile.ZIP_STORED
        if stored and not self.entry.CRC:  # PyTorch can be told to write no checksums
            yield from self._in_place().blocks(steps, scratch)
            return
        with archive(self.place, self.place.status.version).open(self.entry) as stream:
            self._skip(stream, self.raw.offset)
            rest = self.entry.file_size - self.raw.end
            if self.raw.strides is None and steps[1:] == self.shape[1:]:
                yield from self._rows(stream, steps[0])
                self._skip(stream, rest)
            elif stored and not self.place.remote:
                self._skip(stream, self.entry.file_size)
                yield from self._in_place().blocks(steps, scratch)
            else:
                copy = self.raw.copied(stream, scratch)
                self._skip(stream, rest)
                yield from copy.blocks_in(scratch, steps)

    @property
    def _piece(self) -> int:
        return _REMOTE_PIECE if self.place.remote else _PIECE

    def _skip(self, stream: IO[bytes], size: int) -> None:
        """Read past these bytes, since seeking would leave them out of the checksum."""
        for start in range(0, size, self._piece):
            stream.read(min(self._piece, size - start))

    def _rows(self, stream: IO[bytes], count: int) -> Iterator[np.ndarray]:
        for start in range(0, self.shape[0], count):
            rows = np.empty((min(count, self.shape[0] - start), *self.shape[1:]), self.dtype)
            into = rows.reshape(-1).view(np.uint8).data
            for at in range(0, len(into), self._piece):
                into[at : at + self._piece] = stream.read(min(self._piece, len(into) - at))
            yield rows

    def _in_place(self) -> Raw:
        """The array within the archive, past the entry's header, which `zipfile` does not tell."""
        lengths = bytearray(4)
        self.place.read([self.entry.header_offset + 26], [lengths])
        start = self.entry.header_offset + 30 + sum(struct.unpack("<HH", lengths))
        return dataclasses.replace(self.raw, offset=start + self.raw.offset)
