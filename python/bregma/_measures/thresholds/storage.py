"""Threshold files: strict JSON. Every later release must go on reading each version written."""

import json
import math
import os
from typing import Any, NoReturn

from bregma._support.atomic import replacing

_FORMAT = "bregma-threshold"
_FIRST = ("value", "keep", "reject", "method", "guarantee", "measure", "members", "classes")
_SECOND = ("risk", "by", "class_names", "weights", "temperature", "reduced")
_FIELDS = {1: _FIRST, 2: (*_FIRST, *_SECOND)}
MOST_BYTES = 16 << 20
_TOO_LONG = f"expected at most {MOST_BYTES >> 20} MiB of JSON, got more"


def write(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    document = {"format": _FORMAT, "version": max(_FIELDS), **fields}
    if isinstance(value := fields["value"], dict):  # JSON's keys could only be text
        document["value"] = [[group, _encoded(cut)] for group, cut in value.items()]
    else:
        document["value"] = _encoded(value)
    text = json.dumps(document, indent=2, allow_nan=False) + "\n"
    if len(text) > MOST_BYTES:
        raise ValueError(f"{_TOO_LONG}: use fewer groups")
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8", newline="\n")


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of a threshold file. Their values are for `Threshold` to check."""
    with open(path, "rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(_TOO_LONG)
    try:
        document = json.loads(content, parse_constant=_refuse_constant, object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"expected strict JSON ({error})") from None
    if not isinstance(document, dict) or document.pop("format", None) != _FORMAT:
        raise ValueError(f'expected a JSON object with "format": "{_FORMAT}"')
    version = document.pop("version", None)
    if type(version) is not int or version not in _FIELDS:
        raise ValueError(
            f"expected a version up to {max(_FIELDS)}, got {version!r}: it needs a newer bregma"
        )
    if missing := [name for name in _FIELDS[version] if name not in document]:
        raise ValueError(f"the fields {missing} are missing")
    if unknown := [name for name in document if name not in _FIELDS[version]]:
        raise ValueError(f"the fields {unknown} are unknown")
    if isinstance(value := document["value"], list):
        return document | {"value": _unique([(group, _decoded(cut)) for group, cut in value])}
    return document | {"value": _decoded(value)}


def _encoded(cut: float) -> float | str:
    return str(cut) if math.isinf(cut) else cut  # JSON has no such number


def _decoded(cut: Any) -> Any:
    return float(cut) if cut in ("inf", "-inf") else cut


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f'{name} is not JSON; an infinite value is written "inf" or "-inf"')


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a field or group is given twice")
    return dict(pairs)
