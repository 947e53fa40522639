"""The folder `OUTPUT.partial`, where finished shards wait until the output is whole.

A shard's results are one file, named by a digest of everything that they depend on and sealed with
a checksum. There is no other state: a part that is missing, damaged, or made from other inputs or
options is not found, and its shard is scored again.
"""

import collections
import contextlib
import hashlib
import json
import os
import pathlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np

from bregma._support.atomic import replacing

from .layout import Path, Shard
from .outputs import check_output, gathered, writer_for
from .streaming import Columns

_PART = re.compile(r"[0-9a-f]{64}\.part")
_TEMPORARY = re.compile(r"\.bregma-[0-9a-f]{16}.*")
_SEAL_BYTES = 32


def part_name(shard: Shard, options: str) -> str:
    """Changes with the options, and when any of the shard's files is written to or replaced."""
    files = []
    for path in map(pathlib.Path, shard.paths):
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            stat = file.stat()
            files.append([str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
    columns = [getattr(source, "columns", None) for source in shard.sources]
    return hashlib.sha256(json.dumps([options, files, columns]).encode()).hexdigest() + ".part"


def encode(blocks: Iterable[Columns]) -> Iterator[bytes]:
    """For each block, a line of JSON with its text and its types, and then its numbers."""
    for block in gathered(blocks):
        line = {
            name: {"text": v.tolist()}
            if v.dtype.hasobject
            else {"type": v.dtype.str, "size": v.nbytes}
            for name, v in block.items()
        }
        yield json.dumps(line).encode() + b"\n"
        yield from (values.tobytes() for values in block.values() if not values.dtype.hasobject)


def _decode(file: IO[bytes], end: int) -> Iterator[Columns]:
    while file.tell() < end:
        yield {
            name: np.array(column["text"], object)
            if "text" in column
            else np.frombuffer(file.read(column["size"]), column["type"])
            for name, column in json.loads(file.readline()).items()
        }


class Workspace:
    """The folder beside an output. Only files with its own kinds of name are ever removed."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self.folder = pathlib.Path(os.path.realpath(output) + ".partial")

    def __enter__(self) -> "Workspace":
        self.folder.mkdir(exist_ok=True)
        self._remove(_TEMPORARY)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self._remove(_PART)
        elif isinstance(error, OSError) and error.strerror and error.filename is None:
            error.filename = os.fspath(self._output)
        with contextlib.suppress(OSError):  # it stays if it holds finished shards
            self.folder.rmdir()

    def parts(self) -> set[str]:
        return set(filter(_PART.fullmatch, os.listdir(self.folder)))

    def is_whole(self, name: str) -> bool:
        digest = hashlib.sha256(name.encode())
        try:
            with open(self.folder / name, "rb") as file:
                size = os.fstat(file.fileno()).st_size - _SEAL_BYTES
                for start in range(0, size, 1 << 20):
                    digest.update(file.read(min(1 << 20, size - start)))
                return size > 0 and file.read() == digest.digest()
        except FileNotFoundError:
            return False

    def store(self, name: str, encoded: Iterable[bytes]) -> None:
        digest = hashlib.sha256(name.encode())
        with replacing(self.folder / name) as temporary, open(temporary, "wb") as file:
            for piece in encoded:
                digest.update(piece)
                file.write(piece)
            file.write(digest.digest())

    def load(self, name: str) -> Iterator[Columns]:
        with open(self.folder / name, "rb") as file:
            yield from _decode(file, os.fstat(file.fileno()).st_size - _SEAL_BYTES)

    def _remove(self, pattern: re.Pattern[str]) -> None:
        for name in filter(pattern.fullmatch, os.listdir(self.folder)):
            (self.folder / name).unlink(missing_ok=True)


def save(
    blocks: Iterable[Columns], output: Path | None, inputs: Iterable[Path], columns: Sequence[str]
) -> None:
    """Go through `blocks`, and write them if there is an `output`, which is checked first."""
    if output is None:
        collections.deque(blocks, maxlen=0)
        return
    check_output(output, inputs)
    write = writer_for(output, columns)
    # The file grows in the workspace, where the next run clears up after a kill.
    with Workspace(output) as at, replacing(output, at.folder) as path, open(path, "wb") as file:
        write(file, blocks)
