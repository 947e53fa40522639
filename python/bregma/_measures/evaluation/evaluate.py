"""`bg.evaluate`: what `bregma evaluate` prints, from arrays."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bregma._backends.outputs import least_members, measure_names
from bregma._boundary.description import Ensemble, Input
from bregma._boundary.ensemble import ensemble
from bregma._boundary.labels import labelled
from bregma._boundary.native import Array, to_numpy
from bregma._boundary.scores import in_memory, read_scores
from bregma._measures.thresholds.records import check_alike, record, record_of
from bregma._measures.thresholds.sample import scores_of
from bregma._measures.uncertainty import Uncertainty
from bregma._support.compiling import untraced

from .judging import Judge, check_predictor, check_request, score_names
from .ranking import Scored
from .report import Evaluation


@untraced
def evaluate(
    logits: Array,
    labels: Array = None,
    *,
    shifted: Array | Mapping[str, Array] = None,
    validation: Array = None,
    keep: float = 0.9,
    measures: str | Iterable[str] | None = None,
    predictor: int | None = None,
    ignore_index: int | None = -100,
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    weights: Array = None,
    input: Input = None,
    mask: Array = None,
    temperature: float = 1.0,
) -> Evaluation:
    """Show which measure suits your data: how well each finds mistakes, and shifted data.

    Print the result for a table, or take its figures from `.to_dict()`. Each has a 95% interval,
    with examples as the independent units. The arguments from `member_axis` on are those of
    `uncertainty`. All but `mask` hold for every set, and a set with a mask of its own may be given
    as the result of `uncertainty`.

    Args:
        logits: An ensemble's logits on in-domain data.
        labels: Their class numbers, to judge how well each measure finds mistakes.
        shifted: Logits on data that should be flagged, or a dict of such sets by name.
        validation: In-domain logits to fit the thresholds on, if not `logits` themselves.
        keep: The share answered at which measures are compared, and that thresholds keep.
        measures: By default all but `prediction`.
        predictor: Judge this member's predictions, counted from 0, and not the ensemble's.
        ignore_index: Instances with this label count in no figure.

    Examples:
        >>> import bregma as bg
        >>> logits = [[[4, 0], [0, 3], [1, 0], [0, 5]], [[5, 0], [0, 4], [0, 2], [0, 4]]]
        >>> figures = bg.evaluate(logits, [0, 1, 0, 1], keep=0.75).to_dict()
        >>> figures["accuracy"], figures["measures"]["entropy"]["accuracy_at_keep"]
        (0.75, 1.0)
    """
    sets = (
        shifted if isinstance(shifted, Mapping) else {} if shifted is None else {"shifted": shifted}
    )
    check_request(labels is not None or bool(sets), keep)
    asked = None if measures is None else measure_names(measures)
    least = least_members(asked or ["confidence"])
    read = functools.partial(
        ensemble, member_axis=member_axis, class_axis=class_axis, binary=binary, weights=weights
    )
    inside = read(logits, input=input, least=least, mask=mask, temperature=temperature)
    check_predictor(predictor, sum(len(stack.data) for stack in inside.given))
    if isinstance(shifted, list | tuple) and _depth(shifted) > len(inside.instances) + 2 - binary:
        raise ValueError(
            "expected one set of shifted logits, got a list of several: pass a dict with a name "
            'for each, such as {"noise": a, "blur": b}'
        )
    judge = Judge(score_names(asked, inside.members), predictor)

    def other(title: str, given: Array) -> Scored:
        if isinstance(given, Uncertainty):
            check_alike(_record(inside), record_of(given), f"{title}: the in-domain set has")
            columns = {name: read_scores(scores_of(given, name)).data for name in judge.measures}
            return _gathered(
                title, columns, None if given.mask is None else read_scores(given.mask).data
            )
        if mask is not None:
            raise ValueError(
                f"{title}: mask= is that of the in-domain set alone: pass this set as "
                "bg.uncertainty(logits, mask=...), with its own mask or none"
            )
        members = read(given, input=input, least=least, temperature=temperature)
        check_alike(_record(inside), _record(members), f"{title}: the in-domain set has")
        return _gathered(title, judge(members), None)

    if labels is not None:
        inside = labelled(inside, labels, ignore_index)
    return Evaluation(
        _gathered("in-domain", judge(inside), inside.mask),
        None if validation is None else other("validation", validation),
        {str(title): other(str(title), given) for title, given in sets.items()},
        keep,
        predictor,
    )


def _depth(given: Any) -> float:
    """The number of axes, with lists counted as axes. A result is never part of one set."""
    if isinstance(given, list | tuple) and given:
        return 1 + _depth(given[0])
    return math.inf if isinstance(given, Uncertainty) else getattr(given, "ndim", 0)


def _record(members: Ensemble) -> dict[str, Any]:
    return record(members.members, members.classes, members.shares, members.temperature)


def _gathered(title: str, columns: dict[str, Array], mask: Array) -> Scored:
    """Native columns of the instances' shape, brought to the host."""
    columns = columns if mask is None else {"counted": mask} | columns
    arrays = list(map(to_numpy, in_memory(*columns.values())))
    flat = {name: array.ravel() for name, array in zip(columns, arrays, strict=True)}
    if (size := math.prod(arrays[0].shape[1:])) > 1:
        flat["examples"] = np.arange(arrays[0].size) // size
    return Scored.of(title, flat)
