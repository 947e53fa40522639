"""The report of a comparison as text."""

import math
import textwrap
from collections.abc import Iterator
from typing import Any

from bregma._support.tables import table

_ENOUGH_EXAMPLES = 30
TITLES = {
    "mean_kl": "mean KL",
    "top1_agreement": "top-1 agreement",
    "reference_perplexity": "reference perplexity",
    "candidate_perplexity": "candidate perplexity",
    "log_perplexity_ratio": "log of their ratio",
    "mean_probability_change": "change in p(label), mean",
    "rms_probability_change": "change in p(label), RMS",
}
_INDEPENDENT = {
    "instances": "each instance as independent. If several come from one text or image, keep "
    "them along a second axis or give them one id, or the intervals are too narrow.",
    "first axis": "each example, an index of the first axis, as independent.",
    "ids": "each example, the rows that share an id, as independent.",
}


def report(figures: dict[str, Any]) -> str:
    """From `Comparison.to_dict`."""
    intervals = figures["intervals"]
    kl, *others = ((TITLES[name], figures[name], span(intervals[name])) for name in intervals)
    rows = [
        ("instances", figures["count"], ""),
        ("instances with NaN", figures["nan_count"] or None, ""),
        ("independent examples", figures["examples"], ""),
        kl,
        ("standard error", figures["standard_error"], ""),
        *((f"KL, percentile {level}", kl, "") for level, kl in figures["percentiles"].items()),
        *others,
        ("mass covered", figures["covered_mass"], ""),
        *((f"{side} mass dropped", m, "") for side, m in (figures["dropped_mass"] or {}).items()),
    ]
    bands = [
        (f"{low} to {high}", count, kl, span(interval), agreement)
        for low, high, count, kl, interval, agreement in map(dict.values, figures["by_confidence"])
    ]
    header = ["reference confidence", "instances", "mean KL", "95% interval", "top-1 agreement"]
    parts = [
        table(["quantity", "value", "95% interval"], [row for row in rows if row[1] is not None]),
        table(header, bands) if bands else "",
        "\n".join(textwrap.fill(note, 80) for note in _notes(figures)),
    ]
    return "\n\n".join(filter(None, parts))


def span(interval: tuple[float, float]) -> str:
    """Four digits, or as many more as tell the ends apart."""
    low, high = interval
    if math.isnan(low):
        return "-"
    digits = next((n for n in range(3, 7) if f"{low:.{n}g}" != f"{high:.{n}g}"), 3) + 1
    return f"{low:.{digits}g} to {high:.{digits}g}"


def _notes(figures: dict[str, Any]) -> Iterator[str]:
    if figures["count"]:
        yield f"The intervals take {_INDEPENDENT[figures['independent']]}"
        yield from few_examples(figures["examples"])
    if figures["lower_bound"]:
        yield "Every KL is a lower bound, since the classes that a TopK leaves out count as one."
    if unlisted := figures["unlisted_labels"]:
        yield (
            f"A TopK does not list the label of {unlisted:,} of the instances, so the figures "
            "that need its probability are left out."
        )


def few_examples(examples: int) -> list[str]:
    if examples < 2:
        return ["One example gives no interval: cut a long text into pieces, and compare those."]
    return [f"They are rough with under {_ENOUGH_EXAMPLES} examples."] * (
        examples < _ENOUGH_EXAMPLES
    )
