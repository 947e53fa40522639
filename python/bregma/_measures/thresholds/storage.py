"""Threshold files: strict JSON. Every later release must go on reading each version written."""

import json
import math
import os
from typing import Any, NoReturn

from bregma._support.atomic import replacing

_FORMAT = "bregma-threshold"
_VERSION = 1
_FIELDS = ("value", "keep", "reject", "method", "guarantee", "measure", "members", "classes")
_MOST_BYTES = 1 << 20


def write(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    document = {"format": _FORMAT, "version": _VERSION, **fields}
    if math.isinf(fields["value"]):  # JSON has no such number
        document["value"] = str(fields["value"])
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(document, indent=2, allow_nan=False) + "\n", "utf-8")


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of a threshold file. Their values are for `Threshold` to check."""
    with open(path, "rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise ValueError("expected a few lines of JSON, got more than 1 MiB")
    try:
        document = json.loads(content, parse_constant=_refuse_constant, object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"expected strict JSON ({error})") from None
    if not isinstance(document, dict) or document.pop("format", None) != _FORMAT:
        raise ValueError(f'expected a JSON object with "format": "{_FORMAT}"')
    version = document.pop("version", None)
    if type(version) is not int or version != _VERSION:
        raise ValueError(f"expected version {_VERSION}, got {version!r}: it needs a newer bregma")
    if missing := [name for name in _FIELDS if name not in document]:
        raise ValueError(f"the fields {missing} are missing")
    if unknown := [name for name in document if name not in _FIELDS]:
        raise ValueError(f"the fields {unknown} are unknown")
    if document["value"] in ("inf", "-inf"):
        document["value"] = float(document["value"])
    return document


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f'{name} is not JSON; an infinite value is written "inf" or "-inf"')


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a field is given twice")
    return dict(pairs)
