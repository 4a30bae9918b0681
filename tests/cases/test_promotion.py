"""Results have the dtypes that NumPy's promotion rules give."""

import numpy as np

from tests.differential import check, grid, spread


def test_python_scalars_are_weak(jit):
    def f(x, n):
        return x * 2.5 + 1, x**3, n + 1, n * 0.5, n * True

    check(jit, f, lambda i: (grid(i, dtype="f4"), grid(i, dtype="i1")))


def test_numpy_scalars_and_0d_arrays_are_strong(jit):
    scales = [1.5, np.float64(1.5), np.array(1.5), np.float32(1.5), 2, np.int64(2)]
    check(jit, lambda x, s: x * s, lambda i: (grid(i, dtype="f4"), scales[i]), calls=6)


def test_float_functions_of_small_integers(jit):
    def f(n):
        return np.sqrt(n), np.exp(n // 16), n / 3

    check(jit, f, lambda i: (grid(i, dtype=["u1", "u2", "u4"][i]),))


def test_boolean_arithmetic_stays_boolean(jit):
    def f(a, b):
        return a + b, a * b, ~a, (a + b) * 2, (a + b).astype("i4"), abs(a), a // True

    check(jit, f, lambda i: (grid(i, dtype="?"), grid(i + 9, dtype="?")))


def test_weak_scalar_is_rounded_before_comparing(jit):
    def f(x, s):
        return x == 0.1, x > s, x == np.float64(0.1), x - s

    check(jit, f, lambda i: (spread([0.1, 0.2, 0.3], i, "f4"), [0.1, 0.2, 0.3][i]), ulp=0)


def test_python_scalar_arithmetic_stays_python(jit):
    def f(x, a, b):
        return x * (a / b), a * b, a // b, a**40 % 7, a > b

    check(jit, f, lambda i: (grid(i, dtype="f4"), 3 + i, -2))
