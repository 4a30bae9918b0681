"""Shows each kernel against the machine's limit: copying its arrays once, or its products at the peak of FMA."""

import ctypes
import functools
import math
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from benchmarks import tables
from benchmarks.alternation import alternate, check, jit
from benchmarks.engines import Function
from benchmarks.problem import Problem
from benchmarks.process import Conditions, in_fresh_process
from benchmarks.report import figure
from benchmarks.timing import MIN_SAMPLES, MIN_SECONDS
from benchmarks.workloads import WORKLOADS

CHAINS, TRIPS = 12, 2_000_000
PROFILES = 5


def _peak() -> tuple[Function, int]:
    """A call that does nothing but independent float32 multiply-adds on every thread, and its operations."""
    import fuse
    from fuse.codegen.builder import I64, PTR, Module
    from fuse.codegen.scalar.floats import fma
    from fuse.ir.target import current_target
    from fuse.runtime.loader import load_module

    target, single = current_target(), np.dtype(np.float32)
    module, lanes, threads = Module(target), target.vector_bytes // 4, fuse.get_num_threads()
    code = module.function("peak", None, [PTR])
    places = [code.params[0].at(k * lanes, single) for k in range(CHAINS)]
    start = [code.constant(0, I64), *(place.load(single, lanes) for place in places)]
    _, *ends = code.loop(start, lambda k, *_: k < TRIPS, lambda k, *xs: [k + 1, *(fma(x, x, x) for x in xs)])
    for place, end in zip(places, ends):
        place.store(end)
    code.ret()
    library, pool = load_module(str(module), target), ThreadPoolExecutor(threads)
    zeros = np.zeros((threads, CHAINS * lanes), single)

    def run() -> None:
        list(
            pool.map(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.addresses["peak"]), [z.ctypes.data for z in zeros])
        )

    return run, 2 * threads * lanes * CHAINS * TRIPS


class KernelLimits(NamedTuple):
    seconds: float
    bytes_moved: int
    operations: int
    """In products, counted as float32 ones."""
    copy_bandwidth: float
    peak: float


def measure(problem: Problem) -> list[KernelLimits]:
    """A kernel's time is its share of a call's, and its copy moves as many bytes as it does."""
    function, arrays = problem.build()
    jitted = jit(function)
    check(function, jitted, arrays)
    kernels, (peak, peak_work) = jitted.explain().kernels, _peak()
    sources = [np.ones(kernel.bytes_moved // 8 + 1, np.float32) for kernel in kernels]
    copies = [functools.partial(copy, source) for source in sources for copy in (jit(lambda x: x.copy()), np.copy)]
    calls = [functools.partial(jitted, *arrays), peak, *copies]
    seconds, peak_seconds, *copy_seconds = alternate(calls, MIN_SAMPLES, MIN_SECONDS / 2)
    rows = [row for _ in range(PROFILES) for row in jitted.profile(*arrays).kernels]
    shares = [statistics.median(row.seconds for row in rows if row.kernel.llvm == kernel.llvm) for kernel in kernels]
    return [
        KernelLimits(
            seconds * share / sum(shares),
            kernel.bytes_moved,
            _operations(kernel),
            kernel.bytes_moved / min(copy_seconds[2 * k : 2 * k + 2]),
            peak_work / peak_seconds,
        )
        for k, (kernel, share) in enumerate(zip(kernels, shares))
    ]


def _operations(kernel: Any) -> int:
    stages = (stage for loop in kernel.kernel.loops for stage in loop.stages if stage.combiner == "dot")
    return sum(2 * math.prod(stage.shape) * stage.store.dtype.itemsize // 4 for stage in stages)


def _cells(kernel: KernelLimits) -> list[str]:
    bandwidth, rate = kernel.bytes_moved / kernel.seconds, kernel.operations / kernel.seconds
    cells = [figure(kernel.seconds * 1e6), figure(bandwidth / 1e9), figure(kernel.copy_bandwidth / 1e9)]
    products = [figure(rate / 1e9), f"{rate / kernel.peak:.0%}"] if rate else ["-", "-"]
    return [*cells, f"{bandwidth / kernel.copy_bandwidth:.0%}", *products]


def _row(problem: Problem, conditions: Conditions) -> list[str]:
    return ["; ".join(column) for column in zip(*map(_cells, in_fresh_process(conditions, measure, problem)))]


def main(argv: Sequence[str] | None = None) -> None:
    headings = ["µs", "GB/s", "a copy's GB/s", "of a copy", "GFLOP/s in products", "of FMA peak"]
    chosen = [
        tables.Table(
            size, headings, {f"{name} {size}": functools.partial(_row, Problem(name, size)) for name in WORKLOADS}
        )
        for size in ("medium", "large")
    ]
    tables.run("limits", __doc__, chosen, argv)


if __name__ == "__main__":
    from benchmarks import limits as importable  # The other processes find `measure` by its module's name.

    importable.main()
