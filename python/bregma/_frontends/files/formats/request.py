"""What is wanted from a file, and what was found in it."""

import dataclasses
import fnmatch
import posixpath
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

from bregma._boundary.names import meaning, natural
from bregma._frontends.files.errors import Refusal, listing
from bregma._frontends.files.places import Place
from bregma._frontends.files.sources import Source, Unreadable
from bregma._support.options import option

Role: TypeAlias = Literal["logits", "labels", "mask"]


@dataclasses.dataclass
class Part:
    """What one file holds of a member, of all members, of the labels or of the mask."""

    sources: list[Source]
    """The arrays that were asked for."""
    names: list[str] = dataclasses.field(default_factory=list)
    """All its arrays or columns. A bare array has no name."""
    others: dict[str, Source] = dataclasses.field(default_factory=dict)
    """Arrays or columns beside them, which may identify the instances or name the classes."""
    ids: dict[str, Source] = dataclasses.field(default_factory=dict)
    """Those of `others` that are read along with the sources."""
    partition: str = ""
    """The subfolders such as `day=2` that it lies in, by which a writer has grouped the rows."""
    versions: dict[Place, str] = dataclasses.field(default_factory=dict)
    """That of each file that it draws on, when it was opened."""

    @property
    def place(self) -> Place:
        return self.sources[0].place

    @property
    def table(self) -> Any:
        """The `Table` that its sources are columns of, or None. Only tables need pyarrow."""
        return getattr(self.sources[0], "table", None)


@dataclasses.dataclass(frozen=True)
class Request:
    """What to take from a file. `id_column`, `header` and `sparse` are as in `score_files`."""

    role: Role = "logits"
    key: str | None = None
    id_column: str | None = None
    taken: tuple[str | None, ...] = ()
    """The keys of the other roles."""
    header: bool | None = None
    sparse: bool = False
    like: Source | None = None
    """What an earlier part of the same whole gave. A later one may be too short to judge alone."""

    @property
    def skip(self) -> tuple[str | None, ...]:
        """Names that are known to hold something else."""
        return self.id_column, *self.taken

    def option(self, key: str | None = None) -> str:
        """How the user gives `key`."""
        return option("key" if self.role == "logits" else f"{self.role}_key", key)


def matches(key: str, names: Iterable[str]) -> list[str]:
    """The names that `key` gives: one name, a pattern with `*`, or several with commas between.

    A pattern's matches come in natural order (2 before 10). A part with no match gives nothing.
    """
    known = dict.fromkeys(names)
    if key in known:
        return [key]
    found = [
        [part] if part in known else sorted(fnmatch.filter(known, part), key=natural)
        for part in (part.strip().lstrip("/") for part in key.split(","))
    ]
    return list(dict.fromkeys(name for names in found for name in names)) if all(found) else []


def pick(arrays: Mapping[str, Source], request: Request) -> Part:
    """The arrays that the key names or, without one, the only array that fits the role."""
    if list(arrays) == [""]:  # a bare array has no name for a key to match
        return Part([arrays[""]])
    names = _names(arrays, request)
    group = posixpath.dirname(names[0])
    others = {
        name if name == request.id_column else posixpath.basename(name): array
        for name, array in arrays.items()
        if name == request.id_column
        or (name not in names and _is_beside(name, group) and _names_things(name, array))
    }
    return Part([arrays[name] for name in names], list(arrays), others)


def _is_beside(name: str, group: str) -> bool:
    """Whether it lies in `group`, or in one above it."""
    return f"/{group}/".startswith(posixpath.join("/", posixpath.dirname(name), ""))


def _names_things(name: str, array: Source) -> bool:
    base = posixpath.basename(name)
    named = meaning(base) in ("id", "label") or base == "classes" or base in array.dimensions
    return (named and array.dtype.kind != "V") or array.dtype.kind in "SUTO"


def _names(arrays: Mapping[str, Source], request: Request) -> list[str]:
    if not arrays:
        raise Refusal("holds no array")
    held = listing([f"{name} {array.shape} {array.type_name}" for name, array in arrays.items()])
    others = {name: array for name, array in arrays.items() if name not in request.skip}
    if request.key is not None:
        if names := matches(request.key, others):
            return names
        raise Refusal(f"holds no array {request.key!r}: set {request.option()} to one of {held}")
    # One array under several names counts once, and one that labels an axis not at all.
    axes = {name for array in arrays.values() for name in array.dimensions}
    distinct = {id(a): name for name, a in others.items() if posixpath.basename(name) not in axes}
    fitting = [name for name in distinct.values() if _fits(arrays[name], request.role)]
    if request.role == "mask" and len(others) > 1:  # labels or tokens may well be 0 and 1
        fitting = [name for name in others if "mask" in name.lower()]
    for candidates in (list(others), fitting):
        if len(candidates) == 1:
            return candidates
    several = request.role == "logits" and len({arrays[name].shape for name in fitting}) == 1
    raise Refusal(
        f"holds several arrays, {held}: choose the {request.role} with {request.option()}"
        + (" (a pattern such as '*' takes several, as one member each)" if several else "")
    )


def _fits(array: Source, role: str) -> bool:
    if isinstance(array, Unreadable):
        return array.eligible
    floating = array.bfloat16 or array.dtype.kind == "f"
    return bool(array.shape) and (
        floating if role == "logits" else not floating and array.dtype.kind in "iub"
    )
