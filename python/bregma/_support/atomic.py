"""Files that appear whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], folder: Path | None = None) -> Iterator[Path]:
    """Yield an empty file beside `path`, which takes its place if the block ends without error.

    The temporary file is hidden and has the target's suffix, by which writers choose a format. A
    symbolic link is followed, and a file that is replaced passes on its permissions. It lies in
    `folder` instead, if that is given, which must be on the same file system.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"expected a file to write, but {path} is a folder or device: name a file")
    temporary = (folder or target.parent) / f".bregma-{os.urandom(8).hex()}{target.suffix}"
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        if target.exists():
            _copy_permissions(target, temporary)
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_permissions(source: Path, target: Path) -> None:
    """Some mounts give all files the same permissions, and refuse to set any."""
    if source.stat().st_mode != target.stat().st_mode:
        shutil.copymode(source, target)
