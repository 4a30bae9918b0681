"""Shows each workload against the machine's limit: copying its arrays once, or its products at the peak of FMA."""

import ctypes
import functools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks import tables
from benchmarks.alternation import alternate, check, jit
from benchmarks.engines import Function, outputs
from benchmarks.problem import Problem
from benchmarks.process import Conditions, in_fresh_process
from benchmarks.report import figure
from benchmarks.timing import MIN_SAMPLES, MIN_SECONDS
from benchmarks.workloads import WORKLOADS

CHAINS, TRIPS = 12, 2_000_000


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


def measure(problem: Problem) -> tuple[float, float, float, float, float]:
    """The workload's seconds, bytes and operations in products; then a copy's bytes, and the peak's, a second."""
    function, arrays = problem.build()
    jitted = jit(function)
    check(function, jitted, arrays)
    size = sum(np.asarray(array).nbytes for array in (*arrays, *outputs(jitted(*arrays))))
    stages = [s for k in jitted.explain().kernels for loop in k.kernel.loops for s in loop.stages]
    work = sum(2 * math.prod(s.shape) * s.store.dtype.itemsize // 4 for s in stages if s.combiner == "dot")
    source, (peak, peak_work) = np.ones(size // 8, np.float32), _peak()
    copies = [functools.partial(copy, source) for copy in (jit(lambda x: x.copy()), np.copy)]
    calls = [functools.partial(jitted, *arrays), peak, *copies]
    seconds, peak_seconds, *copy_seconds = alternate(calls, MIN_SAMPLES, MIN_SECONDS / 2)
    return seconds, size, work, size / min(copy_seconds), peak_work / peak_seconds


def _row(problem: Problem, conditions: Conditions) -> list[str]:
    seconds, size, work, bandwidth, peak = in_fresh_process(conditions, measure, problem)
    rates = [size / seconds, bandwidth]
    cells = [figure(seconds * 1e6), *(figure(rate / 1e9) for rate in rates), f"{rates[0] / bandwidth:.0%}"]
    return cells + ([figure(work / seconds / 1e9), f"{work / seconds / peak:.0%}"] if work else ["-", "-"])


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
