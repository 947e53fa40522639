"""What all commands share: options of several words, and errors of one line that name flags."""

import contextlib
import errno
import itertools
import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import click

_KEYWORD = r"""(?<![\w'"/.-])(?P<name>[a-z_]+)=(?P<value>"[^"]*"|-?\w+(?:\.\d+)?)?"""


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
        ctx.meta["bregma.words"] = list(args)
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
        try:
            with _notices(lambda text: self._with_flags(text, ctx)):
                return super().invoke(ctx)
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly when its reader has gone
            named = error.filename is not None and error.strerror
            message = f"{error.filename}: {error.strerror}" if named else str(error)
        except MemoryError as error:
            message = f"out of memory: {error}".removesuffix(": ")
        except (ValueError, TypeError, ImportError, RuntimeError) as error:  # the last: a GPU's
            message = str(error)
        raise click.ClickException(self._with_flags(message, ctx))

    def _with_flags(self, message: str, ctx: click.Context) -> str:
        """`message` on one line, with `--input probs` where the library says `input="probs"`."""
        options = {p.name: p for p in self.params if isinstance(p, click.Option)}
        typed = [
            re.escape(word) + "|"
            for word in ctx.meta["bregma.words"]
            if "=" in word and os.path.exists(word)
        ]

        def flag(match: re.Match[str]) -> str:
            if (option := options.get(match["name"])) is None:
                return match[0]
            if match["value"] == "False" and option.secondary_opts:
                return option.secondary_opts[0]
            name = next(name for name in option.opts if name.startswith("--"))
            value = "" if option.is_flag else (match["value"] or "").strip('"')
            return f"{name} {value}".rstrip()

        line = re.sub(r"\s*\n\s*", " ", re.sub("".join(typed) + _KEYWORD, flag, message))
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


@contextlib.contextmanager
def _notices(reword: Callable[[str], str]) -> Iterator[None]:
    """Show the library's notes and warnings as plain lines on standard error."""
    logger, handler = logging.getLogger("bregma"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *args, **kwargs: click.echo(
                f"Warning: {reword(str(message))}", err=True
            )
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
