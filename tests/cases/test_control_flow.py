"""Python's branches, loops and calls keep their meaning."""

import numpy as np
import pytest

from tests.differential import check, grid, twice


@pytest.mark.live_mode
def test_branch_on_array_values(jit):
    def f(x):
        x += 1
        if (x > 0).all():
            return np.sqrt(x)
        return x.astype("i4") if x.sum() > 0 else None

    check(jit, f, lambda i: (grid(i) + [20, 20, 3, -20, 20][i],), calls=5)


@pytest.mark.live_mode
def test_loop_until_converged(jit):
    def f(x):
        steps = 0
        while abs(x).max() > 1 and steps < 50:
            x, steps = x / 2, steps + 1
        return x, steps

    check(jit, f, lambda i: (grid(i) * [1, 16, 0, 4][i],), calls=4)


def test_shape_used_as_a_number(jit):
    def f(x):
        y = x[: len(x) // 2] * x.size
        return y + np.arange(len(y)) if len(x) % 2 else y

    check(jit, f, lambda i: (grid(i, [8, 10, 11, 1, 8][i]),), calls=5)


def test_long_unrolled_loop(jit):
    def f(x):
        for k in range(1500):
            x = (x * 5 + k) & 1023
        return x

    check(jit, f, lambda i: (grid(i, dtype="i4"),))


def test_row_by_row_recurrence(jit):
    def f(x):
        for k in range(1, len(x)):
            x[k] += x[k - 1] / 2
        return [row.max() for row in x]

    check(jit, f, lambda i: (grid(i, (9, 5)),))


def test_nested_and_recursive_decorated_calls(jit):
    def script(decorate):
        @decorate
        def bump(x):
            x += 1

        @decorate
        def fold(x, depth):
            bump(x)
            return x * 2 if depth == 0 else fold(x[::2], depth - 1) + fold(x[1::2], depth - 1)

        for i in range(4):
            x = grid(i, 32)
            yield fold(x, 2), x

    twice(jit, script)
