"""The file in which a job leaves its columns, one row for each instance."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from bregma._backends.outputs import OUTPUTS
from bregma._frontends.files.layout import Dataset
from bregma._frontends.files.outputs import writer_for
from bregma._frontends.files.overwriting import check_replaceable, is_array_like, is_table_of
from bregma._frontends.files.places import Path, Place, place
from bregma._frontends.files.runner import Runner
from bregma._frontends.files.streaming import MASK, Columns, length


class ColumnFile:
    """It is checked when it is made, before any work. Without a `path`, nothing is written.

    An existing file whose columns are among those of this `kind` of job is an earlier result.
    """

    def __init__(
        self,
        path: Path | None,
        runner: Runner,
        dataset: Dataset,
        columns: Sequence[str],
        kind: Collection[str],
    ) -> None:
        self._runner, self._dataset, self._columns, self._kind = runner, dataset, columns, kind
        self._count = None if dataset.estimated else dataset.count
        self._output: Place | None = None
        if path is not None:
            id_column = dataset.shards[0].reading.id_column
            ids = [] if id_column is None else [id_column]
            self._write = writer_for(place(path).base, [*ids, *columns])
            self._is_array = place(path).base.lower().endswith(".npy")
            self._what = "a result of this " + ("shape and type" if self._is_array else "command")
            self._output = runner.claim(path, dataset.places, self._is_result, self._what)

    def _is_result(self, old: Place) -> bool:
        if not self._is_array:
            return is_table_of(old, self._kind, self._columns)
        dtype = np.dtype(OUTPUTS[self._columns[0]].dtype or self._dataset.result_type)
        return is_array_like(old, self._dataset, self._count, dtype)

    def save(self, blocks: Iterable[Columns]) -> None:
        """Go through `blocks`, and write them."""
        if self._output is None:
            for _ in blocks:
                pass
            return
        with self._runner.replacing(self._output) as path, open(path, "wb") as file:
            self._write(file, self._counted(blocks), self._dataset.example_shape)
            if self._dataset.estimated and not self._runner.force:  # only now is the shape known
                check_replaceable(self._output, self._is_result, self._what)

    def _counted(self, blocks: Iterable[Columns]) -> Iterator[Columns]:
        self._count = 0
        for block in blocks:
            self._count += length(block)
            yield {name: values for name, values in block.items() if name != MASK}
