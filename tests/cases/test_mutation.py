"""Arguments change exactly as they do in NumPy."""

import numpy as np

from tests.differential import check, grid, noise, twice


def test_in_place_operator_updates_and_returns_the_argument(jit):
    def f(x, y):
        x += y
        x *= 2
        y = y + 1  # rebinding leaves the caller's y alone
        return x, y

    check(jit, f, lambda i: (grid(i), grid(i + 9)))


def test_read_before_write_sees_the_old_values(jit):
    def f(x):
        before, total = x * 2, x.sum()
        x[2:20] = 7
        return before + total, x * 2

    check(jit, f, lambda i: (grid(i),))


def test_out_and_where_arguments(jit):
    def f(x, out, totals):
        r = np.multiply(x, 2, out=out, where=x > 0)
        np.sum(r, axis=0, out=totals)
        return r, r is out

    check(jit, f, lambda i: (grid(i, (5, 7)), grid(i + 9, (5, 7)), np.ones(7)))


def test_stores_cast_to_the_target_dtype(jit):
    def f(n, single, x):
        n[:] = x * 3
        single += x
        return n * 1.0, single - x

    check(jit, f, lambda i: (grid(i, dtype="i2"), np.zeros(37, "f4"), noise(i, low=-9, high=9)))


def test_write_through_a_view_of_another_dtype(jit):
    def f(x):
        bits = x.view("u4")
        exponents = bits >> 23
        bits &= 0x7FFFFFFF
        return exponents, x + 1

    check(jit, f, lambda i: (grid(i, dtype="f4"),))


def test_each_call_applies_its_update_once(jit):
    def script(decorate):
        @decorate
        def step(position, velocity):
            velocity -= position / 4
            position += velocity

        position, velocity = grid(0), grid(1)
        for _ in range(5):
            yield step(position, velocity), position.copy(), velocity.copy()

    twice(jit, script)
