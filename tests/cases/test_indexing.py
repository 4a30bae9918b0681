"""Gathers and scatters follow NumPy's indexing rules and check their bounds."""

import numpy as np
import pytest

from tests.differential import check, grid, raised, same, spread


def test_gather_wraps_negative_indices(jit):
    def make(i):
        return grid(i, (200, 5)), spread([0, -1, 127, -128, 3], i, ["i8", "i1", "i4"][i])

    check(jit, lambda x, k: (x[k] * 2, np.take(x + 1, k, 0), (x * 2)[k, k % 5]), make)


@pytest.mark.partly_numpy
def test_gather_out_of_bounds_raises(jit):
    def make(i):
        k = spread([0, 5, 36], i, "i8")
        k[-1] = [1, 37, -37, -38, 2**32][i]
        return grid(i), k

    errors = {1: IndexError, 3: IndexError, 4: IndexError}
    check(jit, lambda x, k: (x[k] * 2).sum(), make, calls=5, raises=errors)


@pytest.mark.partly_numpy
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_index_of_any_type_is_checked_at_both_ends(jit, dtype):
    limits, gather = np.iinfo(dtype), jit(lambda x, k: x[k] * 2)
    edges = [99, 100, -100, -101, limits.min, limits.max, limits.max - 99, 2**32, 2**32 - 100, 1 - 2**32]
    for edge in (edge for edge in edges if limits.min <= edge <= limits.max):
        x, k = grid(0, 100), np.array([5] * 9_999 + [edge], dtype)
        error = raised(x.__getitem__, k)
        assert raised(gather, x, k) is error
        if not error:
            same(gather(x, k), x[k] * 2)


@pytest.mark.live_mode
def test_boolean_mask_size_changes_with_the_data(jit):
    def f(x, mask):
        picked = x[mask]
        return picked * 2, len(picked), picked.sum() / max(picked.size, 1)

    def make(i):
        return grid(i), grid(i + 9, 38 if i == 3 else 37) > [0, 5, 99, 0][i]

    check(jit, f, make, calls=4, raises={3: IndexError})


def test_repeated_indices_in_scatter(jit):
    def f(a, b, k, v):
        a[k] += 1  # once per distinct index
        np.add.at(b, k, v)  # once per occurrence
        return a + b

    check(jit, f, lambda i: (grid(i), grid(i + 5), spread([1, 1, 4 + i, -1], i, "i8"), grid(i, 67)))


def test_separated_advanced_indices_move_to_the_front(jit):
    def f(x, k):
        y = x + 1
        return y[k, :, k], y[:, k, k], y[0, :, k], y[None, ..., k[:, None], k], y[True]

    check(jit, f, lambda i: (grid(i, (4, 4, 4)), np.array([i, 3, 0, 1])))


@pytest.mark.live_mode
def test_index_computed_from_the_data(jit):
    def f(x):
        k = x.sum(1).argmax()
        return x[k] * 2, x[:k] + 1, np.take_along_axis(x, x.argmin(1)[:, None], 1), np.nonzero(x > 5)

    check(jit, f, lambda i: (grid(i, (11, 7)),), calls=4)
