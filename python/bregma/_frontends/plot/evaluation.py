"""The picture of an `Evaluation`."""

import functools
from typing import Any

import numpy as np

from bregma._measures.evaluation.report import Evaluation
from bregma._measures.thresholds.threshold import Threshold
from bregma._support.extras import require

from . import decisions
from .canvas import Axes, legend

_SHARES = np.linspace(0.05, 1, 20)
_DASHES = ("--", "-.", ":")


def evaluation(result: Evaluation, *, axes: Any = None) -> Any:
    """The curves behind the table of `bg.evaluate`, with a 95% band for the first measure.

    With labels, it draws each measure's accuracy against the share answered. With a validation set
    too, it adds what the thresholds fitted on that answer, and how accurately. With shifted data,
    it adds the histograms of the first measure. No accuracy is drawn from fewer than 20 answers.

    It draws on an array of `axes`, one for each panel, or on a new figure, and returns the axes.

    Examples:
        >>> import bregma as bg, numpy as np
        >>> logits = np.random.default_rng(0).normal(size=(3, 200, 4))
        >>> bg.plot.evaluation(bg.evaluate(logits, logits[0].argmax(-1)))[0].get_xlabel()
        'share answered, surest first'
    """
    if not isinstance(result, Evaluation):
        raise TypeError(f"expected the result of bg.evaluate, got {type(result).__name__}")
    count = panel_count(result)
    if axes is None:
        subplots = require("matplotlib.pyplot", "plot").subplots
        axes = subplots(1, count, figsize=(5 * count, 4), layout="constrained", squeeze=False)[1]
    panels = np.ravel(axes)
    if len(panels) != count:
        raise ValueError(f"expected {count} axes for this result, got {len(panels)}")
    curves = count - bool(result.shifted)
    if curves:
        _draw_curves(result, panels[:curves])
    if result.shifted:
        measure = next(iter(result.inside.scores))
        fitting = (result.validation or result.inside).scores[measure]
        sets = {"in-domain": result.inside, **result.shifted}
        decisions.scores(
            {title: scored.scores[measure] for title, scored in sets.items()},
            Threshold.fit(fitting, result.keep, measure=measure),
            ax=panels[-1],
        ).set_title("Does shifted data score differently?")
    return panels


def panel_count(result: Evaluation) -> int:
    curves = 0 if result.inside.right is None else 1 if result.validation is None else 3
    return curves + bool(result.shifted)


def _draw_curves(result: Evaluation, panels: Any) -> None:
    for number, measure in enumerate(result.inside.scores):
        inside, fitting = result.rankings(measure)
        enough = min(decisions.FEWEST_ANSWERS / len(inside.keys), 1)
        draw = functools.partial(_curve, number=number, label=measure)
        draw(panels[0], [inside.accuracy_at(s) for s in _SHARES], enough <= _SHARES)
        if result.validation is not None:
            kept, accuracy = zip(*(inside.within(fitting, s) for s in _SHARES), strict=True)
            draw(panels[1], kept, True)
            draw(panels[2], accuracy, np.array(kept)[:, 0] >= enough)
    if result.validation is not None:
        diagonal = panels[1].plot([0, 1], [0, 1], "k", linewidth=0.6, label="as on validation data")
        panels[1].legend(handles=diagonal, fontsize="small")
    fitted = "share of the validation set that the threshold keeps"
    texts = [
        (
            "Each measure's accuracy at equal coverage",
            "share answered, surest first",
            "accuracy of the answers",
        ),
        ("How much each threshold answers", fitted, "share answered"),
        ("How well each threshold answers", fitted, "accuracy of the answers"),
    ]
    for ax, (title, across, up) in zip(panels, texts, strict=False):
        ax.set(title=title, xlabel=across, ylabel=up, xlim=(0, 1))
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(require("matplotlib.ticker", "plot").PercentFormatter(1))
    first = next(iter(result.inside.scores))
    legend(panels[0], title=f"band: 95% interval of {first}", title_fontsize="small")


def _curve(ax: Axes, estimates: Any, shown: Any, number: int, label: str) -> None:
    """Measures often coincide, so the first is wide and has the band, and the rest are dashed."""
    value, low, high = np.where(shown, np.array(estimates).T, np.nan)
    if number:
        ax.plot(_SHARES, value, _DASHES[number % len(_DASHES)], linewidth=1.3, label=label)
    else:
        [line] = ax.plot(_SHARES, value, "o-", linewidth=3.5, markersize=5, label=label)
        decisions.band(ax, _SHARES, low, high, line)
