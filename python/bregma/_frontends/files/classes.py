"""Files that name their classes must name the same ones. Tables are then read in one order."""

from collections.abc import Sequence

from bregma._boundary.names import distinct_parts, meaning
from bregma._support.options import option

from .errors import FileError, listing
from .formats.columns import class_numbers
from .formats.request import Part
from .ids import as_text


def align_classes(parts: Sequence[Part], class_axis: int, strict: bool) -> None:
    """Put each table's columns in the order of the first that names its classes in words.

    Names that are mere numbers are matched with words by position. Unless `strict`, so is all that
    cannot be aligned.
    """
    if len(parts) < 2:
        return
    named = [(part, names) for part in parts if (names := _class_names(part, class_axis))]
    if not named:
        return
    distinct = dict.fromkeys(tuple(names) for _, names in named)
    numbered = {names for names in distinct if class_numbers(names) is not None}
    first, wanted = min(named, key=lambda pair: tuple(pair[1]) in numbered)
    unnamed = len(named) < len(parts) or (tuple(wanted) not in numbered and bool(numbered))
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
            source.columns = [names[at] for at in order]
        elif strict:
            raise FileError(
                f"expected the same classes{' in the same order' * bool(order)}, got "
                f"{listing(wanted, 6)} in {first.sources[0].place.name} and {listing(names, 6)} in "
                f"{source.place.name}: name and order them alike, or pass "
                f"{option('by_position', True)} if they do match as they stand"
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
