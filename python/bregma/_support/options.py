"""Options in messages, spelled as the user of the current front end would type them."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import TypeAlias

Spelling: TypeAlias = Callable[[str, object], str]
"""From an option's name in Python, and its value or None, to what the user types."""


def as_keyword(name: str, value: object) -> str:
    if isinstance(value, str):
        return f'{name}="{value}"'
    return f"{name}=" if value is None else f"{name}={value}"


spelling: contextvars.ContextVar[Spelling] = contextvars.ContextVar("spelling", default=as_keyword)


def option(name: str, value: object = None) -> str:
    """`input="probs"` for a caller in Python, and `--input probs` on the command line."""
    return spelling.get()(name, value)


@contextlib.contextmanager
def spelled_by(spell: Spelling) -> Iterator[None]:
    """Spell options with `spell` in this thread. Code that starts other threads passes it on."""
    token = spelling.set(spell)
    try:
        yield
    finally:
        spelling.reset(token)
