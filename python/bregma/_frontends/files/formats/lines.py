"""Text files, compressed or not, in blocks of whole lines."""

import io
import os
from typing import IO

from bregma._frontends.files.errors import Refusal
from bregma._frontends.files.places import Place

from .tables import pa

MAX_LINE = 64 << 20
_SAMPLE_LINES, _SAMPLE_CHARACTERS, _LEAST_LINES = 100, 1 << 16, 8
_LONGEST_BLOCK = 8 << 20
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def open_text(place: Place, buffer: int = 1 << 16) -> IO[str]:
    stream = place.open(buffer)
    if codec := _CODECS.get(os.path.splitext(place.base)[1].lower()):
        stream = pa.input_stream(stream, codec)
    return io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")


def next_line(file: IO[str]) -> str:
    line = file.readline(MAX_LINE + 1)
    if len(line) > MAX_LINE:
        raise Refusal(f"has a line of more than {MAX_LINE >> 20} MB: use a binary format")
    return line


def first_lines(place: Place) -> list[str]:
    lines: list[str] = []
    size = 0
    with open_text(place) as file:
        while len(lines) < _LEAST_LINES or (
            len(lines) < _SAMPLE_LINES and size < _SAMPLE_CHARACTERS
        ):
            if not (line := next_line(file)):
                break
            lines.append(line)
            size += len(line)
    if any("\0" in line for line in lines):
        raise Refusal("is no UTF-8 text (it may be UTF-16): save it in UTF-8")
    return lines


def line_length(lines: list[str]) -> int:
    return max(1, sum(map(len, lines)) // max(1, len(lines)))


def block_size(rows: int, length: int) -> int:
    """The characters to parse at once, for about so many `rows` of this `length`."""
    return min(rows * length, max(_LONGEST_BLOCK, 4 * length))
