"""An attribute of a library, or a builtin, is whatever it is when the call reads it."""

import functools
import itertools
import math
import operator
import subprocess
import sys
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

from tests.differential import grid, same

N = 2000

PATCHES = {
    "numpy.tanh": (np.square, lambda x: np.tanh(x * 0) + x),
    "numpy.pi": (3.0, lambda x: x * np.pi + 1),
    "numpy.where": (lambda *args: 7.0, lambda x: np.where(x > 0, x, 0) + x),
    "numpy.linalg.norm": (np.sum, lambda x: x * np.linalg.norm(x * 0 + 1, axis=0) + 1),
    "math.sqrt": (math.exp, lambda x: x * math.sqrt(4.0) + 1),
    "operator.xor": (operator.or_, lambda x: x * operator.xor(3, 1) + 1),
    "functools.reduce": (lambda *args: 5, lambda x: functools.reduce(np.add, [x, x]) + x),
    "itertools.accumulate": (list, lambda x: x * list(itertools.accumulate([1, 2]))[1] + 1),
    "builtins.round": (math.ceil, lambda x: x * round(2.25) + 1),
}


@pytest.mark.live_mode
def test_patched_attribute_of_numpy(jit):
    def f(x):
        return x * 2 + np.loadtxt(["1.5"])

    x, g = grid(0), jit(f)
    for _ in range(2):
        with mock.patch("numpy.loadtxt", return_value=50.0):
            same(g(x), f(x))
        same(g(x), f(x))


@pytest.mark.partly_numpy
@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("states", [(True, False, True), (False, True, False)], ids=["before", "after"])
@pytest.mark.parametrize("name", PATCHES)
def test_replaced_attribute_is_noticed(jit, name, states, is_live):
    replacement, function = PATCHES[name]
    f, x = (lambda x: (print(end=""), function(x))[1]) if is_live else function, grid(0, N)
    g = jit(f)
    for is_patched in states:
        with pytest.MonkeyPatch.context() as patch:
            if is_patched:
                patch.setattr(name, replacement)
            got, want = g(x), f(x)
        same(got, want)


@pytest.mark.partly_numpy
def test_compiler_does_not_use_a_replacement_that_the_function_never_reads(jit):
    def f(x):
        return x * 2 + math.exp(x.max() * 0) + np.sinc(x * 0 + 0.5)

    x, g = grid(0, N), jit(f)
    with mock.patch("numpy.exp", np.negative):
        same(g(x), f(x))
    same(g(x), f(x))


@pytest.mark.parametrize("patch", ['"numpy.min", np.max', '"numpy.zeros"', '"numpy.empty"', '"builtins.max"'])
def test_patch_during_the_first_call_of_a_process_leaves_no_trace(patch):
    script = f"""if True:
        import numpy as np, fuse
        from unittest import mock
        x, plain = np.arange(4000.0), lambda x: np.min(x * 2 + 1) + np.max(x * 2 + 1)
        with mock.patch({patch}):
            f = fuse.jit(plain)
            assert f(x) == plain(x)
        assert f(x) == 8000 and f.stats().kernel_calls
    """
    subprocess.run([sys.executable, "-c", script], check=True)


ATTRIBUTES = {
    "reduce": (np.add, lambda *args, **kwargs: 7.0, lambda x: np.add.reduce(x * 0) + x),
    "reduceat": (np.add, lambda *args: 7.0, lambda x: np.add.reduceat(x * 0, [0]) + x),
    "scale": (np.exp, 5, lambda x: x * getattr(np.exp, "scale", 3) + 1),
    "eps": (np.finfo("f8"), np.float64(1), lambda x: x * np.finfo(x.dtype).eps + 1),
    "tiny": (np.finfo("f8"), np.float64(1), lambda x: x + np.finfo(x.dtype).tiny + 1),
    "max": (np.iinfo, 5, lambda x: x * np.iinfo("i1").max + 1),
}


@pytest.mark.partly_numpy
@pytest.mark.parametrize("states", [(True, False, True), (False, True, False)], ids=["before", "after"])
@pytest.mark.parametrize("name", ATTRIBUTES)
def test_patched_attribute_of_a_ufunc_or_of_limits_is_noticed(jit, name, states):
    owner, replacement, f = ATTRIBUTES[name]
    g, x = jit(f), grid(0, 20_000)
    for is_patched in states:
        with mock.patch.object(owner, name, replacement, create=name == "scale") if is_patched else nullcontext():
            got, want = g(x), f(x)
        same(got, want)


def test_guards_on_ufuncs_and_limits_run_no_python(jit):
    g = jit(lambda x: np.add.reduce(x * 2) + x * np.finfo(x.dtype).eps + np.finfo("f4").tiny + np.iinfo("i1").max)
    x, events, profiler = grid(0), [], sys.getprofile()
    g(x)
    sys.setprofile(lambda frame, event, arg: events.append(event))
    try:
        g(x)
    finally:
        sys.setprofile(profiler)
    assert "call" not in events
