"""The native thread pool, which runs one kernel at a time over its tiles.

A job's tiles are grouped into *units*, and each thread is dealt a contiguous *share* of them: the same
share on every call, so that its data stays in one core's cache. A thread claims units from the front of
its own share, then from the back of the others'. The caller does likewise, so no job depends on a worker
turning up. A worker reads the job only after a claim, and the job lasts until all claims are reported.
"""

from fuse.codegen.builder import I32, Value
from fuse.runtime.flags import float_mode, is_x86, raised_flags, set_flags, set_float_mode
from fuse.runtime.memory import LARGEST_BLOCK, give_block, take_block
from fuse.runtime.native import WORD, Code, Routine, Static, Variable, greatest, least
from fuse.runtime.threads import MAX_THREADS, THREAD_LIMIT

PARALLEL_NS = 8_000
"""The least work that is worth sharing with a worker that is awake; each thread gets at least half of it."""
WAKE_NS = 50_000
"""The least work that is worth waking a worker for, unless launches follow each other within `SPIN_NS`."""
SPIN_NS = 60_000
"""How long a thread with nothing to do spins before it sleeps."""
RELEASE_GIL_NS = 5_000
ROUND_NS = 20_000_000
"""The work that each thread does, in a long launch, between two looks for a signal such as Ctrl-C."""
UNIT_NS = 2_000
UNITS_PER_SHARE = 64
STACK_BYTES = 16 << 20
SCRATCH_GAP = 4096
"""Between threads' scratch: a core's prefetcher runs past the end of its own, and would take lines from the next."""

_CLOCK_MONOTONIC, _SIG_SETMASK = 1, 2

# Words that different threads write lie 128 bytes apart, since cache lines are fetched in pairs.
_APART = 128
_JOB_THREADS = 7 * WORD
_REPORTED, _FLAGS = _APART, _APART + WORD
_BUSY, _STARTED, _LAST_FINISH, _CALLERS = range(2 * _APART, 2 * _APART + 4 * WORD, WORD)
_SEATS = 3 * _APART

# A thread's seat starts with its share, `first | stop << 32`.
_ASLEEP, _MUTEX, _CONDITION, _SEAT = _APART, 2 * _APART, 3 * _APART, 4 * _APART

POOL = Static("pool", _SEATS + _SEAT * MAX_THREADS)
"""The job, then the fields above. All zeros is a pool with no workers, which is what a forked child has."""


def _seat(code: Code, thread: Value | int) -> Value:
    return code.word(POOL) + _SEATS + code.word(thread) * _SEAT


def _ends(share: Value) -> tuple[Value, Value]:
    return share & 0xFFFFFFFF, share >> 32


def _pause(code: Code) -> None:
    if is_x86(code):
        code.call("llvm.x86.sse2.pause", None, [])
    else:
        code.call("llvm.aarch64.isb", None, [code.constant(15, I32)])


@Routine
def now(code: Code) -> Value:
    moment = code.local(2 * WORD)
    code.c("clock_gettime", _CLOCK_MONOTONIC, moment)
    seconds, nanoseconds = code.fields(moment, 2)
    return seconds * 10**9 + nanoseconds


@Routine
def spin(code: Code, address: Value, old: Value) -> Value:
    """Wait up to `SPIN_NS` for a word to change, and return whether it did."""
    deadline = now(code) + SPIN_NS
    with code.repeat() as leave_if:
        with code.each(32):
            code.return_if(code.acquire(address).ne(old), 1)
            _pause(code)
        leave_if(now(code) > deadline)
    return code.word(0)


@Routine
def wake_followers(code: Code, thread: Value, threads: Value) -> None:
    """Each thread wakes two more, which spreads the system calls."""
    first = thread * 2 + 1
    with code.each(least(threads - first, 2)) as k:
        seat = _seat(code, first + k)
        with code.when(code.acquire(seat, _ASLEEP).ne(0)):
            code.c("pthread_mutex_lock", seat + _MUTEX)
            code.release(seat, _ASLEEP, 0)
            code.c("pthread_mutex_unlock", seat + _MUTEX)
            code.c("pthread_cond_signal", seat + _CONDITION)


@Routine
def run_units(code: Code, thread: Value) -> Value:
    """Claim and run units until none is left, and return how many."""
    threads = code.acquire(POOL, _JOB_THREADS)
    wake_followers(code, thread, threads)
    total = Variable(code, 0)
    with code.each(threads) as distance, code.repeat() as leave_if:
        seat = _seat(code, (thread + distance).remainder(threads))
        share = code.acquire(seat)
        first, stop = _ends(share)
        leave_if(first >= stop)
        # Claims shrink as the share does: few atomics, and little to wait for at the end.
        count, own = (stop - first + 3) >> 2, distance.eq(0)
        with code.when(code.exchanged(seat, share, own.select(share + count, share - (count << 32)))):
            kernel, params, tiles, units, scratch, spacing, mode = code.fields(POOL, 7)
            set_float_mode(code, mode)
            set_flags(code, 0)
            with code.when(total.get().eq(0) & scratch.ne(0)):
                code.put(scratch + thread * spacing, 0, 0)
            start = own.select(first, stop - count)
            span = [(unit * tiles).quotient(units) for unit in (start, start + count)]
            code.c(kernel, params, *span, scratch + thread * spacing)
            flags = raised_flags(code)
            with code.when(flags.ne(0), rare=True):
                code.atomic("or", POOL, _FLAGS, flags)
            total.set(total.get() + count)
    return total.get()


@Routine
def worker(code: Code, thread: Value) -> None:
    seat = _seat(code, thread)
    with code.repeat():
        with code.repeat() as leave_if:
            share = code.acquire(seat)
            first, stop = _ends(share)
            leave_if(first >= stop)
            code.atomic("add", POOL, _REPORTED, run_units(code, thread))
        # The share is empty, so any that is dealt will differ from it.
        with code.when(spin(code, seat, share).eq(0)):
            code.c("pthread_mutex_lock", seat + _MUTEX)
            # An exchange is a full fence, so a share dealt before the flag shows is seen below.
            code.exchanged(seat + _ASLEEP, code.word(0), code.word(1))
            with code.repeat() as leave_if:
                leave_if(code.acquire(seat, _ASLEEP).eq(0) | code.acquire(seat).ne(share))
                code.c("pthread_cond_wait", seat + _CONDITION, seat + _MUTEX)
            code.release(seat, _ASLEEP, 0)
            code.c("pthread_mutex_unlock", seat + _MUTEX)


@Routine
def start_workers(code: Code, count: Value) -> None:
    """Bring the workers up to `count`, or as near as the system allows."""
    attributes, blocked, previous, handle = (code.local(_APART) for _ in range(4))
    code.c("pthread_attr_init", attributes)
    code.c("pthread_attr_setstacksize", attributes, STACK_BYTES)
    # Workers inherit the mask, so that signals go to threads that Python knows.
    code.c("sigfillset", blocked)
    code.c("pthread_sigmask", _SIG_SETMASK, blocked, previous)
    with code.repeat() as leave_if:
        thread = code.get(POOL, _STARTED) + 1
        leave_if(thread > count)
        seat = _seat(code, thread)
        code.c("pthread_mutex_init", seat + _MUTEX, 0)
        code.c("pthread_cond_init", seat + _CONDITION, 0)
        leave_if(code.status("pthread_create", handle, attributes, worker, thread).ne(0))
        code.put(POOL, _STARTED, thread)
    code.c("pthread_sigmask", _SIG_SETMASK, previous, 0)
    code.c("pthread_attr_destroy", attributes)


@Routine
def recruit(code: Code, tiles: Value, work: Value) -> Value:
    """How many threads a launch gets. The GIL keeps other callers out until the pool is marked busy."""
    # Callers that are in kernels of their own, as Dask's threads are, already occupy a core each.
    free = code.get(THREAD_LIMIT) - code.get(POOL, _CALLERS)
    wanted = least(least(free, tiles), work.quotient(PARALLEL_NS // 2))
    code.return_if((wanted < 2) | code.acquire(POOL, _BUSY).ne(0), 1)
    started = code.get(POOL, _STARTED)
    with code.when((work < WAKE_NS) & (started.eq(0) | code.acquire(_seat(code, 1), _ASLEEP).ne(0))):
        code.return_if(now(code) - code.acquire(POOL, _LAST_FINISH) > SPIN_NS, 1)
    with code.when(started < wanted - 1, rare=True):
        start_workers(code, wanted - 1)
    return least(wanted, code.get(POOL, _STARTED) + 1)


@Routine
def run_job(code: Code, task: Value, params: Value, scratch: Value, spacing: Value, threads: Value) -> None:
    """It leaves the caller's floating-point flags as if the caller had run every tile."""
    kernel, tiles, _, work = code.fields(task, 4)
    units = least(tiles, threads * least(greatest(work.quotient(threads * UNIT_NS), 1), UNITS_PER_SHARE))
    code.fill(POOL, kernel, params, tiles, units, scratch, spacing, float_mode(code))
    earlier = raised_flags(code)
    code.release(POOL, _JOB_THREADS, threads)
    reported = code.word(POOL) + _REPORTED
    before = code.acquire(reported)
    # Last thread first, so that a follower has its share by the time it is woken.
    with code.each(threads) as k:
        thread = threads - 1 - k
        first, stop = ((end * units).quotient(threads) for end in (thread, thread + 1))
        code.release(_seat(code, thread), 0, first | stop << 32)
    expected = before + units - run_units(code, 0)
    with code.repeat() as leave_if:
        count = code.acquire(reported)
        leave_if(count.eq(expected))
        with code.when(spin(code, reported, count).eq(0)):
            # A worker with a claim may have lost its core; offer it this one.
            code.c("usleep", 1)
    flags = code.acquire(POOL, _FLAGS)
    with code.when(flags.ne(0), rare=True):
        code.release(POOL, _FLAGS, 0)
    set_flags(code, earlier | flags)
    code.release(POOL, _BUSY, 0)


@Routine
def shifted_kernel(code: Code, shifted: Value, first: Value, stop: Value, scratch: Value) -> None:
    kernel, params, shift = code.fields(shifted, 3)
    code.c(kernel, params, first + shift, stop + shift, scratch)


@Routine
def launch_in_rounds(code: Code, task: Value, params: Value) -> int:
    """Launch some of the tiles at a time. In between the pool is idle, so a signal's handler may do anything."""
    kernel, tiles, scratch_bytes, work = code.fields(task, 4)
    threads = code.get(THREAD_LIMIT)
    # Each thread gets the same number of tiles, since all wait for the last.
    step = (tiles.quotient(work.quotient(ROUND_NS)) + 1) * threads
    part, shifted = code.local(4 * WORD), code.local(3 * WORD)
    with code.each((tiles + step - 1).quotient(step)) as number:
        code.fill(shifted, kernel, params, number * step)
        code.fill(part, shifted_kernel, least(step, tiles - number * step), scratch_bytes, ROUND_NS)
        code.return_if(launch(code, part, shifted).eq(0))
        flags = raised_flags(code)
        code.return_if(code.status("PyErr_CheckSignals").ne(0))
        set_flags(code, flags)
    return 1


@Routine
def launch(code: Code, task: Value, params: Value) -> int:
    """Run the task `kernel, tiles, scratch bytes, work`. Returns 1, or 0 with an exception set."""
    code.is_hot = True
    kernel, tiles, scratch_bytes, work = code.fields(task, 4)
    code.return_if(tiles <= 0, 1)
    with code.when(work > ROUND_NS, rare=True):
        code.ret(launch_in_rounds(code, task, params))
    shareable = work >= PARALLEL_NS
    (threads,) = code.replace_when(shareable, [code.word(1)], lambda: [recruit(code, tiles, work)], rare=False)
    parallel = threads > 1

    # Every worker gets scratch, since one that is late for the last job may join this one.
    spacing = (least(scratch_bytes, LARGEST_BLOCK) + (SCRATCH_GAP + _APART - 1)) & -_APART
    scratch = Variable(code, 0)
    with code.when(scratch_bytes > 0):
        scratch.set(take_block(code, spacing * code.choose(parallel, code.get(POOL, _STARTED) + 1, 1)))
        with code.when(scratch.get().eq(0), rare=True):
            code.ret(code.c("PyErr_NoMemory"))
        code.put(scratch.get(), 0, 0)

    with code.when(parallel):
        code.release(POOL, _BUSY, 1)
    interpreter = Variable(code, 0)
    with code.when(work >= RELEASE_GIL_NS):
        code.put(POOL, _CALLERS, code.get(POOL, _CALLERS) + 1)
        interpreter.set(code.c("PyEval_SaveThread"))
    with code.when(parallel):
        run_job(code, task, params, scratch.get(), spacing, threads)
    with code.when(~parallel):
        code.c(kernel, params, 0, tiles, scratch.get())
    with code.when(shareable):
        code.release(POOL, _LAST_FINISH, now(code))
    with code.when(interpreter.get().ne(0)):
        code.c("PyEval_RestoreThread", interpreter.get())
        code.put(POOL, _CALLERS, code.get(POOL, _CALLERS) - 1)
    give_block(code, scratch.get())
    return 1
