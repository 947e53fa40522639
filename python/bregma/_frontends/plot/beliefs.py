"""A belief about one number, beside its approximations."""

from typing import Any

import numpy as np

from bregma._boundary.native import Array
from bregma._theory.beliefs.base import Belief
from bregma._theory.beliefs.mixture import as_belief, as_distribution
from bregma._theory.beliefs.samples import Samples

from .canvas import Axes, axes, legend, named

_MOST_POINTS = 1000
_WIDTHS = 4  # standard deviations shown on each side


def approximation(
    belief: Any,
    approximations: Any = (),
    *,
    weights: Array = None,
    sample_axes: int | tuple[int, ...] | None = None,
    limits: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The density or probabilities of a belief about one number, and of its approximations.

    Args:
        belief: As for `bg.approximate`, but no batch. Samples are drawn as a histogram.
        approximations: A result of `bg.approximate` or any distribution; or a list of those, or a
            dict of them by name.
        weights: One non-negative number per sample.
        sample_axes: As for `bg.approximate`.
        limits: The range to show. By default it covers the bulk of every distribution.

    Examples:
        >>> import bregma as bg
        >>> from scipy import stats
        >>> belief = stats.lognorm(0.5)
        >>> ax = bg.plot.approximation(belief, bg.approximate(belief, bg.families.Gamma()))
        >>> ax.get_legend_handles_labels()[1]
        ['belief', 'Gamma(), forward']
    """
    source = as_belief(belief, weights, sample_axes)
    if isinstance(approximations, list | tuple):
        given = [("", each) for each in approximations]
    else:
        given = list(named(approximations, "approximations").items())
    fits = [
        (name or _name(each, number), as_distribution(each))
        for number, (name, each) in enumerate(given, 1)
    ]
    shown = [source, *(fit for _, fit in fits)]
    for each in shown:
        if each.batch or each.event:
            raise ValueError(
                f"expected one distribution of a number, got batch shape {each.batch} and outcomes "
                f"of shape {each.event}: pick one instance or variable"
            )
    sampled = isinstance(source, Samples)
    kinds = {each.atomic for each in shown[sampled:]} or {bool(source.support.discrete)}
    if len(kinds) > 1:
        raise ValueError("expected all discrete or all continuous: a density is no probability")
    [discrete] = kinds

    with np.errstate(all="ignore"):
        ends = np.array([_bulk(each) for each in shown] if limits is None else [limits])
        x = _points(shown, ends.min(), ends.max(), discrete)
        ax = axes(ax)
        if isinstance(source, Samples):
            bins = int(np.clip(2 * len(source.values) ** 0.4, 10, 100))
            edges = np.r_[x - 0.5, x[-1] + 0.5] if discrete else np.linspace(x[0], x[-1], bins + 1)
            masses, _ = np.histogram(source.values, edges, weights=source.weights)
            ax.stairs(masses / np.diff(edges), edges, fill=True, color="0.8", label="samples")
        elif discrete:
            width = 0.8 * np.diff(x).min(initial=1)
            ax.bar(x, np.exp(source.log_density(x)), width, color="0.8", label="belief")
        else:
            ax.fill_between(x, np.exp(source.log_density(x)), color="0.8", label="belief")
        for name, fit in fits:
            ax.plot(x, np.exp(fit.log_density(x)), "o" if discrete else "-", label=name)
        usual = max((_height(each) for each in shown if not each.atomic), default=np.inf)
    if ax.get_ylim()[1] > 10 * usual:  # a density that is infinite at an end would flatten the rest
        ax.set_ylim(top=2 * usual)
    ax.set_ylabel("probability" if discrete else "density")
    ax.set_ylim(bottom=0)
    legend(ax)
    return ax


def _name(fit: Any, number: int) -> str:
    fitted = hasattr(fit, "direction")
    return f"{fit.family!r}, {fit.direction}" if fitted else f"candidate {number}"


def _bulk(belief: Belief) -> tuple[float, float]:
    """Where nearly all of the mass is, whether or not there is a variance."""
    if belief.atomic:
        mean, variance = belief.moments()
        low, high = mean - _WIDTHS * np.sqrt(variance), mean + _WIDTHS * np.sqrt(variance)
        return float(np.fmax(low, belief.support.low)), float(np.fmin(high, belief.support.high))
    # The midpoint rule between the points that quadrature starts from is good enough for limits.
    x = np.interp(np.arange(64 * len(belief.breaks)) / 64, range(len(belief.breaks)), belief.breaks)
    density = np.nan_to_num(np.exp(belief.log_density((x[1:] + x[:-1]) / 2)), posinf=0)
    mass = np.r_[0, np.cumsum(density * np.diff(x))]
    low, first, third, high = np.interp(mass[-1] * np.array([5e-4, 0.25, 0.75, 1 - 5e-4]), mass, x)
    return max(low, first - 6 * (third - first)), min(high, third + 6 * (third - first))


def _height(belief: Belief) -> float:
    """The density that is exceeded on only a fiftieth of the bulk."""
    return float(np.exp(np.sort(belief.log_density(np.linspace(*_bulk(belief), 200)))[-5]))


def _points(shown: list[Belief], low: float, high: float, discrete: bool) -> np.ndarray:
    if not np.isfinite([low, high]).all():
        raise ValueError("this belief has no finite range to show: pass limits=(low, high)")
    even = np.linspace(low, high, _MOST_POINTS)
    if discrete:
        own = [getattr(each, "points", np.round(even)) for each in shown]
    else:  # a narrow peak may lie between even points
        own = [even, *(np.linspace(*_bulk(each), 200) for each in shown if not each.atomic)]
    points = np.unique(np.concatenate(own))
    return points[(points >= low) & (points <= high)]
