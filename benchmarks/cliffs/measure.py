"""The measurements, each of which runs in a process of its own."""

import warnings
from functools import partial

import numpy as np

from benchmarks.alternation import alternate, jit, load_compiler
from benchmarks.cliffs import slow_programs
from benchmarks.engines import Function
from benchmarks.timing import MIN_SAMPLES, MIN_SECONDS, once_seconds
from benchmarks.workloads import SIZES


def time_slow_program(name: str) -> tuple[float, float, float, str]:
    function, make_args = slow_programs.WORKLOADS[name]
    load_compiler()
    jitted = jit(function, strict=False)
    ours, theirs = (make_args(np.random.default_rng(0), 1.0) for _ in range(2))
    first_call = once_seconds(jitted, *ours)
    np.testing.assert_allclose(*(f(*make_args(np.random.default_rng(0), 1.0)) for f in (jitted, function)), 1e-5, 1e-6)
    fuse, numpy = alternate([partial(jitted, *ours), partial(function, *theirs)], MIN_SAMPLES, MIN_SECONDS)
    return first_call, fuse, numpy, jitted.explain().mode  # type: ignore[attr-defined]


def time_warning(function: Function, size: str) -> list[float]:
    """The seconds of a call that warns, of the same with its warnings off, and of NumPy's."""
    rng, shape = np.random.default_rng(0), (SIZES[size] // 64, 64)
    x, y = rng.standard_normal(shape), rng.random(shape) * (rng.random(shape) > 0.1)
    warnings.showwarning = lambda *_: None
    jitted = jit(function)
    np.testing.assert_allclose(jitted(x, y), function(x, y), atol=1e-10)
    loud, numpy = alternate([partial(jitted, x, y), partial(function, x, y)], MIN_SAMPLES, MIN_SECONDS)
    with np.errstate(all="ignore"):
        return [loud, *alternate([partial(jitted, x, y)], MIN_SAMPLES, MIN_SECONDS), numpy]
