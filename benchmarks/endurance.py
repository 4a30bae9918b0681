"""Mixed calls from many threads, with forks, fresh compiles and errors: checks each result, and that memory is flat."""

import argparse
import faulthandler
import os
import signal
import statistics
import sys
import threading
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

import fuse
from benchmarks.alternation import check
from benchmarks.workloads import WORKLOADS

NAMES = ("layer_norm", "softmax", "cross_entropy", "standardize_columns", "heat_step", "n_body", "attention")
SIZES = (1 << 12, 1 << 14, 1 << 17)
GROWTH_MB = 16
"""The most by which the last third of a run may exceed the middle one; in the first, caches fill."""
HANG_SECONDS = 120
"""A process that finishes no action for this long has hung."""
SAMPLES = 30


@fuse.jit(strict=True)
def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1] += 0.25 * (u[:-2] - 2 * u[1:-1] + u[2:])


@fuse.jit(strict=True)
def ranked(x, picks):
    return np.sort(x * 2)[picks] + 1


@fuse.jit
def shrink(x):
    while abs(x).max() > 1:
        x = x / 2
    return x


@fuse.jit(strict=True)
def outer(x):
    return x[:, None, None] * x[:, None] * x


FUSED = {name: fuse.jit(WORKLOADS[name][0], strict=True) for name in NAMES}


def expect(error, function, *args):
    try:
        function(*args)
    except error:
        return
    raise AssertionError(f"{function.__name__} did not raise {error.__name__}")


def workload(rng):
    name = rng.choice(NAMES)
    function, make_args = WORKLOADS[name]
    check(function, FUSED[name], make_args(rng, int(rng.choice(SIZES))))


def loop(rng):
    ours, steps = rng.random(rng.integers(100, 50_000)), int(rng.integers(20, 40))
    theirs = ours.copy()
    diffuse(ours, steps), diffuse.__wrapped__(theirs, steps)
    np.testing.assert_array_equal(ours, theirs)


def extern(rng):
    args = rng.random(rng.integers(100, 5000)), rng.integers(0, 100, 20)
    np.testing.assert_array_equal(ranked(*args), ranked.__wrapped__(*args))


def branch(rng):
    x = rng.uniform(-50, 50, 20_000)
    np.testing.assert_array_equal(shrink(x), shrink.__wrapped__(x))


def error(rng):
    expect(IndexError, ranked, rng.random(100), rng.integers(100, 200, 20))
    expect(MemoryError, outer, np.ones(100_000))
    with np.errstate(under="raise"):
        expect(FloatingPointError, shrink, np.array([2.0, 5e-324]))


def fresh(rng):
    """A new function whose constants make it a new kernel too, which is then thrown away."""
    shift, scale = int(rng.integers(1, 50)), rng.random()
    function = eval(f"lambda x: (x[{shift}:] * {scale} - x[:-{shift}]).max(axis=1)")
    x = rng.random((rng.integers(60, 300), 100))
    np.testing.assert_array_equal(fuse.jit(function, strict=True)(x), function(x))


def fork(rng):
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(HANG_SECONDS)
            loop(rng), extern(rng), fresh(rng)
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        raise AssertionError(f"a forked child ended with {status}")


ACTIONS = {workload: 50, loop: 10, extern: 10, branch: 10, error: 10, fresh: 8, fork: 2}
"""Each with its percentage of the draws."""


def exercise(seed, stop, done):
    rng, shares = np.random.default_rng(seed), np.array(list(ACTIONS.values())) / 100
    while not stop.is_set():
        action = rng.choice(list(ACTIONS), p=shares)
        action(rng)
        done[action.__name__] += 1


def endure(threads, seed, interval):
    """Yield the actions done so far every `interval` seconds, and raise the first failure of any thread."""
    stop, counters = threading.Event(), [Counter({action.__name__: 0 for action in ACTIONS}) for _ in range(threads)]
    # OpenBLAS hangs, with or without fuse, if one thread forks while another is in a threaded product.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        running = [pool.submit(exercise, [seed, number], stop, done) for number, done in enumerate(counters)]
        before, progressed = Counter(), time.monotonic()
        try:
            while not wait(running, interval, FIRST_EXCEPTION).done:
                if (done := sum(counters, Counter())) != before:
                    before, progressed = done, time.monotonic()
                elif time.monotonic() > progressed + HANG_SECONDS:
                    # Threads that hang cannot be joined.
                    faulthandler.dump_traceback(sys.__stderr__)
                    os._exit(1)
                yield done
        finally:
            stop.set()
            for thread in running:
                thread.result()


def growth(samples):
    third = len(samples) // 3
    return statistics.median(samples[-third:]) - statistics.median(samples[third:-third])


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(argv)
    began, samples = time.monotonic(), []
    print("| seconds | resident MB | actions |\n|---|---|---|")
    with TemporaryDirectory() as cache, patch.dict(os.environ, FUSE_CACHE_DIR=cache):
        run = endure(options.threads, options.seed, options.minutes * 60 / SAMPLES)
        for _, done in zip(range(SAMPLES), run):
            samples.append(psutil.Process().memory_info().rss / 1e6)
            print(f"| {time.monotonic() - began:.0f} | {samples[-1]:.1f} | {done.total()} |", flush=True)
        run.close()
    print(f"\nall right: {', '.join(f'{count} {name}' for name, count in done.items())}")
    print(f"memory grew by {growth(samples):.1f} MB from the middle third to the last")
    if growth(samples) > GROWTH_MB:
        sys.exit(f"that is more than {GROWTH_MB} MB")


if __name__ == "__main__":
    main()
