"""JSON Lines: one object for each row."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from bregma._frontends.files.errors import Empty, Refusal
from bregma._frontends.files.places import Place
from bregma._support.extras import require
from bregma._support.options import option

from .lines import block_size, first_lines, line_length, next_line, open_text
from .request import Part, Request
from .schemas import Typed
from .tables import is_number, nesting, pa, part_of

arrow = require("pyarrow.json", "arrow")


def open_json_lines(place: Place, request: Request) -> Part:
    lines = [line for line in first_lines(place) if line.strip()]
    if not lines:
        raise Empty("has no rows")
    try:
        one_object = isinstance(json.loads(lines[0]), dict)
    except ValueError:
        one_object = False
    if not one_object:
        raise Refusal(
            "expected JSON Lines, with one object on each line: in pandas, save it with "
            'to_json(orient="records", lines=True)'
        )
    length = line_length(lines)
    table = _JsonLines(
        place=place,
        length=max(len(lines), place.status.size // length),
        estimated=True,
        line_length=length,
        keyed=request.key is not None,
    )
    table.schema = _parse("".join(lines), None).schema
    table.survey(table.schema)
    part = part_of(table, request)
    # A writer may give 1.0 as 1, so later rows may hold decimals where the first do not.
    homes = {table.homes[name] for source in part.sources for name in source.columns}
    table.schema = pa.schema(
        field.with_type(_widened(field.type))
        if field.name in homes and request.role == "logits"
        else field
        for field in table.schema
    )
    return part


def _widened(of: Any) -> Any:
    if pa.types.is_list(of):
        return pa.list_(_widened(of.value_type))
    if pa.types.is_struct(of):
        return pa.struct(field.with_type(_widened(field.type)) for field in of)
    return pa.float64() if is_number(of) or pa.types.is_null(of) else of


def _parse(text: str, schema: Any) -> Any:
    data = text.encode(errors="surrogateescape")
    return arrow.read_json(
        pa.py_buffer(data),
        arrow.ReadOptions(use_threads=False, block_size=len(data) + 1),
        arrow.ParseOptions(explicit_schema=schema),
    )


@dataclasses.dataclass(kw_only=True)
class _JsonLines(Typed):
    line_length: int
    keyed: bool
    schema: Any = None

    def stored(self, columns: list[str], rows: int) -> Iterator[Any]:
        size = block_size(rows, self.line_length)
        schema = pa.schema(map(self.schema.field, columns))
        with open_text(self.place, size) as file:
            while text := file.read(size) + next_line(file):
                if text.isspace():
                    continue
                table = _parse(text, schema)
                for field in table.schema:
                    late = field.name not in self.schema.names and is_number(nesting(field.type)[1])
                    if late and not self.keyed:
                        raise Refusal(
                            f"{field.name!r} may be a class, but the first rows lack it: give it "
                            f"as null there, or name the classes with {option('key')}"
                        )
                yield table.select(columns)
