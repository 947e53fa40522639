"""Fitting a threshold on files."""

from collections.abc import Sequence
from typing import Any

from bregma._frontends.files.layout import Reading
from bregma._frontends.files.places import Place
from bregma._frontends.files.runner import Runner
from bregma._frontends.files.streaming import MASK, joined
from bregma._frontends.files.survey import open_dataset
from bregma._measures.thresholds.threshold import Threshold

from .scoring import Measures, load_threshold


def calibrate_files(
    paths: Sequence[str], reading: Reading, runner: Runner, output: str, **fitting: Any
) -> tuple[Threshold, float]:
    """The threshold that was written, and the share of these instances that it keeps."""
    Threshold(0, **fitting)  # checks them before the work
    measure, dataset = fitting["measure"], open_dataset(paths, reading)
    compute = Measures.of([measure], dataset)
    file = runner.claim(output, dataset.places, _is_threshold, "a threshold file")
    with runner.running():
        blocks = runner.results(dataset, compute)
        scores = joined({measure: block[measure][block.get(MASK, ...)]} for block in blocks)[
            measure
        ]
        threshold = Threshold.fit(
            scores, members=dataset.members, classes=dataset.classes, **fitting
        )
        with runner.replacing(file) as path:
            threshold.save(path)
    return threshold, float(1 - threshold.flag(scores).mean())


def _is_threshold(file: Place) -> bool:
    return bool(load_threshold(file))
