"""PyTorch's `.pt`: a zip archive with one entry per storage, and a pickle that describes tensors.

`torch.load` cannot say where values lie without loading them, so the pickle is read here. Every
name in it is answered by a stand-in from this module. Nothing is imported, and no code is run.
"""

import dataclasses
import io
import pickle
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from bregma._frontends.files.errors import Refusal
from bregma._frontends.files.places import Place
from bregma._frontends.files.sources import Raw, Source, Stream, Unreadable

from .archives import Entry, archive
from .request import Part, Request, pick

_TYPES = {
    "DoubleStorage": "f8",
    "FloatStorage": "f4",
    "HalfStorage": "f2",
    "BFloat16Storage": "u2",
    "LongStorage": "i8",
    "IntStorage": "i4",
    "ShortStorage": "i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
    "uint16": "u2",
    "uint32": "u4",
    "uint64": "u8",
}


def open_pt(place: Place, request: Request) -> Part:
    if not zipfile.is_zipfile(place.open()):
        raise Refusal(
            "is truncated, or in the format of PyTorch before 1.6, which cannot be loaded safely: "
            "save it again with torch.save"
        )
    return pick(dict(_arrays(_Unpickler(place).load(), "", place, set())), request)


class _Opaque:
    """Stands for any object that is no tensor. It keeps nothing that the pickle gives it."""

    def __init__(self, *arguments: Any) -> None:
        pass

    __setstate__ = __setitem__ = extend = __init__


class _Dict(dict[Any, Any]):
    """Stands for an `OrderedDict`, on which PyTorch sets attributes."""


class _Unpickler(pickle.Unpickler):
    def __init__(self, place: Place) -> None:
        self._place, self._archive = place, archive(place, place.status.version)
        pickles = [name for name in self._archive.namelist() if name.endswith("/data.pkl")]
        if len(pickles) != 1:
            raise Refusal("is a zip archive, but not as torch.save writes one: unpack it")
        self._folder = pickles[0].removesuffix("data.pkl")
        marked = self._folder + "byteorder" in self._archive.namelist()
        self._order = ">" if marked and self._read("byteorder") == b"big" else "<"
        super().__init__(io.BytesIO(self._read("data.pkl")))

    def _read(self, name: str) -> bytes:
        entry = self._archive.getinfo(self._folder + name)
        raw = Raw(place=self._place, shape=(entry.file_size,), dtype=np.dtype(np.uint8))
        (content := Entry.of(raw, entry)).verify()
        return content.whole().tobytes()

    def persistent_load(self, description: Any) -> Any:
        _, kind, key, *_ = description
        return kind, self._archive.getinfo(f"{self._folder}data/{key}")

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and (name.endswith("Storage") or name.islower()):
            return name  # that of a type
        known = {
            "torch._utils._rebuild_tensor_v2": lambda *fields: self._tensor(fields[0][0], *fields),
            "torch._utils._rebuild_tensor_v3": lambda *fields: self._tensor(fields[6], *fields),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
            "torch._tensor._rebuild_from_type_v2": lambda build, _, fields, __: build(*fields),
            "collections.OrderedDict": _Dict,
            "collections.defaultdict": lambda *_: {},
        }
        if module == "torch._utils" and f"{module}.{name}" not in known:
            return lambda *_: self._unreadable("is sparse, nested or quantised")
        return known.get(f"{module}.{name}") or type(name, (_Opaque,), {})

    def _tensor(
        self, kind: Any, storage: Any, offset: int, shape: Any, strides: Any, *rest: Any
    ) -> Source:
        if kind not in _TYPES:
            return self._unreadable("is of a type that no kernel reads")
        if isinstance(rest[-1], dict) and rest[-1].get("neg"):
            return self._unreadable("is a negated view")
        dtype = np.dtype(self._order + _TYPES[kind])
        raw = Raw(
            place=self._place,
            shape=tuple(shape),
            dtype=dtype,
            bfloat16=kind == "BFloat16Storage",
            offset=offset * dtype.itemsize,
        )
        in_bytes = tuple(stride * dtype.itemsize for stride in strides)
        raw.strides = None if in_bytes == raw.byte_strides else in_bytes
        return Entry.of(raw, storage[1])

    def _unreadable(self, reason: str) -> Source:
        cure = "save a plain copy of float64, float32, float16, bfloat16 or integers"
        return Unreadable(place=self._place, reason=f"the tensor {reason}: {cure}", eligible=False)


def _arrays(value: Any, name: str, place: Place, seen: set[int]) -> Iterator[tuple[str, Source]]:
    """The tensors, and the lists of text or of whole numbers, in nested dicts and lists."""
    if isinstance(value, Source):
        yield name, value
    elif isinstance(value, _Opaque):
        reason = (
            f"holds a Python object, {type(value).__name__}, and loading it could run code: save "
            "a tensor, or a dict or list of tensors"
        )
        yield name, Unreadable(place=place, reason=reason)
    elif isinstance(value, list | tuple) and set(map(type, value)) in ({str}, {int}):
        values = np.array(value)
        yield name, _List(place=place, shape=values.shape, dtype=values.dtype, values=values)
    elif isinstance(value, dict | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _arrays(item, f"{name}/{key}" if name else str(key), place, seen)


@dataclasses.dataclass(kw_only=True)
class _List(Stream):
    values: np.ndarray

    def rows(self, count: int) -> Iterator[np.ndarray]:
        return (self.values[start : start + count] for start in range(0, len(self.values), count))
