"""A function made with `numba.vectorize` gives what it gives eagerly, inside the kernel wherever that is safe."""

import ctypes
import math
import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from tests.codegen.scalar.harness import TARGETS, runnable_target
from tests.differential import TIMEOUT, grid, noise, same

TABLE = np.array([3.0, 1.0, 4.0, 1.5])


@numba.vectorize(["i8(i8)"])
def collatz(n):
    """Never returns for 0, which is what the lanes past the end of an array hold."""
    steps = 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


@numba.vectorize(["f4(f4, f4)", "f8(f8, f8)"])
def huber(x, delta):
    if abs(x) < delta:
        return x * x
    return delta * (abs(x) + abs(x) - delta)


def assert_fused(jit, f, *args, kernels=1):
    jitted = jit(f)
    same(jitted(*args), f(*args), ulp=0)
    explanation = jitted.explain(*args)
    assert (len(explanation.kernels), explanation.fallbacks) == (kernels, [])
    return explanation.kernels[0]


@pytest.mark.parametrize("name", TARGETS)
def test_function_is_inlined_with_its_neighbours(jit, monkeypatch, name):
    runnable_target(name)
    monkeypatch.setenv("FUSE_TARGET", name)
    kernel = assert_fused(jit, lambda n, x: collatz(n + 1) * huber(x - 1, 0.5), np.arange(103), noise(0, 103))
    assert {"collatz", "huber", "add", "multiply"} <= set(kernel.ops)
    assert "user_" not in kernel.assembly


def test_light_branches_are_vectorised(jit):
    runnable_target("x86-64-v3")
    kernel = assert_fused(jit, lambda x: huber(x, 1.25), noise(0, 1024, "f4"))
    assert "mulps" in kernel.assembly
    assert "mulss" not in kernel.assembly


@pytest.mark.parametrize(
    "f",
    [
        lambda n: collatz(n[1:]),
        lambda n: collatz(n[n > 0]).sum(),
        lambda n: collatz(n[1:].reshape(6, 11).T).max(axis=1),
        lambda n: np.concatenate([n, collatz(n[1:] * 2), n]),
        lambda n: np.pad(collatz(n[1:] * 3), 2),
        lambda n: collatz(n[5]) + collatz(27) + n,
        lambda n: collatz(n[:0]),
        lambda n: np.outer(n, n[:6] * 1.0) @ collatz(n[1:].reshape(6, 11)),
    ],
)
def test_function_runs_only_on_the_elements_that_it_is_given(jit, f):
    same(jit(f)(np.arange(67)), f(np.arange(67)))


def test_operands_broadcast_and_cast_as_in_an_eager_call(jit):
    def f(x, n, out):
        huber(x, n, out=out)
        return huber(x, 2), huber(x[:, :1], n), huber(n, 0.5), huber(1.0, 2), huber(x[0, 0], x.T), out

    x, n = noise(0, (9, 13), "f4"), grid(1, 13, "i2")
    same(jit(f)(x, n, np.zeros((9, 13))), f(x, n, np.zeros((9, 13))), ulp=0)


@pytest.mark.parametrize("dtypes", [["i2", "f4", "f8", "i2"], ["f8", "f4", "?"]])
def test_lazy_function_compiles_the_loops_that_eager_calls_would(jit, dtypes):
    ours, eager = (numba.vectorize(lambda x, y: x if x > y else y) for _ in range(2))
    jitted = jit(lambda x: ours(x, x[::-1]))
    for dtype in dtypes:
        x = grid(0, 37, dtype)
        same(jitted(x), eager(x, x[::-1]))
        assert ours.types == eager.types


def test_booleans_narrow_integers_and_complex_numbers(jit):
    turn = numba.vectorize(lambda z, flag, k: np.exp(z) ** 1.5 * k if flag else z)
    is_small = numba.vectorize(lambda z, k: abs(z) < k)
    z = (noise(0) + 1j * noise(1)).astype("c8")
    assert_fused(jit, lambda z, k: turn(z, is_small(z, k), k), z, grid(2, 37, "i1"))


def test_libraries_helpers_and_tables_are_linked(jit):
    factorial = numba.njit(lambda n: math.gamma(n + 1.0))
    f = numba.vectorize(lambda x: factorial(x) + math.erf(x) * TABLE[int(x * 2)] + math.exp(x) % 0.3)
    assert_fused(jit, lambda x: f(x) + x, noise(0, high=1.9))


@pytest.mark.parametrize("name", ["same", "add", "copy", 'a"b @c\n; linked module\n'])
def test_names_are_only_labels(jit, name):
    first, second = numba.vectorize(lambda x: x + 1), numba.vectorize(lambda x: x * 3)
    first.__name__ = second.__name__ = name
    x = noise(0)
    kernel = assert_fused(jit, lambda x: first(x) - second(x), x)
    assert [op.startswith(name) for op in kernel.ops] == [True, True, False]
    for function in first, second:
        assert_fused(jit, lambda x, function: function(x), x, function)


def test_another_function_in_the_same_place_is_noticed(jit):
    jitted, x = jit(lambda function, x: function(x, 1.0)), noise(0)
    for function in huber, numba.vectorize(lambda x, y: x - y), huber:
        same(jitted(function, x), function(x, 1.0), ulp=0)


def test_function_that_may_raise_runs_between_kernels(jit):
    @numba.vectorize
    def root(x):
        if x < 0:
            raise ValueError("negative")
        return math.sqrt(x)

    def f(x, out):
        root(x)
        out += 1

    jitted, x, out = jit(f), noise(0), np.zeros(3)
    jitted(x, out)
    assert [fallback.reason for fallback in jitted.explain(x, out).fallbacks] == ["NumPy runs root"]
    with pytest.raises(ValueError, match="negative"):
        jitted(-x, out)
    assert out.tolist() == [1, 1, 1]
    same(jit(lambda x: root(x[x > 0]).max())(x - 1), root(x.max() - 1), ulp=0)


@pytest.mark.parametrize(
    ("body", "options"), [(lambda x: np.full(3, x)[int(x)], {}), (lambda x: x / 3 + x * x, {"fastmath": True})]
)
def test_numba_runs_what_allocates_or_uses_fast_math(jit, body, options):
    function, x = numba.vectorize(**options)(body), noise(0)
    jitted = jit(lambda x: function(x) * 2)
    same(jitted(x), function(x) * 2, ulp=0)
    assert len(jitted.explain(x).fallbacks) == 1


def test_random_numbers_are_drawn_once_each(lenient_jit):
    jitter, seed = numba.vectorize(lambda x: x + np.random.random()), numba.njit(lambda: np.random.seed(0))

    def f(x):
        jitter(x)
        return (jitter(x * x + 1) - jitter(x * x + 1)) * x + 2, jitter(0.0)

    jitted, x = lenient_jit(f), noise(0, 200_000)
    seed()
    expected = [f(x), f(x)]
    seed()
    same([jitted(x), jitted(x)], expected, ulp=0)


def test_code_with_addresses_or_objects_stays_out_of_kernels(lenient_jit):
    seen = []
    callback = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: seen.append(x) or x)
    by_address = numba.vectorize(lambda x: callback(x))
    by_object = numba.vectorize(["f8(f8)"], forceobj=True)(lambda x: seen.append(x) or x)
    in_parallel = numba.vectorize(["f8(f8)"], target="parallel")(lambda x: x + np.random.random())
    jitted = lenient_jit(lambda x: in_parallel(np.zeros(4)) + x, strict=True)
    assert (jitted(TABLE) != jitted(TABLE)).all()
    for function in by_address, by_object:
        seen.clear()
        same(lenient_jit(lambda x, f: f(x) + f(x))(TABLE, function), 2 * TABLE)
        assert seen == [*TABLE, *TABLE]


SCRIPT = """
import math, os, sys, numba, numpy as np, fuse
from fuse.runtime.loader import compilations

if sys.argv[1] == "warm":
    numba.njit(lambda: 0)()  # Numba numbers its functions, so every name now differs.

@numba.vectorize(["f8(f8)"], cache=True)
def g(x):
    return math.gamma(x) if x > 1 else x

f, x = fuse.jit(lambda x: g(x) + 1, strict=True), np.linspace(0, 5, 99)
assert (f(x) == g(x) + 1).all() and not f.explain(x).fallbacks
assert (compilations() == 0) == (sys.argv[1] == "warm")
if not os.fork():
    os._exit(int((f(x) != g(x) + 1).any() or (f(x[::2]) != g(x[::2]) + 1).any()))
assert os.wait()[1] == 0
"""


def test_cached_kernel_works_in_another_process_and_after_fork(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "FUSE_CACHE_DIR": str(tmp_path)}
    for state in "cold", "warm":
        subprocess.run([sys.executable, tmp_path / "script.py", state], check=True, env=environment, timeout=TIMEOUT)
