"""Arrays behind a plain header: NumPy's `.npy` and `.npz`, and safetensors."""

import json
import re
from typing import IO

import numpy as np

from bregma._frontends.files.errors import Refusal
from bregma._frontends.files.places import Place
from bregma._frontends.files.sources import Raw, Source, Unreadable, fortran_strides

from .archives import Entry, archive
from .request import Part, Request, pick

_LONGEST_HEADER = 100_000_000  # as the safetensors format lays down
_OBJECTS = (
    "holds pickled Python objects, and loading those could run code: save an array of numbers, or "
    "of fixed-width text"
)


def open_npy(place: Place, request: Request) -> Part:
    with place.open() as file:
        raw = npy_header(file, place)
    return Part([Unreadable(place=place, reason=_OBJECTS) if raw.dtype.hasobject else raw])


def open_npz(place: Place, request: Request) -> Part:
    arrays: dict[str, Source] = {}
    zipped = archive(place, place.status.version)
    for entry in zipped.infolist():
        if entry.filename.endswith(".npy"):
            with zipped.open(entry) as stream:
                raw = npy_header(stream, place)
            pickled = Unreadable(place=place, reason=_OBJECTS, eligible=False)
            arrays[entry.filename[:-4]] = pickled if raw.dtype.hasobject else Entry.of(raw, entry)
    return pick(arrays, request)


def npy_header(file: IO[bytes], place: Place) -> Raw:
    major, _ = np.lib.format.read_magic(file)
    read = getattr(np.lib.format, f"read_array_header_{min(major, 2)}_0")
    shape, fortran, dtype = read(file)
    # NumPy saves the bfloat16 of JAX and ml_dtypes as two opaque bytes.
    bfloat16 = dtype == np.dtype("V2")
    return Raw(
        place=place,
        shape=shape,
        dtype=np.dtype("<u2") if bfloat16 else dtype,
        bfloat16=bfloat16,
        offset=file.tell(),
        strides=fortran_strides(shape, dtype.itemsize) if fortran else None,
    )


def open_safetensors(place: Place, request: Request) -> Part:
    """The format's own library reads only local files, and no bfloat16 without PyTorch."""
    with place.open() as file:
        length = int.from_bytes(file.read(8), "little")
        if length > min(place.status.size, _LONGEST_HEADER):
            raise Refusal(
                f"is truncated or no safetensors file: its header claims {length:,} bytes"
            )
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    arrays: dict[str, Source] = {}
    for name, tensor in header.items():
        start, end = (8 + length + offset for offset in tensor["data_offsets"])
        code, shape = tensor["dtype"], tuple(map(int.__index__, tensor["shape"]))
        dtype = _safetensors_type(code)
        raw = Raw(place=place, shape=shape, dtype=dtype, bfloat16=code == "BF16", offset=start)
        if (raw.end != end and dtype.kind != "V") or start < 8 + length:
            raise Refusal(f"its header gives {name!r} a size that does not fit its shape")
        arrays[name] = raw
    if max((t["data_offsets"][1] for t in header.values()), default=0) + 8 + length != (
        size := place.status.size
    ):
        raise Refusal(f"is truncated or too long: its header promises other than {size:,} bytes")
    return pick(arrays, request)


def _safetensors_type(code: str) -> np.dtype:
    if plain := re.fullmatch(r"([FIU])(8|16|32|64)", code):
        return np.dtype(f"<{plain[1].lower()}{int(plain[2]) // 8}")
    return np.dtype({"BF16": "<u2", "BOOL": "?"}.get(code, "V1"))  # no kernel reads the others
