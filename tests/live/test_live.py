"""Functions with effects, foreign calls and branches on values are compiled between those, and behave as written."""

import gc
import logging
import sys
import tempfile
import traceback
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest

import fuse
from benchmarks.programs import PROGRAMS
from tests.differential import grid, in_threads, same


def line_of(f, offset):
    return __file__, f.__wrapped__.__code__.co_firstlineno + offset


def test_loop_until_converged_reuses_one_compiled_trip():
    @fuse.jit
    def solve(a, tol):
        x, trips = a.copy(), 0
        while np.abs(x * x - a).max() > tol:
            x = 0.5 * (x + a / x)
            trips += 1
        return x, trips

    def run(scale):
        a = (np.abs(grid(0, 999)) + 1) * scale
        same(solve(a, 1e-9), solve.__wrapped__(a, 1e-9), ulp=0)

    run(1)
    settled = solve.stats()
    for scale in (10, 1000, 0.5):
        run(scale)
    assert solve.stats().traces == settled.traces
    assert solve.stats().kernel_calls > settled.kernel_calls + 15
    plan = solve.explain()
    assert plan.mode == "live"
    assert {(fallback.line, fallback.reason) for fallback in plan.fallbacks} == {
        (line_of(solve, 3), "Python needs the value of an array")
    }


def test_work_on_both_sides_of_a_foreign_call_is_fused_and_the_call_sees_a_real_array():
    seen = []

    @fuse.jit
    def f(x):
        y = np.tanh(x * 2) + 1
        z = y * y
        seen.append(z)
        return (z - 1) / 3

    for seed in range(3):
        same(f(grid(seed)), ((np.tanh(grid(seed) * 2) + 1) ** 2 - 1) / 3, atol=1e-15)
    assert [type(z) for z in seen] == [np.ndarray] * 3
    assert [(k.ops, len(k.outputs)) for k in f.explain().kernels] == [
        (["multiply", "tanh", "add", "multiply"], 1),
        (["subtract", "divide"], 1),
    ]


def test_helpers_methods_and_callable_objects_with_effects_are_compiled_too():
    class Layer:
        def __call__(self, x):
            self.last = x * 2 + 1
            return self.last - x

    def helper(x, layer):
        print(end="")
        return layer(np.abs(x) + 3)

    f, layer = fuse.jit(lambda x: helper(x, layer)), Layer()
    same(f(grid(0)), np.abs(grid(0)) + 4)
    same(layer.last, np.abs(grid(0)) * 2 + 7)
    assert {"absolute", "multiply"} <= {op for kernel in f.explain().kernels for op in kernel.ops}


def test_error_comes_from_the_users_line_after_the_earlier_effects_only():
    @fuse.jit
    def f(x, index, log):
        x += 1
        log.append("before")
        y = (x * 2)[index]
        log.append("after")
        x += y.sum()

    for index in ([1, 2], [1, 99], [3, 4], [-99, 0]):
        x, log = grid(0), []
        if max(map(abs, index)) < 37:
            f(x, np.array(index), log)
            assert log == ["before", "after"]
            continue
        with pytest.raises(IndexError) as caught:
            f(x, np.array(index), log)
        place = traceback.extract_tb(caught.tb)[-1]
        assert ((place.filename, place.lineno), place.name, log) == (line_of(f, 4), "f", ["before"])
        same(x, grid(0) + 1)


def test_error_that_the_function_keeps_catching_stops_costing_a_failed_run():
    @fuse.jit
    def f(a, b):
        try:
            return np.linalg.solve(a * 2 + 1, np.exp(b) * b + 1)
        except np.linalg.LinAlgError:
            return np.tanh(b) * 2 + 1

    a, b = np.zeros((200, 200)), grid(0, 200)
    for _ in range(40):
        same(f(a, b), f.__wrapped__(a, b), atol=1e-15)
    before = f.stats().kernel_calls
    f(a, b)
    assert (f.explain().mode, f.stats().kernel_calls > before) == ("live", True)


def test_logging_and_warnings_name_the_users_function_and_its_caller(caplog):
    @fuse.jit
    def noisy(x):
        y = x * 2 + 1
        logging.getLogger("user").warning("%s", y.sum())
        warnings.warn("careful", stacklevel=2)
        return y - 1

    with pytest.warns(UserWarning, match="careful") as caught:
        for _ in range(3):
            noisy(grid(0))
    assert {(r.funcName, r.lineno, r.message) for r in caplog.records} == {
        ("noisy", line_of(noisy, 3)[1], str((grid(0) * 2 + 1).sum()))
    }
    assert caught[-1].filename == __file__


def test_objects_live_and_die_when_they_would():
    class Token:
        pass

    @fuse.jit
    def f(x):
        folder = tempfile.TemporaryDirectory()
        path, token = Path(folder.name), Token()
        watched = weakref.ref(token)
        y = x * 2 + 1
        print(end="")
        del token
        z = y * y + 1
        return path.exists(), watched() is None, z

    for _ in range(3):
        same(f(grid(0)), (True, True, (grid(0) * 2 + 1) ** 2 + 1))


def test_variable_that_a_library_finds_by_name_in_the_callers_frame_is_there():
    def evaluate(text):
        return eval(text, {}, dict(sys._getframe(1).f_locals))

    @fuse.jit
    def f(x):
        scaled = x * 2 + 1  # noqa: F841
        return evaluate("scaled - 1")

    for seed in range(3):
        same(f(grid(seed)), grid(seed) * 2)
    assert f.stats().kernel_calls == 3


def test_interleaved_views_are_updated_in_order():
    def f(state, log):
        x, v = state[:, 0], state[:, 1]
        for _ in range(3):
            log.append(None)
            v -= 0.5 * x + 1
            x += 0.25 * v - 1
        return state

    g = fuse.jit(f)
    same(g(grid(0, (99, 2)), []), f(grid(0, (99, 2)), []), ulp=0)
    assert g.stats().kernel_calls >= 6


def test_python_value_that_keeps_changing_stops_causing_traces():
    @fuse.jit
    def f(x, history):
        history.append(None)
        return np.tanh(x) * len(history) + x

    history, counts = [], []
    for call in range(1, 31):
        same(f(grid(0), history), np.tanh(grid(0)) * call + grid(0), atol=1e-13)
        counts.append(f.stats().traces)
    assert counts[14] == counts[-1]


def test_set_keeps_the_order_that_building_it_gave():
    def f(x):
        chosen = {8, 0, 16, 24, 32, 1} | {40, 9}
        y = x * 2 + 1
        print(end="")
        return list(chosen), y

    def returns_it(x):
        return {8, 0, 16, 24, 32, 1} | {40, 9}, x * 2 + 1

    same(fuse.jit(f, strict=True)(grid(0)), f(grid(0)))
    assert list(fuse.jit(returns_it, strict=True)(grid(0))[0]) == list(returns_it(grid(0))[0])


def test_changed_defaults_and_code_are_noticed():
    def f(x, by=1.0):
        print(end="")
        return x * 2 + by

    g = fuse.jit(f)
    for by in (1.0, 1.0, 5.0):
        f.__defaults__ = (by,)
        same(g(grid(0)), grid(0) * 2 + by)
    f.__code__ = (lambda x, by: (print(end=""), x * 3 - by)[1]).__code__
    same(g(grid(0)), grid(0) * 3 - 5)


def test_scalar_python_is_left_as_it_is():
    @fuse.jit
    def f(words):
        counts = {}
        for word in words:
            print(end="")
            counts[word] = counts.get(word, 0) + len(word) * 2
        return counts

    assert f(["a", "bb", "a"]) == {"a": 4, "bb": 4}
    assert (f.explain().mode, f.stats().compilations) == ("numpy", 0)


def test_small_arrays_run_in_numpy_where_compiling_would_lose_and_large_ones_do_not():
    f = fuse.jit(lambda x: np.sort(np.sort(np.sort(x)) + 1))
    for length, mode in ((10, "numpy"), (11, "numpy"), (200_000, "replay"), (12, "numpy")):
        same(f(grid(0, length)), np.sort(grid(0, length)) + 1)
        assert f.explain().mode == mode


def test_one_call_compiles_for_a_limited_time_and_later_ones_do_the_rest(monkeypatch):
    monkeypatch.setattr("fuse.live.session.FREE_SECONDS", 0)
    monkeypatch.setattr("fuse.live.session.COMPILE_SHARE", 0)

    @fuse.jit
    def f(x):
        x = x * 2 + 1
        print(end="")
        x = x * 3 + 1
        print(end="")
        return x * 4 + 1

    for count in (1, 2, 3, 3):
        same(f(grid(0)), f.__wrapped__(grid(0)))
        assert len(f.explain().kernels) == count


def test_threads_may_learn_one_function_at_once():
    @fuse.jit
    def f(x, log):
        while x.max() > 1:
            x = x / 2 - 0.125
            log.append(float(x.sum()))
        return x

    def job(seed):
        for length in (37, 50, 3):
            x, got, want = grid(seed, length) * 8, [], []
            same((f(x, got), got), (f.__wrapped__(x, want), want))

    in_threads(*(lambda seed=seed: job(seed) for seed in range(6)))


def test_discarded_function_is_freed_with_all_that_it_learned():
    f = fuse.jit(lambda x: (print(end=""), x * 2 + 1)[1])
    f(grid(0)), f(grid(1))
    watched = weakref.ref(next(iter(f._sessions.values())))
    del f
    gc.collect()
    assert watched() is None


@pytest.mark.parametrize("name", PROGRAMS)
def test_whole_program_gives_numpys_results_and_runs_kernels(name):
    program = PROGRAMS[name]
    f = fuse.jit(program.function)
    for seed in (0, 0):
        program.check(f(*program.make(seed, 0.05)), program.function(*program.make(seed, 0.05)))
    assert f.stats().kernel_calls or "too small" in f.explain().reason


def test_every_frame_of_a_traceback_has_a_line_in_the_call_that_compiles():
    @fuse.jit
    def f(x, log):
        try:
            print(end="")
            return (x * 2 + 1)[log.pop()]
        except KeyError:
            return None

    with pytest.raises(IndexError) as caught:
        f(grid(0), [])
    assert all(number for _, number in traceback.walk_tb(caught.tb))


def test_lines_are_right_after_a_long_line():
    space = {}
    exec(f"def f(x):\n    print(end='')\n    y = {' ' * 130}x * 2\n    print(end='')\n    return y[99]", space)
    with pytest.raises(IndexError) as caught:
        fuse.jit(space["f"])(grid(0))
    assert traceback.extract_tb(caught.tb)[-1].lineno == 5
