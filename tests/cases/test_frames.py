"""Code that looks at the frames above it finds what it would find without the decorator."""

import inspect
import sys
import types
import warnings

import numpy as np
import pandas as pd
import pytest

from tests.differential import check, grid, raised, same

pytestmark = pytest.mark.live_mode


def look_up(name, depth=1):
    return sys._getframe(depth).f_locals[name]


def look_further(name):
    return look_up(name, 2) + 0


class Inspector:
    def __getitem__(self, name):
        return inspect.currentframe().f_back.f_locals[name]


def test_library_reads_its_callers_variables(jit):
    def f(x, name):
        limit = (x * x).max()  # noqa: F841
        return x * 2 + look_up(name)

    check(jit, f, lambda i: (grid(i), "limit"))


def test_query_that_is_an_argument(jit):
    def f(x, table, query):
        limit = (x * 2 + 1).mean()  # noqa: F841
        return table.query(query).to_numpy()

    table = pd.DataFrame({"a": np.arange(-9.0, 9)})
    for query in ("a > @limit", "a != @limit"):
        same(jit(f)(grid(0), table, query), f(grid(0), table, query))


@pytest.mark.parametrize(
    "reader",
    [
        types.SimpleNamespace(read=look_further),
        types.SimpleNamespace(read=Inspector().__getitem__),
        types.SimpleNamespace(read=lambda name: __import__("sys")._getframe(1).f_locals[name]),
    ],
)
def test_reader_that_is_reached_through_an_object_on_a_branch_first_taken_later(jit, reader):
    def f(x, reader, name):
        limit = (x * x).max()  # noqa: F841
        print(end="")
        return x * 2 + reader.read(name) if name else x

    check(jit, f, lambda i: (grid(i), reader, "limit" if i else ""))


def test_reader_in_a_handler_behind_an_operator(jit):
    def f(x, inspector, name):
        scaled = x * 2 + 1  # noqa: F841
        try:
            return int(name)
        except ValueError:
            return inspector[name]

    inspector = Inspector()
    check(jit, f, lambda i: (grid(i), inspector, "scaled"))


def test_reader_in_a_comprehension_finds_its_variable(jit):
    def f(x, name):
        return [look_up(name) * 2 + 1 for row in x * 2 + 1]

    check(jit, f, lambda i: (grid(i, (3, 37)), "row"))


def test_harmless_callee_that_is_replaced_by_a_reader(jit):
    def f(x, callee, name):
        limit = (x * x).max()  # noqa: F841
        print(end="")
        return x * 2 + callee(name)

    callees = [lambda name: 1, look_up]
    check(jit, f, lambda i: (grid(i), callees[i], "limit"), calls=2)


def test_reader_that_is_stored_in_an_attribute_after_the_first_call(jit):
    def f(x, settings, name):
        limit = (x * x).max()  # noqa: F841
        print(end="")
        return x * 2 + (settings.inner.hook(name) if settings.inner.hook else 0)

    g, settings = jit(f), types.SimpleNamespace(inner=types.SimpleNamespace())
    for settings.inner.hook in (None, lambda name: 1, look_up):
        same(g(grid(0), settings, "limit"), f(grid(0), settings, "limit"))


def test_table_that_is_put_in_a_list_after_the_first_call(jit):
    def f(x, tables, query):
        limit = (x * 2 + 1).mean()  # noqa: F841
        print(end="")
        return len(tables[0].query(query)) if tables else 0

    g = jit(f)
    for tables in ([], [pd.DataFrame({"a": np.arange(-9.0, 9)})]):
        same(g(grid(0), tables, "a > @limit"), f(grid(0), tables, "a > @limit"))


def test_variable_that_nothing_can_read_is_not_stored(jit):
    def report(log, value):
        log.append(np.random.default_rng(0).normal() + value)

    def f(x, log):
        centered = x - 1
        squares = centered * centered
        total = squares.sum()
        if total > 0:
            print(end="")
            report(log, total)

    g = jit(f)
    g(grid(0), [])
    assert {output.shape for kernel in g.explain().kernels for output in kernel.outputs} == {()}


def noisy(x, depth):
    y = x * 2 + 1
    warnings.warn("careful", stacklevel=depth)
    return y * 3 + 1


def noisy_rows(x):
    for row in x:
        warnings.warn("careful", stacklevel=2)
        yield row * 2 + 1


@pytest.mark.partly_numpy
@pytest.mark.parametrize(
    "f", [lambda x: noisy(x, 2) * 2 + 1, lambda x: noisy(x, 3) * 2 + 1, lambda x: next(noisy_rows(x * 2 + 1)) * 2 + 1]
)
def test_stacklevel_is_right_in_every_call(jit, f):
    def places(function):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for x in (grid(0, (2, 999)), grid(1, (2, 999)), grid(0, (2, 999), "f4"), np.ma.array(grid(0, (2, 9)))):
                function(x)
        return [(warning.filename, warning.lineno) for warning in caught]

    assert places(jit(f)) == places(f)


def test_reader_looks_past_the_decorated_function(jit):
    offset = 5  # noqa: F841
    g = jit(lambda x, name: (x * 2 + 1) * look_up(name, 2))
    for _ in range(3):
        same(g(grid(0), "offset"), (grid(0) * 2 + 1) * 5)


def test_recursion_goes_as_deep_as_undecorated(jit):
    @jit
    def descend(x, levels):
        levels.pop()
        return descend(x, levels) if levels else x * 2 + 1

    descend(grid(0), [0] * 3)
    same(descend(grid(0), [0] * 600), grid(0) * 2 + 1)
    with pytest.raises(RecursionError):
        descend(grid(0), [0] * 5000)


def alias(x):
    y = x * 2 + 1
    z = y  # noqa: F841
    y.resize(99)


def dead_view(x):
    y = x * 2 + 1
    z = y[:3]  # noqa: F841
    y.resize(99)


def reshaped(x):
    y = (x * 2 + 1).reshape(1, -1)
    y.resize(99)


def grown(x):
    y = x * 2 + 1
    y.resize(99)
    z = y * 3 + 1
    y.resize(120)
    return y, z


@pytest.mark.parametrize("f", [alias, dead_view, reshaped])
def test_resize_is_refused_where_numpy_refuses(jit, f):
    check(jit, f, lambda i: (grid(i),), calls=1, raises={0: ValueError})


def test_resize_succeeds_where_numpy_allows(jit):
    check(jit, grown, lambda i: (grid(i),))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * 2,
        lambda x: (x * 2).T,
        lambda x: (x * 2).ravel(),
        lambda x: (x * 2).T.ravel(),
        lambda x: (x * 2).T.reshape(-1),
        lambda x: np.roll(x * 2, 1),
        lambda x: np.roll(x * 2, 1, axis=0),
        lambda x: np.tile(x * 2, 2),
        lambda x: np.linspace(0, x.max(), 5),
        lambda x: (x * 2)[[0, 1], :],
        lambda x: (x * 2)[:1, [0, 1]],
    ],
)
def test_result_can_be_resized_only_if_numpys_can(jit, f):
    def resize(function):
        function(grid(0, (4, 5))).resize(99)

    assert raised(resize, jit(f)) is raised(resize, f)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("joiner", [None, np.c_], ids=["named", "passed"])
def test_concatenator_reads_the_variables_that_a_string_names(jit, joiner):
    def named(x, names):
        z = x * 2  # noqa: F841
        return x * 3 + 1, np.asarray(np.r_[names])

    def passed(x, names):
        z = x * 2  # noqa: F841
        return x * 3 + 1, np.asarray(joiner[names])

    check(jit, passed if joiner is not None else named, lambda i: (grid(i, (4, 5)), "z,z"))
