"""Seeded arrays in every layout, placed so that a stray access hits a guard page."""

import ctypes
import math
import mmap

import numpy as np

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
LAYOUTS = ["c", "fortran", "permuted", "strided", "reversed", "cropped", "broadcast"]

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded(count, dtype, edge):
    """A flat array whose "start" or "end" touches a page that can be neither read nor written."""
    page, size = mmap.PAGESIZE, count * np.dtype(dtype).itemsize
    room = -(-size // page) * page
    memory = mmap.mmap(-1, room + 2 * page, flags=mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for guard in (address, address + page + room):
        assert _mprotect(guard, page, 0) == 0
    return np.frombuffer(memory, dtype, count, page + (room - size if edge == "end" else 0))


def _values(rng, count, dtype, data):
    if isinstance(data, range):
        return rng.integers(data.start, data.stop, count)
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    if dtype.kind == "c":
        return _values(rng, 2 * count, np.finfo(dtype).dtype, data).astype(np.finfo(dtype).dtype).view(dtype)
    if data == "grid":
        return rng.integers(0 if dtype.kind == "u" else -6, 7, count) / (2 if dtype.kind == "f" else 1)
    if dtype.kind == "f":
        info, noise = np.finfo(dtype), rng.normal(0, 3, count)
        edges = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, info.max, info.min, info.tiny, info.smallest_subnormal]
    else:
        info = np.iinfo(dtype)
        noise = rng.integers(info.min, info.max, count, dtype, endpoint=True)
        edges = [0, 1, info.min, info.max, info.bits, -1 if info.min else 2]
    if data == "noise":
        return noise
    return np.where(rng.random(count) < 0.3, rng.choice(np.array(edges, dtype), count), noise)


def array(seed, shape, dtype, data="grid", layout="c", edge="end", allocate=guarded):
    """`data` is "grid" (small halves), "noise" (every bit used), "edges" (noise with special values) or a range."""
    rng, ndim = np.random.default_rng(seed), len(shape)
    order = list(range(ndim))[:: -1 if layout == "fortran" else 1]
    stored, index = list(shape), [slice(None)] * ndim
    if layout == "permuted":
        order = order[1:] + order[:1] if seed % 2 else order[-1:] + order[:-1]
    axis = seed % ndim if ndim else None
    if ndim and layout == "strided":
        stored[axis], index[axis] = max(2 * shape[axis] - 1, 0), slice(None, None, 2)
    elif ndim and layout == "reversed":
        index[axis] = slice(None, None, -1)
    elif ndim and layout == "cropped":
        stored[axis], index[axis] = shape[axis] + 3, slice(3, None)
    elif ndim and layout == "broadcast":
        stored[axis] = 1
    flat = allocate(math.prod(stored), dtype, edge)
    flat[:] = _values(rng, flat.size, flat.dtype, data)
    laid = flat.reshape([stored[k] for k in order]).transpose([order.index(k) for k in range(ndim)])[(*index, ...)]
    return np.broadcast_to(laid, shape) if layout == "broadcast" else laid


def unguarded_array(*description):
    """The same array in ordinary memory, for NumPy, which itself reads from some empty operands."""
    return array(*description, allocate=lambda count, dtype, _: np.empty(count, dtype))
