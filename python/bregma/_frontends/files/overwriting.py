"""An output may replace an earlier result of its kind. Anything else takes `force`."""

import csv
import io
import os
import zipfile
from collections.abc import Callable, Collection, Iterable

import numpy as np

from bregma._support.extras import require
from bregma._support.options import option
from bregma._support.shapes import Shape

from .formats.arrays import npy_header
from .layout import Dataset
from .places import Place


def check_output(output: Place, inputs: Iterable[Place]) -> None:
    """Refuse, before any work, a place that cannot be written or that holds an input."""
    for given in inputs:
        if _lies_in(output, given):
            raise ValueError(
                f"the output {output.name} would overwrite the input {given.name}: rename it"
            )
    if not (output.remote or os.path.isdir(os.path.dirname(os.path.realpath(output.path)))):
        raise ValueError(f"the folder of the output {output.name} does not exist: create it")
    if output.exists() and output.status.kind != "file":
        raise ValueError(f"the output {output.name} is a folder or device: name a file")


def _lies_in(output: Place, given: Place) -> bool:
    if output.remote or given.remote:
        return f"{output.name}/".startswith(given.name.rstrip("/") + "/")
    same = output.exists() and given.exists() and os.path.samefile(output.path, given.path)
    return same or os.path.realpath(output.path).startswith(os.path.realpath(given.path) + os.sep)


def check_replaceable(output: Place, is_result: Callable[[Place], bool], kind: str) -> None:
    """Refuse to replace a file that holds anything, unless it `is_result`."""
    if not (output.exists() and output.status.size):
        return
    try:
        with output.naming():
            if is_result(output):
                return
    except ValueError:
        pass  # what cannot be read as a result is none
    raise ValueError(
        f"{output.name} exists and is not {kind}: choose another name, or pass "
        f"{option('force', True)} to replace it"
    )


def is_array_like(place: Place, dataset: Dataset, count: int | None, dtype: np.dtype) -> bool:
    """Whether an `.npy` file is like the new one, and like no input. `count` may be unknown yet."""
    with place.open() as file:
        old = npy_header(file, place)
    example: Shape = dataset.example_shape
    fits = bool(old.shape) and old.shape[1:] == example and count in (None, np.prod(old.shape))
    like_input = any((s.shape, s.dtype) == (old.shape, old.dtype) for s in dataset.sources)
    return fits and old.dtype == dtype and not like_input


def is_table_of(place: Place, results: Collection[str], written: Collection[str]) -> bool:
    """Whether its columns are among `results`, but for ids in the first."""
    columns = _columns(place)
    found = columns if columns[0] in results else columns[1:]
    # Many a file that is no result has ids and predictions.
    telling = found != ["prediction"] or "prediction" in written
    return bool(found) and telling and all(name in results for name in found)


def _columns(place: Place) -> list[str]:
    ending = os.path.splitext(place.base)[1].lower()
    with place.open() as file:
        if ending == ".npz":
            return [name.removesuffix(".npy") for name in zipfile.ZipFile(file).namelist()]
        if ending == ".parquet":
            return list(require("pyarrow.parquet", "arrow").read_schema(file).names)
        return next(csv.reader(io.StringIO(file.readline(1 << 16).decode())))
