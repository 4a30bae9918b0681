"""Live mode finds the array work in the usual shapes of code, and stops spending Python's time where there is none."""

import collections
import contextlib
import functools
import sys

import numpy as np
import pytest

import fuse
from tests.differential import grid, same


@contextlib.contextmanager
def python_calls():
    """Counts the calls of fuse's own Python functions, by name."""
    counts = collections.Counter()

    def count(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("fuse."):
            counts[frame.f_code.co_name] += 1

    sys.setprofile(count)
    try:
        yield counts
    finally:
        sys.setprofile(None)


def noisy(x):
    print(end="")
    return x * 2 + 1


def helper_in_comprehension(x):
    return [noisy(x) for _ in range(5)]


def effect_in_comprehension(x):
    rng = np.random.default_rng(0)
    return [x * rng.random() + 1 for _ in range(5)]


def generator_expression(x):
    return list(noisy(x) for _ in range(5))  # noqa: C400


def steps(x):
    for _ in range(5):
        print(end="")
        x = x * 0.5 + 1
        yield x


def helper_generator(x):
    return list(steps(x))


@np.errstate(divide="ignore")
def wrapped_by_a_library(x):
    for _ in range(5):
        print(end="")
        x = x * 2 + 1
    return x


def idle_first_trip(x):
    def damp(x, k):
        return x * 0.5 + 1 if k else x

    for k in range(6):
        print(end="")
        x = damp(x, k)
    return x


@pytest.mark.parametrize(
    "f",
    [
        helper_in_comprehension,
        effect_in_comprehension,
        generator_expression,
        helper_generator,
        wrapped_by_a_library,
        idle_first_trip,
    ],
)
def test_every_trip_runs_a_kernel_and_every_break_is_on_a_line_of_the_users(f):
    g = fuse.jit(f)
    for seed in range(3):
        before = g.stats().kernel_calls
        same(g(grid(seed)), f(grid(seed)), ulp=0)
    assert g.stats().kernel_calls - before == 5
    assert {fallback.line[0] for fallback in g.explain().fallbacks} == {__file__}


def test_decorated_generator_is_lazy_and_compiled():
    g, x = fuse.jit(steps), grid(0)
    got, want = g(x), steps(x)
    x += 1
    same(list(got), list(want), ulp=0)
    assert g.stats().kernel_calls == 5


def test_generator_without_array_work_is_not_slowed_item_by_item():
    def numbers(count):
        for k in range(count):
            print(end="")
            yield k * 2

    f = fuse.jit(lambda x: x * sum(numbers(100)) + 1)
    f(grid(0)), f(grid(0))
    with python_calls() as counts:
        same(f(grid(0)), grid(0) * 9900 + 1)
    assert counts.total() < 50


def test_variable_that_only_another_branch_binds_does_not_stop_a_segment():
    def f(x, shifts, reads):
        if shifts:
            shift = x + 1
        print(end="")
        return x * 2 + shift if reads else x * 3 + 1

    g = fuse.jit(f)
    for flag in (True, False, False):
        before = g.stats().kernel_calls
        same(g(grid(0), flag, flag), f(grid(0), flag, flag), ulp=0)
    assert g.stats().kernel_calls == before + 1
    with pytest.raises(UnboundLocalError):
        g(grid(0), False, True)


def test_segment_that_meets_ever_new_cases_rests_natively_and_then_learns_again(monkeypatch):
    monkeypatch.setattr("fuse.live.routine.FREE_TRACES", 3)
    monkeypatch.setattr("fuse.live.routine.LEAST_REST", 100)

    @fuse.jit
    def f(box):
        x = box.pop()
        return np.sort(np.sort(np.sort(x))) + 1

    arrays = [grid(0, (rows, columns)) for rows in range(2, 9) for columns in range(2, 9)]
    for x in arrays:
        same(f([x]), np.sort(x) + 1)
    with python_calls() as counts:
        for x in arrays:
            f([x])
    assert (counts["miss"], f.stats().kernel_calls) == (0, 0)
    assert "its arrays are too small to gain" in [fallback.reason for fallback in f.explain().fallbacks]
    for _ in range(5):
        f([arrays[0]]) if f.stats().calls < 102 else f([np.zeros(200_000)])
    assert f.stats().kernel_calls


def test_helper_whose_work_starts_late_is_compiled():
    def measure(x, log):
        log.append(None)
        return x if len(log) < 50 else x * 0.5 + 1

    def f(x, log):
        for _ in range(200):
            x = measure(x, log)
        return x

    g = fuse.jit(f)
    same(g(grid(0), []), f(grid(0), []), ulp=0)
    assert g.stats().kernel_calls > 100


def test_helper_whose_arrays_are_too_small_mostly_runs_as_it_is():
    def tidy(x):
        print(end="")
        return np.sort(np.sort(np.sort(x))) + 1

    @fuse.jit
    def f(x):
        for _ in range(500):
            x = tidy(x)
        return x

    f(grid(0, 10))
    with python_calls() as counts:
        same(f(grid(0, 10)), f.__wrapped__(grid(0, 10)))
    assert counts["driver"] < 50


def test_bound_method_and_partial_reuse_their_driver_and_see_changes():
    class Model:
        def step(self, x, by=1.0):
            print(end="")
            return x * 2 + by

    bound, partial = fuse.jit(Model().step), functools.partial(Model.step, None, by=1.0)
    applied = fuse.jit(partial)
    for by in (1.0, 1.0, 5.0):
        Model.step.__defaults__, partial.keywords["by"] = (by,), -by
        same((bound(grid(0)), applied(grid(0))), (grid(0) * 2 + by, grid(0) * 2 - by))
    with python_calls() as counts:
        bound(grid(0))
    assert counts["driver"] == 0


def test_line_tracer_sees_the_lines_that_python_runs_and_changes_nothing():
    lines = set()

    def tracer(frame, event, _):
        if frame.f_code.co_name == "steps":
            lines.add(frame.f_lineno - frame.f_code.co_firstlineno)
            return frame.f_locals is not None and tracer
        return None

    g, earlier = fuse.jit(helper_generator), sys.gettrace()
    sys.settrace(tracer)
    try:
        got = [g(grid(0)) for _ in range(2)]
    finally:
        sys.settrace(earlier)
    same(got, [helper_generator(grid(0))] * 2, ulp=0)
    assert {1, 2, 4} <= lines
