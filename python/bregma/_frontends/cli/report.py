"""What commands print."""

import json
import math
from typing import Any

import click


def print_json(value: Any) -> None:
    click.echo(json.dumps(_strict(value), indent=2))


def _strict(value: Any) -> Any:
    """JSON has no infinities and no NaN, so they become the text that `float` reads."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
