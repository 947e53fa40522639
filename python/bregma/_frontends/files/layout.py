"""How files make up an ensemble: shards, each with all members for a run of instances."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bregma._boundary.description import Encoding, Ensemble, Input
from bregma._boundary.ensemble import encoding_of, ensemble
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, Native
from bregma._support.options import option
from bregma._support.shapes import Shape

from .errors import FileError, listing
from .formats.request import Part, Role
from .places import Path, Place
from .sources import Source

_WORDS = {"labels": ("class number", "labels", "label"), "mask": ("0 or 1", "of them", "mask")}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read the files. `score_files` describes the fields."""

    members: bool = False
    shards: bool = False
    key: str | None = None
    id_column: str | None = None
    by_position: bool = False
    member_axis: int | None = None
    class_axis: int = -1
    binary: bool = False
    classes: int | None = None
    mask: Path | Sequence[Path] | None = None
    mask_key: str | None = None
    weights: Sequence[float] | None = None
    input: Input = None
    header: bool | None = None
    sparse: bool = False
    device: str = "cpu"

    def instance_axes(self, axes: int, stacked: bool) -> list[int]:
        """Which of a file's axes are left, once the members and the classes have theirs."""
        taken = [self.member_axis or 0] if stacked else []
        taken += [] if self.binary else [self.class_axis]
        return sorted({*range(axes)} - {axis % axes for axis in taken})


class Annotation(NamedTuple):
    """The labels or the mask of a shard's instances, flattened, and the ids that came with them."""

    role: Role
    name: str
    values: np.ndarray
    ids: dict[str, np.ndarray]
    total: int
    """The number of values in all shards."""

    def cut(self, start: int, stop: int) -> "Annotation":
        ids = {name: values[start:stop] for name, values in self.ids.items()}
        return self._replace(values=self.values[start:stop], ids=ids)

    def mismatch(self, instances: int | str, detail: str = "") -> FileError:
        one, several, header = _WORDS[self.role]
        if instances == len(self.values) - 1:
            detail += f": if the first line is a header, give it a name such as {header}"
        return FileError(
            f"{self.name}: expected one {one} per instance, got {len(self.values)} {several} and "
            f"{instances} instances{detail}"
        )


@dataclasses.dataclass
class Shard:
    """All members' logits for a run of instances. It is what is resumed and sent to a worker."""

    inputs: list[list[Part]]
    """What is read side by side. The parts of each follow one another along the instances."""
    stacked: bool
    """Whether one source holds all members. If not, each source is a member."""
    reading: Reading
    annotations: dict[Role, Annotation] = dataclasses.field(default_factory=dict)
    ignore_index: int | None = None
    is_first: bool = False

    @functools.cached_property
    def outline(self) -> tuple[int, int, int]:
        """Its members, those of them that have a weight, and its classes."""
        every = [source for part in self.parts for source in part.sources]
        if (kept := self.reading.classes) and kept > (least := min(map(self.width_of, every))):
            raise ValueError(
                f"expected {option('classes')} of at most the {least:,} stored, got {kept:,}"
            )
        # Arrays that take no memory put the library's own guards to the whole shape.
        empty = [np.broadcast_to(source.dtype.type(), self.shape) for source in self.sources]
        encoding = encoding_of(self.reading.input, self.reading.binary)
        whole = self.ensemble(natives(empty, self.sources), encoding)
        return sum(len(stack.data) for stack in whole.given), whole.members, whole.classes

    @property
    def members(self) -> int:
        return self.outline[0]

    @property
    def classes(self) -> int:
        """Those that count."""
        return self.outline[2]

    @property
    def width(self) -> int:
        """The most classes that any of its files stores."""
        return max(self.width_of(source) for part in self.parts for source in part.sources)

    def width_of(self, source: Source) -> int:
        axis = self.reading.class_axis % len(source.shape)
        return 2 if self.reading.binary else source.shape[axis]

    @property
    def parts(self) -> list[Part]:
        return [part for parts in self.inputs for part in parts]

    @property
    def sources(self) -> list[Source]:
        """Those of the first part of each input."""
        return [source for parts in self.inputs for source in parts[0].sources]

    @property
    def name(self) -> str:
        return listing([parts[0].place.name for parts in self.inputs], 2)

    @property
    def estimated(self) -> bool:
        return any(map(is_estimated, self.inputs))

    @functools.cached_property
    def instance_axes(self) -> list[int]:
        return self.reading.instance_axes(len(self.sources[0].shape), self.stacked)

    @property
    def shape(self) -> Shape:
        return self.shape_of(min(self.inputs, key=is_estimated))

    def shape_of(self, parts: list[Part]) -> Shape:
        """That of one of its arrays, with the parts joined."""
        shape = list(parts[0].sources[0].shape)
        for axis in self.instance_axes[:1] if parts[1:] else ():
            shape[axis] = sum(part.sources[0].shape[axis] for part in parts)
        return tuple(shape)

    @property
    def instances(self) -> Shape:
        return self.instances_in(self.shape)

    def instances_in(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.instance_axes)

    def block_of(self, source: Source, steps: Shape) -> Shape:
        """A block of `source` with these `steps` along the instances, and all of its other axes."""
        along = dict(zip(self.instance_axes, steps, strict=True))
        return tuple(along.get(axis, size) for axis, size in enumerate(source.shape))

    def require_like(self, other: "Shard") -> None:
        if (self.members, self.classes) != (other.members, other.classes):
            raise ValueError(
                f"{self.name}: expected {other.members:,} members and {other.classes:,} classes as "
                f"in {other.name}, got {self.members:,} and {self.classes:,}"
            )

    def ensemble(
        self, natives: list[Native], input: Input | Encoding, mask: Array = None
    ) -> Ensemble:
        """The members in a block of each source, cut to the classes that count."""
        reading, axes = self.reading, len(self.sources[0].shape)
        if reading.classes is not None:
            kept = (*[slice(None)] * (reading.class_axis % axes), slice(reading.classes))
            natives = [native.holding(native.data[kept]) for native in natives]
        return self.described(natives, input, reading.weights, mask)

    def described(
        self,
        natives: list[Native],
        input: Input | Encoding,
        weights: Array = None,
        mask: Array = None,
    ) -> Ensemble:
        """The same with all their classes."""
        reading = self.reading
        # Here axes count as in each file, which only a negative axis does in a list of members.
        from_end = reading.class_axis - len(self.sources[0].shape)
        class_axis = reading.class_axis if self.stacked or reading.class_axis < 0 else from_end
        given = natives[0] if self.stacked else natives
        axes = reading.member_axis, class_axis
        return ensemble(given, *axes, reading.binary, weights, input, least=1, mask=mask)


def is_estimated(parts: list[Part]) -> bool:
    """Whether their length is a guess."""
    return any(part.sources[0].estimated for part in parts)


def natives(arrays: Sequence[np.ndarray], sources: Sequence[Source]) -> list[Native]:
    """One block of each source, as the boundary takes it."""
    pairs = zip(arrays, sources, strict=True)
    return [unwrap(array)._replace(bfloat16=source.bfloat16) for array, source in pairs]


@dataclasses.dataclass
class Dataset:
    """Shards, whose instances follow one another."""

    shards: list[Shard]
    places: list[Place]
    """All that was given to be read, which no output may replace."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """What a user should know of how it was read."""
    reordered: bool = False
    """Whether its tables have their classes in different orders."""
    asides: list[str] = dataclasses.field(default_factory=list)
    """The same of its labels and mask."""
    masked: int | None = None
    """How many instances its mask leaves out, if it has one."""

    @property
    def members(self) -> int:
        """Those that have an effect."""
        return self.shards[0].outline[1]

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

    @property
    def sources(self) -> list[Source]:
        return [source for shard in self.shards for part in shard.parts for source in part.sources]

    @property
    def result_type(self) -> type[np.floating]:
        narrow = all(source.bfloat16 or source.dtype.char in "ef" for source in self.sources)
        return np.float32 if narrow else np.float64

    @property
    def example_shape(self) -> Shape:
        """The instance axes after the first. It is empty if the shards differ in them."""
        shapes = {shard.instances[1:] for shard in self.shards}
        return shapes.pop() if len(shapes) == 1 and 0 not in min(shapes) else ()

    def require_members(self, purpose: str, least: int = 2) -> None:
        first = self.shards[0]
        if first.members >= least:
            return
        cure = f"pass more files, or set {option('member_axis')} to the axis that holds them"
        if len(self.shards) > 1 and self.places[0].status.kind == "folder":
            cure = (
                "a folder is read as one table or array, so if each file or subfolder in it is a "
                f"member, pass {self.places[0].beside('/*').name}"
            )
        elif not first.stacked and len(first.shape) == 2 and not first.reading.binary:
            cure = (
                f"pass all members, or {option('member_axis', 0)} if this is one instance, or "
                f"{option('binary', True)} if it is (members, instances)"
            )
        raise ValueError(
            f"{first.name}: expected at least {least} members for {purpose}, got "
            f"{first.members}: {cure}"
        )

    def describe(self, count: int) -> str:
        """How the files were read, given their true number of instances."""
        first = self.shards[0]
        sizes = [(first.members, "member"), (count, "instance"), (self.classes, "class")]
        words = [f"{n:,} {w}{'' if n == 1 else 'es' if w == 'class' else 's'}" for n, w in sizes]
        types = dict.fromkeys(source.type_name for source in self.sources)
        kind = "probabilities" if first.reading.input == "probs" else "logits"
        notes = [f"{' and '.join(types)} {'binary ' * first.reading.binary}{kind}"]
        if len(self.shards) > 1:
            notes.append(f"in {len(self.shards):,} shards")
        elif len(first.instances) > 1 and not first.estimated:
            notes.append(f"instances of shape {first.instances}")
        if self.classes < (width := max(shard.width for shard in self.shards)):
            notes.append(f"cut from {width:,} classes")
        if self.masked is not None:
            notes.append(f"{self.masked:,} instances masked")
        return ", ".join([" × ".join(words), *notes])
