"""A bounded pool of aligned blocks, so that repeated calls reuse memory instead of faulting in fresh pages.

The GIL guards the pool, which also keeps it whole across a fork.
"""

import ctypes
import os

from fuse.codegen.builder import I64, Value
from fuse.internals import python_function
from fuse.ir.ops import BOOL
from fuse.runtime.capi import immortal, shared_word
from fuse.runtime.native import WORD, Code, Import, Routine, Static, greatest, least

POOL_BYTES = 512 << 20
POOL_BLOCKS = 64
"""The most that is kept for reuse; the blocks that have waited longest go first."""
LEAST_POOL_BYTES = 16 << 20
LARGEST_BLOCK = 1 << 52

_MADV_HUGEPAGE = 14
_STAGGERED_BYTES, _HUGE_BYTES = 32 << 10, 4 << 20
_LINE, _PAGE, _HUGE_PAGE = 64, 4 << 10, 2 << 20

# The two words before a block.
_ORIGIN, _CAPACITY = -WORD, -2 * WORD

# Three counters, then the address and capacity of each free block, oldest first.
_COUNT, _BYTES, _MADE, _FREE = range(0, 4 * WORD, WORD)
_ENTRY = 2 * WORD
BLOCKS = Static("blocks", _FREE + _ENTRY * POOL_BLOCKS)


def pool_bytes() -> int:
    """Dask lowers malloc's threshold in its workers, which spill results to disk and expect their memory back."""
    threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    return min(max(int(threshold), LEAST_POOL_BYTES), POOL_BYTES) if threshold.isdecimal() else POOL_BYTES


_BOUND = shared_word("pool_bound", ctypes.c_int64(pool_bytes()))


@Routine
def withdraw(code: Code, position: Value) -> Value:
    entry = code.word(BLOCKS) + position * _ENTRY + _FREE
    block, capacity = code.fields(entry, 2)
    count = code.get(BLOCKS, _COUNT) - 1
    code.fill(BLOCKS, count, code.get(BLOCKS, _BYTES) - capacity)
    with code.when(position < count):
        code.c("memmove", entry, entry + _ENTRY, (count - position) * _ENTRY)
    return block


@Routine
def shrink_pool(code: Code, count: Value, size: Value) -> None:
    with code.repeat() as leave_if:
        leave_if((code.get(BLOCKS, _COUNT) <= count) & (code.get(BLOCKS, _BYTES) <= size))
        code.c("free", code.get(withdraw(code, 0), _ORIGIN))


@Routine
def fresh_block(code: Code, capacity: Value) -> Value:
    made = code.get(BLOCKS, _MADE)
    code.put(BLOCKS, _MADE, made + 1)
    staggered, huge = capacity >= _STAGGERED_BYTES, capacity >= _HUGE_BYTES
    alignment = code.choose(huge, _HUGE_PAGE, code.choose(staggered, _PAGE, _LINE))
    # A load waits for an earlier store to the same offset in any page. So blocks start at different
    # offsets, all well away from the start of a page, where malloc puts NumPy's own large arrays.
    offset = code.choose(staggered, (made * 3 & 7) * 6 * _LINE + 16 * _LINE, _LINE)
    origin = code.c("malloc", capacity + alignment + offset)
    code.return_if(origin.eq(0))
    start = (origin + alignment - 1) & -alignment
    with code.when(huge):
        code.c("madvise", start, capacity + offset, _MADV_HUGEPAGE)
    block = start + offset
    code.put(block, _ORIGIN, origin)
    code.put(block, _CAPACITY, capacity)
    return block


@Routine
def take_block(code: Code, size: Value) -> Value:
    """At least `size` bytes aligned to 64, or null."""
    code.return_if((size < 0) | (size > LARGEST_BLOCK))
    count = code.get(BLOCKS, _COUNT)
    with code.each(count) as age:
        position = count - 1 - age
        capacity = code.get(BLOCKS, position * _ENTRY + (_FREE + WORD))
        with code.when((capacity >= size) & (capacity <= size + (size >> 2) + _LINE)):
            code.ret(withdraw(code, position))
    # Eight capacities to a doubling, so that an array that grows from call to call still finds a block.
    zeros = code.call("llvm.ctlz.i64", I64, [greatest(size, 8 * _LINE), code.constant(False, BOOL)])
    step = size.like(1) << (60 - zeros)
    capacity = (size + step - 1) & -step
    block = fresh_block(code, capacity)
    code.return_if(block.ne(0), block)
    shrink_pool(code, 0, 0)
    return fresh_block(code, capacity)


@Routine
def give_block(code: Code, block: Value) -> None:
    code.return_if(block.eq(0))
    capacity, bound = code.get(block, _CAPACITY), code.get(_BOUND)
    with code.when(capacity > bound):
        code.ret(code.c("free", code.get(block, _ORIGIN)))
    shrink_pool(code, POOL_BLOCKS - 1, bound - capacity)
    count, size = code.fields(BLOCKS, 2)
    code.fill(code.word(BLOCKS) + count * _ENTRY + _FREE, block, capacity)
    code.fill(BLOCKS, count + 1, size + capacity)


@Routine
def handler_malloc(code: Code, context: Value, size: Value) -> Value:
    return take_block(code, size)


@Routine
def handler_calloc(code: Code, context: Value, count: Value, itemsize: Value) -> Value:
    size, overflowed = code.checked("mul", count, itemsize)
    block = take_block(code, code.choose(overflowed, -1, size))
    code.return_if(block.eq(0))
    return code.c("memset", block, 0, size)


@Routine
def handler_realloc(code: Code, context: Value, old: Value, size: Value) -> Value:
    block = take_block(code, size)
    with code.when(block.ne(0) & old.ne(0)):
        code.c("memcpy", block, old, least(size, code.get(old, _CAPACITY)))
        give_block(code, old)
    return block


@Routine
def handler_free(code: Code, context: Value, block: Value, size: Value) -> None:
    give_block(code, block)


class _Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`, through which an array resizes and frees memory that it owns."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_void_p),
        ("functions", ctypes.c_void_p * 4),
    )


HANDLER_ROUTINES = (handler_malloc, handler_calloc, handler_realloc, handler_free)
HANDLER = immortal(_Handler(b"fuse", 1))
"""Its functions are filled in when they are linked."""


def _new_capsule() -> int:
    new = python_function("PyCapsule_New", ctypes.c_size_t, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return int(new(ctypes.addressof(HANDLER), immortal(b"mem_handler"), None))


HANDLER_CAPSULE = Import("handler", _new_capsule)
