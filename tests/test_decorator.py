"""The decorated function looks and travels like the original, and says plainly when it is not compiled."""

import copy
import functools
import inspect
import os
import pickle
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
import pytest

import fuse
import fuse.jitted
from tests.differential import grid, in_threads, same

ROOT = Path(__file__).parents[1]


@fuse.jit
def scaled(x: np.ndarray, factor: float = 2.0, *, shift: float = 0.0) -> np.ndarray:
    """Scale and shift."""
    return x * factor + shift


class Layer:
    def __init__(self, gain):
        self.gain = gain

    @fuse.jit(strict=True)
    def forward(self, x):
        """Apply the gain."""
        return self.inner(x) + self.offset(x) + self.twice(x)

    @fuse.jit(strict=True)
    def inner(self, x):
        return x * self.gain

    @fuse.jit(strict=True)
    @staticmethod
    def offset(x):
        return x + 1

    @fuse.jit(strict=True)
    @classmethod
    def twice(cls, x):
        return x * 2


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    return done.stdout + done.stderr


def test_name_doc_and_signature_are_kept():
    assert (scaled.__name__, scaled.__doc__, scaled.__module__) == ("scaled", "Scale and shift.", __name__)
    assert inspect.signature(scaled) == inspect.signature(scaled.__wrapped__)
    method = Layer(1.0).forward
    assert (method.__name__, method.__doc__, str(inspect.signature(method))) == ("forward", "Apply the gain.", "(x)")


def test_static_type_is_kept(tmp_path):
    (tmp_path / "user.py").write_text(
        textwrap.dedent("""
        import fuse

        @fuse.jit
        def f(x: int, *, y: str) -> bytes: return b""

        class C:
            @fuse.jit(strict=True)
            def m(self, x: int) -> float: return 0.0

        reveal_type(f(1, y=""))
        reveal_type(C().m(1))
        f("wrong", y="")
        C().m("wrong")
        """)
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(tmp_path / "user.py")]
    report = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout.replace("builtins.", "")
    assert ('"bytes"' in report, '"float"' in report, report.count("[arg-type]")) == (True, True, 2), report


def test_methods_see_their_own_object_and_share_code():
    x, before = grid(0), Layer.forward.stats().traces
    for gain in (2.0, 3.0):
        same(Layer(gain).forward(x), x * gain + (x + 1) + x * 2)
    assert Layer.forward.stats().traces - before <= 1
    layer = Layer(1.0)
    assert layer.forward == layer.forward != Layer(1.0).forward
    assert len(layer.forward.explain(x).kernels) == 1
    same((Layer.offset(x), layer.twice(x)), (x + 1, x * 2))


def test_other_callables_can_be_decorated():
    x = grid(0)
    for function in (np.sqrt, functools.partial(np.add, 2.0), Layer(3.0).inner, scaled):
        decorated = fuse.jit(function, strict=True)
        same(decorated(abs(x)), function(abs(x)))
        assert decorated.stats().kernel_calls == 1


def test_what_is_not_callable_is_refused():
    with pytest.raises(TypeError, match="takes a function, not int"):
        fuse.jit(3)


def test_functions_and_methods_pickle():
    x = grid(0)
    assert pickle.loads(pickle.dumps(scaled)) is scaled
    assert copy.deepcopy(scaled) is scaled
    same(pickle.loads(pickle.dumps(Layer(3.0).inner))(x), x * 3)
    same(pickle.loads(pickle.dumps(fuse.jit(np.negative)))(x), -x)


def test_function_of_a_script_pickles():
    code = """
        import pickle, numpy as np, fuse
        @fuse.jit
        def f(x, k=2): return x * k
        g = pickle.loads(pickle.dumps(f))
        print(g(np.ones(2)), g.stats().kernel_calls, g.__name__, pickle.loads(pickle.dumps(g))(np.ones(1)))"""
    assert python(code) == "[2. 2.] 1 f [2.]\n"


def test_stats_count_calls_kernels_traces_and_compilations(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSE_CACHE_DIR", str(tmp_path))
    f = fuse.jit(lambda x: np.sort(x * 2 + 1) * x + 1)
    assert f.stats() == (0, 0, 0, 0, 0)
    for x in (grid(0), grid(1), grid(2, dtype="f4"), np.ma.array(grid(3))):
        f(x)
    assert f.stats()._asdict() == {"calls": 4, "kernel_calls": 6, "traces": 3, "compilations": 2, "cache_hits": 0}


def test_threads_that_make_the_first_call_together_share_one_trace():
    f = fuse.jit(lambda x: np.exp(x).sum(0), strict=True)
    in_threads(*[lambda: f(grid(0, (9, 9)))] * 6)
    assert (f.stats().calls, f.stats().kernel_calls, f.stats().traces) == (6, 6, 1)


def test_attributes_of_the_function_and_of_a_callable_object_are_left_alone():
    class Scaler:
        stats = explain = None

        def __call__(self, x):
            return x * self.calls

    scaler, f = Scaler(), fuse.jit(lambda x: x)
    scaler.calls = scaler.stats = f.calls = f.last = 2.0
    same(fuse.jit(scaler, strict=True)(grid(0)), grid(0) * 2)
    f(grid(0))
    assert (f.calls, f.last, fuse.jit(scaler).stats().calls) == (2.0, 2.0, 0)


def test_strict_names_the_line_and_the_cause_and_runs_nothing():
    log = []

    @fuse.jit(strict=True)
    def f(x):
        log.append(locals())

    line = f.__wrapped__.__code__.co_firstlineno + 2
    with pytest.raises(fuse.FallbackError, match=rf"test_decorator.py:{line}: .*locals"):
        f(grid(0))
    assert log == []


def test_strict_still_raises_numpys_own_errors():
    with pytest.raises(ValueError, match="could not be broadcast"):
        fuse.jit(lambda a, b: a + b, strict=True)(grid(0, 3), grid(0, 4))
    with pytest.raises(IndexError):
        fuse.jit(lambda a, k: a[k], strict=True)(grid(0, 3), np.array([3]))


def test_fault_in_the_compiler_warns_once_and_gives_numpys_answer(monkeypatch):
    monkeypatch.setattr(fuse.compiler, "program_for", lambda *_: 1 / 0)
    f = fuse.jit(lambda x: x + 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for dtype in ("f8", "f8", "f4"):
            same(f(grid(0, dtype=dtype)), grid(0, dtype=dtype) + 1)
    assert [(w.category, w.filename) for w in caught] == [(fuse.CompilerWarning, __file__)]
    with pytest.raises(ZeroDivisionError):
        fuse.jit(lambda x: x + 1, strict=True)(grid(0))


def test_function_that_keeps_needing_new_traces_stops_being_traced(monkeypatch):
    monkeypatch.setattr(fuse.jitted, "FREE_TRACES", 3)
    f = fuse.jit(lambda x, name: x * len(name))
    for count in range(20):
        same(f(grid(0), "a" * count), grid(0) * count)
    settled = f.stats().traces
    for count in range(20, 40):
        same(f(grid(0), "a" * count), grid(0) * count)
    assert f.stats().traces == settled
    assert "too often" in str(f.explain())


REPORT = """
    import sys, numpy as np, fuse
    f = fuse.jit(lambda x: np.exp(x).sum())
    assert "llvmlite" not in sys.modules
    f(np.ones(999, "f4"))
    e = f.explain()
    code = "".join(kernel.assembly for kernel in e.kernels)
    widest = [r for r in ("xmm", "ymm", "zmm") if r in code][-1:]
    print(e.mode, fuse.get_num_threads(), widest, "numba" in sys.modules)"""


def test_environment_can_disable_compiling():
    assert python(REPORT, FUSE_DISABLE="1", FUSE_NUM_THREADS="3") == "numpy 3 [] False\n"


@pytest.mark.parametrize(("name", "register"), [("x86-64-v3", "ymm"), ("x86-64", "xmm")])
def test_environment_selects_a_lesser_target(name, register):
    if "avx2" not in fuse.compiler.current_target().features:
        pytest.skip("needs a processor with AVX2")
    assert python(REPORT, FUSE_TARGET=name, FUSE_NUM_THREADS="1") == f"replay 1 ['{register}'] False\n"


def test_unknown_target_is_a_clear_error():
    assert "FUSE_TARGET is 'z80'; this machine can run native" in python(REPORT, FUSE_TARGET="z80")
