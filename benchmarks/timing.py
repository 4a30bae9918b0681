"""Measures the time of one call."""

import statistics
import time
import timeit
from collections.abc import Sequence
from typing import Any

from benchmarks.engines import Function

MIN_SAMPLES = 5
MIN_SECONDS = 0.25
BATCH_SECONDS = 2e-4  # a thousand times the cost of reading the clock


def median_seconds(
    call: Function, args: Sequence[Any], min_samples: int = MIN_SAMPLES, min_seconds: float = MIN_SECONDS
) -> float:
    """The median over at least `min_samples` samples and `min_seconds`; a sample of a short call is a batch."""
    timer = timeit.Timer("call(*args)", globals={"call": call, "args": tuple(args)})
    timer.timeit(1)  # refills the caches and wakes the engine's threads
    batch, samples, total = 1, list[float](), 0.0
    while len(samples) < min_samples or total < min_seconds:
        seconds = timer.timeit(batch)
        if seconds < BATCH_SECONDS:
            batch *= 2
        else:
            samples.append(seconds / batch)
            total += seconds
    return statistics.median(samples)


def wait_until_idle(step: float = 0.01, attempts: int = 100) -> None:
    """Wait for this process's own BLAS threads, which spin for a while after a product."""
    for _ in range(attempts):
        before = time.process_time()
        time.sleep(step)
        if time.process_time() - before < step / 10:
            return


def once_seconds(call: Function, *args: Any) -> float:
    start = time.perf_counter()
    call(*args)
    return time.perf_counter() - start
