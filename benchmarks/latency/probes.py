"""The measurements of waiting, each for a process that has not loaded fuse yet."""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from typing import Any

import numpy as np

from benchmarks.alternation import alternate, check, jit
from benchmarks.problem import Problem
from benchmarks.timing import MIN_SAMPLES, MIN_SECONDS, once_seconds, wait_until_idle
from benchmarks.workloads import WORKLOADS

IMPORTS = """
from time import perf_counter
start = perf_counter()
import numpy
middle = perf_counter()
import fuse
print(middle - start, perf_counter() - middle)
"""
LENGTHS = range(9, 509)


def import_seconds() -> list[float]:
    """NumPy's and then fuse's, in bare interpreters: the harness has imported modules that fuse would pay for."""
    with tempfile.TemporaryDirectory(prefix="fuse-benchmark-") as bytecode:
        # An installed package has its bytecode, which a checkout may lack; the first run writes it.
        env = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", IMPORTS]
        _, *runs = [subprocess.check_output(command, env=env).split() for _ in range(1 + MIN_SAMPLES)]
    return [statistics.median(map(float, times)) for times in zip(*runs)]


def first_calls() -> list[float]:
    """The process's very first call, of a trivial function, and then the first call of each workload."""
    seconds = [once_seconds(jit(lambda x: x + 1), np.ones(100))]
    for name in WORKLOADS:
        function, arrays = Problem(name, "medium").build()
        jitted = jit(function)
        wait_until_idle()
        seconds.append(once_seconds(jitted, *arrays))
        check(function, jitted, arrays)
    return seconds


def compilations_over_lengths(workload: str) -> tuple[int, int]:
    """The traces and the compilations that it takes to see every length of the first argument."""
    function, (batch, *others) = Problem(workload, "medium").build(scale=2)
    assert len(batch) >= max(LENGTHS)
    jitted: Any = jit(function)
    for length in LENGTHS:
        check(function, jitted, [batch[:length], *others])
    return jitted.stats().traces, jitted.stats().compilations


def specialised_and_symbolic(workload: str) -> list[float] | None:
    """The time of a call after one size and after several; None if a new size still needs a compile."""
    problem = Problem(workload, "medium")
    function, arrays = problem.build()
    symbolic: Any = jit(function)
    for scale in (0.8, 1.2, 0.9):
        symbolic(*problem.build(scale)[1])
    compilations = symbolic.stats().compilations
    variants = [jit(function), symbolic]
    for variant in variants:
        check(function, variant, arrays)
    if symbolic.stats().compilations > compilations:
        return None
    return alternate([partial(variant, *arrays) for variant in variants], MIN_SAMPLES, MIN_SECONDS)
