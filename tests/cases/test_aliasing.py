"""Overlapping arrays act as in NumPy, and results share memory only where NumPy's do."""

import numpy as np
import pytest

from tests.differential import check, grid, twice


def test_shifted_self_assignment(jit):
    def f(a, b, c):
        a[1:] = a[:-1]
        b[1:] += b[:-1]
        c[1:-1] = (c[:-2] + c[2:]) / 2

    check(jit, f, lambda i: (grid(i, 5003), grid(i + 5, 5003), grid(i + 9, 5003)))


def test_update_from_own_transpose_reverse_or_row(jit):
    def f(a, b, c):
        a += a.T
        b[np.arange(33)] = b * 2
        b += b[::-1]
        c -= c[0]

    check(jit, f, lambda i: tuple(grid(i + k, (33, 33)) for k in (0, 5, 9)))


@pytest.mark.partly_numpy
def test_one_object_twice_then_two_objects(jit):
    def make(i):
        x = grid(i)
        return x, x if i in (0, 1, 4) else grid(i + 9)

    check(jit, lambda a, b: (a * 2 - b, a is b), make, calls=5)


def test_neutral_operations_return_new_arrays(jit):
    def f(x, s):
        return x + 0, x * 1, x / s, +x, x.copy(), x.astype(x.dtype), np.array(x), x.flatten()

    check(jit, f, lambda i: (grid(i), 1.0))


def test_equal_results_are_separate_unless_they_are_one(jit):
    def f(x):
        a, b, c = x + 1, x + 1, x + 1
        c[0] = 99
        return a, b, c, a, a[::2]

    check(jit, f, lambda i: (grid(i),))


def test_result_fed_back_as_the_next_argument(jit):
    def script(decorate):
        push = decorate(lambda window, new: np.concatenate([window[20:], new * 2]))
        window = grid(0, 60)
        for i in range(6):
            window = push(window, grid(i + 1, 20))
            yield window

    twice(jit, script)


@pytest.mark.partly_numpy
def test_argument_overlaps_a_captured_array(jit):
    def script(decorate):
        table = grid(9, 40)

        @decorate
        def f(x):
            early = x * table[:37]
            x += 1
            return early + table[:37] * 2

        for x in [grid(0), grid(1), grid(2), table[:37], table[3:], grid(3)]:
            yield f(x), table.copy()

    twice(jit, script)
