"""A call raises what NumPy would raise, also after calls that succeeded."""

import numpy as np
import pytest

from tests.differential import check, grid, raised, spread, twice


@pytest.mark.partly_numpy
def test_shape_mismatch_after_a_good_call(jit):
    def make(i):
        return grid(i, 8), grid(i + 9, [8, 7, 8, 16][i])

    check(jit, lambda a, b: (a * 2 + b).sum(), make, calls=4, raises={1: ValueError, 3: ValueError})


@pytest.mark.partly_numpy
def test_python_integer_too_large_for_the_dtype(jit):
    def make(i):
        return grid(i, dtype="u1"), [1, 255, 256, -1, 2**70][i]

    check(jit, lambda x, n: x + n, make, calls=5, raises=dict.fromkeys([2, 3, 4], OverflowError))


@pytest.mark.partly_numpy
def test_negative_integer_exponent_in_the_data(jit):
    def make(i):
        n = spread([0, 1, 2], i, "i8")
        n[50] = [3, -1, 2][i]
        return grid(i, 67, "i8"), n

    check(jit, lambda a, n: a**n + 1, make, raises={1: ValueError})


@pytest.mark.partly_numpy
def test_empty_maximum_and_bad_axis(jit):
    def make(i):
        return grid(i, [(3, 4), (3, 0), (0, 4), (3, 4)][i]), [1, 1, 1, 2][i]

    errors = {1: ValueError, 3: np.exceptions.AxisError}
    check(jit, lambda x, axis: (x + 1).max(axis), make, calls=4, raises=errors)


@pytest.mark.partly_numpy
def test_error_is_caught_inside_the_function(jit):
    def f(x, k):
        try:
            picked = x[k] * 2
        except IndexError:
            picked = x[:2] - 1
        return picked + 1

    check(jit, f, lambda i: (grid(i), np.array([0, [1, 2, 99, 3][i]])), calls=4)


@pytest.mark.partly_numpy
def test_errstate_raise_set_by_the_caller(jit):
    def script(decorate):
        f = decorate(lambda x: np.minimum(1 / x, 5))
        for i in range(3):
            bad = spread([1, 0, 2], i)
            yield f(bad)
            with np.errstate(divide="raise"):
                yield raised(f, bad), f(bad + 1)

    twice(jit, script)
