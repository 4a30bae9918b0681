"""`is`, `in` and the questions that Python can ask of a value get Python's answer."""

import collections.abc
import os
import pickle
import subprocess
import sys
import weakref
from unittest import mock

import numpy as np
import pytest

import fuse
from tests.differential import check, grid, same

NAME, COUNT = "a name", 1000


def copy_of(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.live_mode
def test_identity_of_scalars(jit):
    def f(x, fill=np.nan, top=np.inf):
        y = x * 2 + (0 if fill is np.nan else 5) + (0 if top is np.inf else 7)
        return y if (y > -99).all() is np.True_ else -y

    check(jit, f, lambda i: (grid(i),))


@pytest.mark.parametrize("value", [np.nan, 2.5, 1j, COUNT, NAME, b"bytes", range(3), np.float32(2), (1.0, 2)], ids=repr)
def test_equal_values_from_outside_are_told_from_one_object(jit, value):
    def f(x, a, b):
        return x * 2 + (a is b) + 2 * (b is not value)

    operands = [(value, value), (value, copy_of(value)), (copy_of(value), value)]
    for order in (operands, operands[::-1]):
        check(jit, f, lambda i, order=order: (grid(i), *order[i]))


def test_default_that_is_numpys_own_constant(jit):
    fills = [(), (float("nan"),), (1.0,)]
    check(jit, lambda x, fill=np.nan: x * 2 + (fill is np.nan), lambda i: (grid(i), *fills[i]))


@pytest.mark.live_mode
def test_small_int_that_keeps_changing(jit):
    one = 1
    check(jit, lambda x, n: x * 2 + 1 + (n is one) + 2 * (n - 1 is one), lambda i: (grid(i), i), calls=4)


def test_singletons_arrays_and_objects_are_compared_in_replay(jit):
    def f(x, y, flag, kind):
        return x * 2 + (y is None) + 2 * (flag is True) + 4 * (x is y) + 8 * (kind is np.float32) + (x[0] is y)

    def make(i):
        x = grid(i)
        return x, [None, x, grid(9)][i], [True, False, 1][i], [np.float32, np.float64, None][i]

    check(jit, f, make)


@pytest.mark.live_mode
@pytest.mark.parametrize("value", [COUNT, NAME, range(3)], ids=repr)
def test_segment_hands_on_the_object_that_it_was_given(jit, value):
    def f(x, a, b):
        c, y = a, x * 2 + 1
        print(end="")
        return y, id(c) == id(b)

    check(jit, f, lambda i: (grid(i), copy_of(value) if i else value, value))


@pytest.mark.partly_numpy
def test_dtype_of_an_unpickled_array_is_another_object(jit):
    def f(x):
        return x * 2 + 1 + (x.dtype is np.dtype(float)) + 2 * (x.dtype is np.dtype(int))

    def live(x):
        print(end="")
        return (x * 2 + 1) * 3 + (x.dtype is np.dtype(float))

    for function in (f, live):
        check(jit, function, lambda i: (copy_of(grid(i)) if i == 1 else grid(i),))


def test_gradient_takes_the_branch_that_identity_gives():
    def f(x, fill=np.nan):
        print(end="")
        return (x * (2 if fill is np.nan else 5) * (3 if (x > -99).all() is np.True_ else 7)).sum()

    same(fuse.grad(f)(grid(0)), np.full(37, 6.0))


@pytest.mark.live_mode
@pytest.mark.parametrize(
    "finds",
    [
        lambda v, items: v in items,
        lambda v, items: v in (np.nan, 3.0),
        lambda v, items: items.count(v),
        lambda v, items: [1.0, v] == items,
        lambda v, items: v in {items[1]: 0},
        lambda v, items: v in {np.nan},
        lambda v, items: v == items[1],
    ],
)
def test_container_finds_the_very_same_nan(jit, finds):
    values = [2.0, float("nan"), np.nan]
    check(jit, lambda x, v, items: (x * 2 + 1) * finds(v, items), lambda i: (grid(i), values[i], [1.0, np.nan]))


@pytest.mark.parametrize("name", ["__name__", "__qualname__", "mro", "__len__", "__dict__", "shape", "real", "hex"])
def test_hasattr_asks_the_value_and_not_its_class(jit, name):
    values = [grid(9), np.float32(2), 2.5]
    check(jit, lambda x, w: x * 2 + hasattr(w, name) + 2 * hasattr(x[x > 0], name), lambda i: (grid(i), values[i]))


def test_getattr_with_a_default_asks_the_value(jit):
    check(jit, lambda x, w: x * len(getattr(w, "__name__", "")) + 1, lambda i: (grid(i), [grid(9), 2.5, np.sin][i]))


@pytest.mark.live_mode
@pytest.mark.parametrize("name", ["__name__", "mro", "assigned", "unassigned", "failing", "working"])
def test_hasattr_of_an_object_made_in_the_call(jit, name):
    class Slotted:
        __slots__ = ("assigned", "unassigned")
        failing, working = property(lambda self: self.unassigned), property(lambda self: self.assigned)

        def __init__(self):
            self.assigned = 1

    check(jit, lambda x: (x * 2 + 1) * hasattr(Slotted(), name), lambda i: (grid(i),), calls=1)


@pytest.mark.live_mode
def test_isinstance_believes_what_an_object_or_a_class_claims(jit):
    class Plain:
        pass

    class Everything(type):
        def __instancecheck__(cls, value):
            return True

    anything, plain = Everything("Anything", (), {}), Plain()
    values = [plain, mock.Mock(spec=Plain), weakref.proxy(plain), 2.5]
    for classes in (Plain, str | anything, (str, (anything,)), collections.abc.Sized):
        check(jit, lambda x, v, c=classes: (x * 2 + 1) * isinstance(v, c), lambda i: (grid(i), values[i]), calls=4)


@pytest.mark.live_mode
def test_iterator_of_an_array_is_not_taken_for_its_stand_in(jit):
    check(jit, lambda x: (x * 2 + 1) * hasattr(iter(x), "__length_hint__"), lambda i: (grid(i),))
    check(jit, lambda x: (x * 2 + 1) * isinstance(iter(x), map), lambda i: (grid(i),))


def test_result_of_a_program_from_the_disk_cache_has_numpys_own_dtype(tmp_path):
    script = """if True:
        import numpy as np, fuse
        f = fuse.jit(lambda x: x * 2 + 1)
        print(f(np.ones(99)).dtype is np.dtype(float), f.stats().cache_hits)
    """
    for hits in (0, 1):
        environment = {**os.environ, "FUSE_CACHE_DIR": str(tmp_path)}
        assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == f"True {hits}\n"


def test_object_whose_class_becomes_callable(jit):
    class Plain:
        pass

    f, value = jit(lambda x, v: x * 2 + callable(v)), Plain()
    same(f(grid(0), value), grid(0) * 2)
    Plain.__call__ = lambda self: None
    same(f(grid(0), value), grid(0) * 2 + 1)


def test_errstate_has_its_own_class(jit):
    def f(x):
        state = np.errstate()
        return x * 2 + 1, isinstance(state, np.errstate), type(state).__name__, callable(state)

    check(jit, f, lambda i: (grid(i),))


@pytest.mark.live_mode
@pytest.mark.parametrize("ask", [lambda e: hasattr(e, "_settings"), lambda e: repr(e)[:15], bool])
def test_errstate_hides_nothing_of_the_tracer(jit, ask):
    check(jit, lambda x: (x * 2 + 1, ask(np.errstate())), lambda i: (grid(i),))
