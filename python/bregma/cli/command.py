"""What all commands share: options of several words, and errors of one line that name flags."""

import contextlib
import errno
import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import click

_KEYWORD = r"""(?<![\w'"/.-])(?P<name>[a-z_]+)=(?P<value>"[^"]*"|-?\w+(?:\.\d+)?)?"""


class Words(click.Option):
    """An option that takes each following word that it `accepts`, and may also be repeated."""

    def __init__(self, *args: Any, accepts: Callable[[str], object], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"multiple": True})
        self.accepts = accepts


class Command(click.Command):
    """Bad input ends in one line and status 1, never in a traceback."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["bregma.words"] = list(args)
        several = {flag: p for p in self.params if isinstance(p, Words) for flag in p.opts}
        spelled: list[str] = []
        flag = None
        for i, word in enumerate(args):
            if word == "--":
                return super().parse_args(ctx, spelled + args[i:])
            if flag and spelled[-1] == flag:
                spelled.append(word)
            elif flag and several[flag].accepts(word):
                spelled += [flag, word]
            else:
                name = word.partition("=")[0]
                flag = name if name in several else None
                spelled.append(word)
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
            message = f"out of memory. {error}"
        except (ValueError, TypeError, ImportError) as error:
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
