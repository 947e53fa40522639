"""From paths to a `Dataset`. No logits are read, so that a misfit is refused before any work."""

import itertools
import operator
import re
from collections.abc import Iterator, Sequence

from bregma._boundary.names import meaning
from bregma._support.options import option
from bregma._support.shapes import Shape

from .agreement import align_classes, check_coordinates, check_partitions
from .errors import FileError, listing
from .formats.request import Part, Request
from .ids import has_own_ids, identifying
from .layout import Dataset, Reading, Shard, is_estimated
from .masks import attach_mask
from .parts import count_rows, open_parts
from .paths import expanded, in_natural_order, sorted_by_shell
from .places import Path, Place, side_by_side
from .sources import MAX_ROW, Source

_MEMBER = re.compile(r"/((member|model)s?=[^/]*|(member|model|seed|m)[-_=]?\d+(?![^./]))", re.I)
_AXIS_NAMES = {
    "member_axis": re.compile(r"(member|model|ensemble|reali[sz]ation|seed)s?", re.I),
    "class_axis": re.compile(r"class(es)?", re.I),
}


def open_dataset(
    paths: Path | Sequence[Path | Place], reading: Reading, labels_key: str | None = None
) -> Dataset:
    """The ensemble in these files or folders, with its mask. `labels_key` names no logits."""
    if not (places := expanded(paths)):
        raise ValueError("expected at least one file, got none")
    _check_options(reading)
    taken = (labels_key, reading.mask_key)
    request = Request(
        "logits", reading.key, reading.id_column, taken, reading.header, reading.sparse
    )
    notes = []
    if reading.shards and sorted_by_shell(places):
        places = in_natural_order(places)
        notes.append(f"In natural order: {listing([place.base for place in places], 4)}")
    if reading.shards or (len(places) == 1 and not reading.members):
        parts = open_parts(places, request)
        if not reading.shards:
            _check_folder(places[0], parts)
        inputs = [parts]
        groups = [([[part]], _holds_members(part, reading)) for part in parts]
    else:
        inputs = side_by_side(lambda place: open_parts([place], request), places)
        _check_members(inputs, places, reading)
        parts = list(itertools.chain(*inputs))
        groups = [(group, False) for group in _cut(inputs, places, reading)]
    reordered = align_classes(parts, reading)
    shards = [_shard(*group, reading) for group in groups]
    for shard in shards:
        shard.require_like(shards[0])
    if not reading.by_position:
        check_coordinates(parts, shards[0].instance_axes[:1], are_members=len(inputs) > 1)
        if not all(has_own_ids(parts[0].ids) for parts in inputs):
            check_partitions(inputs)
    shards[0].is_first = True
    dataset = Dataset(shards, places, notes + _columns_taken(shards[0]), reordered)
    attach_mask(dataset, labels_key)
    return dataset


def _check_options(reading: Reading) -> None:
    if reading.members and reading.shards:
        raise ValueError(
            f"files are either members or shards: pass {option('members', True)} or "
            f"{option('shards', True)}"
        )
    if reading.classes is not None and (reading.binary or operator.index(reading.classes) < 2):
        raise ValueError(
            f"expected {option('classes')} to keep at least 2 classes of a class axis: leave it out"
        )
    if reading.device not in ("cpu", "cuda"):
        raise ValueError(f'expected the device "cpu" or "cuda", got {reading.device!r}')


def _check_folder(folder: Place, parts: list[Part]) -> None:
    """Refuse parts that are named like members."""
    below = [part.place.name.removeprefix(folder.name.rstrip("/")) for part in parts]
    if len({*(match[0] for name in below if (match := _MEMBER.search(name)))}) > 1:
        raise FileError(
            f"{folder.name}: a folder is read as one table or array, but {below[0][1:]} is named "
            f"like a member: pass {folder.beside('/*').name} with {option('members', True)} if it "
            f"is one, or else {option('shards', True)}"
        )


def _holds_members(part: Part, reading: Reading) -> bool:
    """Whether its array has an axis of members. Without a spare axis, it is one model's."""
    spare = len(part.sources[0].shape) != 2 - reading.binary or reading.member_axis is not None
    return len(part.sources) == 1 and spare


def _check_members(inputs: list[list[Part]], places: list[Place], reading: Reading) -> None:
    for first, *others in (parts[0].sources for parts in inputs if not reading.members):
        if others or len(first.shape) > 2 - reading.binary:
            raise ValueError(
                f"several files like {first.place.name}, of shape {first.shape}, are ambiguous: "
                f"pass {option('members', True)} if each file is one member, or "
                f"{option('shards', True)} if each holds all members for some of the instances"
            )
    part = next((parts[0] for parts in inputs if len(parts[0].sources) > 1), None)
    if part and len(inputs) > 1:
        raise FileError(
            f"{part.place.name}: expected one member in each file, got {len(part.sources)} arrays: "
            f"choose one with {option('key')}, or join them if they are batches"
        )
    if reading.weights is not None:
        require_plain_order(places, "weights")


def require_plain_order(places: Sequence[Place], by: str) -> None:
    """Refuse members that the option `by` counts, if a shell may have put 10 before 2."""
    if sorted_by_shell(places):
        raise ValueError(
            f"the members stand as {listing([place.base for place in places], 4)}, so it is "
            f"unclear which order {option(by)} counts in: list them by number, or put the pattern "
            "in quotes"
        )


def _cut(
    inputs: list[list[Part]], places: list[Place], reading: Reading
) -> Iterator[list[list[Part]]]:
    """Members in parts are cut into shards wherever a part ends in all of them."""
    ranks = {len(part.sources[0].shape) for parts in inputs for part in parts}
    axes = reading.instance_axes(min(ranks), stacked=False)
    if any(map(is_estimated, inputs)) or len(ranks) > 1 or not axes:
        yield inputs
        return
    lengths = [[part.sources[0].shape[axes[0]] for part in parts] for parts in inputs]
    totals = list(map(sum, lengths))
    if max(map(len, inputs)) > 1 and min(totals) < max(totals):
        short, long = (places[totals.index(end(totals))].name for end in (min, max))
        raise FileError(
            f"expected members of one length, got {max(totals):,} rows in {long} and "
            f"{min(totals):,} in {short}: look for a missing row or part"
        )
    ends = [{end: i for i, end in enumerate(itertools.accumulate(n), 1)} for n in lengths]
    common = sorted(set(ends[0]).intersection(*ends) - {max(each) for each in ends})
    cuts = [[0, *map(end.get, common), None] for end in ends]
    for i in range(len(common) + 1):
        yield [parts[at[i] : at[i + 1]] for parts, at in zip(inputs, cuts, strict=True)]


def _shard(inputs: list[list[Part]], stacked: bool, reading: Reading) -> Shard:
    shard = Shard(inputs, stacked, reading)
    _require_one_shape(shard)
    try:
        _check_axes(shard)
        if max(shard.members, shard.width) > MAX_ROW:
            raise ValueError(
                f"expected at most {MAX_ROW:,} members and classes, got {shard.members:,} and "
                f"{shard.width:,}: check {option('member_axis')} and {option('class_axis')}"
            )
    except ValueError as error:
        raise FileError(f"{shard.sources[0].place.name}: {error}") from None
    if shard.estimated and 0 not in shard.instance_axes:
        count_rows(shard)
        return _shard(inputs, stacked, reading)
    _find_ids(shard)
    return shard


def _check_axes(shard: Shard) -> None:
    """Refuse where the axes might as well have been meant otherwise."""
    first, reading = shard.sources[0], shard.reading
    axes = len(first.shape)
    has_ids = any(meaning(name) == "id" for name in shard.parts[0].others)
    is_table = shard.stacked and first.columns and axes >= 3 - reading.binary
    if is_table and reading.member_axis is None and (has_ids or first.shape[0] > first.shape[1]):
        raise ValueError(
            f"the first axis is the members, but this table has rows of shape "
            f"{first.shape[1:]}: pass {option('member_axis', 1)} if each row is an instance, or "
            f"{option('member_axis', 0)}"
        )
    if axes == 1 and not reading.binary and reading.class_axis == -1:
        raise ValueError(
            f"expected (instances, classes), got one axis: pass {option('binary', True)} for one "
            f"logit per instance, or {option('class_axis', 0)} if this is one instance"
        )
    if not shard.stacked and (reading.class_axis > 1 or reading.class_axis >= axes):
        raise ValueError(
            f"{option('class_axis', reading.class_axis)} could count in each file, of shape "
            f"{first.shape}, or with the members first: count from the end, where the last is -1"
        )
    used = {"member_axis": reading.member_axis or 0} if shard.stacked else {}
    used |= {} if reading.binary else {"class_axis": reading.class_axis}
    for source, (name, axis) in itertools.product(shard.sources, used.items()):
        named = [i for i, word in enumerate(source.dimensions) if _AXIS_NAMES[name].fullmatch(word)]
        if named and axis % axes not in named:
            raise ValueError(
                f"its axes are named {listing(source.dimensions)}: pass "
                f"{option(name, named[0] - axes)}"
            )


def _require_one_shape(shard: Shard) -> None:
    """Parts may differ in length alone, and in the classes that are cut off.

    Lengths that are guesses are compared while reading.
    """
    known, reading = min(shard.inputs, key=is_estimated), shard.reading
    model, guessed = known[0].sources[0], [0] * shard.estimated

    def require(source: Source, shape: Shape, wanted: Shape, free: list[int]) -> None:
        pairs = enumerate(zip(shape, wanted, strict=False))
        differing = [i for i, (ours, theirs) in pairs if ours != theirs and i not in free]
        padded = len(shape) == len(wanted) and differing == [reading.class_axis % len(shape)]
        padded = padded and not reading.binary
        if (differing or len(shape) != len(wanted)) and not (padded and reading.classes):
            common = min(shape[differing[0]], wanted[differing[0]]) if padded else None
            raise FileError(
                f"expected members of one shape, got {_text(wanted, guessed)} in "
                f"{model.place.name} and {_text(shape, guessed)} in {source.place.name}"
                + f": if one vocabulary is padded, pass {option('classes', common)}"
                * padded
            )

    for parts in shard.inputs:
        for part in parts:
            first = part.sources[0]
            require(first, first.shape, model.shape, guessed + shard.instance_axes[:1])
            for source in part.sources[1:]:
                require(source, source.shape, first.shape, [])
            if len(part.sources) != len(parts[0].sources):
                raise FileError(f"{first.place.name}: holds other members than the part before")
            swapped = first.dimensions != model.dimensions
            if swapped and sorted(first.dimensions) == sorted(model.dimensions):
                raise FileError(
                    f"expected axes in one order, got {model.dimensions} in {model.place.name} and "
                    f"{first.dimensions} in {first.place.name}"
                )
        if not is_estimated(parts):
            require(first, shard.shape_of(parts), shard.shape_of(known), [])


def _text(shape: Shape, guessed: list[int]) -> str:
    return str(shape).replace(str(shape[0]), "rows", len(guessed))


def _find_ids(shard: Shard) -> None:
    name = shard.reading.id_column
    for part in shard.parts:
        instances = shard.instances_in(part.sources[0].shape)
        rows_are_instances = 0 in shard.instance_axes or not part.table
        part.ids = identifying(part, instances, name) if rows_are_instances else {}
        if name is None or name in part.ids:
            continue
        if name in part.others:
            raise FileError(
                f"{part.place.name}: expected one id for each instance, shape {instances}, got "
                f"shape {part.others[name].shape}"
            )
        if part.names:
            raise FileError(
                f"{part.place.name}: holds no {name!r}: set {option('id_column')} to one of "
                f"{listing(part.names)}"
            )
    if name is not None and not any(all(part.ids for part in parts) for parts in shard.inputs):
        raise FileError(
            f"{shard.name}: holds one unnamed array, and so no ids: leave out {option('id_column')}"
        )


def _columns_taken(shard: Shard) -> list[str]:
    """A line for each way in which the tables were read."""
    lines = []
    for part in (parts[0] for parts in shard.inputs):
        taken = [name for source in part.sources for name in source.columns]
        chosen = set(taken)
        rest = listing([name for name in part.names if name not in chosen])
        if taken:
            lines.append(f"Logits from: {listing(taken)}{rest and '; other columns: '}{rest}")
    return list(dict.fromkeys(lines))
