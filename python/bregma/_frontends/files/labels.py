"""Class labels from files."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bregma._support.options import option

from .annotations import annotate
from .errors import FileError, Refusal
from .formats.request import Request
from .layout import Dataset
from .masks import whole_mask


@dataclasses.dataclass(frozen=True)
class Labels:
    """Where the labels are: in `paths`, one file after another, or else beside the logits."""

    paths: Sequence[str] = ()
    key: str | None = None
    ignore_index: int = -100

    def __bool__(self) -> bool:
        return bool(self.paths) or self.key is not None

    def attach(self, dataset: Dataset) -> None:
        """Give each shard its labels, if there are any."""
        if not self:
            return
        shards, reading = dataset.shards, dataset.shards[0].reading
        if dataset.reordered:
            raise FileError(
                f"{shards[0].name}: the tables have their classes in different orders, so it is "
                "unclear which one the labels count in: name the classes in that order, as in "
                + option("key", ",".join(shards[0].sources[0].columns))
            )
        mask, classes = whole_mask(dataset), dataset.classes

        def checked(values: np.ndarray, start: int) -> np.ndarray:
            counts = np.ones(len(values), bool)
            if mask is not None:  # a length that was a guess may yet prove wrong
                counts[: max(0, len(mask) - start)] = mask[start : start + len(values)]
            bad = counts & ~np.isin(values, np.append(np.arange(classes), self.ignore_index))
            if bad.any():
                at = int(bad.argmax())
                raise Refusal(
                    f"expected labels from 0 to {classes - 1}, got {values[at]:g} at instance "
                    f"{at}: number the classes from 0, or skip a label with "
                    + option("ignore_index")
                )
            return np.where(counts, values, 0).astype(np.int64)

        taken = (reading.mask_key,)
        request = Request("labels", self.key, reading.id_column, taken, sparse=reading.sparse)
        annotate(dataset, self.paths, request, checked)
        for shard in shards:
            shard.ignore_index = self.ignore_index
