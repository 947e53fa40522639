"""JSON Lines: one object for each row."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from bregma._frontends.files.errors import Empty, Refusal
from bregma._frontends.files.places import Place
from bregma._support.extras import require
from bregma._support.options import option

from .lines import block_size, count, first_lines, line_blocks, line_length
from .request import Part, Request
from .schemas import Typed
from .tables import is_number, nesting, pa, part_of

arrow = require("pyarrow.json", "arrow")


def open_json_lines(place: Place, request: Request) -> Part:
    lines = first_lines(place)
    if all(map(str.isspace, lines)):
        raise Empty("has no rows")
    first = next(_object(text, at) for at, text in enumerate(lines, 1) if not text.isspace())
    if not lines[1:] and all(isinstance(value, dict) for value in first.values()):
        raise Refusal('holds no rows: in pandas, use to_json(orient="records", lines=True)')
    length = line_length(lines)
    table = _JsonLines(
        place=place,
        length=max(len(lines), place.status.size // length),
        estimated=True,
        line_length=length,
        keyed=request.key is not None,
    )
    found = _parse(
        "".join(lines).encode(errors="surrogateescape"), None, 1
    ).schema  # Arrow takes some text for times
    table.schema = pa.schema(
        field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field
        for field in found
    )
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


def _parse(data: bytes, schema: Any, line: int) -> Any:
    """The columns of `schema`, and any others. `data` starts on `line`."""
    with contextlib.suppress(pa.ArrowInvalid):
        return arrow.read_json(
            pa.py_buffer(data),
            arrow.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow.ParseOptions(explicit_schema=schema),
        )
    # Python's parser is slower. But it reads the NaN and -Infinity that it writes, and tells lines.
    lines = data.decode(errors="replace").split("\n")
    rows = [_object(text, at) for at, text in enumerate(lines, line) if text.strip()]
    types = dict.fromkeys(name for row in rows for name in row)
    types |= dict(zip(schema.names, schema.types, strict=True)) if schema else {}
    columns = {}
    for name, of in types.items():
        values = [row.get(name) for row in rows]
        try:
            columns[name] = pa.array(values, of)
        except (ValueError, TypeError, OverflowError) as error:
            if of not in (None, pa.string()):
                raise Refusal(f"expected values of one type under {name!r} ({error})") from None
            columns[name] = pa.array([None if value is None else str(value) for value in values])
    return pa.table(columns)


def _object(text: str, line: int) -> dict[str, Any]:
    try:
        if isinstance(row := json.loads(text), dict):
            return row
        cause = f"a {type(row).__name__}"
    except json.JSONDecodeError as error:
        cause = f"text that is no JSON ({error.msg})"
    raise Refusal(f"expected JSON Lines, with an object on each line, got {cause} on line {line}")


@dataclasses.dataclass(kw_only=True)
class _JsonLines(Typed):
    line_length: int
    keyed: bool
    schema: Any = None

    def stored(self, columns: list[str], rows: int) -> Iterator[Any]:
        size = block_size(rows, self.line_length)
        schema = pa.schema(map(self.schema.field, columns))
        line, known = 1, set(self.schema.names)
        for block in line_blocks(self.place, size, [], quoted=False):
            first, line = line, line + count(block, b"\n")
            if block.isspace():
                continue
            table = _parse(block, schema, first)
            for field in table.schema:
                late = field.name not in known and is_number(nesting(field.type)[1])
                if late and not self.keyed:
                    raise Refusal(
                        f"{field.name!r} may be a class, but the first rows lack it: give it as "
                        f"null there, or name the classes with {option('key')}"
                    )
            yield table.select(columns)
