"""File formats. Each has one function, from a place and a `Request` to the `Part` asked for."""

import contextlib
import dataclasses
import hashlib
import importlib

from bregma._frontends.files.errors import Empty, FileError, Refusal
from bregma._frontends.files.places import Place
from bregma._frontends.files.sources import Source

from .request import Part, Request


def _packed(*endings: str) -> list[str]:
    return [kind + end for kind in endings for end in ("", ".gz", ".bz2", ".zst")]


_FORMATS = {  # (module, function): endings
    ("arrays", "open_npy"): [".npy"],
    ("arrays", "open_npz"): [".npz"],
    ("arrays", "open_safetensors"): [".safetensors"],
    ("pytorch", "open_pt"): [".pt", ".pth"],
    ("parquet", "open_parquet"): [".parquet", ".pq"],
    ("ipc", "open_ipc"): [".arrow", ".arrows", ".feather", ".ipc"],
    ("hdf5", "open_hdf5"): [".h5", ".hdf5", ".hdf", ".nc"],
    ("zarr", "open_zarr"): [".zarr"],
    ("csv", "open_csv"): _packed(".csv", ".tsv", ".txt"),
    ("json_lines", "open_json_lines"): _packed(".jsonl", ".ndjson", ".json"),
}


def format_of(place: Place) -> tuple[str, str] | None:
    name = place.base.lower()
    return next((key for key, ends in _FORMATS.items() if name.endswith(tuple(ends))), None)


def open_part(place: Place, request: Request) -> Part:
    """What `request` asks for. Only headers, or a table's first rows, are read.

    A folder is taken for a Zarr store. A file without rows raises `Empty`.
    """
    version = _version(place)  # before it is read, so that no later change goes unseen
    if place.status.kind == "other":
        raise Refusal("is no regular file: save the data to a file first")
    found = ("zarr", "open_zarr") if place.status.kind == "folder" else format_of(place)
    if found is None:
        known = ", ".join(endings[0] for endings in _FORMATS.values())
        raise Refusal(f"expected a name that ends in one of {known}: rename or convert the file")
    if place.status.kind == "file" and not place.status.size:
        # Text without rows has no bytes. Any other format has a header, so its writer failed.
        raise (Empty if found[0] in ("csv", "json_lines") else Refusal)("is empty")
    opener = getattr(importlib.import_module(f"{__name__}.{found[0]}"), found[1])
    part: Part = opener(place, request)
    for source in part.sources:
        source.verify()
        _check(source, request)
    if len(part.sources) > 1 and request.role != "logits":
        raise Refusal(f"{request.option(request.key)} names several arrays: name one")
    linked = {file: _version(file) for source in part.sources for file in source.linked}
    part.versions = linked | {place: version}
    return part


def _version(place: Place) -> str:
    if place.status.kind != "folder":
        return place.status.version
    return hashlib.sha256(repr(sorted(place.tree().items())).encode()).hexdigest()


def check_unchanged(part: Part) -> None:
    """Raise if any of its files was written to, replaced or removed since it was opened."""
    for place, version in part.versions.items():
        with contextlib.suppress(FileNotFoundError):
            if _version(dataclasses.replace(place)) == version:
                continue
        raise FileError(
            f"{place.name}: changed while it was being read: run again once it is finished"
        ) from None


def _check(source: Source, request: Request) -> None:
    if not source.shape:
        raise Refusal(f"expected an array of {request.role}, got a single value")
    kind = source.dtype.kind
    if kind not in "fiub" or source.dtype.itemsize > 8:
        raise Refusal(
            f"expected {request.role} of float64, float32, float16, bfloat16 or integers, got "
            f"{'another type' if kind == 'V' else source.dtype}: convert to one of those"
        )
