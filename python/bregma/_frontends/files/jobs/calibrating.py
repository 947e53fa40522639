"""Fitting a threshold on files."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bregma._frontends.files.labels import Labels
from bregma._frontends.files.layout import Reading
from bregma._frontends.files.places import Place
from bregma._frontends.files.runner import Runner
from bregma._frontends.files.streaming import Columns, joined
from bregma._frontends.files.survey import open_dataset
from bregma._measures.thresholds import fields
from bregma._measures.thresholds.quantiles import check_numbers
from bregma._measures.thresholds.sample import Sample
from bregma._measures.thresholds.threshold import Threshold
from bregma._measures.uncertainty import Reduction
from bregma._support.options import option

from .measuring import counted, judge_for, record_for, reduced
from .scoring import load_threshold


def calibrate_files(
    paths: Sequence[str],
    reading: Reading,
    runner: Runner,
    labels: Labels,
    *,
    output: str,
    measure: str,
    max_error: float | None,
    per_class: bool,
    per_example: Reduction | None,
    **fitting: Any,
) -> tuple[Threshold, float]:
    """The threshold that was written, and the share of these instances that it keeps.

    The options are those of `bregma calibrate`, with None for those that were left out.
    """
    fitting = {name: value for name, value in fitting.items() if value is not None}
    _check(bool(labels), max_error, fitting)
    Threshold(0, measure=measure, reduced=per_example)  # checks that the two go together
    if per_class and per_example:
        raise ValueError(
            f"an example has no one class: leave out {option('per_class', True)} or "
            + option("per_example")
        )
    dataset = open_dataset(paths, reading, labels.key)
    labels.attach(dataset)
    judge = judge_for(dataset, [measure, *["prediction"] * per_class])
    file = runner.claim(output, dataset.places, _is_threshold, "a threshold file")
    size = 1 if per_example else max(math.prod(shard.instances[1:]) for shard in dataset.shards)
    if max_error is not None or "guarantee" in fitting:
        Sample(None, example_size=size).require_independent()  # before the work
    with runner.running():
        blocks = runner.results(dataset, judge, by_example=bool(per_example))
        columns = joined(_counting(block, measure, per_example) for block in blocks)
        scores, groups = columns[measure], columns.get("prediction")
        check_numbers(scores, "scores")
        made = record_for(dataset, per_example, per_class)
        sample = Sample(scores, groups=groups, example_size=size, record=made)
        if max_error is None:
            threshold = Threshold.fit(sample, measure=measure, **fitting)
        else:
            losses = columns["loss"]
            threshold = Threshold.for_risk(sample, losses, max_error, measure=measure, **fitting)
        with runner.replacing(file) as path:
            threshold.save(path)
    return threshold, float(1 - threshold.flag(scores, by=groups).mean())


def _check(labelled: bool, max_error: float | None, fitting: dict[str, Any]) -> None:
    if labelled != (max_error is not None):
        raise ValueError(
            f"{option('max_error')} is certified on {option('labels')}: pass both, or neither"
        )
    if max_error is None:
        Threshold(0, **fitting)
    elif others := [name for name in ("keep", "method") if name in fitting]:
        raise ValueError(
            f"{option('max_error')} keeps as much as can be certified: leave out "
            + option(others[0])
        )
    else:
        risk = fields.risk(max_error, option("max_error"))
        Threshold(0, method="risk", risk=risk, guarantee=fitting.get("guarantee", 0.95))


def _counting(block: Columns, measure: str, how: Reduction | None) -> Columns:
    """The score, `prediction` and `loss` of what counts. An example's loss is its error rate."""
    counts = counted(block)
    columns = {name: block[name] for name in (measure, "prediction") if name in block}
    if "right" in block:
        columns["loss"] = counts & ~block["right"]
    if how:
        axes = tuple(range(1, counts.ndim))
        columns[measure], sizes = reduced(block, how)[measure], counts.sum(axis=axes)
        if "loss" in columns:
            columns["loss"] = columns["loss"].sum(axis=axes) / np.maximum(sizes, 1)
        counts = sizes > 0
    return {name: values[counts] for name, values in columns.items()}


def _is_threshold(file: Place) -> bool:
    return bool(load_threshold(file))
