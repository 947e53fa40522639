"""How files make up an ensemble: one file, one file per member, or shards."""

import dataclasses
import math
import os
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from bregma._boundary.description import Encoding, Ensemble, Input
from bregma._boundary.ensemble import encoding_of, ensemble
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Native
from bregma._support.shapes import Shape

from .errors import listing, naming
from .formats import open_arrays
from .formats.columns import Table
from .formats.request import Request
from .sources import MAX_ROW, Source

Path: TypeAlias = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read the files. `score_files` describes the fields."""

    members: bool = False
    shards: bool = False
    key: str | None = None
    id_column: str | None = None
    member_axis: int | None = None
    class_axis: int = -1
    binary: bool = False
    weights: Sequence[float] | None = None
    input: Input = None
    header: bool | None = None
    sparse: bool = False
    device: str = "cpu"
    progress: bool | None = dataclasses.field(default=False, repr=False)

    @classmethod
    def take(cls, options: dict[str, Any]) -> Self:
        """Made from those of `options` that are its fields, which are removed from there."""
        return cls(**{name: options.pop(name) for name in cls.__annotations__ if name in options})


@dataclasses.dataclass
class Shard:
    """All members' logits for a run of instances."""

    sources: list[Source]
    stacked: bool
    """Whether one source holds all members. If not, each source is a member."""
    reading: Reading
    ids: list[Source] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        # Arrays that take no memory put the library's own guards to the whole shape.
        empty = self.natives([np.broadcast_to(s.dtype.type(), self.shape) for s in self.sources])
        outline = self.ensemble(empty, encoding_of(self.reading.input, self.reading.binary))
        self.members = sum(len(stack.data) for stack in outline.given)
        self.members_with_weight = outline.members
        self.classes, self.result_type = outline.classes, outline.dtype

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(source.path for source in self.sources))

    @property
    def name(self) -> str:
        return listing(self.paths, 2)

    @property
    def shape(self) -> Shape:
        return min(self.sources, key=lambda source: source.estimated).shape

    @property
    def estimated(self) -> bool:
        return any(source.estimated for source in self.sources)

    @property
    def instance_axes(self) -> list[int]:
        taken = [self.reading.member_axis or 0] if self.stacked else []
        taken += [] if self.reading.binary else [self.reading.class_axis]
        return sorted({*range(len(self.shape))} - {axis % len(self.shape) for axis in taken})

    @property
    def instances(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.instance_axes)

    def require_like(self, other: "Shard") -> None:
        if (self.members, self.classes) != (other.members, other.classes):
            raise ValueError(
                f"{self.name}: expected {other.members:,} members and {other.classes:,} classes as "
                f"in {other.name}, got {self.members:,} and {self.classes:,}"
            )

    def natives(self, arrays: list[np.ndarray]) -> list[Native]:
        """One block of each source, as the boundary takes it."""
        pairs = zip(arrays, self.sources, strict=True)
        return [unwrap(array)._replace(bfloat16=source.bfloat16) for array, source in pairs]

    def ensemble(self, natives: list[Native], input: Input | Encoding) -> Ensemble:
        reading = self.reading
        # Here axes count as in each file, and for the library as if the files were stacked.
        class_axis = reading.class_axis + (not self.stacked and reading.class_axis >= 0)
        given = natives[0] if self.stacked else natives
        axes = reading.member_axis, class_axis
        return ensemble(given, *axes, reading.binary, reading.weights, input, least=1)


@dataclasses.dataclass
class Dataset:
    """Shards, whose instances follow one another."""

    shards: list[Shard]

    @property
    def members(self) -> int:
        """Those that have an effect."""
        return self.shards[0].members_with_weight

    @property
    def classes(self) -> int:
        return self.shards[0].classes

    @property
    def estimated(self) -> bool:
        """Whether `count` is a guess."""
        return any(shard.estimated for shard in self.shards)

    @property
    def count(self) -> int:
        return sum(math.prod(shard.instances) for shard in self.shards)

    def require_members(self, purpose: str, least: int = 2) -> None:
        first = self.shards[0]
        if first.members < least:
            raise ValueError(
                f"{first.name}: expected at least {least} members for {purpose}, got "
                f"{first.members}: pass more files, or set member_axis= to the axis that holds them"
            )

    def describe(self, count: int) -> str:
        """How the files were read, given their true number of instances."""
        first = self.shards[0]
        sizes = [(first.members, "member"), (count, "instance"), (self.classes, "class")]
        words = [f"{n:,} {w}{'' if n == 1 else 'es' if w == 'class' else 's'}" for n, w in sizes]
        types = dict.fromkeys(source.type_name for s in self.shards for source in s.sources)
        kind = "probabilities" if first.reading.input == "probs" else "logits"
        notes = [f"{' and '.join(types)} {'binary ' * first.reading.binary}{kind}"]
        if len(self.shards) > 1:
            notes.append(f"in {len(self.shards):,} shards")
        elif len(first.instances) > 1 and not first.estimated:
            notes.append(f"instances of shape {first.instances}")
        return ", ".join([" × ".join(words), *notes])


def open_dataset(
    paths: Path | Sequence[Path], reading: Reading, skip: str | None = None
) -> Dataset:
    """Survey the files, so that a misfit is refused before any work. `skip` names no logits."""
    names = path_list(paths)
    if reading.members and reading.shards:
        raise ValueError("files are either members or shards: pass members=True or shards=True")
    if reading.device not in ("cpu", "cuda"):
        raise ValueError(f'expected device="cpu" or device="cuda", got {reading.device!r}')
    others = tuple(name for name in (reading.id_column, skip) if name is not None)
    request = Request("logits", reading.key, others, reading.header, reading.sparse)
    files = [open_arrays(name, request) for name in names]
    _align_columns([source for file in files for source in file])
    if reading.shards or (len(files) == 1 and not reading.members):
        shards = [_shard(file, len(file) == 1, reading) for file in files]
    else:
        if not reading.members:
            _refuse_ambiguous(files, reading)
        shards = [_shard([source for file in files for source in file], False, reading)]
    for shard in shards:
        shard.require_like(shards[0])
    return Dataset(shards)


def path_list(paths: Path | Sequence[Path]) -> list[str]:
    names = [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not names:
        raise ValueError("expected at least one file, got none")
    return names


def _refuse_ambiguous(files: list[list[Source]], reading: Reading) -> None:
    for first, *others in files:
        if others or len(first.shape) > (1 if reading.binary else 2):
            raise ValueError(
                f"several files like {first.path}, of shape {first.shape}, are ambiguous: pass "
                "members=True if each file is one member, or shards=True if each holds all "
                "members for some of the instances"
            )


def _align_columns(sources: list[Source]) -> None:
    """Tables that name the same classes in another order are read in the first one's."""
    tables = [source for source in sources if isinstance(source, Table)]
    for table in tables[1:]:
        if set(table.columns) == set(tables[0].columns):
            table.columns = tables[0].columns


def _shard(sources: list[Source], stacked: bool, reading: Reading) -> Shard:
    first = sources[0]
    table = stacked and isinstance(first, Table) and len(first.shape) >= 3 - reading.binary
    if table and reading.member_axis is None and first.shape[0] > first.shape[1]:
        raise ValueError(
            f"{first.path}: the first axis is the members, but this table has many rows of shape "
            f"{first.shape[1:]}: pass member_axis=1 if each row is an instance, or member_axis=0"
        )
    if not stacked and len(first.shape) == 1 and not reading.binary and reading.class_axis == -1:
        raise ValueError(
            f"{first.path}: expected (instances, classes), got one axis: pass binary=True for one "
            "logit per instance, or class_axis=0 if this is one instance"
        )
    _require_one_shape(sources)
    try:
        shard = Shard(sources, stacked, reading)
    except ValueError as error:
        raise ValueError(f"{first.path}: {error}") from None
    if max(shard.members, shard.classes) > MAX_ROW:
        raise ValueError(
            f"{first.path}: expected at most {MAX_ROW:,} members and classes, got "
            f"{shard.members:,} and {shard.classes:,}: check member_axis= and class_axis="
        )
    if shard.estimated and 0 not in shard.instance_axes:
        return _shard([_counted(source) for source in sources], stacked, reading)
    if reading.id_column is not None:
        request = Request("ids", reading.id_column, (), reading.header, reading.sparse)
        shard.ids = _ids(shard, request)
    return shard


def _require_one_shape(sources: list[Source]) -> None:
    known = min(sources, key=lambda source: source.estimated)
    for source in sources:
        skipped = int(source.estimated)  # lengths that are guesses are compared while reading
        if source.shape[skipped:] != known.shape[skipped:]:
            raise ValueError(
                f"expected members of one shape, got {_shape_text(known)} in {known.path} and "
                f"{_shape_text(source)} in {source.path}"
            )


def _shape_text(source: Source) -> str:
    return str(source.shape).replace(str(source.shape[0]), "rows", source.estimated)


def _counted(source: Source) -> Source:
    if not (isinstance(source, Table) and source.estimated):
        return source
    with naming(source.path):
        rows = sum(map(len, source.scan_all()))
    return dataclasses.replace(source, shape=(rows, *source.shape[1:]), estimated=False)


def _ids(shard: Shard, request: Request) -> list[Source]:
    """The ids in each file, to be compared. A member in a format without names has none."""
    named = [path for path in shard.paths if not path.lower().endswith(".npy")] or shard.paths
    ids = [open_arrays(path, request)[0] for path in named]
    for source in ids:
        skipped = int(source.estimated or shard.estimated)
        expected = shard.instances[: len(source.shape)]
        if not expected or source.shape[skipped:] != expected[skipped:]:
            raise ValueError(
                f"{source.path}: expected one id for each instance, shape {shard.instances}, got "
                f"shape {source.shape}"
            )
    return ids
