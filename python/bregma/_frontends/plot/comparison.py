"""Where a candidate departs from its reference, and how far at worst."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bregma._measures.comparison.comparison import Comparison

from .canvas import Axes, axes, legend, named


def comparison(results: Comparison | Mapping[Any, Comparison], *, ax: Axes | None = None) -> Axes:
    """Mean KL in each band of the reference's confidence, with its 95% interval.

    Args:
        results: A `Comparison`, or a dict of them by name.

    Examples:
        >>> import bregma as bg
        >>> ax = bg.plot.comparison(bg.compare([[0, 0], [9, 0]], [[0, 2], [8, 0]]))
        >>> [label.get_text() for label in ax.get_xticklabels()]
        ['0.5 to\\n0.7', '0.99 to\\n1']
    """
    bands = {name: result.by_confidence for name, result in _comparisons(results).items()}
    edges = sorted({(band.low, band.high) for each in bands.values() for band in each})
    ax = axes(ax)
    for name, each in bands.items():
        places = [edges.index((band.low, band.high)) for band in each]
        [line] = ax.plot(places, [band.mean_kl for band in each], "o-", markersize=4, label=name)
        lows, highs = np.reshape([band.interval for band in each], (-1, 2)).T
        ax.vlines(places, lows, highs, color=line.get_color(), alpha=0.35, linewidth=6)
    ax.set_xticks(range(len(edges)), [f"{low} to\n{high}" for low, high in edges])
    ax.set(xlabel="the reference's largest probability", ylabel="mean KL and its 95% interval")
    return _finished(ax, [band.mean_kl for each in bands.values() for band in each], results)


def kl_tail(results: Comparison | Mapping[Any, Comparison], *, ax: Axes | None = None) -> Axes:
    """KL at each percentile, with the rare instances that lost most spread out to the right.

    Args:
        results: A `Comparison`, or a dict of them by name.

    Examples:
        >>> import bregma as bg
        >>> ax = bg.plot.kl_tail(bg.compare([[0, 0], [9, 0]], [[0, 2], [8, 0]]))
        >>> ax.get_xlabel()
        'percentile of the instances'
    """
    drawn, given, ax = [], _comparisons(results), axes(ax)
    for name, result in given.items():
        nines = np.linspace(0.05, np.log10(max(result.count, 10)), 200)
        drawn += list(kl := result.percentile(100 - 100 * 10**-nines))
        ax.plot(nines, kl, label=name)
    levels = [50, *(100 - 10.0 ** (1 - n) for n in range(int(ax.get_xlim()[1])))]
    ax.set_xticks(2 - np.log10(100 - np.array(levels)), [f"{level:.10g}" for level in levels])
    ax.set(xlabel="percentile of the instances", ylabel="KL")
    return _finished(ax, drawn, results)


def _comparisons(results: Any) -> dict[str, Comparison]:
    given = named(results, "results")
    for result in given.values():
        if not isinstance(result, Comparison):
            raise TypeError(f"expected a Comparison, got {type(result).__name__}")
    return given


def _finished(ax: Axes, kl: list[float], results: Any) -> Axes:
    """KL spans many powers of ten. What cannot be drawn, or is only a bound, is said above."""
    if all(value > 0 for value in kl) and np.isfinite(kl).any():
        ax.set_yscale("log")
    notes = ["KL that is NaN or infinite is not drawn"] * (not np.isfinite(kl).all())
    notes += ["lower bounds, from a TopK"] * any(
        r.lower_bound for r in _comparisons(results).values()
    )
    ax.set_title("; ".join(notes), fontsize="small")
    legend(ax)
    return ax
