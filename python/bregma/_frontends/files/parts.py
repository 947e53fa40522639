"""Opening the files that follow one another in one whole, and counting their rows."""

import dataclasses
import functools
from collections.abc import Sequence

from .errors import Empty, FileError
from .formats import open_part
from .formats.request import Part, Request
from .layout import Shard
from .paths import parts_of
from .places import Place, side_by_side
from .sources import Source, Stream


def open_parts(places: Sequence[Place], request: Request) -> list[Part]:
    """The parts of one whole, from files and folders in this order. Empty ones are passed over."""
    found = [(file, file.name.removeprefix(p.name)) for p in places for file in parts_of(p)]
    files, below = [file for file, _ in found], dict(found)
    causes = []

    def opened(file: Place, like: Source | None) -> Part | None:
        with file.naming():
            try:
                part = open_part(file, dataclasses.replace(request, like=like))
            except Empty as empty:
                causes.append(f"{file.name}: {empty}")
                return None
        part.partition = "/".join(name for name in below[file].split("/")[:-1] if "=" in name)
        return part

    rowless = []
    for at, file in enumerate(files, 1):
        if (first := opened(file, None)) and _has_rows(first):
            rest = side_by_side(functools.partial(opened, like=first.sources[0]), files[at:])
            return [first, *(part for part in rest if part and _has_rows(part))]
        rowless += [first] if first else []
    if not rowless:
        raise FileError(causes[0])
    return rowless[:1]


def _has_rows(part: Part) -> bool:
    return not part.table or part.table.length > 0


def count_rows(shard: Shard) -> None:
    """Replace each length that is a guess by the true one, at the cost of reading the file."""
    for part in shard.parts:
        first = part.sources[0]
        if isinstance(first, Stream) and first.estimated:
            with part.place.naming():
                count = sum(map(len, first.rows(first.rows_per_block)))
            for source in (*part.sources, *part.others.values()):
                source.shape, source.estimated = (count, *source.shape[1:]), False
