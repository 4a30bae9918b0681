"""Reductions are accurate, and right for every axis, length and starting value."""

import tracemalloc

import numpy as np

from tests.differential import check, grid, noise


def test_long_float32_sum_stays_accurate(jit):
    def f(x):
        return x.sum(), x.mean(), (x * x).sum(), x.reshape(2, -1).sum(1)

    check(jit, f, lambda i: (np.full(400_000, 0.1 + i / 7, "f4"),), ulp=100)


def test_float16_mean_accumulates_wider(jit):
    def f(x):
        return x.mean(), (x / 64).sum()

    check(jit, f, lambda i: (noise(i, 5000, "f2", 20, 40 + 10 * i),))


def test_variance_of_constant_rows_is_not_nan(jit):
    def f(x):
        centred = x - x.mean(1, keepdims=True)
        return centred / np.sqrt(x.var(1, keepdims=True) + 1), x.std(1), x.mean(1)

    def make(i):
        return (np.repeat(noise(i, (9, 1), "f4", 1000, 3000), 50, axis=1),)

    check(jit, f, make, atol=0.02)


def test_padding_lanes_do_not_enter_reductions(jit):
    sizes = [1, 3, 7, 9, 17, 31, 33, 65, 129]

    def f(x, n):
        return x.min(), (-x).max(), (x + 1).sum(), (1 / x > 0).all(), n.min(), (-n).max(), (-n).argmax()

    def make(i):
        return abs(grid(i, sizes[i], "f4")) + 1, abs(grid(i, sizes[i], "i1")) + 1

    check(jit, f, make, calls=len(sizes))


def test_extrema_equal_to_the_starting_value(jit):
    def f(x):
        return x.max(1), x.min(1), x.argmax(1), x.argmin(1)

    def make(i):
        dtype = ["f4", "i8", "f8", "u8"][i]
        ends = [-np.inf, np.inf] if dtype[0] == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
        return (np.repeat(np.array(ends, dtype)[:, None], 19, axis=1),)

    check(jit, f, make, calls=4)


def test_axis_forms_keepdims_where_and_initial(jit):
    def f(x):
        return (
            x.sum((0, 2)),
            x.max(-2, keepdims=True),
            x.sum(()),
            x.sum(1, where=x > 0, initial=5),
            x.min((2, 0), initial=-7),
            np.cumsum(x, 1),
        )

    check(jit, f, lambda i: (grid(i, (5, 7, 9)),))


def test_reductions_over_empty_axes(jit):
    shapes = [(3, 4), (0, 4), (3, 0), (0, 0)]

    def f(x):
        return x.sum(0), x.sum(1), (x + 1).prod(0), (x > 0).all(), (x > 0).any(1), x.mean(0), x.T @ x

    check(jit, f, lambda i: (abs(grid(i, shapes[i])),), calls=4)


def test_search_of_a_long_mask_does_not_copy_it(jit):
    mask, x = np.arange(4_000_000) > 5, np.arange(9.0)
    f = jit(lambda mask, x: x * mask.argmax() + mask.argmin())
    f(mask, x)
    tracemalloc.start()
    try:
        assert (f(mask, x) == x * 6).all() and tracemalloc.get_traced_memory()[1] < mask.size / 10
    finally:
        tracemalloc.stop()
