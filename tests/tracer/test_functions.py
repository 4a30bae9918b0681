"""NumPy's functions give NumPy's types, values, memory order and aliasing."""

import numpy as np
import pytest

from tests.differential import arrays_in, check, grid, pairs, relations, same, spread
from tests.tracer.expressions import FAMILIES

EXPRESSIONS = [
    pytest.param(family, function, id=f"{family}-{number}")
    for family, functions in FAMILIES.items()
    for number, function in enumerate(functions)
]
REORDERED = ("statistics", "externs")
"""Families whose sums of inexact terms may be taken in another order."""


def operands(shape, dtype, arrange=np.asarray):
    return arrange(grid(1, shape, dtype)), arrange(grid(2, shape, dtype)), np.array([1, 0, -1, 1])


def scattered(a):
    """The same values, reversed in memory along one axis and spread out in Fortran order."""
    view = np.zeros([2 * length for length in a.shape], a.dtype, "F")[::-2, : a.shape[1], ::2]
    view[...] = a
    return view


def layouts(tree):
    return [[step for step, length in zip(a.strides, a.shape) if length > 1] for a in arrays_in(tree) if a.size]


def agree(decorated, function, args, **tolerance):
    got, want = decorated(*args), function(*args)
    same(got, want, **tolerance)
    assert layouts(got) == layouts(want)
    assert relations((args, got)) == relations((args, want))


@pytest.mark.parametrize(("family", "function"), EXPRESSIONS)
def test_expression_matches_numpy(jit, family, function):
    decorated, tolerance = jit(function), {"ulp": 16, "atol": 1e-9} if family in REORDERED else {}
    agree(decorated, function, operands((3, 4, 5), "i4", scattered), **tolerance)
    # Every length has now changed, so this call is traced with symbols and the next can reuse it.
    agree(decorated, function, operands((9, 10, 11), "f8"), **tolerance)
    agree(decorated, function, operands((11, 12, 13), "f8"), **tolerance)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", "f4", "c8"])
def test_promotion_follows_numpy(jit, dtype):
    def f(x):
        weak = x + 1, x * 2.5, x * True, x + 1j, x**2, x > 0.1, np.where(x, x, 1)
        strong = x + np.int16(1), x * np.array(2.0), x + [1], np.concatenate([x, np.ones(1, "u1")])  # noqa: RUF005
        return weak, strong, x.sum(), x.cumsum(), x[:4] @ x[:4], x.max(), x.any()

    check(jit, f, lambda i: (grid(i, 9, dtype),), calls=1)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_formulas_are_exact_at_special_values(jit, dtype):
    def f(x, y):
        shortcuts = x**2, x**0.5, x**-1, x**1, np.clip(x, 0, 1) if dtype != "f2" else x
        return shortcuts, np.modf(x), np.heaviside(x, y), np.deg2rad(x), np.rad2deg(x), np.nan_to_num(x), np.round(x, 1)

    values = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.3, -2.75, 1001.0]
    check(jit, f, lambda i: pairs(values, i, dtype), calls=1, ulp=0, signs=True)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8"])
def test_integer_formulas_are_exact_at_the_limits(jit, dtype):
    limits = np.iinfo(dtype)

    def f(x, y):
        return (
            np.lcm(x, y),
            divmod(x, y),
            np.square(x),
            x < 2**64,
            x >= -300,
            np.clip(x, -(2**70), 5),
            np.fmax.reduce(x),
        )

    check(jit, f, lambda i: pairs([limits.min, limits.max, 0, 1, 6, 100], i, dtype), calls=1)


def test_ranges_are_bit_identical(jit):
    def f(start, step):
        return np.arange(start, 3, step), np.arange(start, 3, step, dtype="f4"), np.linspace(start, 3, 23)

    check(jit, f, lambda i: (0.1 + i / 1000, 0.3), ulp=0)


def test_a_large_product_goes_to_blas(jit):
    check(jit, lambda a, b: a @ b + 1, lambda i: (grid(i, (256, 2048)), grid(9, (2048, 1024))), calls=1)


def test_bincount_beyond_its_minimum_length_still_counts(lenient_jit):
    check(lenient_jit, lambda k: np.bincount(k, minlength=4), lambda i: (spread([0, 1, 2 + i], i, "i8"),))


def test_python_arithmetic_on_a_sum_still_raises(lenient_jit):
    def f(x):
        return x + 1 / float(x.sum())

    check(lenient_jit, f, lambda i: (np.array([1.0, i - 2.0]),), raises={1: ZeroDivisionError})


def test_a_row_at_a_computed_position_is_a_view(lenient_jit):
    def f(x):
        row = x[x.sum(1).argmax()]
        x += 1
        return row * 2

    check(lenient_jit, f, lambda i: (grid(i, (4, 5)),))
