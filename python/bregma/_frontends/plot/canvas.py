"""What all the plots share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bregma._boundary.native import Array, to_numpy
from bregma._boundary.scores import read_scores
from bregma._support.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:
    Axes = Any  # matplotlib is imported when something is drawn


def axes(ax: Axes | None) -> Axes:
    """`ax`, or those of a new figure."""
    if ax is None:
        return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    return ax


def numbers(array: Array, name: str) -> np.ndarray:
    """An array of any library, on the host."""
    return to_numpy(read_scores(array, name).data)


def named(things: Any, name: str) -> dict[str, Any]:
    """A dict of things to draw, by their names; one thing alone has the empty name."""
    if not isinstance(things, Mapping):
        return {"": things}
    if not things:
        raise ValueError(f"expected at least one entry in {name}, got an empty dict")
    return {str(key): thing for key, thing in things.items()}


def legend(ax: Axes, **options: Any) -> None:
    """List what has a label. Labels may be file names, so `$` in them starts no formula."""
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend(fontsize="small", **options).get_texts():
            text.set_parse_math(False)
