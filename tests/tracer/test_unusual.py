"""Unusual arguments leave the rest of the call fused, and invalid ones raise as in NumPy."""

import numpy as np
import pytest

from tests.differential import check, grid, raised, same
from tests.tracer.test_functions import agree


def operands(i):
    n = [4, 10, 12][i]
    return grid(i, (n, n)), grid(i + 5, (n, n), "f4"), np.array([1, 0, -1, 1])


def updates_at_positions(x, y, k):
    np.add.at(y, k, x[0] / 3)
    np.add.at(y, (k, slice(1, None)), 0.1)
    np.negative.at(x, k)
    np.bitwise_or.at(k, k, 4)


def fills_diagonals(x, y, k):
    np.fill_diagonal(x, [1, 2])
    np.fill_diagonal(y[:, :2], 3, wrap=True)
    np.fill_diagonal(x[2:4, :4].reshape(2, 2, 2), k[0])


def has_an_out_of_another_dtype(x, y, k):
    return np.cumsum(x / 3, 0, out=y), np.sum(x, 0, out=y[0]), np.clip(x[1], 0, 1, out=y[1])


def multiplies_in_place(x, y, k):
    x[0] @= x
    y @= x
    return y, np.dot(x, x, out=x * 0)


def writes_at_a_computed_position(x, y, k):
    i, j = x[:, 0].argmax(), x[:, 1].argmin()
    x[i] += 1
    x[:, i][::2] = 0
    x[j][k] = 3
    y[i], y[j] = y[j], y[i]
    return x[i], x[1:, j, None]


def keeps_a_view_at_a_computed_position(x, y, k):
    z = x * 2
    row, copy = z[x[0].argmax()], z[np.array(x[0].argmax())]
    z += 1
    copy *= 2
    return row, z.T, row * 2, copy


def scatters_into_a_part_of_complex_numbers(x, y, k):
    z = x + 1j
    z.real[k] = 3
    z.imag[k[0]] += 2
    return z


def wraps_a_scalar_into_unsigned_integers(x, y, k):
    z = np.zeros(3, "u2")
    z[0], z[1:] = np.int8(-3), k[2]
    return z


@pytest.mark.parametrize(
    "f",
    [
        *(updates_at_positions, fills_diagonals, has_an_out_of_another_dtype, multiplies_in_place),
        *(writes_at_a_computed_position, keeps_a_view_at_a_computed_position),
        *(scatters_into_a_part_of_complex_numbers, wraps_a_scalar_into_unsigned_integers),
        lambda x, y, k: (np.clip(x + 1j * y, 0, y), np.round(x > 0), np.var(x, ()), x.sum(0, None, None, True)),
        lambda x, y, k: (np.dot(y, 2.0), np.dot(x.sum(), y), np.inner(x, 2), np.tensordot(x * 0, y, 0)),
        lambda x, y, k: (np.repeat(x[:3], [1, 0, 2], 0), np.repeat(x, [2]), np.linspace(x[0, 0], 3, 1)),
        lambda x, y, k: (np.pad(k, 9, "reflect"), np.pad(x, 2, "maximum"), np.pad(x.sum(), 1)),
        lambda x, y, k: (np.sum(x * 0, ()), np.einsum("i,j", x[0] * 0, y[0]), x[0, 0].sum(-1), x[0, 0].argmax(0)),
        lambda x, y, k: (max(x[0, 0], x[1, 1] * np.nan, x[2, 2]), min(x[0, 0] * np.nan, x[1, 1]), min(k[0], k[2])),
        lambda x, y, k: (np.pad(x, 1, constant_values=None), x.var(ddof=np.nan)),
        lambda x, y, k: (x.clip(0, x.sum() * np.nan), x[k[:0, None], k + 99], np.take(x[:0], k + 99, 1)),
    ],
)
def test_unusual_call_does_not_end_the_trace(jit, f):
    check(jit, f, operands, ulp=0, signs=True)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, y, k: np.where(x > 0, x, y, out=x),
        lambda x, y, k: np.sort(x, out=None),
        lambda x, y, k: x.copy(out=x),
        lambda x, y, k: np.dot(x, x, out=y),
        lambda x, y, k: x.dot(x, out=x.T),
        lambda x, y, k: np.add.at(y, k + 50, 0.1),
    ],
)
def test_invalid_call_raises(lenient_jit, f):
    check(lenient_jit, f, operands, calls=1, raises={0: raised(f, *operands(0))})
    assert raised(f, *operands(0))


def test_dot_returns_a_scalar_for_an_out_without_axes(lenient_jit):
    check(lenient_jit, lambda x, y, k: np.dot(x[0], x[1], out=np.zeros(())), operands)


@pytest.mark.parametrize("kinds", ["lqlq", "qlql", "LQL"])
def test_longlong_and_int64_keep_their_own_types(lenient_jit, kinds):
    def f(k, scalar):
        return (k * 2 + 1).max(), (k + 1).dtype.char, scalar * 2, (k * 3 + 1).astype(np.longlong)[0]

    for function in (f, lambda k, _: (k * 2 + 1).max()):
        decorated = lenient_jit(function)
        for kind in kinds:
            k = np.arange(4000, dtype=kind)
            same(decorated(k, k[1]), function(k, k[1]))
    assert decorated.stats().kernel_calls


def test_value_that_decides_a_shape_is_not_guessed(lenient_jit):
    check(lenient_jit, lambda x, y, k: (np.pad(x, k[0] + 1), np.repeat(k, k + 1)), operands)
    check(lenient_jit, lambda x, y, k: np.resize(x, k.max() + 3), operands)


def test_empty_array_has_a_say_in_the_order_of_a_join(jit):
    def f(empty, x):
        others = x[:0], np.broadcast_to(x[:, :1], x.shape)[:0], x[:0] * 2
        return [np.concatenate([first, x]) for first in (empty, *others)]

    decorated, x = jit(f), grid(0, (5, 5)).T
    for empty in (x[:0], x.T[:0], np.broadcast_to(x[0], (0, 5)), np.zeros((0, 5))):
        agree(decorated, f, (empty, x))


def test_nan_folds_take_their_order_from_a_copy(jit):
    def f(x):
        wide = np.broadcast_to(x, (3, *x.shape))
        return np.nansum(wide, 1, keepdims=True), np.nanmean(wide, 1)

    agree(jit(f), f, (grid(0, (4, 5)),))


@pytest.mark.parametrize("f", [lambda x, n: np.where(x > 2, n, x), lambda x, n: np.split([1, 2, n, 4], 2)])
def test_call_that_only_some_numpy_versions_accept(lenient_jit, f):
    def make(i):
        return grid(0, 9, "u2"), [2, 5, -2][i]

    check(lenient_jit, f, make, raises={i: error for i in range(3) if (error := raised(f, *make(i)))})


def test_long_mask_from_outside_is_searched_by_numpy_and_a_computed_one_by_a_kernel(jit):
    def f(m):
        return m.any(), m.all(keepdims=True), m.argmax(), m.argmin(axis=1), np.count_nonzero(m), (~m).argmax()

    mask = grid(0, (70, 1000), "?")
    check(jit, f, lambda i: (np.roll(mask, i),))
    plan = jit(f).explain(mask)
    assert (len(plan.fallbacks), len(plan.kernels)) == (5, 1)
