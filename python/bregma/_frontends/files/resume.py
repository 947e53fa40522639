"""The folder `OUTPUT.partial`, where finished shards wait until the output is whole.

A shard's results are one file, named by a digest of everything that they depend on and sealed with
a checksum. There is no other state: a file that is missing, damaged, or made from other inputs or
options is not found, and its shard is scored again.
"""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from bregma._boundary.ensemble import member_weights
from bregma._core import __version__
from bregma._support.threads import instruction_set

from .layout import Shard
from .outputs import gathered
from .places import Place, side_by_side
from .streaming import Columns, Compute

_SAVED = re.compile(r"[0-9a-f]{64}\.part")
_TEMPORARY = re.compile(r"\.bregma-[0-9a-f]{16}.*")
_SEAL_BYTES = 32


def saved_name(shard: Shard, compute: Compute) -> str:
    """Changes with the options, the labels, the mask, and any of the shard's files."""
    reading = vars(shard.reading) | {"mask": None}  # its values count, not where they lie
    if reading["weights"] is not None:
        reading["weights"] = member_weights(reading["weights"], shard.members).tolist()
    files = [
        [place.name if place.remote else os.path.realpath(place.path), version]
        for part in shard.parts
        for place, version in part.versions.items()
    ]
    columns = [source.columns for part in shard.parts for source in part.sources]
    roles = [*shard.annotations, shard.ignore_index]
    facts = [__version__, instruction_set(), compute, reading, files, columns, roles]
    digest = hashlib.sha256(ascii(facts).encode())
    for annotation in shard.annotations.values():
        digest.update(annotation.values.data)
    return digest.hexdigest() + ".part"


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

    def __init__(self, output: Place) -> None:
        self.output, self.folder = output, output.beside(".partial")
        self._used = not output.remote

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs out. Finished shards stay only if the block ends in an error."""
        with contextlib.ExitStack() as stack:
            if not self.folder.remote:
                os.makedirs(self.folder.path, exist_ok=True)
                self._lock(stack)
                stack.callback(self._remove_if_empty)
                self._remove(_TEMPORARY)
            try:
                yield
            except OSError as error:
                if error.strerror and error.filename is None:
                    error.filename = self.output.name
                raise
            if self._used:
                self._remove(_SAVED)

    def _lock(self, stack: contextlib.ExitStack) -> None:
        """The system lets go of the lock however the process ends."""
        if os.name != "posix":  # Windows refuses to remove the first run's open files
            return
        import fcntl

        stack.callback(os.close, folder := os.open(self.folder.path, os.O_RDONLY))
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(
                f"another run is writing {self.output.name}: wait for it, or choose another name"
            ) from None
        except OSError:
            pass  # a file system without locks

    def _remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.folder.path)

    def _named(self, pattern: re.Pattern[str]) -> list[Place]:
        try:
            return [file for file in self.folder.children() if pattern.fullmatch(file.base)]
        except FileNotFoundError:  # an object store has no empty folders
            return []

    def _remove(self, pattern: re.Pattern[str]) -> None:
        side_by_side(lambda file: file.remove(), self._named(pattern))

    def saved(self) -> set[str]:
        self._used = True
        return {file.base for file in self._named(_SAVED)}

    def is_whole(self, name: str) -> bool:
        digest, place = hashlib.sha256(name.encode()), self.folder.beside(f"/{name}")
        size = place.status.size - _SEAL_BYTES
        with place.open(1 << 20) as file:
            for start in range(0, size, 1 << 20):
                digest.update(file.read(min(1 << 20, size - start)))
            return size > 0 and file.read() == digest.digest()

    def store(self, name: str, encoded: Iterable[bytes]) -> None:
        digest = hashlib.sha256(name.encode())
        with self.folder.beside(f"/{name}").replacing() as path, open(path, "wb") as file:
            for piece in encoded:
                digest.update(piece)
                file.write(piece)
            file.write(digest.digest())

    def load(self, name: str) -> Iterator[Columns]:
        place = self.folder.beside(f"/{name}")
        with place.open(1 << 20) as file:
            yield from _decode(file, place.status.size - _SEAL_BYTES)
