"""`np.errstate` and the warning filters govern a decorated function as they do the plain one."""

import itertools
import warnings

import numpy as np
import pytest

import fuse
from tests.differential import check, grid, in_threads, noise, raised, same, texts, warned

N = 20_000


def everything(x):
    return 1 / x, x * 1e308, np.sqrt(x), np.log(x)


@pytest.mark.parametrize("actions", itertools.product(["warn", "ignore"], repeat=3))
def test_errstate_of_the_caller_and_of_the_function(actions):
    settings, x = dict(zip(["divide", "over", "invalid"], actions)), grid(0, N)

    def scoped(x):
        with np.errstate(**settings):
            inside = everything(x)
            with np.errstate(divide="warn"):
                return inside, 2 / x

    for f, outside in [(everything, settings), (scoped, {}), (scoped, {"all": "ignore"})]:
        fused = fuse.jit(f, strict=True)
        with np.errstate(**outside):
            same(warned(fused, x), warned(f, x))
        assert fused.explain().mode == "replay"


@pytest.mark.parametrize("settings", [{"under": "warn"}, {"all": "warn"}])
def test_underflow_is_reported_when_asked(settings):
    def f(x):
        return x * 1e-200 * 1e-200

    def scoped(x):
        with np.errstate(**settings):
            return f(x)

    x = noise(0, N)
    with np.errstate(**settings):
        assert texts(fuse.jit(f), x) == texts(f, x) != []
    assert texts(fuse.jit(scoped), x) == texts(scoped, x) != []


def test_default_filter_shows_a_warning_once_for_each_line():
    fused = fuse.jit(lambda x: 1 / x, strict=True)
    with warnings.catch_warnings(record=True, action="default") as caught:
        for _ in range(3):
            fused(grid(0, N))
    assert len(caught) == 1


def test_warning_turned_into_an_error_is_caught():
    def f(x):
        try:
            return np.log(x) * 2 + 1
        except RuntimeWarning:
            return np.zeros_like(x)

    with warnings.catch_warnings(action="error"):
        check(lambda f: fuse.jit(f, strict=True), f, lambda i: (noise(i, N) - i,), atol=1e-14)


def update(x, y):
    x[:100] += 1
    y /= x
    x *= 2


def march(x, y):
    for i in range(50):
        y[i] += 1
        y[i + 1] = 1 / x[i]


def sort_between(x, y):
    x[5] = 7
    y[:] = np.sort(x)
    y **= -1


@pytest.mark.parametrize("f", [update, march, sort_between])
def test_error_leaves_numpys_writes_and_clean_data_runs_kernels(f):
    fused = fuse.jit(f, strict=True)
    dirty = noise(0, N)
    dirty[[20, 200]] = 0
    for action, x in itertools.product(["ignore", "error", "ignore"], [noise(0, N), dirty]):
        want, got, before = (x.copy(), noise(1, N)), (x.copy(), noise(1, N)), fused.stats().kernel_calls
        with warnings.catch_warnings(action=action):
            error = raised(f, *want)
            assert raised(fused, *got) is error is (RuntimeWarning if action == "error" and x is dirty else None)
        same(got, want)
        assert error or fused.stats().kernel_calls > before


@pytest.mark.parametrize(
    "rule",
    [{"message": "invalid"}, {"message": "divide"}, {"module": __name__}, {"module": "other"}, {"lineno": 1}],
)
def test_filter_that_makes_only_some_warnings_errors(rule):
    fused, x = fuse.jit(everything, strict=True), np.abs(grid(0, N)) / 8

    def outcome(f):
        with warnings.catch_warnings(record=True, action="always") as caught:
            warnings.filterwarnings("error", category=RuntimeWarning, **rule)
            return raised(f, x), [str(w.message) for w in caught]

    error, shown = outcome(everything)
    assert outcome(fused) == (error, shown)
    assert error or fused.stats().kernel_calls


def test_each_thread_gets_the_warnings_of_its_own_call():
    fused = fuse.jit(lambda x: 1 / x, strict=True)

    def job(value):
        x = np.full(200_000, value)
        for _ in range(30):
            assert raised(fused, x) is (None if value else RuntimeWarning)

    with warnings.catch_warnings(action="error"):
        in_threads(lambda: job(0.0), lambda: job(1.0), lambda: job(2.0))


def test_clean_calls_never_compile_the_thorough_kernels(caplog):
    def f(x, y):
        return np.exp(x - x.max(1, keepdims=True)) / np.sqrt(y), np.sin(x / y).sum(0), x * np.nan

    with caplog.at_level("DEBUG", "fuse"):
        for columns in (3, 7, 45):
            fuse.jit(f, strict=True)(noise(0, (50, columns)), noise(1, (50, columns)))
        assert "warns" not in caplog.text
        texts(fuse.jit(f, strict=True), noise(0, (50, 3)), grid(1, (50, 3)))
        assert "warns" in caplog.text


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize("action", ["ignore", "warn", "raise", "call", "log", "print"])
def test_gradient_is_silent_where_its_own_errstate_does_not_warn(action, is_compiled):
    def f(x):
        if not is_compiled:
            print(end="")
        with np.errstate(all=action, call=None):
            inside = np.sqrt(x)
        return (inside + np.log(x)).sum()

    gradient = fuse.value_and_grad(f)
    for _ in range(2):
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert gradient(np.array([-1.0, 4.0]))[1][1] == 0.5
        assert [str(w.message).split()[-1] for w in caught] == (["sqrt", "log"] if action == "warn" else ["log"])
    assert gradient.explain().mode == ("replay" if is_compiled else "live")
