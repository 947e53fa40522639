"""Small aligned text tables, for reprs and the command line."""

from collections.abc import Iterable, Sequence
from numbers import Integral, Real


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format rows under a header, with the first column to the left and the others to the right.

    Floats are shown to six significant digits, `None` as a dash and anything else as `str` does.

    Example:
        >>> print(table(["term", "value"], [("bias", 0.25), ("variance", 1 / 3)]))
        term         value
        bias          0.25
        variance  0.333333
    """
    lines = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]).rstrip()
        for first, *others in lines
    )


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{float(value):.6g}"
    return str(value)
