"""`cupy.ndarray` in host memory, as strict as CuPy about where an array lives.

NumPy does the arithmetic. Each call must also fit the signature that the real CuPy gives it.
"""

import contextlib
import ctypes
import functools
import inspect
import math
import mmap
import weakref

import cupy as real_cupy
import numpy as np
from cupyx.scipy import special

_LIBC = ctypes.CDLL(None)
downloads = []
"""For each time that the host waited, the bytes that it fetched."""
in_flight = []
"""The copies to the host that have not landed yet."""
allocations = weakref.WeakValueDictionary()
"""The memory that is in use, by the address at which it ends."""


def wait(size=0):
    """Copies to the host land only now."""
    downloads.append(size)
    while in_flight:
        np.copyto(*in_flight.pop())


class Device(contextlib.nullcontext):
    def __init__(self, device=0):
        super().__init__(self)
        self.id = device


class MemoryPointer:
    device_id = 0

    def __init__(self, array, offset=0):
        self.array, self.offset, self.ptr = array, offset, array.ctypes.data + offset

    def __add__(self, offset):
        return MemoryPointer(self.array, self.offset + offset)


def allocate(shape, dtype):
    """Garbage that ends within 16 bytes of a page that cannot be touched."""
    shape, dtype = np.broadcast_shapes(shape), np.dtype(dtype)
    assert dtype.isnative
    size = math.prod(shape) * dtype.itemsize
    room = size + -size % mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
    assert not _LIBC.mprotect(ctypes.c_void_p(pages.ctypes.data + room), mmap.PAGESIZE, 0)
    used = pages[room - size - -size % 16 :][:size]
    allocations[used.ctypes.data + size] = pages
    used[: 1 << 26] = 0x7B  # pages that are never touched take no memory
    return _outside(used.view(dtype).reshape(shape))


def _inside(value, hosts=False):
    if isinstance(value, ndarray):
        return value._host
    if isinstance(value, np.ndarray) and value.ndim and not hosts:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (list, tuple):
        return type(value)(_inside(item, hosts) for item in value)
    return value


def _outside(value):
    if isinstance(value, np.ndarray | np.generic):
        array = object.__new__(ndarray)
        array._host = np.asarray(value)
        return array
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_outside, value))
    return value


def call(function, real, *args, **kwargs):
    """NumPy's `function`, if CuPy's `real` would take these arguments."""
    if inspect.isfunction(real):
        inspect.signature(real).bind(*args, **kwargs)
    elif isinstance(real, real_cupy.ufunc) and kwargs.keys() - {"out", "dtype", "casting"}:
        raise TypeError(f"Wrong arguments {kwargs}")
    with np.errstate(all="ignore"):
        return _outside(function(*_inside(args), **{k: _inside(v) for k, v in kwargs.items()}))


def asarray(a, dtype=None, order=None):
    if isinstance(a, ndarray):
        return _outside(np.asarray(a._host, dtype, order))
    host = np.asarray(a, dtype)
    device = allocate(host.shape, host.dtype.newbyteorder("="))
    device._host[...] = host
    return device


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __module__ = "cupy"
    __array_priority__ = 100
    __cuda_array_interface__ = property(lambda self: self._host.__array_interface__)
    device = Device()

    def __init__(self, shape, dtype, memptr, strides):
        self._host = np.ndarray(shape, dtype, memptr.array, memptr.offset, strides)

    @property
    def data(self):
        return MemoryPointer(self._host)

    def get(self, out=None, blocking=True):
        out = np.empty_like(self._host) if out is None else out
        in_flight.append((out, self._host.copy()))
        if blocking:
            wait(self._host.nbytes)
        return out

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(real_cupy.ndarray, name):
            raise AttributeError(name)
        if name in ("tolist", "item"):
            return getattr(self.get(), name)
        if name == "sort" and not self._host.flags.c_contiguous:
            raise NotImplementedError("Sorting non-contiguous array is not supported.")
        value = getattr(self._host, name)
        return functools.partial(call, value, None) if callable(value) else _outside(value)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        real = getattr(real_cupy, ufunc.__name__, None) or getattr(special, ufunc.__name__, None)
        return call(getattr(ufunc, method), real, *inputs, **kwargs) if real else NotImplemented

    def __array_function__(self, function, types, args, kwargs):
        path = [*function.__module__.split(".")[1:], function.__name__]
        try:
            real = functools.reduce(getattr, path, real_cupy)
        except AttributeError:
            return NotImplemented
        if function in (np.asarray, np.array):
            return asarray(*args, **kwargs).copy()
        return call(function, real, *args, **kwargs)

    def __getitem__(self, index):
        index = _inside(index, hosts=True)
        parts = index if isinstance(index, tuple) else (index,)
        # An element is a view with no axes, not a scalar.
        return _outside(self._host[parts if any(p is ... for p in parts) else (*parts, ...)])

    def __setitem__(self, index, value):
        self._host[_inside(index, hosts=True)] = _inside(value)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __repr__(self):
        return repr(self._host)
