"""A bounded pool of aligned blocks, so that repeated calls reuse memory instead of faulting in fresh pages.

While blocks are idle a native thread, the reaper, frees those that have waited for a second. It never takes the GIL,
so it works while Python sleeps and cannot hold up its exit. A spin lock keeps it apart from the GIL's holder.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

from fuse.codegen.builder import I64, Value
from fuse.internals import python_function
from fuse.ir.ops import BOOL
from fuse.runtime.capi import immortal, shared_word
from fuse.runtime.native import WORD, Code, Import, Routine, Static, Variable, greatest, least

POOL_BYTES = 512 << 20
POOL_BLOCKS = 64
"""The most that is kept for reuse; the blocks that have waited longest go first."""
LEAST_POOL_BYTES = 16 << 20
LARGEST_BLOCK = 1 << 52
TICK_NS, IDLE_TICKS = 100_000_000, 10
"""How often the reaper wakes, and for how many ticks a block may be idle."""

_MADV_HUGEPAGE, _RLIMIT_DATA, _RLIMIT_AS, _RLIM_INFINITY, _CLOCK_REALTIME, _SIG_SETMASK = 14, 2, 9, -1, 0, 2
_REAPER_STACK_BYTES = 1 << 20
_STAGGERED_BYTES, _HUGE_BYTES = 32 << 10, 4 << 20
_LINE, _PAGE, _HUGE_PAGE = 64, 4 << 10, 2 << 20

# The words before a block.
_ORIGIN, _CAPACITY, _IDLE_SINCE = -WORD, -2 * WORD, -3 * WORD

# Counters and flags, the reaper's thread and semaphore, then the address and capacity of each free block, oldest first.
_COUNT, _BYTES, _MADE, _LOCK, _TICKS, _FORKS, _IS_LIMITED, _IS_REAPING, _REAPER, _ALARM = range(0, 10 * WORD, WORD)
_FREE = _ALARM + 8 * WORD
_ENTRY = 2 * WORD
BLOCKS = Static("blocks", _FREE + _ENTRY * POOL_BLOCKS)
"""All zeros is an empty pool with no reaper, which is what a forked child has."""


def pool_bytes() -> int:
    """Dask lowers malloc's threshold in its workers, which spill results to disk and expect their memory back."""
    threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    return min(max(int(threshold), LEAST_POOL_BYTES), POOL_BYTES) if threshold.isdecimal() else POOL_BYTES


_BOUND = shared_word("pool_bound", ctypes.c_int64(pool_bytes()))


@contextmanager
def _locked(code: Code) -> Iterator[None]:
    with code.repeat() as leave_if:
        leave_if(code.exchanged(code.word(BLOCKS) + _LOCK, code.word(0), code.word(1)))
        code.c("sched_yield")
    yield
    code.release(BLOCKS, _LOCK, 0)


@Routine
def withdraw(code: Code, position: Value) -> Value:
    code.is_hot = True
    entry = code.word(BLOCKS) + position * _ENTRY + _FREE
    block, capacity = code.fields(entry, 2)
    count = code.get(BLOCKS, _COUNT) - 1
    code.fill(BLOCKS, count, code.get(BLOCKS, _BYTES) - capacity)
    with code.when(position < count):
        code.c("memmove", entry, entry + _ENTRY, (count - position) * _ENTRY)
    return block


@Routine
def shrink_pool(code: Code, count: Value, size: Value) -> None:
    code.is_hot = True
    with code.repeat() as leave_if:
        leave_if((code.get(BLOCKS, _COUNT) <= count) & (code.get(BLOCKS, _BYTES) <= size))
        code.c("free", code.get(withdraw(code, 0), _ORIGIN))


@Routine
def empty_pool(code: Code) -> None:
    with _locked(code):
        shrink_pool(code, 0, 0)


@Routine
def notice_limits(code: Code) -> None:
    """Under a limit on address space, an idle block could take what the rest of the program needs."""
    limit, is_limited = code.local(2 * WORD), code.constant(False, BOOL)
    for resource in (_RLIMIT_AS, _RLIMIT_DATA):
        is_limited |= code.status("getrlimit", resource, limit).eq(0) & code.get(limit).ne(_RLIM_INFINITY)
    code.release(BLOCKS, _IS_LIMITED, code.choose(is_limited, 1, 0))
    with code.when(is_limited):
        empty_pool(code)


@Routine
def reaper(code: Code, argument: Value) -> None:
    """Runs until the pool is empty."""
    deadline, stale, is_empty = code.local(2 * WORD), Variable(code, 0), Variable(code, 0)
    with code.repeat():
        code.c("clock_gettime", _CLOCK_REALTIME, deadline)
        seconds, nanoseconds = code.fields(deadline, 2)
        carry = code.choose(nanoseconds + TICK_NS >= 10**9, 1, 0)
        code.fill(deadline, seconds + carry, nanoseconds + TICK_NS - carry * 10**9)
        code.c("sem_timedwait", code.word(BLOCKS) + _ALARM, deadline)
        notice_limits(code)
        ticks = code.acquire(BLOCKS, _TICKS) + 1
        code.release(BLOCKS, _TICKS, ticks)
        with code.repeat() as leave_if:
            stale.set(0)
            with _locked(code):
                is_empty.set(code.choose(code.get(BLOCKS, _COUNT).eq(0), 1, 0))
                code.put(BLOCKS, _IS_REAPING, is_empty.get() ^ 1)
                with code.when(is_empty.get().eq(0)):  # noqa: SIM117 (the second test is valid only after the first)
                    with code.when(ticks - code.get(code.get(BLOCKS, _FREE), _IDLE_SINCE) > IDLE_TICKS):
                        stale.set(withdraw(code, 0))
            code.return_if(is_empty.get().ne(0))
            leave_if(stale.get().eq(0))
            # Unmapping is slow, so the lock is not held for it.
            code.c("free", code.get(stale.get(), _ORIGIN))


@Routine
def join_reaper(code: Code) -> None:
    """Only for a reaper that has found the pool empty, or is sure to."""
    with code.when(code.get(BLOCKS, _REAPER).ne(0)):
        code.c("sem_post", code.word(BLOCKS) + _ALARM)
        code.c("pthread_join", code.get(BLOCKS, _REAPER), 0)
        code.put(BLOCKS, _REAPER, 0)


@Routine
def start_reaper(code: Code) -> None:
    """Blocks are kept only while there is a reaper to free them."""
    join_reaper(code)
    notice_limits(code)
    code.return_if(code.get(BLOCKS, _COUNT).eq(0))
    attributes, blocked, previous, handle = (code.local(128) for _ in range(4))
    code.c("sem_init", code.word(BLOCKS) + _ALARM, 0, 0)
    code.c("pthread_attr_init", attributes)
    code.c("pthread_attr_setstacksize", attributes, _REAPER_STACK_BYTES)
    # It inherits the mask, so that signals go to threads that Python knows.
    code.c("sigfillset", blocked)
    code.c("pthread_sigmask", _SIG_SETMASK, blocked, previous)
    code.put(BLOCKS, _IS_REAPING, 1)
    has_failed = code.status("pthread_create", handle, attributes, reaper, 0).ne(0)
    code.c("pthread_sigmask", _SIG_SETMASK, previous, 0)
    code.c("pthread_attr_destroy", attributes)
    code.put(BLOCKS, _REAPER, code.choose(has_failed, 0, code.get(handle)))
    with code.when(has_failed):
        code.put(BLOCKS, _IS_REAPING, 0)
        empty_pool(code)


@Routine
def count_forks(code: Code, change: Value) -> None:
    """While a fork is under way there are no idle blocks and no reaper, whose thread would make Python warn."""
    code.put(BLOCKS, _FORKS, greatest(code.get(BLOCKS, _FORKS) + change, 0))
    empty_pool(code)
    join_reaper(code)


def watch_forks(addresses: dict[str, int]) -> None:
    count = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(addresses[count_forks.name])
    os.register_at_fork(
        before=lambda: count(1),
        after_in_parent=lambda: count(-1),
        after_in_child=lambda: ctypes.memset(addresses[BLOCKS.name], 0, BLOCKS.size),
    )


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
    code.is_hot = True
    code.return_if((size < 0) | (size > LARGEST_BLOCK))
    found = Variable(code, 0)
    with _locked(code):
        count = code.get(BLOCKS, _COUNT)
        with code.each(count) as age:
            position = count - 1 - age
            capacity = code.get(BLOCKS, position * _ENTRY + (_FREE + WORD))
            with code.when((capacity >= size) & (capacity <= size + (size >> 2) + _LINE)):
                found.set(withdraw(code, position))
                code.jump("searched")
                code.begin("unreachable")
        code.begin("searched")
    code.return_if(found.get().ne(0), found.get())
    # Eight capacities to a doubling, so that an array that grows from call to call still finds a block.
    zeros = code.call("llvm.ctlz.i64", I64, [greatest(size, 8 * _LINE), code.constant(False, BOOL)])
    step = size.like(1) << (60 - zeros)
    capacity = (size + step - 1) & -step
    block = fresh_block(code, capacity)
    code.return_if(block.ne(0), block)
    empty_pool(code)
    return fresh_block(code, capacity)


@Routine
def give_block(code: Code, block: Value) -> None:
    code.is_hot = True
    code.return_if(block.eq(0))
    capacity, bound = code.get(block, _CAPACITY), code.get(_BOUND)
    # A system call is nothing beside filling such a block. For smaller ones, the reaper's next look is soon enough.
    with code.when(capacity >= _HUGE_BYTES):
        notice_limits(code)
    with code.when((capacity > bound) | (code.acquire(BLOCKS, _IS_LIMITED) | code.get(BLOCKS, _FORKS)).ne(0)):
        code.ret(code.c("free", code.get(block, _ORIGIN)))
    code.put(block, _IDLE_SINCE, code.acquire(BLOCKS, _TICKS))
    with _locked(code):
        shrink_pool(code, POOL_BLOCKS - 1, bound - capacity)
        count, size = code.fields(BLOCKS, 2)
        code.fill(code.word(BLOCKS) + count * _ENTRY + _FREE, block, capacity)
        code.fill(BLOCKS, count + 1, size + capacity)
        is_reaping = code.get(BLOCKS, _IS_REAPING)
    with code.when(is_reaping.eq(0)):
        start_reaper(code)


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
