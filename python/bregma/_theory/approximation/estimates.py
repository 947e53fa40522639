"""Choosing among given approximations, and the best single value."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from bregma._boundary.native import Array, plain
from bregma._support.arithmetic import standard_arithmetic
from bregma._support.compiling import untraced
from bregma._theory.beliefs.mixture import Mixture, as_belief, as_distribution
from bregma._theory.beliefs.samples import SampleAxes, Samples

from . import losses


@untraced
def rank_approximations(
    belief: Any, candidates: Iterable[Any], *, weights: Array = None, sample_axes: SampleAxes = None
) -> list[tuple[int, float]]:
    """`(index, loss)` for each candidate, best first; equals keep their order.

    The loss is KL(belief‖candidate), or for samples the cross entropy, which differs from it by a
    constant. It is `inf` for a candidate that rules out something the belief allows. Over a batch
    it is the mean.

    Args:
        belief: As for `approximate`.
        candidates: `scipy.stats` distributions, belief objects or results of `approximate`.
        weights: One non-negative number per sample.
        sample_axes: As for `approximate`.

    Examples:
        >>> import bregma as bg
        >>> from scipy import stats
        >>> ranking = bg.rank_approximations(stats.norm(), [stats.norm(0, 0.5), stats.norm(0, 2)])
        >>> [(index, round(loss, 4)) for index, loss in ranking]
        [(1, 0.3181), (0, 0.8069)]
    """
    if not isinstance(candidates, Iterable):
        raise TypeError(f"expected a list of candidates, got {type(candidates).__name__}")
    options = [as_distribution(candidate) for candidate in candidates]
    if len({option.atomic for option in options}) > 1:
        raise ValueError(
            "expected candidates that are all discrete or all continuous: a probability and a "
            "density are not on one scale"
        )
    source = as_belief(belief, weights, sample_axes, len(options[0].event) if options else 0)
    loss = losses.cross_entropy if isinstance(source, Samples) else losses.kl
    with standard_arithmetic():
        scored = [(index, float(np.mean(loss(source, q)))) for index, q in enumerate(options)]
    return sorted(scored, key=lambda pair: pair[1])


@untraced
def point_estimate(
    belief: Any,
    loss: Literal["squared", "absolute", "zero_one"],
    *,
    weights: Array = None,
    sample_axes: SampleAxes = None,
) -> Any:
    """The value with the least expected loss: the mean, the median or the mode.

    Args:
        belief: As for `approximate`. Axes that hold no samples are a batch.
        loss: `"squared"`, `"absolute"` or `"zero_one"`.
        weights: One non-negative number per sample.
        sample_axes: As for `approximate`.

    Raises:
        ValueError: If the belief has no finite mean, or for the mode of continuous samples.

    Examples:
        >>> import bregma as bg
        >>> [float(bg.point_estimate([0, 0, 1, 7], loss)) for loss in ("squared", "absolute")]
        [2.0, 0.5]
    """
    if loss not in ("squared", "absolute", "zero_one"):
        raise ValueError(f'expected loss "squared", "absolute" or "zero_one", got {loss!r}')
    source = as_belief(belief, weights, sample_axes)
    if loss != "squared" and isinstance(source, Mixture) and source.event:
        raise ValueError(
            'a mixture of several variables has only the "squared" estimate: for the others, '
            "mix the distributions of one variable at a time"
        )
    estimators = {"squared": source.mean, "absolute": source.median, "zero_one": source.mode}
    with standard_arithmetic():
        estimate = estimators[loss]()
    if loss == "squared" and not np.isfinite(estimate).all():
        raise ValueError('the belief has no finite mean, as its tails are heavy: use "absolute"')
    return plain(np.array(estimate, np.float64))
