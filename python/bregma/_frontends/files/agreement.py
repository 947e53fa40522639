"""What files must agree on beside their ids: classes, coordinates and partitions."""

from collections.abc import Sequence

from bregma._boundary.names import distinct_parts, meaning
from bregma._support.options import option

from .errors import FileError, listing
from .formats.columns import is_numbered
from .formats.request import Part
from .ids import as_text
from .layout import Dataset, Reading


def align_classes(parts: Sequence[Part], reading: Reading) -> bool:
    """Put each table's columns in the order of the first that names its classes in words.

    Names that are mere numbers are matched with words by position. With `by_position`, so is all
    that cannot be aligned. It returns whether any table was put in another order.
    """
    if len(parts) < 2:
        return False
    strict, axis = not reading.by_position, reading.class_axis
    named = [(part, names) for part in parts if (names := _class_names(part, axis))]
    if not named:
        return False
    if len({len(names) for _, names in named}) > 1:
        named = [(part, names[: reading.classes]) for part, names in named]
    distinct = dict.fromkeys(tuple(names) for _, names in named)
    numbered = {names for names in distinct if is_numbered(names)}
    first, wanted = min(named, key=lambda pair: tuple(pair[1]) in numbered)
    unnamed = len(named) < len(parts) or (tuple(wanted) not in numbered and bool(numbered))
    reordered = False
    for part, names in named:
        if names == wanted or len(names) != len(wanted):  # other lengths are an error of shape
            continue
        order = _order(names, wanted)
        if order is None and tuple(names) in numbered and set(names).isdisjoint(wanted):
            continue
        if order == list(range(len(names))):
            continue
        source = part.sources[0]
        # Beside a file without names, nothing tells which of two orders that one has.
        if order and len(source.columns) > 1 and not (unnamed and strict):
            source.columns = [names[at] for at in order] + source.columns[len(order) :]
            reordered = True
        elif strict:
            raise FileError(
                f"expected the same classes{' in the same order' * bool(order)}, got "
                f"{listing(wanted, 6)} in {first.place.name} and {listing(names, 6)} in "
                f"{source.place.name}: name and order them alike, or pass "
                f"{option('by_position', True)} if they do match as they stand"
            )
    return reordered


def class_names(dataset: Dataset) -> tuple[str, ...] | None:
    """What the class numbers stand for, if any file says so."""
    first = dataset.shards[0]
    found = (_class_names(part, first.reading.class_axis) for part in first.parts)
    named = [names[: first.reading.classes] for names in found if names]
    return tuple(min(named, key=is_numbered)) if named else None


def check_coordinates(parts: Sequence[Part], along: list[int], are_members: bool) -> None:
    """Refuse other coordinates on a named axis, but for that `along` which ids are compared.

    Shards may be other tiles of one map, so only another order counts against them.
    """
    seen: dict[str, tuple[Part, list[str]]] = {}
    for part in parts if len(parts) > 1 else ():
        for axis, name in enumerate(part.sources[0].dimensions):
            if axis in along or name not in part.others:
                continue
            theirs = as_text(part.others[name].whole().reshape(-1)).tolist()
            first, ours = seen.setdefault(name, (part, theirs))
            if ours != theirs and (
                sorted(ours) == sorted(theirs) or (are_members and len(ours) == len(theirs))
            ):
                raise FileError(
                    f"expected the same coordinates for {name!r}, got {listing(ours, 4)} in "
                    f"{first.place.name} and {listing(theirs, 4)} in {part.place.name}: align "
                    f"them, or pass {option('by_position', True)} if they do match as they stand"
                )


def check_partitions(inputs: Sequence[Sequence[Part]]) -> None:
    """Subfolders such as `day=2` regroup the rows, so files without ids must have the same ones."""
    groups = [list(dict.fromkeys(part.partition for part in parts)) for parts in inputs]
    for parts, theirs in zip(inputs, groups, strict=True):
        if theirs != groups[0]:
            raise FileError(
                f"expected the same partitions, or ids to match rows by, got "
                f"{listing(groups[0], 4) or 'none'} for {inputs[0][0].place.name} and "
                f"{listing(theirs, 4) or 'none'} for {parts[0].place.name}: save them with ids, or "
                f"pass {option('by_position', True)} if their rows do match"
            )


def _class_names(part: Part, class_axis: int) -> list[str] | None:
    """A table's columns, or an array of names beside the logits, such as xarray's coordinates."""
    source = part.sources[0]
    if part.table:
        return source.columns if part.table.named and len(source.columns) > 1 else None
    if not -len(source.shape) <= class_axis < len(source.shape):
        return None
    axis_name = source.dimensions[class_axis] if source.dimensions else None
    for name, other in part.others.items():
        words = other.dtype.kind in "SUTO" and meaning(name) != "id"
        is_named = name in (axis_name, "classes") or (
            words and ("class" in name or "label" in name)
        )
        if is_named and other.shape == (source.shape[class_axis],):
            return as_text(other.whole()).tolist()
    return None


def _order(names: list[str], wanted: list[str]) -> list[int] | None:
    """Where each of `wanted` is in `names`, whatever their case and each model's own prefix."""
    folded = [[name.strip().casefold() for name in side] for side in (names, wanted)]
    for ours, theirs in ((names, wanted), folded, map(distinct_parts, folded)):
        positions = {name: at for at, name in enumerate(ours)}
        if len(positions) == len(ours) and positions.keys() == set(theirs):
            return [positions[name] for name in theirs]
    return None
