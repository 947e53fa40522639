"""From the paths that a user gives to files in order: patterns, folders of parts, natural order."""

import errno
import os
import re
from collections.abc import Sequence

from bregma._boundary.names import distinct_parts, natural

from .errors import FileError
from .formats import format_of
from .places import Path, Place, place, side_by_side

_ZARR_MARKS = {"zarr.json", ".zarray", ".zgroup"}
_NOTES = (".md", ".yaml", ".yml", ".crc", "$folder$")
_UNSAFE = {
    "_temporary": "its writer has not finished: wait for it, or write the folder again",
    "_delta_log": "it is a Delta table, whose files may include deleted rows: export it first",
}


def expanded(paths: Path | Sequence[Path | Place]) -> list[Place]:
    """The places, with each pattern replaced by its matches. No shell does that for a URL."""
    found = []
    for given in map(place, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if "*" not in given.name or (not given.remote and given.exists()):
            found.append(given)
        elif matches := given.matches():
            found += in_natural_order(matches)
        else:
            raise FileNotFoundError(errno.ENOENT, "No file matches this pattern", given.name)
    return found


def in_natural_order(places: Sequence[Place]) -> list[Place]:
    return sorted(places, key=lambda each: natural(each.name))


def sorted_by_shell(places: Sequence[Place]) -> bool:
    """Whether numbered names stand in the order of their letters, with 10 before 2."""
    names = [each.name for each in places]
    if len(set(names)) < len(names) or not all(n[:1].isdigit() for n in distinct_parts(names)):
        return False
    # Most locales pass over punctuation.
    orders = sorted(names), sorted(names, key=lambda name: re.sub(r"[\W_]", "", name).casefold())
    return names in orders and names != sorted(names, key=natural)


def parts_of(whole: Place) -> list[Place]:
    """A file or Zarr store by itself, or the parts below a folder in natural order."""
    files = _below(whole)
    if files == [whole]:
        return files
    # JSON files describe the data, as in a Hugging Face dataset, unless they are all there is.
    parts = [file for file in files if not file.base.lower().endswith(".json")] or files
    if not parts:
        raise FileError(f"{whole.name}: is a folder without any files of data")
    for part in parts:
        if format_of(part) != format_of(parts[0]):
            raise FileError(
                f"{whole.name}: is a folder whose files are no parts of one whole, since "
                f"{parts[0].base} and {part.base} differ in format: move the others out, or name "
                "the files"
            )
    return in_natural_order(parts)


def _below(where: Place) -> list[Place]:
    if where.status.kind != "folder":
        return [where]
    children = {child.base: child for child in where.children()}
    if children.keys() & _ZARR_MARKS:
        return [where]
    for name in children.keys() & _UNSAFE.keys():
        raise FileError(f"{where.name}: holds {name}, so {_UNSAFE[name]}")
    # Spark and Hadoop mark what is no data by a leading _ or dot: _SUCCESS, checksums and so on.
    kept = [c for name, c in children.items() if name[:1] not in "_." and not name.endswith(_NOTES)]
    return [file for files in side_by_side(_below, kept) for file in files]
