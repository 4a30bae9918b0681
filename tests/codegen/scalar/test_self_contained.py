"""For every kind of target, code needs no symbol that a process may lack and no feature that the CPU hides."""

import math
import re
import struct

import numba
import numpy as np
import pytest

import fuse
from fuse.codegen.builder import Module
from fuse.codegen.machine import compile_assembly, compile_object
from fuse.ir.ops import DTYPES, OPS
from fuse.ir.target import _X86_LEVELS, AARCH64, Target, named_target
from fuse.runtime.library import runtime_text
from fuse.runtime.native import IMPORTS
from tests.codegen.scalar.harness import add_kernel, loops

X86 = "x86_64-unknown-linux-gnu"
TARGETS = {name: Target(X86, name, frozenset(needs.split())) for name, needs in _X86_LEVELS.items()}
TARGETS |= {"aarch64": AARCH64, "native": named_target("native")}

# What every C library has. LLVM's own helpers, such as __extendhfsf2 and __powidf2, are in none.
MEMORY = re.compile(r"mem(cpy|set|move|cmp)|bcmp|_GLOBAL_OFFSET_TABLE_")
POSIX = re.compile(r"(pthread|sem)_\w+|malloc|free|madvise|clock_gettime|getrlimit|sched_yield|sigfillset|usleep")
C99_MATH = re.compile(r"(sin|cos|sincos|exp|exp2|log|log10|pow|fmod|floor|ceil|trunc|rint|erf|hypot|ldexp)f?")


def needed_symbols(text, target):
    """The undefined symbols of the ELF object, apart from those for copying memory."""
    image = compile_object(text, target)
    (start,), (size, count) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<HH", image, 58)
    sections = [struct.unpack_from("<4xI16xQQI", image, start + k * size) for k in range(count)]
    ((offset, length, strings),) = (rest for kind, *rest in sections if kind == 2)
    symbols = struct.iter_unpack("<I2xH16x", image[offset : offset + length])
    starts = [sections[strings][1] + name for name, section in symbols if name and not section]
    return {name for at in starts if not MEMORY.fullmatch(name := image[at : image.index(0, at)].decode())}


def kernel_symbols(monkeypatch, target, function, *args):
    monkeypatch.setattr("fuse.compiler.current_target", lambda: target)
    explanation = fuse.jit(function, strict=True).explain(*args)
    assert explanation.kernels and not explanation.fallbacks
    return set().union(*(needed_symbols(kernel.llvm, target) for kernel in explanation.kernels))


def every_kind_of_stage(x, places):
    out = np.zeros_like(x[0])
    out[places] = (x * x)[1, places]
    return out, x.sum(0), x.prod(1), x.cumsum(1), x @ x[:3].T, np.where(x != 0, x, x[::-1]).T.copy(), x.mean(), x.max()


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_no_kernel_needs_a_library(monkeypatch, name, dtype):
    x = np.ones((5, 19), dtype)
    assert kernel_symbols(monkeypatch, TARGETS[name], every_kind_of_stage, x, np.arange(7)) == set()


@pytest.mark.parametrize("name", TARGETS)
def test_runtime_needs_only_python_and_posix(name):
    needed = needed_symbols(runtime_text(TARGETS[name]), TARGETS[name]) - IMPORTS.keys()
    assert "malloc" in needed
    assert not {symbol for symbol in needed if not symbol.startswith("Py") and not POSIX.fullmatch(symbol)}


@numba.vectorize(["i8(i8, i8)", "f4(f4, f4)", "f8(f8, f8)"])
def mathematical(x, y):
    rounded = np.floor(x) + np.ceil(y) + np.rint(x) + np.trunc(y) + max(x, y) + x % y + x // y
    powers = math.pow(10, y * 0.5) + math.pow(2, x * 0.5) + math.pow(x * 0.5, 2.5)
    return rounded + powers + math.sin(x) * math.cos(x) + math.erf(y) + math.gamma(x) + math.log10(y)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("dtype", ["i8", "f4", "f8"])
def test_numba_function_needs_only_c99_and_numbas_helpers(monkeypatch, name, dtype):
    x = np.ones(19, dtype)
    needed = kernel_symbols(monkeypatch, TARGETS[name], lambda x, y: mathematical(x, y), x, x + 1)
    assert needed and not {s for s in needed if not C99_MATH.fullmatch(s) and not s.startswith("numba_")}


@pytest.mark.skipif(named_target("native").triple != X86, reason="needs LLVM's list of x86 features")
@pytest.mark.parametrize(
    ("level", "absent"), [("x86-64-v3", r"%zmm|%k\d|%.mm(1[6-9]|[23]\d)"), ("x86-64-v2", "%[yz]mm")]
)
def test_features_that_the_cpu_hides_are_not_used(level, absent):
    def assembly(target):
        module = Module(target)
        add_kernel(module, "kernel", "multiply", [np.dtype("i8")] * 2, np.dtype("i8"), 32)
        return compile_assembly(str(module), target)

    assert re.search(absent, assembly(Target(X86, "znver4", TARGETS["x86-64-v4"].features)))
    assert not re.search(absent, assembly(Target(X86, "znver4", TARGETS[level].features)))


@pytest.mark.parametrize(
    ("name", "lanes"), [("aarch64", 1), ("aarch64", 4), ("x86-64", 2), ("x86-64-v3", 4), ("x86-64-v4", 8)]
)
def test_no_op_calls_a_library(name: str, lanes: int) -> None:
    target = TARGETS[name]
    module = Module(target)
    for dtype in DTYPES:
        calls = [(op, *loop) for op in OPS for loop in loops(op, dtype)]
        for op, types, result in calls + [("cast", [dtype], result) for result in DTYPES]:
            add_kernel(module, f"kernel{len(module.functions)}", op, types, result, lanes)
    assert needed_symbols(str(module), target) == set()
