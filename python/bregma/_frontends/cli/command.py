"""What all commands share: options of several words, and errors of one line that name flags."""

import contextlib
import errno
import functools
import itertools
import logging
import re
import shlex
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import click

from bregma._support.options import as_keyword, spelled_by


class Words(click.Option):
    """An option that may be repeated, and takes each following word that it `accepts`.

    Without `accepts` it takes files, and several at once only after the command's own files.
    """

    def __init__(
        self, *args: Any, accepts: Callable[[str], object] | None = None, **kwargs: Any
    ) -> None:
        kwargs["multiple"] = True
        super().__init__(*args, **kwargs)
        self.accepts = accepts

    def takes(self, word: str, after_files: bool) -> object:
        return self.accepts(word) if self.accepts else after_files and not word.startswith("-")


class Command(click.Command):
    """Bad input ends in one line and status 1, never in a traceback."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Repeat the flag of a `Words` option before each of its words, as click wants them."""
        options = {flag: p for p in self.params if isinstance(p, click.Option) for flag in p.opts}
        spelled: list[str] = []
        option, after_files, words = None, False, iter(args)
        for word in words:
            if word == "--":
                spelled += [word, *words]
            elif isinstance(option, Words) and option.takes(word, after_files):
                spelled += [option.opts[0], word]
            else:
                option = options.get(word.partition("=")[0])
                has_value = option is not None and not option.is_flag and "=" not in word
                spelled += [word, *itertools.islice(words, int(has_value))]
                after_files |= not word.startswith("-")
        return super().parse_args(ctx, spelled)

    def invoke(self, ctx: click.Context) -> Any:
        flags = {
            param.name: (next(o for o in param.opts if o.startswith("--")), *param.secondary_opts)
            for param in self.params
            if isinstance(param, click.Option)
        }
        try:
            with _notices(), spelled_by(functools.partial(_as_flag, flags)):
                return super().invoke(ctx)
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly when its reader has gone
            named = error.filename is not None and error.strerror
            message = f"{error.filename}: {error.strerror}" if named else str(error)
        except MemoryError as error:
            message = f"out of memory: {error}".removesuffix(": ")
        except (ValueError, ImportError) as error:
            message = str(error)
        except RuntimeError as error:
            if ctx.params.get("device") != "cuda":  # else it is how CuPy reports a GPU's faults
                raise
            message = str(error)
        raise click.ClickException(one_line(message))


def _as_flag(flags: dict[str, tuple[str, ...]], name: str, value: object) -> str:
    """`flags` has each option's flag, and then the one that turns it off, if there is one."""
    if name not in flags:
        return as_keyword(name, value)
    if value is None or isinstance(value, bool):
        return flags[name][-1 if value is False else 0]
    return f"{flags[name][0]} {shlex.quote(str(value))}"


def one_line(text: str) -> str:
    """`text` with nothing that a terminal would act on, since it may hold names from a file."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in re.sub(r"\s*\n\s*", " ", text))


@contextlib.contextmanager
def _notices() -> Iterator[None]:
    """Show the library's notes and warnings as plain lines on standard error."""
    logger, handler = logging.getLogger("bregma"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *args, **kwargs: click.echo(
                f"Warning: {one_line(str(message))}", err=True
            )
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
