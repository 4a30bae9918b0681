"""Whole functions give NumPy's warnings, from the user's line, in program order, and invent none."""

import warnings

import numpy as np
import pytest
import scipy.special

import fuse
from tests.differential import grid, noise, same, texts, warned

N = 20_000


def same_warnings(f, *args, expected=True, mode="replay", located=True):
    """NumPy blames its own source for what happens inside a function that it wrote in Python."""
    fused, compare = fuse.jit(f, strict=True), warned if located else texts
    want = compare(f, *map(np.copy, args))
    assert bool(want[1] if located else want) == expected, "the case is wrong"
    for _ in range(3):
        same(compare(fused, *map(np.copy, args)), want, ulp=16)
    assert fused.explain().mode == mode and fused.stats().kernel_calls >= 3


def test_floating_point_warnings():
    def f(x, y):
        ratio = x / y
        return ratio + np.sqrt(x)

    same_warnings(f, grid(0, N), grid(1, N))
    same_warnings(f, noise(0, N), noise(1, N), expected=False)


@pytest.mark.parametrize("length", [1, 3, 33, 1000, 300_001])
@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_one_bad_element_is_found_anywhere(length, place):
    x = noise(0, length)
    x[int(place * (length - 1))] = 0
    same_warnings(lambda x: (1 / x, np.log(x * 2)), x)


@pytest.mark.parametrize("shape", [(1,), (3,), (33,), (50, 3), (50, 7), (3, 50), (40, 45)])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_lanes_past_the_end_do_not_warn(shape, dtype):
    def f(x, y):
        x //= y
        return np.log(x / y + 1).max(-1), 7 % y

    same_warnings(f, noise(0, shape, dtype, 9, 99), noise(1, shape, dtype, 2, 9), expected=False)


def test_equal_values_warn_at_each_line_that_computes_them():
    def f(x):
        first = np.log(x)
        with np.errstate(all="ignore"):
            second = np.log(x)
        third = np.log(x) + np.log(x)
        return first, second, third

    same_warnings(f, grid(0, N))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.where(x != 0, 1 / x, 0),
        lambda x: np.where(x >= 0, np.sqrt(x), 0),
        lambda x: np.where(x > 0, np.log(x), 0),
        lambda x: np.where(x < 1, -np.exp(x * 200), 0),
        lambda x: np.where(x[5] != x[5], 1 / (x[5] - x[5]), 0),
        lambda x: 1 / (1 + np.exp(x * 200)),
        lambda x: np.tanh(1 / x),
        lambda x: 1 / x > 0,
        lambda x: np.fmax(np.sqrt(x), 0),
        lambda x: 1 / (x > 0).astype(float),
        lambda x: 1 / np.where(x > 0, 1.0, 0.0),
        lambda x: x + np.ones(len(x)) / np.zeros(len(x)),
        lambda x: x + np.log(0),
        lambda x: 1 / np.pad(x * x + 1, 1),
        lambda x: x.astype("f4") + 1e300,
        lambda x: (x * 1e308) * np.nan,
    ],
)
def test_warning_shows_though_the_result_hides_it(f):
    same_warnings(f, grid(0, N))


def test_masked_out_elements_do_not_warn():
    def f(x):
        out, whole = np.zeros_like(x), np.zeros(len(x), int)
        out[x > 0] = np.sqrt(x[x > 0])
        np.divide(1, x, out=out, where=x != 0)
        with np.errstate(divide="ignore"):
            inverse = 1 / x
        whole[x != 0] = inverse[x != 0]
        return out, whole, np.log(x[x > 1] - 1).sum(), (x[x > 99] / 0).sum(), np.arctanh(x[abs(x) < 1]).max()

    same_warnings(f, grid(0, N), expected=False)


def test_selected_elements_do_warn():
    same_warnings(lambda x: np.log(x[x >= 0]).max(), grid(0, N))
    same_warnings(lambda x: np.divide(1, x, out=x, where=x < 1), grid(0, N))


def test_missing_and_infinite_data_pass_in_silence():
    x = noise(0, (300, 70))
    x[::7, ::3], x[1::7, 5] = np.nan, np.inf

    def f(x):
        x *= 2
        return np.exp(-x) + np.sqrt(x), np.maximum(x, 1).sum(1), x > 1, np.log(x).cumsum(1)

    same_warnings(f, x, expected=False)


def test_updates_in_place_warn_and_happen_once():
    def f(x, y):
        x /= y
        for i in range(1, 40):
            y[i] = np.sqrt(y[i - 1] - 100) if i == 1 else y[i] + 1

    same_warnings(f, grid(0, N), grid(1, N))


def test_a_loop_gives_a_repeated_warning_once():
    def f(x):
        total = np.zeros_like(x)
        for k in range(50):
            total = np.fmax(total, 1 / (x - k))
        return total

    assert warned(fuse.jit(f, strict=True), grid(0, N))[1] == warned(f, grid(0, N))[1][:1]


HUGE, MISSING, NOTHING = np.full((200, 100), 1e308), np.full((200, 100), np.nan), np.zeros((200, 100), bool)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.nanmax(x * 2, axis=0),
        lambda x: np.nanmin(x * 2),
        lambda x: np.nanmean(x * 2, axis=0),
        lambda x: np.nanvar(x * 2, axis=1),
        lambda x: np.nanmedian(x[:2] * 2),
    ],
)
def test_all_nan_slices(f):
    same_warnings(f, MISSING)
    same_warnings(f, grid(0, MISSING.shape) > 0, expected=False)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x * 1).sum(),
        lambda x: (x * 1).sum(0),
        lambda x: (x * 1)[:, :3].sum(1),
        lambda x: (x * x)[:, :3].sum(1),
        lambda x: (x * 1).mean(1),
        lambda x: (x * 1).prod(1),
        lambda x: (x * 1).cumsum(1),
        lambda x: (x / 1e100 * (np.arange(100) % 2)).var(),
        lambda x: (x * 2).var(0),
        lambda x: (x * 1) @ x[0],
        lambda x: np.dot(x * 1, x.T),
        lambda x: np.linalg.norm(x * 1),
        lambda x: np.linalg.norm(x * 1, axis=0),
        lambda x: np.average(x * 1, weights=x),
        lambda x: np.corrcoef(x[:2] * 0),
        lambda x: x[NOTHING].mean(),
        lambda x: x[NOTHING].std(),
        lambda x: x.mean(0, where=NOTHING),
        lambda x: (x * 0).var(0, ddof=200),
        lambda x: x[:0].mean() + x * 0,
        lambda x: np.add.at(x[0], [0, 0], 1e308),
        lambda x: np.add.at(x, [0, 0], 1e308),
    ],
)
def test_folds_and_statistics(f):
    same_warnings(f, HUGE, located=False)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.einsum("ij,ij", x, x),
        lambda x: np.convolve(x[0], x[0, :3]),
        lambda x: np.isclose(x * np.inf, np.inf),
        lambda x: np.modf(x * np.inf),
        lambda x: scipy.special.logit(x),
        lambda x: float(x[0, 0]) * 10 + x,
    ],
)
def test_what_numpy_does_in_silence_stays_silent(f):
    same_warnings(f, HUGE, expected=False)


def test_rehearsal_is_silent():
    def f(x, c):
        return np.var(x * 2, axis=0, correction=c) * 2 + x

    assert texts(fuse.jit(f, strict=True), np.ones((1, N)), 0.5) == []


def test_value_that_python_needs_warns_in_every_call():
    def f(x, scale):
        return x * 2 + 1 if 1 / scale > 0 else x

    fused = fuse.jit(f, strict=True)
    for scale in map(np.float64, (1, 0, 0, 2, 0)):
        same(warned(fused, grid(0, N), scale), warned(f, grid(0, N), scale))


def test_live_mode_warns_between_its_effects():
    def f(x):
        y = np.log(x) * 2
        warnings.warn("halfway", stacklevel=1)
        return y / x

    same_warnings(f, grid(0, N), mode="live")


def test_helper_warns_from_its_own_line():
    def inverse(x):
        return 1 / x

    same_warnings(lambda x: inverse(x * 2) + 1, grid(0, N))


def test_cached_program_warns_from_the_line_of_its_new_user():
    same_warnings(lambda x: 3 / x + 1.5, grid(0, N))
    same_warnings(lambda x: 3 / x + 1.5, grid(0, N))


def test_mapped_function_warns():
    same(texts(fuse.vmap(lambda row: np.log(row).max()), grid(0, (50, 40))), texts(np.log, grid(0, (50, 40))))


@pytest.mark.parametrize("has_effect", [False, True])
def test_gradient_gives_the_warnings_of_its_forward_function_only(has_effect):
    def f(x):
        if has_effect:
            np.random.default_rng(0).random()
        return np.sqrt(x).sum()

    gradient = fuse.value_and_grad(f)
    for x in [np.arange(50.0), np.arange(50.0) - 1] * 2:
        assert warned(gradient, x)[1] == warned(f, x)[1]
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="sqrt"):
        gradient(-np.ones(50))


@pytest.mark.parametrize("shape", [(), (8192,), (8193,), (2, 3)])
def test_narrowed_operand_warns_as_a_cast_or_as_the_ufunc_by_its_shape(shape):
    same_warnings(lambda x, y: np.maximum(x, y, dtype="f2"), np.full(shape, 1e9), np.ones(shape, "f2"))
    same_warnings(lambda x, y: np.maximum(x, y, dtype="f2"), np.ones(shape), np.full((), 1e9))


def test_comparison_with_a_python_number_first_warns_under_its_reflection():
    fused, x = fuse.jit(lambda a, x: a < x, strict=True), np.full(N, complex(np.nan, 1))
    assert texts(fused, 3.0, x) == texts(fused.__wrapped__, 3.0, x) == ["invalid value encountered in greater"]


def test_ldexp_warns_of_overflow():
    same_warnings(lambda x, n: np.ldexp(x, n), noise(0, N), np.arange(N))


def test_square_of_an_integer_scalar_wraps_in_silence():
    same_warnings(lambda x: x + x.sum() ** 2, np.full(N, 10**6), expected=False)


def test_python_float_from_an_array_overflows_as_a_cast():
    same_warnings(lambda x, y: y * float(x[0]), np.full(N, 1e300), np.ones(N, "f4"))


def test_edges_of_a_vectors_gradient_warn_as_scalars():
    fused, x = fuse.jit(lambda x: np.gradient(x, x[0]), strict=True), np.arange(50.0)
    assert set(texts(fused, x)) == set(texts(fused.__wrapped__, x))


def test_constant_that_python_needs_warns_in_every_call():
    def f(x):
        return (x * x).sum() * max(np.log(0), -700)

    for fused in (fuse.jit(f, strict=True), fuse.grad(f)):
        assert texts(fused, np.ones(N)) == texts(fused, np.ones(N)) == texts(f, np.ones(N)) != []


def test_gradient_warns_of_a_logarithm_that_only_the_value_needs():
    def f(x):
        return np.log(x).sum()

    assert warned(fuse.grad(f), -np.ones(50))[1] == warned(f, -np.ones(50))[1] != []


def test_pullback_does_not_warn_again():
    with pytest.warns(RuntimeWarning, match="sqrt"):
        _, pullback = fuse.vjp(lambda x: np.sqrt(x).sum(), np.array([-1.0, 4.0]))
    assert texts(pullback, 1.0) == []


def test_integers_that_cancel_still_warn():
    same_warnings(lambda k: ((k - k) * np.inf, 1 / (k ^ k)), np.arange(N))


@pytest.mark.parametrize("rows", [2, 3, 262])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_clean_data_compiles_no_twin(rows, dtype, caplog):
    fused, x = fuse.jit(lambda x: x / (x.sum(1) / x.max(1))[:, None], strict=True), noise(0, (rows, 1000)).astype(dtype)
    with caplog.at_level("DEBUG", "fuse"):
        fused(x)
        assert "where NumPy warns" not in caplog.text
        texts(fused, x * 0)
        assert "where NumPy warns" in caplog.text


def test_complex_scalars_compare_in_silence():
    same_warnings(lambda z: (z[0] > z[1], z * 2), np.full(N, complex(np.nan, 1)), expected=False)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_constant_divided_by_what_llvm_knows_to_be_zero(dtype):
    same_warnings(lambda x: 1 / (x + 0j).imag, np.ones(8, dtype))
    same_warnings(lambda k: np.dtype(dtype).type(3) / k[k < 0].sum(), np.ones(5, "u4"))
