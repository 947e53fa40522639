"""The cut-offs for a sample: those that keep a share, and those that bound the loss."""

import math
import warnings
from typing import Any

import numpy as np

from bregma._backends.dispatch import order_statistics
from bregma._boundary.native import Array
from bregma._boundary.scores import Reject, in_memory
from bregma._support.arithmetic import standard_arithmetic

from .quantiles import at_positions, check_numbers, share_below
from .ranks import conformal_rank
from .risk import Certifier, curve
from .sample import Sample

_SURE, _SURE_SHARE = 0.9, 1 / 20  # scores in (0, 1] with such a share so high may be confidences
_CONFIDENCES = (
    'the scores look like confidences, whose low end is the uncertain one: pass reject="low", or '
    'reject="high" if they measure uncertainty'
)


@standard_arithmetic()
def keeps(scores: Array, cut: Array, reject: Reject) -> Array:
    """Whether each score is within `cut`. A NaN on either side keeps nothing."""
    if isinstance(cut, float):
        cut = np.float64(cut)  # a Python float would be rounded to the scores' type
    return scores <= cut if reject == "high" else scores >= cut


def for_share(
    sample: Sample, keep: float, reject: Reject | None, conformal: bool, guarantee: float | None
) -> Any:
    """The `value` of `Threshold.fit`. Without `reject`, confidences are refused."""
    end, parts, cuts, tied = reject or "high", list(sample.parts()), {}, []
    if guarantee is not None:
        sample.require_independent()
        guarantee **= 1 / len(parts)  # groups fail independently of each other
    if reject is None and sample.groups is not None and _are_confidences(sample.scores):
        raise ValueError(_CONFIDENCES)
    for group, scores, _ in parts:
        count = scores.size
        if conformal:
            try:
                rank = conformal_rank(count, keep, guarantee, sample.example_size)
            except ValueError as error:
                raise ValueError(f"{_in_group(group)}{error}") from None
            position = rank - 1 if end == "high" else count - rank
        else:
            position = share_below(keep, end) * (count - 1)
        # If a score well past the cut-off is kept too, ties have swallowed much of the tail.
        tail = count - 1 - position if end == "high" else position
        reach = min(tail, max(2, min(0.02 * count, tail / 2)))
        probe = math.ceil(position + reach) if end == "high" else math.floor(position - reach)
        telling = _telling_ranks(count) if reject is None and group is None else []
        positions = np.clip([position, probe, *telling], 0, count - 1)
        (cuts[group], beyond, *spread), has_nan = at_positions(scores, positions, count)
        if has_nan:
            check_numbers(sample.scores, "scores")
        if spread and _spread_like_confidences(*spread):
            raise ValueError(_CONFIDENCES)
        if tail > 0 and keeps(beyond, cuts[group], end):
            tied.append((group, scores))
    for group, scores in tied[:1]:
        kept = int(keeps(scores, cuts[group], end).sum()) / scores.size
        warnings.warn(
            f"{_in_group(group, len(tied) - 1)}the threshold {cuts[group]:g} keeps {kept:.1%} of "
            f"these scores, not {keep:.1%}, because they are tied or infinite there: choose "
            "another keep, or a measure or type that tells them apart",
            stacklevel=4,
        )
    return cuts.get(None, cuts)


def for_risk(
    sample: Sample, risk: float, reject: Reject | None, guarantee: float
) -> tuple[Any, float]:
    """The `value` of `Threshold.for_risk`, and the share of the sample that it keeps."""
    sample.require_independent()
    scores, losses = in_memory(sample.scores, sample.losses)
    sample = Sample(scores, losses=losses, groups=sample.groups)
    check_numbers(sample.scores, "scores")
    check_numbers(sample.losses, "losses")
    end, parts, cuts, kept, failed = reject or "high", list(sample.parts()), {}, 0, []
    certifier = Certifier.of(risk, guarantee ** (1 / len(parts)), sample.losses)
    for group, scores, losses in parts:
        if scores.dtype.kind != "f":  # scores that `keeps` cannot tell apart are tied
            scores = scores.astype(np.float64)
        if count := certifier.certified(*(running := curve(scores, losses, end))):
            cuts[group], kept = _just_short_of(scores, count, end), kept + count
        else:
            failed.append((group, running))
    if failed:
        group, running = max(failed, key=lambda each: each[1][0][-1])  # the largest
        problem = (
            f"{_in_group(group, len(failed) - 1)}nothing can be certified to have a mean loss of "
            f"at most {risk:g} with probability {guarantee:g}: {certifier.shortfall(*running)}"
        )
        if not cuts:
            rates = running[1] / running[0]
            backwards = rates[len(rates) // 2] > rates[-1]
            guessed = reject is None and backwards and _are_confidences(sample.scores)
            cure = "Pass more, allow a higher loss, or use a better model or measure"
            if rates[-1] == 1:
                cure = "Every loss is 1, so check that predictions and labels are numbered alike"
            raise ValueError(f"{problem}. {f'But {_CONFIDENCES}' if guessed else cure}")
        warnings.warn(f"{problem}. All instances of such a group are flagged", stacklevel=4)
    return cuts.get(None, cuts), kept / sample.scores.size


@standard_arithmetic()
def _just_short_of(scores: Array, count: int, reject: Reject) -> float:
    """The widest cut-off that keeps the surest `count` of `scores` and no others."""
    outwards = math.inf if reject == "high" else -math.inf
    if count == scores.size:
        return outwards
    [first_flagged] = order_statistics(scores, [count if outwards > 0 else scores.size - 1 - count])
    return math.nextafter(first_flagged, -outwards)


def _in_group(group: Any, others: int = 0) -> str:
    more = f" (and {others:,} more)" if others else ""
    return "" if group is None else f"in the group {group!r}{more}, "


def _telling_ranks(count: int) -> list[int]:
    return [0, count - math.ceil(count * _SURE_SHARE), count - 1]


def _spread_like_confidences(least: float, high: float, most: float) -> bool:
    return least > 0 and high > _SURE and most <= 1


def _are_confidences(scores: Array) -> bool:
    ranks = np.array(_telling_ranks(scores.size))
    return _spread_like_confidences(*at_positions(scores, ranks, scores.size)[0])
