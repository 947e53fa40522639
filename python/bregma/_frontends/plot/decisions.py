"""Scores, and what a threshold on them buys."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bregma._boundary.native import Array
from bregma._boundary.scores import Reject, read_scores
from bregma._measures.evaluation.intervals import wilson
from bregma._measures.metrics import selection
from bregma._measures.thresholds.quantiles import quantile
from bregma._measures.thresholds.threshold import Threshold

from .canvas import Axes, axes, legend, named, numbers

FEWEST_ANSWERS = 20
"""A mean of fewer is left out of a curve, unless there are no more instances than that."""

_MOST_POINTS = 4000
_TAIL = 0.005


def scores(
    scores: Array | Mapping[str, Array],
    threshold: Threshold | None = None,
    *,
    bins: int = 50,
    log: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Histograms of scores, with a threshold and the share that it flags.

    The axis spans the middle 99% of each set. The first and last bins take all that lies beyond
    them, such as `inf`, and 0 on a logarithmic axis. NaN is in no bin, and counts as flagged.

    Args:
        scores: An array, or a dict of arrays by name.
        threshold: Drawn as a line, with the flagged side shaded.
        bins: How many.
        log: Whether the axis is logarithmic. By default it is when no score is negative and they
            span more than three powers of ten.

    Examples:
        >>> import bregma as bg
        >>> sets = {"clean": [1, 2, 3, 4], "shifted": [3, 5, 6, 7]}
        >>> ax = bg.plot.scores(sets, bg.Threshold(4.0))
        >>> ax.get_legend_handles_labels()[1]
        ['clean, 0.0% flagged', 'shifted, 75.0% flagged', 'threshold 4']
    """
    if not isinstance(threshold, Threshold | None):
        raise TypeError(f"expected a Threshold, got {threshold!r}: pass bg.Threshold(value)")
    if threshold is not None and isinstance(threshold.value, dict):
        raise ValueError(
            "expected one cut-off, got one for each group: draw one group's scores, with "
            "bg.Threshold(threshold.value[group], reject=threshold.reject)"
        )
    sets = {name: numbers(each, "scores").ravel() for name, each in named(scores, "scores").items()}
    if not all(values.size for values in sets.values()):
        raise ValueError("expected at least one score in each set, got none")
    marks = [] if threshold is None else [np.array([threshold.value])]
    edges, log = _edges([*sets.values(), *marks], bins, log)
    ax = axes(ax)
    for name, values in sets.items():
        counts, _ = np.histogram(values, np.r_[-np.inf, edges[1:-1], np.inf])
        flagged = "" if threshold is None else f"{threshold.flag(values).mean():.1%} flagged"
        label = ", ".join(filter(None, [name, flagged]))
        ax.stairs(counts / values.size, edges, fill=True, alpha=0.55, label=label)
    if threshold is not None:
        cut = np.clip(threshold.value, edges[0], edges[-1])
        ax.axvline(cut, color="black", linestyle="--", label=f"threshold {threshold.value:.3g}")
        far = edges[-1 if threshold.reject == "high" else 0]
        ax.axvspan(cut, far, color="0.93", zorder=0)
    measure = threshold.measure if threshold and threshold.measure else "score"
    ax.set_xlabel(measure, parse_math=False)
    ax.set(xscale="log" if log else "linear", ylabel="share of instances")
    legend(ax)
    return ax


def _edges(sets: list[np.ndarray], bins: int, log: bool | None) -> tuple[np.ndarray, bool]:
    if log is None:
        low, high = _span(sets, above=0)
        log = high > 1000 * low and not any((values < 0).any() for values in sets)
    low, high = _span(sets, above=0 if log else -np.inf)
    if high - low <= 1e-12 * abs(high):  # too narrow to divide
        reach = abs(high) / 2 or 1.0
        low, high = low - reach, high + reach
    return (np.geomspace if log else np.linspace)(low, high, bins + 1), log


def _span(sets: list[np.ndarray], above: float) -> tuple[float, float]:
    usable = (values[(values > above) & (values < np.inf)] for values in sets)
    ends = [quantile(values, [_TAIL, 1 - _TAIL]) for values in usable if values.size] or [1.0]
    return float(np.min(ends)), float(np.max(ends))


def retention(
    validation_scores: Array,
    scores: Array,
    values: Array,
    keep: Array = None,
    *,
    reject: Reject = "high",
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The mean of `values` over what is kept, against the share of validation data kept.

    This is the curve of `bg.metrics.retention`, and takes its arguments; `keep` runs from 0.05 to 1
    by default. `style` is for the line, such as `label=`. Each call on the same `ax` adds a curve.

    Means of fewer than 20 instances are left out. A band shows the 95% interval of an accuracy, if
    there is one instance axis.

    Examples:
        >>> import bregma as bg
        >>> ax = bg.plot.retention([1, 2, 3], [1, 2, 3], [True, True, False], label="BI")
        >>> ax.get_ylabel()
        'accuracy on what is kept'
    """
    keep = np.linspace(0.05, 1, 96) if keep is None else np.sort(numbers(keep, "keep"), axis=None)
    curve = selection.retention(validation_scores, scores, values, keep, reject=reject)
    ax = axes(ax)
    truth = read_scores(values).data
    answers = np.round(curve.kept * truth.size)
    mean = np.where(
        (answers >= FEWEST_ANSWERS) | (truth.size <= FEWEST_ANSWERS), curve.mean, np.nan
    )
    [line] = ax.plot(keep, mean, **style)
    if truth.dtype == bool and truth.ndim == 1:
        band(ax, keep, *wilson(mean, answers), line)
    ax.set_xlabel("share of validation data kept")
    ax.set_ylabel(f"{'accuracy' if _is_boolean(values) else 'mean'} on what is kept")
    legend(ax)
    return ax


def risk_coverage(
    scores: Array, losses: Array, *, reject: Reject = "high", ax: Axes | None = None, **style: Any
) -> Axes:
    """The mean loss of the instances kept, against their share. The area under it is the AURC.

    It takes the arguments of `bg.metrics.risk_coverage`, and `ax` and `style` as `retention` does.

    Examples:
        >>> import bregma as bg
        >>> ax = bg.plot.risk_coverage([0.1, 0.9], [False, True])
        >>> ax.lines[0].get_ydata()
        array([0. , 0. , 0.5])
    """
    curve = selection.risk_coverage(scores, losses, reject=reject)
    coverage, risk = numbers(curve.coverage, "coverage"), numbers(curve.risk, "risk")
    if len(coverage) > _MOST_POINTS:
        # Both ends of each group that holds a sampled share, so that wide ties keep their width.
        ends = np.searchsorted(coverage, np.linspace(0, 1, _MOST_POINTS // 2))
        shown = np.union1d(ends, np.maximum(ends - 1, 0))
        coverage, risk = coverage[shown], risk[shown]
    ax = axes(ax)
    ax.step(np.r_[0, coverage], np.r_[risk[0], risk], where="pre", **style)
    ax.set_xlabel("coverage: share of instances kept")
    ax.set_ylabel(f"risk: {'error rate' if _is_boolean(losses) else 'mean loss'} on what is kept")
    legend(ax)
    return ax


def band(ax: Axes, across: Array, low: Array, high: Array, line: Any) -> None:
    """Shade an interval in the colour of its `line`."""
    ax.fill_between(across, low, high, color=line.get_color(), alpha=0.1, linewidth=0)


def _is_boolean(values: Array) -> bool:
    return read_scores(values).data.dtype == bool
