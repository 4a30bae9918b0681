"""Calls of NumPy's functions with awkward values and options, and calls whose results are not needed."""

import numpy as np
import pytest
import scipy.special

from tests.differential import check, grid, noise, raised, same, spread

N = 20_000


@pytest.mark.parametrize("kind", [np.int64, np.uint16])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, n: np.fft.rfft(x[0], n),
        lambda x, n: np.fft.fftn(x[:4], s=(n, 3), axes=(0, 1)),
        lambda x, n: np.vander(x[0], n).T,
        lambda x, n: np.resize(x, n),
        lambda x, n: np.median(x, axis=n % 4 // 2),
        lambda x, n: np.cov(x, rowvar=n > 64),
    ],
)
def test_numpy_integer_as_an_option_of_a_library_call(jit, call, kind):
    def ramp(frames, length):
        return np.arange(len(call(frames, length))) * frames.sum()

    check(jit, ramp, lambda i: (grid(i, (300, 64)), kind(64 + 2 * i)))


@pytest.mark.parametrize("kind", [float, np.float64])
def test_float_as_an_option_of_a_library_call(jit, kind):
    check(jit, lambda m, flag: m * 2 + len(np.cov(m, rowvar=flag)), lambda i: (grid(i, (100, 200)), kind(i % 2)))


@pytest.mark.live_mode
def test_option_that_comes_from_data(jit):
    check(jit, lambda x, n: np.ones_like(np.fft.rfft(x, n.max())) * x.sum(), lambda i: (grid(i, N), np.arange(9 + i)))


@pytest.mark.parametrize(
    "factors",
    [
        np.arange(1000.0),
        np.tile([2.0, 0.5], 50_000),
        np.tile([2.0**-60, *[2.0**4] * 15], 100).astype("f4"),
        np.tile([2.0, 0.5], (3, 5000)),
        np.tile([2j, 0.5j], 5000),
    ],
)
def test_product_whose_parts_would_overflow(jit, factors):
    def f(x):
        return (x * 1).prod(), x.T.prod(), np.prod(x, -1, initial=3), np.nanprod(x), x.prod(where=x != 0.25)

    check(jit, f, lambda i: (factors,), calls=1, ulp=0)


def test_product_takes_its_factors_in_numpys_order(jit):
    def f(x):
        return x.prod(), x.T.prod(), x.prod(0), x.prod((0, 2)), x[..., :3].prod(2), x[::2, ::-1].prod(1)

    check(jit, f, lambda i: (noise(i, (9, 20, 33), low=0.9, high=1.1),), ulp=0)


@pytest.mark.partly_numpy
@pytest.mark.parametrize(
    "call",
    [
        lambda x, out: np.add(x, 3, casting="equiv"),
        lambda x, out: np.concatenate((x * 2, x + 1), out=out, dtype=out.dtype),
        lambda x, out: np.stack((x * 2, x + 1), out=out.reshape(2, -1), dtype=out.dtype),
        lambda x, out: np.astype([x[0], x[1]], float) + x[:2],
        lambda x, out: np.vecdot(x * 2, x, axis=[0]),
        lambda x, out: np.roll(x * 2, 1, 0.0),
    ],
)
def test_calls_that_numpy_rejects(jit, call):
    check(jit, call, lambda i: (grid(i, N, "f4"), np.zeros(2 * N, "f4")), 1, raises={0: TypeError})
    check(jit, lambda x: np.add(x * 2, 3.0, casting="equiv") + 1, lambda i: (grid(i, N),))


@pytest.mark.partly_numpy
@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.sum(x * 2, keepdims=2**40),
        lambda x: np.arange(0, 5, np.nan).sum() + x,
        lambda x: np.arange(-1e308, 1e308, 1e308).sum() + x,
        lambda x: np.zeros((2**32, 2**32))[0, 0] + x * 2,
        lambda x: np.zeros((0, 2**62)) * x[0],
        lambda x: np.tile(x, 2**55)[-3:] * 2,
        lambda x: len(np.zeros((1,) * 65)) + x * 2,
        lambda x: np.ones_like(np.isin(k := np.where(x > 0, 120, -75).astype("i1"), k, kind="table")) * x,
    ],
)
def test_sizes_and_values_that_numpy_rejects(jit, call):
    error = raised(call, grid(0, N))
    assert error in (ValueError, OverflowError, RuntimeError)
    check(jit, lambda x, is_bad: call(x) if is_bad else x * 2 + 1, lambda i: (grid(i, N), i == 0), 2, raises={0: error})


@pytest.mark.partly_numpy
def test_sum_from_negative_zero(jit):
    def f(x, start):
        return (x * 1).sum(initial=-0.0), (x * 1).sum(initial=start)

    check(jit, f, lambda i: (np.full(N, -0.0), [0.0, -0.0, 1.0][i]), signs=True)


def test_loop_index_divided_by_a_number_that_follows_it(jit):
    def f(x):
        for i in range(46, 0, -2):
            x += i * i // (i % 3 + 1)

    check(jit, f, lambda i: (grid(i, 33, "i2"),))


@pytest.mark.parametrize("step", [np.inf, -np.inf, 1e308])
@pytest.mark.parametrize("stop", [5, -5, 0, 1e-300])
def test_range_with_a_step_that_dwarfs_its_span(jit, stop, step):
    check(jit, lambda x: (np.arange(0, stop, step), x + 1), lambda i: (grid(i, N),), 1)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize(
    "power",
    [
        lambda a, p: a**p,
        lambda a, p: a ** np.array([p]),
        lambda a, p: np.power(a, p * a[2] / a[2]),
        lambda a, p: np.power(a[0], p),
        lambda a, p: (a[0] ** p, a[1] ** p, a[0] ** 0.5, a[1] ** 0.5),
        lambda a, p: a ** np.float64(0.5),
        lambda a, p: (a ** np.broadcast_to(p, a.shape), a[:1] ** np.array([p])),
        lambda a, p: [np.tile(a[:6], n) ** np.array([[p], [3], [p]], a.dtype)[:k] for n in (455, 456) for k in (2, 3)],
        lambda a, p: [np.tile(a[:6], (2, n)) ** np.array([[p], [3]], a.dtype) for n in (682, 683)],
    ],
)
def test_power_of_a_half_at_minus_infinity_and_minus_zero(jit, power, dtype):
    def make(i):
        return spread([-np.inf, -0.0, 4, 0, -1, np.inf], 0, dtype), np.dtype(dtype).type([0.5, 1.5, 0.5][i])

    check(jit, power, make, signs=True)


@pytest.mark.parametrize(
    "call",
    [np.sort, np.fft.fft, scipy.special.gamma, lambda x: np.percentile(x, 30, 0), lambda x: np.tanh(x) @ x.T @ x],
)
def test_library_call_needed_only_for_its_shape_is_not_run(jit, call):
    fused = jit(lambda x, y: np.ones_like(call(x), float) * y)
    same(fused(noise(0, (300, 520)), grid(1, (300, 520))), grid(1, (300, 520)))
    assert len(fused.explain().kernels) == 1 and not fused.explain().fallbacks


@pytest.mark.partly_numpy
@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x, t: np.linalg.inv(x * t), np.linalg.LinAlgError),
        (lambda x, t: np.percentile(x, t * 99 - 1, 0), ValueError),
        (lambda x, t: np.nanargmax(x * t / t, 0), ValueError),
    ],
)
def test_library_call_that_can_raise_on_its_data_is_run(jit, call, error):
    def f(x, t):
        return np.ones_like(call(x, t)) * np.exp(x)

    check(jit, f, lambda i: (noise(i, (99, 99)), float(i != 1)), raises={1: error})


@pytest.mark.live_mode
def test_transform_that_pads_an_axis_of_length_one_has_numpys_order(jit):
    def f(x):
        return np.fft.rfft(x.reshape(-1, 1, order="F"), 3), x * 2

    assert jit(f)(grid(0, N))[0].strides == f(grid(0, N))[0].strides


@pytest.mark.live_mode
def test_wide_padding_of_a_reversed_fortran_array_is_in_c_order(jit):
    assert jit(lambda x: (np.pad(x[::-1], 3, "symmetric"), x * 2))(grid(0, (N, 2)).T)[0].flags.c_contiguous
