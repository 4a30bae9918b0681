import ctypes
import os
import platform
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from fuse.codegen.builder import I64
from fuse.codegen.machine import compile_object
from fuse.ir.call import IsArray
from fuse.ir.program import Launch
from fuse.ir.target import AARCH64
from fuse.runtime.library import runtime_text
from fuse.runtime.workers import PARALLEL_NS, ROUND_NS, SCRATCH_GAP, WAKE_NS
from tests.runtime.handmade import N, Recorder, X, buffer, in_new_process, kernel, scale_variant, variant

LONG = 10**7


def on_table(body, work, scratch_bytes=0):
    """A function that runs `body(function, table, tile, scratch)` for each row of an int64 table of 3 columns."""
    text = kernel("rows", 1, lambda function, params, tile, scratch: body(function, params[0], tile, scratch))
    step = Launch("rows", (buffer("input", N, 3, dtype=I64),), N, scratch_bytes, work)
    return Recorder(variant([IsArray(X, I64, (N, 3), (3, 1))], X, [X], [step], modules=[text]), 1)


def table(rows):
    return np.zeros((rows, 3), I64)


def record(function, rows, tile, scratch):
    """Counts the visit, and notes the thread and its scratch."""
    row = rows.at(tile * 3, I64)
    function.write(f"%old = atomicrmw add {row}, i64 1 seq_cst")
    row.at(1, I64).store(function.call("pthread_self", I64, []))
    row.at(2, I64).store(scratch.to(I64))


def meet(count):
    """Like `record`, then waits, for some seconds at most, until the first `count` tiles have all begun."""

    def body(function, rows, tile, scratch):
        record(function, rows, tile, scratch)

        def waiting(tries):
            cells = [rows.at(3 * k, I64) for k in range(count)]
            visits = sum(function.emit(I64, 1, f"load atomic i64, {cell} seq_cst, align 8") for cell in cells)
            return (visits < count) & (tries < 20_000)

        def nap(tries):
            function.call("usleep", None, [tries.like(500)])
            return [tries + 1]

        function.loop([tile.like(0)], waiting, nap)

    return body


@pytest.mark.parametrize("count", [1, 2, 3, 8])
@pytest.mark.parametrize("work", [0, PARALLEL_NS, WAKE_NS, LONG, 20 * ROUND_NS])
def test_every_tile_runs_once(threads, count, work):
    threads(count)
    function = on_table(record, work)
    for tiles in (0, 1, 2, 3, 7, 64, 1001):
        rows = table(tiles)
        for _ in range(200):
            function(rows)
        assert (rows[:, 0] == 200).all()


def test_small_work_stays_on_the_calling_thread(threads):
    threads(4)
    function = on_table(record, PARALLEL_NS - 1)
    assert {thread for _ in range(50) for thread in function(table(5000))[:, 1]} == {threading.get_ident()}


@pytest.mark.parametrize("count", [2, 7])
def test_each_thread_has_the_same_share_and_its_own_scratch(threads, count):
    threads(count)
    function = on_table(meet(count), LONG, scratch_bytes=1000)
    first = function(table(count))
    time.sleep(0.01)  # Lets the workers fall asleep.
    assert function(table(count))[:, 1].tolist() == first[:, 1].tolist()
    assert first[0, 1] == threading.get_ident() and len(set(first[:, 1])) == count
    assert not (first[:, 2] % 64).any() and np.diff(np.sort(first[:, 2])).min() >= 1000 + SCRATCH_GAP


def test_a_worker_misses_none_of_a_run_of_equal_jobs(threads):
    threads(2)
    function = on_table(meet(2), LONG)
    assert all(len(set(function(table(2))[:, 1])) == 2 for _ in range(200))


def test_a_long_kernel_releases_the_gil_and_a_busy_pool_means_running_serially(threads):
    threads(2)
    blocked, other, rows = on_table(meet(3), LONG), on_table(record, LONG), table(3)
    with ThreadPoolExecutor(1) as pool:
        # The kernel gets two tiles and waits for a third, which only Python can mark.
        running = pool.submit(blocked, rows[:2])
        while not rows[:2, 0].all():
            time.sleep(0.001)
        assert set(other(table(10_000))[:, 1]) == {threading.get_ident()}
        assert not running.done()
        rows[2, 0] = 1


def test_a_caller_in_a_serial_kernel_counts_against_the_limit(threads):
    threads(2)
    blocked, other, rows = on_table(meet(2), LONG), on_table(record, LONG), table(2)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(blocked, rows[:1])
        while not rows[0, 0]:
            time.sleep(0.001)
        used = {thread for _ in range(20) for thread in np.unique(other(table(100_000))[:, 1])}
        rows[1, 0] = 1
    assert used == {threading.get_ident()}
    assert len(set(blocked(table(2))[:, 1])) == 2


def test_a_signal_ends_a_long_launch_after_the_round(threads):
    def interrupt(function, rows, tile, scratch):
        record(function, rows, tile, scratch)
        function.call("raise", None, [function.constant(signal.SIGUSR1, I64)])

    def stop(number, frame):
        raise TimeoutError

    threads(1)
    function, rows = on_table(interrupt, 10**6 * ROUND_NS), table(1000)
    before = signal.signal(signal.SIGUSR1, stop)
    try:
        with pytest.raises(TimeoutError):
            function(rows)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert rows[:, 0].nonzero()[0].tolist() == [0]


def test_callers_share_the_pool(threads):
    threads(3)
    function, x = Recorder(scale_variant(work=LONG)), np.arange(20_000.0)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda k: np.array_equal(function(x, float(k)), x * k), range(1000)))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="uses x86's code for rounding upward")
def test_workers_round_as_the_caller_does(threads):
    def add_tiny(function, rows, tile, scratch):
        meet(2)(function, rows, tile, scratch)
        rows.at(tile * 3 + 2, I64).store(((tile + 1).to(np.dtype("f8")) + 1e-30).bitcast(I64))

    threads(2)
    function, libm = on_table(add_tiny, LONG), ctypes.CDLL(None)
    assert function(table(2))[:, 2].view("f8").tolist() == [1, 2]
    libm.fesetround(0x800)
    try:
        upward = function(table(2))
    finally:
        libm.fesetround(0)
    assert (upward[:, 2].view("f8") > [1, 2]).all()


def test_a_forked_child_gets_a_pool_of_its_own(threads):
    threads(2)
    function, blocked, rows = on_table(meet(2), LONG), on_table(meet(3), LONG), table(3)
    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pool.submit(blocked, rows[:2])
        while not rows[:2, 0].all():
            time.sleep(0.001)
        if not (child := os.fork()):
            try:
                os._exit(len(set(function(table(2))[:, 1])))
            finally:
                os._exit(99)
        rows[2, 0] = 1
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    assert len(set(function(table(2))[:, 1])) == 2


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads Linux's list of threads")
def test_workers_start_when_needed_block_signals_and_sleep():
    source = """
import signal, time
tasks = Path("/proc/self/task")
run(scale_variant(), np.ones(99), 1.0)
before = set(tasks.iterdir())
run(scale_variant(work=10**7), np.ones(99), 1.0)
for worker in set(tasks.iterdir()) - before:
    while "sleeping" not in (status := (worker / "status").read_text()):
        time.sleep(0.01)
    print(int(status.partition("SigBlk:")[2].split()[0], 16) >> signal.SIGINT - 1 & 1, end=" ")
print(signal.pthread_sigmask(signal.SIG_BLOCK, []))
"""
    assert in_new_process(source, FUSE_NUM_THREADS="3") == "1 1 set()"


def test_the_runtime_compiles_for_aarch64():
    machine = compile_object(runtime_text(AARCH64), AARCH64)[18]
    assert machine == 183  # EM_AARCH64
