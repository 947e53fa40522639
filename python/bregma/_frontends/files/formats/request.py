"""Which of a file's arrays is wanted."""

import dataclasses
import fnmatch
import re
from collections.abc import Iterable, Mapping
from typing import Literal

from bregma._frontends.files.errors import Refusal, listing
from bregma._frontends.files.sources import Source


@dataclasses.dataclass(frozen=True)
class Request:
    """What to take from a file. `header` and `sparse` are as in `score_files`."""

    role: Literal["logits", "labels", "ids"] = "logits"
    key: str | None = None
    skip: tuple[str, ...] = ()
    """Names that are known to hold something else."""
    header: bool | None = None
    sparse: bool = False

    @property
    def option(self) -> str:
        """How the user gives `key`."""
        return {"logits": "key=", "labels": "labels_key=", "ids": "id_column="}[self.role]


def matches(key: str, names: Iterable[str]) -> list[str]:
    """The names that `key` gives: one name, a pattern with `*`, or several with commas between.

    A pattern's matches come in natural order (2 before 10). A part with no match gives nothing.
    """
    known = dict.fromkeys(names)
    if key in known:
        return [key]
    found = [
        [part] if part in known else sorted(fnmatch.filter(known, part), key=_natural)
        for part in (part.strip().lstrip("/") for part in key.split(","))
    ]
    return list(dict.fromkeys(name for names in found for name in names)) if all(found) else []


def _natural(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def pick(arrays: Mapping[str, Source], request: Request) -> dict[str, Source]:
    """The arrays that the key names or, without one, the only array that fits the role."""
    held = listing([f"{name} {array.shape} {array.type_name}" for name, array in arrays.items()])
    if not arrays:
        raise Refusal("holds no array")
    if request.key is not None:
        if names := matches(request.key, (name for name in arrays if name not in request.skip)):
            return {name: arrays[name] for name in names}
        raise Refusal(f"holds no array {request.key!r}: set {request.option} to one of {held}")
    others = {name: array for name, array in arrays.items() if name not in request.skip}
    fitting = {name: a for name, a in others.items() if a.shape and _fits(a, request.role)}
    for candidates in (others, fitting):
        if len(candidates) == 1:
            return candidates
    several = request.role == "logits" and len({a.shape for a in fitting.values()}) == 1
    raise Refusal(
        f"holds several arrays, {held}: choose the {request.role} with {request.option}"
        + (" (a pattern such as '*' takes several, as one member each)" if several else "")
    )


def _fits(array: Source, role: str) -> bool:
    floating = array.bfloat16 or array.dtype.kind == "f"
    return floating if role == "logits" else not floating and array.dtype.kind in "iub"
