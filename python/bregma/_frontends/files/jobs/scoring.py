"""Scoring files: the measures, the threshold, and a summary of both."""

import dataclasses
import pathlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bregma._backends.outputs import MEASURES, SCORES, measure_names
from bregma._boundary.description import Input
from bregma._frontends.files.layout import Dataset, Reading
from bregma._frontends.files.places import Path, Place, place
from bregma._frontends.files.runner import Runner
from bregma._frontends.files.streaming import MASK, Columns, joined, length
from bregma._frontends.files.survey import open_dataset
from bregma._measures.thresholds.records import check_alike
from bregma._measures.thresholds.storage import MOST_BYTES
from bregma._measures.thresholds.threshold import Threshold
from bregma._measures.uncertainty import Reduction
from bregma._support.options import option

from .measuring import Examples, judge_for, record_for, reduced
from .saving import ColumnFile


def score_files(
    paths: Path | Sequence[Path],
    output: Path | None = None,
    *,
    measures: str | Iterable[str] | None = None,
    threshold: Threshold | Path | None = None,
    measure: str | None = None,
    per_example: Reduction | None = None,
    members: bool = False,
    shards: bool = False,
    key: str | None = None,
    id_column: str | None = None,
    by_position: bool = False,
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    classes: int | None = None,
    mask: Path | Sequence[Path] | None = None,
    mask_key: str | None = None,
    weights: Sequence[float] | None = None,
    input: Input = None,
    header: bool | None = None,
    sparse: bool = False,
    device: str = "cpu",
    scheduler: Any = None,
    resume: bool = True,
    force: bool = False,
    progress: bool | None = False,
) -> Columns | None:
    """Score an ensemble's logits in files of any size, as `bregma score` does.

    Args:
        paths: One file `(members, ..., classes)`, one file per member, or shards. Several 2-D
            files are members; several with more axes need `members` or `shards`. Each may be a
            folder of parts, an fsspec URL or a pattern with `*`.
        output: A `.npy` (one measure), `.npz`, `.csv` or `.parquet` file or URL, which appears
            whole or not at all. Without it the columns are returned.
        measures: Names as for `uncertainty`. The default is the threshold's measure, or else
            `"bregman_information"`.
        threshold: A `Threshold` or its file, which adds the column `flagged`.
        measure: The threshold's measure, if it does not record one.
        per_example: `"mean"`, `"sum"` or `"max"`, for one row for each example, as
            `Uncertainty.per_example` gives it.
        members: Each file is one member.
        shards: Each file holds all members for some of the instances.
        key: Which array or columns hold the logits: a name, a pattern with `*`, or several with
            commas between. Several arrays are one member each, and several plain columns classes.
        id_column: A column or array that is carried to the output. Members must agree on it.
        by_position: Match rows and classes as they stand, even if their ids or names differ.
        member_axis: Where the members are in a file that holds them all, if not first.
        class_axis: Where the classes are in each file.
        binary: One logit per instance, and no class axis.
        classes: Only the first so many classes count, as in a padded vocabulary.
        mask: A file of booleans or of 0 and 1, one per instance, or several that follow one
            another. Where it is false, scores are NaN and nothing is flagged.
        mask_key: The array or column of the mask: in `mask`, or else beside the logits.
        weights: One non-negative number per member.
        input: `"logits"` or `"probs"`. If left out, rows that look like probabilities are an error.
        header: Whether a CSV file has a header, where its first line could be either.
        sparse: Take chunks and rows of a Zarr or HDF5 array's fill value as data.
        device: `"cpu"` or `"cuda"`.
        scheduler: The address of a `dask.distributed` scheduler, or a `Client`, to run shards on.
        resume: Keep the shards that an interrupted run with this output finished.
        force: Replace an `output` that exists and is no earlier result.
        progress: Whether to show a bar; None shows it on a terminal.

    Returns:
        None if there is an `output`. Otherwise flat NumPy arrays by name, with one value per
        instance in input order: the ids, the measures and `flagged`.

    Examples:
        >>> import bregma as bg, numpy as np, os, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = os.path.join(folder, "logits.npy")
        ...     np.save(path, [[[2, 0], [5, 0]], [[0, 2], [5, 0]]])
        ...     bg.score_files(path)["bregman_information"].round(4)
        array([0.4338, 0.    ])
    """
    given = locals()
    reading = Reading(**{field.name: given[field.name] for field in dataclasses.fields(Reading)})
    runner = Runner(scheduler=scheduler, resume=resume, force=force, progress=progress)
    job = Scoring(paths, reading, runner, output, measures, threshold, measure, per_example)
    with runner.running():
        if output is None:
            return {name: values for name, values in joined(job.blocks()).items() if name != MASK}
        job.file.save(job.blocks())
    return None


@dataclasses.dataclass
class Summary:
    """What a run scored."""

    count: int = 0
    flagged: int = 0
    unscored: int = 0
    figures: dict[str, list[float | None]] = dataclasses.field(default_factory=dict)
    """Each measure's mean, least and greatest value and number of NaN, if no file was written."""


class Scoring:
    """A scoring job, checked as far as is possible without reading any values."""

    def __init__(
        self,
        paths: Path | Sequence[Path],
        reading: Reading,
        runner: Runner,
        output: Path | None,
        measures: str | Iterable[str] | None,
        threshold: Threshold | Path | None,
        measure: str | None,
        per_example: Reduction | None,
    ) -> None:
        self._runner, self._dataset = runner, open_dataset(paths, reading)
        if threshold is not None and not isinstance(threshold, Threshold):
            self._dataset.places.append(place(threshold))
            threshold = load_threshold(place(threshold))
        self._how, self._id_column = per_example, reading.id_column
        self.threshold = threshold and _applicable(threshold, measure, self._dataset, per_example)
        judged = self.threshold.measure if self.threshold else measure
        names = [*([] if measures is None else measure_names(measures)), *filter(None, [judged])]
        names = measure_names(names or "bregman_information")
        if per_example and "prediction" in names:
            if len(names) < len(MEASURES):
                raise ValueError(
                    f"an example has no one prediction: leave it out of {option('measures')}, or "
                    f"leave out {option('per_example')}"
                )
            names.remove("prediction")
        self._names, by = names, self.threshold and self.threshold.by
        self._judge = judge_for(self._dataset, [*names, by] if by and by not in names else names)
        rows = Examples(**vars(self._dataset)) if per_example else self._dataset
        columns = [*names, *["flagged"] * bool(threshold)]
        self.file = ColumnFile(output, runner, rows, columns, [*MEASURES, "flagged"])
        self._summarised = names if output is None else []

    def blocks(self) -> Iterator[Columns]:
        for block in self._runner.results(self._dataset, self._judge, by_example=bool(self._how)):
            if self._how:
                block = reduced(block, self._how, self._id_column)
            if (threshold := self.threshold) and threshold.measure:
                groups = block[threshold.by] if threshold.by else None
                flagged = threshold.flag(block[threshold.measure], by=groups)
                block["flagged"] = flagged & block.get(MASK, True)
                if threshold.by and threshold.by not in self._names:
                    del block[threshold.by]
            yield block

    def run(self) -> Summary:
        """Write the file, if there is one, and sum up."""
        summary = Summary()
        ranges: dict[str, list[tuple[int, float, float, float]]] = {n: [] for n in self._summarised}

        def watched() -> Iterator[Columns]:
            for block in self.blocks():
                scored = block[self._names[0]] >= 0  # not NaN, nor the prediction -1
                count = int(block[MASK].sum()) if MASK in block else length(block)
                summary.count += count
                summary.unscored += count - int(np.count_nonzero(scored))
                summary.flagged += int(np.count_nonzero(block.get("flagged", 0)))
                for name, found in ranges.items():
                    if len(values := block[name][block[name] >= 0]):
                        with np.errstate(over="ignore"):
                            total = float(values.sum(dtype=np.float64))
                        found.append((len(values), total, values.min(), values.max()))
                yield block

        with self._runner.running():
            self.file.save(watched())
        for name, found in ranges.items():
            counts, totals, lows, highs = zip(*found, strict=True) if found else [()] * 4
            mean = sum(totals) / sum(counts) if found and name in SCORES else None
            extremes = min(lows, default=None), max(highs, default=None)
            summary.figures[name] = [mean, *extremes, summary.count - sum(counts)]
        return summary


def load_threshold(file: Place) -> Threshold:
    if not file.remote:
        return Threshold.load(file.name)
    with tempfile.TemporaryDirectory() as folder, file.open() as stream:
        (copy := pathlib.Path(folder, "threshold")).write_bytes(stream.read(MOST_BYTES + 1))
        try:
            return Threshold.load(copy)
        except ValueError as error:
            raise ValueError(str(error).replace(str(copy), file.name)) from None


def _applicable(
    threshold: Threshold, measure: str | None, dataset: Dataset, how: Reduction | None
) -> Threshold:
    """`threshold` with its measure, if it was fitted on scores that were made alike."""
    if threshold.measure is None and measure is None:
        raise ValueError(
            "the threshold does not record which measure it was fitted on: name it with "
            + option("measure")
        )
    if threshold.measure and measure not in (None, threshold.measure):
        raise ValueError(
            f"the threshold was fitted on {threshold.measure}, not {measure}: leave out "
            f"{option('measure')}, or calibrate again"
        )
    if isinstance(threshold.value, dict) and threshold.by is None:
        raise ValueError(
            "the threshold has groups that files do not hold: apply it with Threshold.flag, or, if "
            'they are the predicted classes, fit it on an Uncertainty with by="prediction"'
        )
    if threshold.reduced is None and how:
        raise ValueError(
            "the threshold does not record that it was fitted on a score for each example: leave "
            f"out {option('per_example')}, or calibrate again with it"
        )
    made = record_for(dataset, how, per_class=bool(threshold.by))
    check_alike(vars(threshold), made, stored_classes=dataset.shards[0].width)
    return dataclasses.replace(threshold, measure=threshold.measure or measure)
