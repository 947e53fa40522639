"""safetensors and PyTorch's `.pt`. Their libraries check the file and say where the values lie."""

import dataclasses
import json
import pickle
import re
import zipfile
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import numpy as np

from bregma._boundary.libraries import unwrap
from bregma._frontends.files.errors import Refusal
from bregma._frontends.files.sources import Raw, Source, Stream
from bregma._support.extras import require

from .arrays import entry_start
from .request import Request, pick

_OPAQUE = np.dtype("V1")  # stands for the types that no kernel reads, such as 8-bit floats


def open_safetensors(path: str, request: Request) -> list[Source]:
    # The library validates the header, but only hands out copies, and no bfloat16 without PyTorch.
    with require("safetensors", "safetensors").safe_open(path, "numpy") as checked:
        names = checked.keys()
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    arrays = {
        name: Raw(
            shape=tuple(header[name]["shape"]),
            dtype=_safetensors_type(header[name]["dtype"]),
            bfloat16=header[name]["dtype"] == "BF16",
            offset=start + header[name]["data_offsets"][0],
        )
        for name in names
    }
    return [*pick(arrays, request).values()]


def _safetensors_type(code: str) -> np.dtype:
    if plain := re.fullmatch(r"([FIU])(8|16|32|64)", code):
        return np.dtype(f"<{plain[1].lower()}{int(plain[2]) // 8}")
    return {"BF16": np.dtype("<u2"), "BOOL": np.dtype(bool)}.get(code, _OPAQUE)


def open_torch(path: str, request: Request) -> list[Source]:
    records = _records(path)
    arrays: dict[str, Source] = {}
    device = "meta" if records else "cpu"  # on "meta", no values are loaded
    for name, value in _leaves(_load(path, device)):
        if isinstance(value, list):
            dtype = np.array(value).dtype
            arrays[name] = _Loaded(shape=(len(value),), dtype=dtype, name=name, device=device)
            continue
        try:
            empty = unwrap(value.detach().new_empty(0, device="cpu"))
            dtype, bfloat16 = empty.data.dtype, empty.bfloat16
        except TypeError:
            dtype, bfloat16 = _OPAQUE, False
        shape, size = tuple(value.shape), value.element_size()
        start = getattr(value.untyped_storage(), "_checkpoint_offset", None)
        if start in records and not value.is_neg():
            arrays[name] = Raw(
                shape=shape,
                dtype=dtype.newbyteorder("<"),
                bfloat16=bfloat16,
                offset=start + value.storage_offset() * size,
                strides=tuple(stride * size for stride in value.stride()),
                end=start + records[start],
            )
        else:
            arrays[name] = _Loaded(shape=shape, dtype=dtype, bfloat16=bfloat16, name=name)
    if list(arrays) == [""] and request.role != "ids":  # a bare tensor has no name to match
        return [arrays[""]]
    return [*pick(arrays, request).values()]


def _records(path: str) -> dict[int, int]:
    """The start and length of each record that can be read in place."""
    if not zipfile.is_zipfile(path):
        raise Refusal(
            "is truncated, or in the format of PyTorch before 1.6, which cannot be loaded safely: "
            "save it again with torch.save"
        )
    with zipfile.ZipFile(path) as archive, open(path, "rb") as file:
        entries = archive.infolist()
        if any(e.filename.endswith("/byteorder") and archive.read(e) != b"little" for e in entries):
            return {}
        stored = (entry for entry in entries if entry.compress_type == zipfile.ZIP_STORED)
        return {entry_start(file, entry): entry.compress_size for entry in stored}


def _load(path: str, device: str) -> Any:
    try:
        return require("torch", "torch").load(path, map_location=device, weights_only=True)
    except pickle.UnpicklingError as error:
        raise Refusal(
            "is damaged, or holds Python objects other than tensors, and loading those could run "
            "code: save a tensor, or a dict or list of tensors"
        ) from error


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The tensors, and the lists of text or of whole numbers, in nested dicts and lists."""
    if isinstance(value, require("torch", "torch").Tensor):
        yield name, value
    elif isinstance(value, list | tuple) and set(map(type, value)) in ({str}, {int}):
        yield name, list(value)
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f"{name}/{key}" if name else str(key))


@dataclasses.dataclass(kw_only=True)
class _Loaded(Stream):
    """What PyTorch can only load whole: plain lists, and records that are not stored plainly."""

    name: str
    device: str = "cpu"

    def batches(self, rows: int) -> Generator[np.ndarray, None, None]:
        value = dict(_leaves(_load(self.path, self.device)))[self.name]
        yield np.array(value) if isinstance(value, list) else unwrap(value.detach()).data
