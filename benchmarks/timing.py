"""Measures the time of one call."""

import statistics
import timeit
from collections.abc import Sequence
from typing import Any

from benchmarks.engines import Function

MIN_SAMPLES = 5
MIN_SECONDS = 0.25
BATCH_SECONDS = 2e-4  # a thousand times the cost of reading the clock


def median_seconds(call: Function, args: Sequence[Any]) -> float:
    """The median over at least `MIN_SAMPLES` samples and `MIN_SECONDS`; a sample of a short call is a batch."""
    timer = timeit.Timer("call(*args)", globals={"call": call, "args": tuple(args)})
    timer.timeit(1)  # refills the caches and wakes the engine's threads
    batch, samples, total = 1, list[float](), 0.0
    while len(samples) < MIN_SAMPLES or total < MIN_SECONDS:
        seconds = timer.timeit(batch)
        if seconds < BATCH_SECONDS:
            batch *= 2
        else:
            samples.append(seconds / batch)
            total += seconds
    return statistics.median(samples)
