"""Errors that name their file, keep their cause, and give away no secret of a URL."""

import contextlib
import errno
import os
import re
import urllib.parse
from collections.abc import Iterator, Sequence

_SECRETS = [  # In this order, since a password may hold a ? and a query an @.
    re.compile(r"(://)[^/\s]*@"),  # a user and password
    re.compile(r"(://[^?\s]*)\?\S*"),  # a query
    re.compile(r"(://)[^/:\s]*:(?!:|\d+/)\S*@"),  # a password with a slash, as AWS keys have
]


class Refusal(ValueError):
    """What is wrong with a file, said by code that need not know the file's name."""


class Empty(Refusal):
    """A file without rows, which is harmless among the parts of a larger whole."""


class FileError(ValueError):
    """An error that already names its file."""


def without_secrets(text: str, url: str = "") -> str:
    """`text` without the credentials and query of any URL, or any piece of those of `url`."""
    for secret in _SECRETS:
        text = secret.sub(r"\1", text)
    public = without_secrets(url) if url else ""
    pieces = {piece for piece in re.split(r"[:/@?&=]", url) if piece not in public}
    for piece in sorted({*pieces, *map(urllib.parse.unquote, pieces)}, key=len, reverse=True):
        edge = r"\b" * (len(piece) < 4)  # a short piece is also found within other words
        text = re.sub(edge + re.escape(piece) + edge, "***", text)
    return text


@contextlib.contextmanager
def naming(name: str, url: str = "") -> Iterator[None]:
    """Make whatever a reader raises name the file, and hide the secrets of its `url`."""
    try:
        yield
    except (FileError, ImportError):
        raise
    except Refusal as error:
        raise FileError(f"{name}: {error}") from None
    except Exception as error:
        if isinstance(error, OSError) and error.filename and (error.filename == name or not url):
            raise
        # A library's own traceback would show the whole URL.
        raise _named(error, name, url) from (None if url else error)


def _named(error: Exception, name: str, url: str) -> Exception:
    cause = error.__cause__ or error if url else error
    text = without_secrets(f"{type(cause).__name__}: {cause}".strip(), url)
    if isinstance(error, FileNotFoundError) and url:
        return FileNotFoundError(errno.ENOENT, f"{os.strerror(errno.ENOENT)} ({text})", name)
    if isinstance(error, OSError) and (url or error.errno):
        return OSError(error.errno or errno.EIO, text if url else error.strerror, name)
    if isinstance(error, MemoryError):
        return MemoryError(f"{name} asks for more memory than there is ({error})")
    return FileError(f"{name}: could not be read ({text})")


def listing(items: Sequence[str], most: int = 12) -> str:
    """`items` on one line, cut short if there are many."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
