"""File formats. Each has one function, from a path and a `Request` to the arrays asked for."""

import importlib
import os
import stat

from bregma._frontends.files.errors import Refusal, naming
from bregma._frontends.files.sources import Source

from .request import Request

_TEXT = [kind + end for kind in (".csv", ".tsv", ".txt") for end in ("", ".gz", ".bz2", ".zst")]
_FORMATS = {  # (module, function): endings
    ("arrays", "open_npy"): [".npy"],
    ("arrays", "open_npz"): [".npz"],
    ("tensors", "open_safetensors"): [".safetensors"],
    ("tensors", "open_torch"): [".pt", ".pth"],
    ("arrow", "open_parquet"): [".parquet", ".pq"],
    ("arrow", "open_ipc"): [".arrow", ".arrows", ".feather", ".ipc"],
    ("stores", "open_hdf5"): [".h5", ".hdf5", ".hdf"],
    ("stores", "open_zarr"): [".zarr"],
    ("text", "open_csv"): _TEXT,
}
_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")


def open_arrays(path: str, request: Request) -> list[Source]:
    """The arrays that `request` asks for. Only headers, or a table's first rows, are read."""
    status = os.stat(path)
    with naming(path):
        name = path.lower()
        if stat.S_ISDIR(status.st_mode):
            if not any(os.path.exists(os.path.join(path, mark)) for mark in _ZARR_MARKS):
                raise Refusal("is a folder but no Zarr store: name the files in it")
            name = ".zarr"
        elif not stat.S_ISREG(status.st_mode):
            raise Refusal("is no regular file: save the data to a file first")
        elif not status.st_size:
            raise Refusal("is empty")
        module, function = _format(name)
        opener = getattr(importlib.import_module(f"{__name__}.{module}"), function)
        sources: list[Source] = opener(path, request)
        for source in sources:
            source.path = path
            _check(source, request)
            source.verify()
        if len(sources) > 1 and request.role != "logits":
            raise Refusal(f"{request.option}{request.key} names several arrays: name one")
    return sources


def _format(name: str) -> tuple[str, str]:
    for opener, endings in _FORMATS.items():
        if name.endswith(tuple(endings)):
            return opener
    known = ", ".join(endings[0] for endings in _FORMATS.values())
    raise Refusal(f"expected a name that ends in one of {known}: rename or convert the file")


def _check(source: Source, request: Request) -> None:
    if not source.shape:
        raise Refusal(f"expected an array of {request.role}, got a single value")
    kind, size = source.dtype.kind, source.dtype.itemsize
    if not (kind in "fiub" and size <= 8) and not (request.role == "ids" and kind in "SUTOM"):
        raise Refusal(
            f"expected {request.role} of float64, float32, float16, bfloat16 or integers, got "
            f"{'another type' if kind == 'V' else source.dtype}: convert to one of those"
        )
