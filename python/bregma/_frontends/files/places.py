"""A file or folder, on this machine or behind an fsspec URL."""

import abc
import contextlib
import dataclasses
import functools
import glob
import io
import os
import pathlib
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import IO, Any, ClassVar, Literal, NamedTuple, TypeAlias, TypeVar

from bregma._support.atomic import replacing
from bregma._support.extras import require
from bregma._support.options import spelling

from .errors import Refusal, naming, without_secrets

Path: TypeAlias = str | os.PathLike[str]
T = TypeVar("T")

_REMOTE_THREADS = 8
_FETCHED_WHOLE = 1 << 18  # so few bytes take hardly longer than the request for a part of them

# The names under which stores say which version of an object they hold.
_VERSIONS = {"size", "etag", "generation", "mtime", "created", "lastmodified", "last_modified"}


class Status(NamedTuple):
    kind: Literal["file", "folder", "other"]
    size: int
    version: str
    """Changes when the file is written to or replaced."""


@dataclasses.dataclass(frozen=True)
class Place(abc.ABC):
    """It holds nothing open, so there may be any number, and it can be sent to workers."""

    name: str
    """What messages call it: the path as typed, or the URL without its secrets."""
    path: str = dataclasses.field(repr=False)
    """The absolute path, or the whole URL."""
    remote: ClassVar[bool] = False

    @functools.cached_property
    def status(self) -> Status:
        """As it was when first asked for."""
        return self.look()

    @property
    def base(self) -> str:
        """The last piece of the name."""
        return os.path.basename(self.name.partition("::")[0].rstrip("/" + os.sep))

    def naming(self) -> AbstractContextManager[None]:
        return naming(self.name, self.path if self.remote else "")

    def exists(self) -> bool:
        try:
            self.look()
        except FileNotFoundError:
            return False
        return True

    def open(self, buffer: int = 1 << 16) -> io.BufferedReader:
        """A stream that holds no file descriptor between reads."""
        return io.BufferedReader(_Stream(self), buffer)

    @abc.abstractmethod
    def look(self) -> Status:
        """The status now."""

    @abc.abstractmethod
    def read(self, starts: Sequence[int], buffers: Sequence[Any]) -> None:
        """Fill each buffer with the bytes from its start."""

    @abc.abstractmethod
    def beside(self, suffix: str) -> "Place":
        """The place whose path is this one's and then `suffix`, which may start with a slash."""

    @abc.abstractmethod
    def children(self) -> list["Place"]:
        """What a folder holds, in any order."""

    @abc.abstractmethod
    def tree(self) -> dict[str, str]:
        """The version of each file below a folder."""

    @abc.abstractmethod
    def matches(self) -> list["Place"]:
        """The places that this one names as a pattern with `*`."""

    @abc.abstractmethod
    def replacing(self, folder: "Place | None" = None) -> AbstractContextManager[pathlib.Path]:
        """A local file to write, which takes this place if the block ends without error.

        On this machine it grows in `folder`, or else beside its target.
        """

    @abc.abstractmethod
    def remove(self) -> None:
        """Delete a file."""


def place(path: Path | Place) -> Place:
    if isinstance(path, Place):
        return path
    text = os.fspath(path).removeprefix("file://")
    if "://" in text:
        return Remote(without_secrets(text.replace(" ", "\0")).replace("\0", " "), text)
    return Local(text, os.path.abspath(text))


class Local(Place):
    def look(self) -> Status:
        try:
            found = os.stat(self.path)
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.name) from None
        version = f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
        if stat.S_ISDIR(found.st_mode):
            return Status("folder", 0, "")
        return Status("file" if stat.S_ISREG(found.st_mode) else "other", found.st_size, version)

    def read(self, starts: Sequence[int], buffers: Sequence[Any]) -> None:
        # A map would save the copy, but it kills the process if the file is then cut short.
        with open(self.path, "rb") as file:
            fill(file, starts, buffers)

    def beside(self, suffix: str) -> Place:
        return Local(self.name.rstrip("/") + suffix, os.path.realpath(self.path) + suffix)

    def children(self) -> list[Place]:
        return [self.beside(f"/{name}") for name in os.listdir(self.path)]

    def tree(self) -> dict[str, str]:
        walked = os.walk(self.path, followlinks=True)
        files = (os.path.join(folder, name) for folder, _, names in walked for name in names)
        return {file: Local(file, file).look().version for file in files}

    def matches(self) -> list[Place]:
        return list(map(place, glob.glob(self.name)))

    def replacing(self, folder: Place | None = None) -> AbstractContextManager[pathlib.Path]:
        return replacing(self.name, None if folder is None else pathlib.Path(folder.path))

    def remove(self) -> None:
        pathlib.Path(self.path).unlink(missing_ok=True)


def fill(file: IO[bytes], starts: Sequence[int], buffers: Sequence[Any]) -> None:
    for start, buffer in zip(starts, buffers, strict=True):
        file.seek(start)
        if file.readinto(buffer) != len(buffer):  # type: ignore[attr-defined]
            raise Refusal("ends before its data does")


class Remote(Place):
    remote = True

    @contextlib.contextmanager
    def _store(self) -> Iterator[tuple[Any, str]]:
        """fsspec's file system, which it keeps for each process, and the path within it."""
        with self.naming():
            yield require("fsspec", "urls").core.url_to_fs(self.path)

    def look(self) -> Status:
        with self._store() as (store, path):
            store.invalidate_cache(path)
            info = store.info(path)
            if info["type"] == "directory":
                return Status("folder", 0, "")
            if info["size"] is None:
                raise Refusal("its server does not tell its size: download it first")
        return Status("file", info["size"], _version(info))

    def read(self, starts: Sequence[int], buffers: Sequence[Any]) -> None:
        ends = [start + len(buffer) for start, buffer in zip(starts, buffers, strict=True)]
        with self._store() as (store, path):
            if self.status.size <= _FETCHED_WHOLE:
                return fill(io.BytesIO(store.cat_file(path)), starts, buffers)
            pieces = store.cat_ranges([path] * len(ends), list(starts), ends)
            for buffer, piece in zip(buffers, pieces, strict=True):
                if isinstance(piece, Exception):
                    raise piece
                if len(piece) != len(buffer):
                    raise Refusal("its server does not answer range requests: download it first")
                memoryview(buffer)[:] = piece

    def beside(self, suffix: str) -> Place:
        path, mark, query = self.path.partition("?")
        return place(path.rstrip("/") + suffix + mark + query)

    def children(self) -> list[Place]:
        with self._store() as (store, path):
            found = [name.rstrip("/") for name in store.ls(path, detail=False)]
            store.invalidate_cache()
        names = [name.rpartition("/")[2] for name in found if name != path.rstrip("/")]
        return [self.beside(f"/{name}") for name in dict.fromkeys(names)]

    def tree(self) -> dict[str, str]:
        with self._store() as (store, path):
            store.invalidate_cache()
            return {name: _version(info) for name, info in store.find(path, detail=True).items()}

    def matches(self) -> list[Place]:
        with self._store() as (store, path):
            store.invalidate_cache()
            return [place(self.path.replace(path, found)) for found in store.glob(path)]

    @contextlib.contextmanager
    def replacing(self, folder: Place | None = None) -> Iterator[pathlib.Path]:
        with tempfile.TemporaryDirectory() as local:
            yield (file := pathlib.Path(local, self.base))
            with self._store() as (store, path):
                store.put_file(str(file), path)

    def remove(self) -> None:
        with self._store() as (store, path):
            store.rm_file(path)


def _version(info: dict[str, Any]) -> str:
    return repr(sorted((key, str(info[key])) for key in info if key.lower() in _VERSIONS))


class _Stream(io.RawIOBase):
    def __init__(self, where: Place) -> None:
        self._place, self._size, self._position = where, where.status.size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = memoryview(buffer)[: max(0, self._size - self._position)]
        if len(wanted):
            self._place.read([self._position], [wanted])
        self._position += len(wanted)
        return len(wanted)


def side_by_side(work: Callable[[Place], T], places: Sequence[Place]) -> list[T]:
    """`work` on each place. Remote ones share threads, since most of their time is waiting."""
    if len(places) < 2 or not places[0].remote:
        return list(map(work, places))
    with thread_pool(_REMOTE_THREADS) as pool:
        return list(pool.map(work, places))


@contextlib.contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Its threads spell options as this one does, and work that has not begun ends with it."""
    pool = ThreadPoolExecutor(threads, initializer=spelling.set, initargs=(spelling.get(),))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
