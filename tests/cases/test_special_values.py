"""NaN, infinities, signed zeros and rounding survive fusion."""

import numpy as np

from tests.differential import check, grid, noise, pairs, spread


def test_nan_in_elementwise_extrema(jit):
    def f(a, b):
        return np.maximum(a, b), np.minimum(a, b), np.fmax(a, b), np.clip(a, -1, 1), np.maximum(a, 0), np.sign(a)

    check(jit, f, lambda i: pairs([np.nan, -np.inf, -2, 0.5 + i, np.inf], i))


def test_nan_in_max_and_argmax_at_any_position(jit):
    def make(i):
        x = grid(i, (3, 67), "f4")
        for column in [[], [0], [66], [9, 40], [33, 2]][i]:
            x[1, column] = np.nan
        return (x,)

    def f(x):
        return x.max(), x.min(1), x.max(0), x.argmax(), x.argmin(1), x.argmax(0), np.nanmax(x, 1)

    check(jit, f, make, calls=5)


def test_algebraic_identities_fail_on_nan_and_inf(jit):
    def f(x):
        return x * 0, x - x, x / x, 0 / x, np.sqrt(x) ** 2, np.exp(np.log(x))

    check(jit, f, lambda i: (spread([np.nan, np.inf, -np.inf, 0, -4, 1.5], i),), ulp=16)


def test_signed_zero_survives(jit):
    def f(x):
        return x + 0.0, x + -0.0, 0.0 - x, -x, abs(x), np.ceil(x), np.rint(x), 1 / (x * 0.0), np.copysign(1, x)

    check(jit, f, lambda i: (spread([0.0, -0.0, -0.25, 0.25, -1.0], i),), signs=True)


def test_math_functions_at_range_ends(jit):
    def f(x):
        return np.exp(x), np.tanh(x), np.log(x), np.log1p(x), np.expm1(x), np.hypot(x, x), np.logaddexp(x, x)

    values = [np.nan, np.inf, -np.inf, 0, -1, 1e-20, -1e-7, 88.5, 89, -80, 709.5, 710, -800, 1e30]
    check(jit, f, lambda i: (spread(values, i, ["f4", "f8", "f4"][i]),), ulp=8)


def test_trigonometry_of_large_arguments(jit):
    def make(i):
        return (spread([1e5, 3.3e7, -1e15, 1e22, np.inf, 0.5], i, ["f8", "f4", "f8"][i]),)

    check(jit, lambda x: (np.sin(x), np.cos(x)), make, ulp=8)


def test_float_floor_division_and_half_rounding(jit):
    def f(a, b):
        return a // b, a % b, np.fmod(a, b), np.round(a), np.floor(a)

    check(jit, f, lambda i: pairs([1, 6, 0.1, -0.1, 2.5, -3.5 - i, 0.49999999999999994, 0, np.inf], i))


def test_equal_products_cancel_exactly(jit):
    def f(a, b, c, d):
        return np.sqrt(a * b - a * b), np.sqrt(a * b - c * d), a * b - c * d == 0, a * b

    check(jit, f, lambda i: (noise(i), noise(i + 9), noise(i + 9), noise(i)))


def test_value_equals_its_own_maximum(jit):
    def f(x):
        y = np.exp(x) * 1.1 + np.sin(x)
        return (y == y.max(1, keepdims=True)).any(1), (y == y.min(0)).any(0), x.max()

    check(jit, f, lambda i: (noise(i, (41, 19), "f4"),))


def test_written_order_of_arithmetic_is_kept(jit):
    def f(x, big):
        total = big + x
        return x - (total - big), (x + 2.0**53) - 2.0**53, x * 1e308 * 1e-308, np.floor(49 * np.rint(x) / 49)

    check(jit, f, lambda i: (noise(i, high=5), noise(i + 9) * 1e15))
