"""The most instances whose mean loss can be certified, by Learn-then-Test.

Every cut-off is a hypothesis: that the mean loss on what it keeps is above the risk. Its p-value
is the binomial tail of the mistakes that it keeps. The cut-offs are tested from the surest on, by
the fallback procedure: the chance of failure is shared among a few starts, each cut-off that
passes hands its level to the next, and one that fails loses it. So a mistake among the surest few
does not end the search, and a long run of passes gathers most of the level.

That procedure needs starts that do not depend on the data. Here they are quantiles of the scores'
true distribution. Those are unknown, but each lies between two order statistics, except with a
small part of the chance of failure. A start counts only from the upper one on, and only if all
cut-offs since the lower one pass. So whatever is certified would be certified by someone who knew
the quantiles, whatever the ties and however the loss varies with the score.
"""

import bisect
import dataclasses
import functools
import math

import numpy as np

from bregma._boundary.native import Array, to_numpy
from bregma._boundary.scores import Reject
from bregma._measures.metrics.curves import running_losses

_MOST_STARTS = 10
_FOR_QUANTILES = 0.05  # the part of the chance of failure that goes to locating the starts
_MOST_GROWTH = 1000  # an estimate of the instances needed goes no further than this factor
_CURVE_POINTS = 500  # that estimate looks at so many cut-offs


@dataclasses.dataclass(frozen=True)
class Certifier:
    """Tests that the mean loss is at most `risk`, and errs with probability `failure` at most."""

    risk: float
    failure: float

    @classmethod
    def of(cls, risk: float, guarantee: float, losses: Array) -> "Certifier":
        """Losses other than 0 and 1 cost half of the chance of failure.

        Round each such loss to 0 or 1 at random, with its value as the mean. That leaves the risk
        as it is, and at least half of the time the sum is at most the true one rounded up.
        """
        if not (losses.min() >= 0 and losses.max() <= 1):
            raise ValueError(
                f"expected losses from 0 to 1, got {float(losses.min()):g} to "
                f"{float(losses.max()):g}: pass prediction != label, or divide a bounded loss and "
                "the risk by that bound"
            )
        fractions = losses.dtype.kind == "f" and bool(((losses > 0) & (losses < 1)).any())
        return cls(risk, (1 - guarantee) / (2 if fractions else 1))

    def certified(self, counts: np.ndarray, mistakes: np.ndarray) -> int:
        """How many instances may be kept, given the two arrays of `curve`."""
        ranks, shares = self._starts(int(counts[-1]))
        # From here on, a cut-off is a position in the two arrays. Each start lies somewhere from
        # its `lower` cut-off to its `upper` one, and its stretch runs from there to the next's.
        lowers, uppers = np.searchsorted(counts, ranks)
        ends = [*uppers[1:], len(counts)]
        first_failure = functools.partial(self._first_failure, counts, mistakes)
        kept = 0
        level = 0.0  # what the current run of passes has gathered, or 0 if there is no such run
        run_began = 0
        for lower, upper, end, share in zip(lowers, uppers, ends, shares, strict=True):
            if not level:
                run_began = upper
            # The start adds its share only if every cut-off at which it may lie passes: as part
            # of the current run, or else at the level of that share alone.
            if run_began <= lower or first_failure(lower, upper, share) == upper:
                level += share
            stop = first_failure(upper, end, level) if level else upper
            if stop > upper:
                kept = int(counts[stop - 1])  # the widest cut-off that has passed so far
            if stop < end:
                level = 0.0  # a failure ends the run, and what it had gathered is lost
        return kept

    def shortfall(self, counts: np.ndarray, mistakes: np.ndarray) -> str:
        """What it would take to certify any of these instances."""
        count, fewest = int(counts[-1]), self._fewest(self.failure)
        floor = f"it takes at least {fewest:,} instances even if none has a loss"
        if count < fewest:
            return f"{floor}, and there are {count:,}"
        # Among fewer than 1 / risk instances, it is no good sign that none has a loss.
        ranks = np.geomspace(min(1 / self.risk, count), count, _CURVE_POINTS).round()
        points = np.unique(np.searchsorted(counts, ranks))
        counts, mistakes = counts[points], mistakes[points]
        for factor in np.geomspace(1.1, _MOST_GROWTH, 60):
            if self.certified(np.ceil(counts * factor), np.ceil(mistakes * factor)):
                return f"it would take about {count * factor:,.0f} instances like these {count:,}"
        return (
            f"{floor}, but more like these would hardly help, since the surest have a mean loss "
            f"of {(mistakes / counts).min():.3g}"
        )

    def _starts(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper rank of each start, and its level.

        Their ranks about double, from the first rank that could pass to the last.
        """
        from scipy.special import bdtrik, betainccinv

        starts = min(math.ceil(math.log2(count / self._fewest(self.failure))), _MOST_STARTS)
        if starts <= 1:  # one test of keeping everything, for which no quantile need be located
            return np.full((2, 1), count), np.array([self.failure])
        levels = np.full(starts, self.failure * (1 - _FOR_QUANTILES) / (starts + 1))
        levels[0] *= 2  # it may be the only one within reach
        lower = np.geomspace(min(self._fewest(levels[0]), count), count, starts).round()
        # The number of scores below a quantile is binomial. Each start is the least quantile that
        # lies below its lower rank with a chance of `miss`, and the upper rank has the same chance.
        miss = self.failure * _FOR_QUANTILES / (2 * starts)
        quantiles = betainccinv(lower, count + 1 - lower, miss)
        upper = count - np.floor(np.nan_to_num(bdtrik(miss, count, 1 - quantiles)))
        return np.array([lower, upper]), levels

    def _fewest(self, level: float) -> int:
        """The fewest instances that pass at `level`, if none has a loss."""
        return math.floor(math.log(level) / math.log1p(-self.risk)) + 1

    def _first_failure(
        self, counts: np.ndarray, mistakes: np.ndarray, at: int, end: int, level: float
    ) -> int:
        """The first position from `at` whose p-value is above `level`, or else `end`.

        As many mistakes as pass among these instances also pass among more, so it can leap ahead.
        """
        while at < end and self._tail(mistakes[at], count := counts[at]) <= level:
            at = bisect.bisect(mistakes, level, at, end, key=lambda k: self._tail(k, count))
        return at

    def _tail(self, mistakes: float, count: float) -> float:
        """The chance of so few mistakes, if each instance is one with probability `risk`."""
        from scipy.special import betaincc

        return betaincc(mistakes + 1, count - mistakes, self.risk) if mistakes < count else 1.0


def curve(scores: Array, losses: Array, reject: Reject) -> tuple[np.ndarray, np.ndarray]:
    """The instances up to each distinct score, and their total loss rounded up, on the host."""
    counts, totals = running_losses(scores, losses, reject)
    return to_numpy(counts), np.ceil(to_numpy(totals))
