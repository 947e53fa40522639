"""The terms of a loss, and how they change with the size of an ensemble."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bregma._theory.decomposition.curve import EnsembleCurve
from bregma._theory.decomposition.summary import NOISE_AND_BIAS
from bregma._theory.decomposition.terms import Decomposition, MeanTerms, shown_terms

from .canvas import Axes, axes, legend, named, numbers

_COLOURS = {"noise": "0.7", "bias": "C0", NOISE_AND_BIAS: "C2", "variance": "C1"}


def decomposition(
    results: Decomposition | Mapping[Any, Decomposition], *, ax: Axes | None = None
) -> Axes:
    """Mean noise, bias and variance as one stacked bar per result, with the error beside it.

    Observed outcomes cannot tell noise from bias, so for those the two are one part of the bar.
    A negative term, which the log loss of a density can have, extends to the left of 0.

    Args:
        results: What `decompose` gave, or its `.mean()`; or a dict of those by name.

    Examples:
        >>> import bregma as bg
        >>> ax = bg.plot.decomposition(bg.decompose([[0.2], [0.6]], [0], score="squared"))
        >>> [round(float(bar.get_width()), 2) for bar in ax.patches]
        [0.16, 0.04]
    """
    rows = {"": results} if isinstance(results, MeanTerms) else named(results, "results")
    means = [_means(name, result) for name, result in rows.items()]
    ax = axes(ax)
    places = np.arange(len(means))
    left, right = np.zeros(len(means)), np.zeros(len(means))
    for term, colour in _COLOURS.items():
        widths = np.array([mean.get(term, 0.0) for mean in means])
        if widths.any() or (term != "noise" and any(term in mean for mean in means)):
            starts = np.where(widths < 0, left, right)
            ax.barh(places, widths, 0.6, starts, color=colour, label=term)
        left, right = left + widths.clip(max=0), right + widths.clip(min=0)
    for place, (end, mean) in enumerate(zip(right, means, strict=True)):
        ax.text(end, place, f" {mean['error']:.3g}", va="center")
    ax.set_yticks(places, list(rows), parse_math=False)
    ax.set(xlabel="mean loss", ylim=(len(means) - 0.5, -0.5))
    ax.set_xlim(1.05 * left.min(), right.max() + (0.2 * (right.max() - left.min()) or 1))
    legend(ax, loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False)
    return ax


def _means(name: str, result: Any) -> dict[str, float]:
    if not isinstance(result, Decomposition | MeanTerms):
        raise TypeError(f"expected the result of bg.decompose, got {type(result).__name__}")
    terms = result.mean() if isinstance(result, Decomposition) else result
    shown = shown_terms(terms, terms.observed)
    means = {term: float(numbers(value, term)) for term, value in shown.items()}
    if not np.isfinite(list(means.values())).all():
        raise ValueError(
            f"expected finite terms, but the mean error of {name or 'this result'} is "
            f'{means["error"]}: drop instances with NaN, or use a bounded rule such as "brier"'
        )
    return means


def ensemble_curve(curve: EnsembleCurve, *, ax: Axes | None = None) -> Axes:
    """What `bg.ensemble_curve` gave: loss against members, with the variance shaded.

    Examples:
        >>> import bregma as bg
        >>> curve = bg.ensemble_curve([[0.0], [3.0], [6.0]], [2.0], score="squared")
        >>> bg.plot.ensemble_curve(curve).lines[0].get_ydata()
        array([7. , 2.5, 1. ])
    """
    if not isinstance(curve, EnsembleCurve):
        raise TypeError(f"expected the result of bg.ensemble_curve, got {type(curve).__name__}")
    order = np.argsort(curve.sizes)
    sizes = curve.sizes[order]
    loss, bias = numbers(curve.loss, "loss")[order], numbers(curve.bias, "bias")[order]
    ax = axes(ax)
    ax.plot(sizes, loss, "o-", color="black", markersize=4, label="loss")
    ax.fill_between(sizes, bias, loss, color=_COLOURS["variance"], alpha=0.4, label="variance")
    ax.plot(sizes, bias, "--", color=_COLOURS[NOISE_AND_BIAS], label=NOISE_AND_BIAS)
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="members", ylabel="mean loss")
    legend(ax)
    return ax
