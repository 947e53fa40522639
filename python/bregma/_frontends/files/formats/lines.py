"""Text files, compressed or not, in blocks of whole lines."""

import codecs
import io
import os
from collections.abc import Iterator
from typing import AnyStr

import numpy as np

from bregma._frontends.files.errors import Refusal
from bregma._frontends.files.places import Place

from .tables import pa

MAX_LINE = 64 << 20
SAMPLE_LINES, _SAMPLE_CHARACTERS, _LEAST_LINES = 100, 1 << 16, 8
_MOST_LINES_IN_CELL = 10_000
_LONGEST_BLOCK = 8 << 20
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def _open(place: Place, buffer: int) -> io.BufferedReader:
    stream = place.open(buffer)
    if codec := _CODECS.get(os.path.splitext(place.base)[1].lower()):
        return io.BufferedReader(pa.input_stream(stream, codec))
    return stream


def _checked(line: AnyStr) -> AnyStr:
    if len(line) > MAX_LINE:
        raise Refusal(f"has a line of more than {MAX_LINE >> 20} MB: use a binary format")
    return line


def first_lines(place: Place) -> list[str]:
    lines: list[str] = []
    size = 0
    with io.TextIOWrapper(_open(place, 1 << 16), "utf-8-sig", "surrogateescape") as file:
        while len(lines) < (SAMPLE_LINES if size < _SAMPLE_CHARACTERS else _LEAST_LINES):
            if not (line := _checked(file.readline(MAX_LINE + 1))):
                break
            lines.append(line)
            size += len(line)
    if any("\0" in line for line in lines):
        raise Refusal("is no UTF-8 text (it may be UTF-16): save it in UTF-8")
    return lines


def line_blocks(place: Place, size: int, above: list[str], quoted: bool) -> Iterator[bytes]:
    """Whole lines below those `above`, about `size` bytes at a time, with line feeds only.

    If cells may be `quoted`, no block ends within quotes. Decoding would take a fifth of the time.
    """
    skip = len(above)
    wanted = size + sum(4 * len(line) for line in above)
    with _open(place, min(size, 1 << 22) if place.remote else 1 << 16) as file:
        if file.peek(3).startswith(codecs.BOM_UTF8):
            file.read(3)
        while (parts := [file.read(wanted), _checked(file.readline(MAX_LINE + 1))])[0]:
            quotes = sum(count(part, b'"') for part in parts) if quoted else 0
            while quotes % 2 and len(parts) < _MOST_LINES_IN_CELL and parts[-1]:
                parts.append(_checked(file.readline(MAX_LINE + 1)))
                quotes += parts[-1].count(b'"')
            block = b"".join(parts)
            if b"\r" in block:
                block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            block, skip, wanted = block.split(b"\n", skip)[-1], 0, size
            del parts
            yield block


def count(data: bytes, byte: bytes) -> int:
    """NumPy counts several times as fast as `bytes.count`."""
    return byte in data and int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))


def line_length(lines: list[str]) -> int:
    return max(1, sum(map(len, lines)) // max(1, len(lines)))


def block_size(rows: int, length: int) -> int:
    """The characters to parse at once, for about so many `rows` of this `length`."""
    return min(rows * length, max(_LONGEST_BLOCK, 4 * length))
