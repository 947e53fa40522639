"""Errors that name their file."""

import contextlib
import errno
from collections.abc import Iterator

# Faults of the machine, which say nothing about a file's contents.
_SYSTEM = {errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENOMEM, errno.ENOSPC}


class Refusal(ValueError):
    """What is wrong with a file, said by code that need not know the file's name."""


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Turn whatever a format's library raises into a `ValueError` that names `path`."""
    try:
        yield
    except Refusal as error:
        raise ValueError(f"{path}: {error}") from error
    except (ImportError, PermissionError, FileNotFoundError, IsADirectoryError):
        raise
    except MemoryError as error:
        raise MemoryError(f"{path} is damaged, or a piece of it is too large ({error})") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _SYSTEM:
            raise
        raise ValueError(
            f"{path}: could not be read, and may be truncated, damaged or in another format "
            f"({str(error).strip() or type(error).__name__})"
        ) from error


def listing(items: list[str], most: int = 12) -> str:
    """`items` on one line, cut short if there are many."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
