"""Many threads, forks, Ctrl-C and lack of memory, through the decorator."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import fuse
from benchmarks import endurance


def test_mixed_calls_from_eight_threads_are_right(monkeypatch):
    monkeypatch.setattr(endurance, "SIZES", endurance.SIZES[:1])
    with closing(endurance.endure(threads=8, seed=0, interval=0.1)) as run:
        done = next(done for done in run if done.total() >= 200 and len(done) == len(endurance.ACTIONS))
    assert set(done) == {action.__name__ for action in endurance.ACTIONS}


def test_a_wrong_result_ends_the_run(monkeypatch):
    monkeypatch.setattr(endurance, "ACTIONS", {endurance.extern: 100})
    monkeypatch.setattr(endurance.ranked, "__call__", lambda x, picks: x[picks])
    with pytest.raises(AssertionError, match="not equal"):
        list(endurance.endure(threads=2, seed=0, interval=0.1))


def many_steps(x, out):
    for _ in range(10**9):
        out += x


def all_pairs(x, out):
    out[:] = np.exp(-((x[:, None] - x) ** 2)).sum(axis=1)


@pytest.mark.parametrize("function", [many_steps, all_pairs])
def test_ctrl_c_stops_native_code_part_of_the_way(function):
    def press_ctrl_c():
        while not out.any():
            time.sleep(0.001)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    x, out = np.ones(200_000), np.zeros(200_000)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
            pool.submit(press_ctrl_c)
            fuse.jit(function, strict=True)(x, out)
    finally:
        signal.signal(signal.SIGINT, before)
    assert 0 < out.mean() < len(x) / 2


@pytest.mark.parametrize(
    "function",
    [lambda x: x[:, None, None] * x[:, None] * x, lambda x: np.sort(x[:, None, None] * x[:, None] * x).max()],
    ids=["result", "temporary"],
)
@pytest.mark.parametrize("length", [60_000, 3_000_000])
def test_an_impossible_allocation_is_a_memory_error_and_the_function_still_works(function, length):
    decorated, small = fuse.jit(function), np.arange(10.0)
    with pytest.raises(MemoryError if length < 10**6 else (MemoryError, ValueError)):
        decorated(np.ones(length))
    np.testing.assert_array_equal(decorated(small), function(small))
    assert decorated.stats().kernel_calls
