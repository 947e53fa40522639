"""The mask from files, which says which instances count."""

import numpy as np

from bregma._support.options import option

from .annotations import annotate, values_of
from .errors import FileError, Refusal
from .formats.request import Request
from .layout import Dataset
from .parts import open_parts


def attach_mask(dataset: Dataset, labels_key: str | None) -> None:
    """Give each shard its mask, if the options name one."""
    reading = dataset.shards[0].reading
    if hasattr(reading.mask, "__array__"):
        raise TypeError("expected a file as the mask, got an array: save it, and pass its path")
    if not reading.mask and reading.mask_key is None:
        return
    taken = (labels_key,)
    request = Request("mask", reading.mask_key, reading.id_column, taken, sparse=reading.sparse)
    annotate(dataset, reading.mask or (), request, _booleans)
    masks = [shard.annotations["mask"] for shard in dataset.shards]
    dataset.masked = masks[0].total - sum(int(mask.values.sum()) for mask in masks)
    if dataset.masked == masks[0].total > 0:
        raise FileError(
            f"{masks[0].name}: the mask leaves no instance: it must be true for those that count"
        )
    if not reading.mask:
        _check_members_agree(dataset, request)


def whole_mask(dataset: Dataset) -> np.ndarray | None:
    """Whether each instance of all shards counts, or None if there is no mask."""
    if dataset.masked is None:
        return None
    return np.concatenate([shard.annotations["mask"].values for shard in dataset.shards])


def _booleans(values: np.ndarray, start: int) -> np.ndarray:
    ones: np.ndarray = values == 1
    if (others := ~ones & (values != 0)).any():
        at = int(others.argmax())
        raise Refusal(
            f"expected a mask of booleans or of 0 and 1, got {values[at]:g} at instance {at}: save "
            "true for the instances that count"
        )
    return ones


def _check_members_agree(dataset: Dataset, request: Request) -> None:
    """Members that were padded differently do not have the same instances in the same places."""
    for shard in dataset.shards:
        first = shard.annotations["mask"].values
        for parts in shard.inputs[1:]:
            if not all(request.key in part.names for part in parts):
                continue
            own = open_parts([part.place for part in parts], request)
            if not np.array_equal(np.concatenate([values_of(p).ravel() for p in own]), first):
                raise FileError(
                    f"expected the same mask in {shard.parts[0].place.name} and "
                    f"{parts[0].place.name}: pad them alike, or name the one that counts with "
                    + option("mask", "FILE")
                )
