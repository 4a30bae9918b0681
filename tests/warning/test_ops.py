"""Every op warns as NumPy does at every special value, on every target, whether or not it leaves that to the flags."""

import itertools
from unittest import mock

import numpy as np
import pytest

import fuse
from tests.differential import texts
from tests.random_graphs import runnable_targets

ARITHMETIC = "add subtract multiply divide square absolute less maximum reciprocal".split()  # noqa: SIM905
DIVISIONS = ["floor_divide", "remainder", "fmod", "divmod"]
FUNCTIONS = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh
arccosh arctanh""".split()  # noqa: SIM905
OTHERS = "power hypot arctan2 logaddexp logaddexp2 nextafter spacing modf heaviside rad2deg sign".split()  # noqa: SIM905
CASES = [
    *itertools.product(ARITHMETIC + DIVISIONS + FUNCTIONS + OTHERS, ["f2", "f4", "f8"]),
    *itertools.product(DIVISIONS, ["i1", "u2", "i8"]),
    *itertools.product([*ARITHMETIC[:-1], "exp", "log", "sqrt", "sin", "tanh", "arctanh"], ["c8"]),
]
LENGTH = 67


@pytest.fixture(params=runnable_targets(), ids=lambda target: target.cpu)
def target(request):
    with mock.patch("fuse.compiler.current_target", lambda: request.param):
        yield request.param


def special_values(dtype):
    if dtype.kind in "iu":
        return np.array([0, 1, 2, np.iinfo(dtype).max, np.iinfo(dtype).min, *[-1] * (dtype.kind == "i")], dtype)
    info = np.finfo(dtype)
    if dtype.kind == "c":
        parts = [0, 1, -2, np.inf, np.nan, info.max]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    extremes = [np.inf, -np.inf, np.nan, info.max, -info.max, info.smallest_subnormal]
    return np.array([0, -0.0, 1, -1, 0.5, 2, -2.5, 1000, *extremes], dtype)


def assert_same_texts(f, cases, clean):
    fused, count = fuse.jit(f, strict=True), 0
    for values in cases:
        args = [np.full(LENGTH, value) for value in values]
        # A clean call first, so that the quick kernel has to notice each case for itself.
        assert texts(fused, *clean) == []
        assert texts(fused, *args) == texts(f, *args), f"at {values}"
        count += 1
    assert count and fused.stats().kernel_calls


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_ufunc_warns_as_in_numpy(name, dtype, target):
    ufunc, values = getattr(np, name), special_values(np.dtype(dtype))
    if dtype == "c8" and name in ("multiply", "square") and not target.has_fma:
        pytest.skip("NumPy uses this machine's fused multiply-add, which overflows in fewer places")
    # C leaves the flags open for an infinite exponent, and NumPy's loops for different processors differ there.
    cases = [case for case in itertools.product(values, repeat=ufunc.nin) if name != "power" or not np.isinf(case[1])]
    clean = [np.full(LENGTH, 0.5 if name == "arctanh" else 1, dtype)] * ufunc.nin
    assert_same_texts(lambda *args: ufunc(*args), cases, clean)


@pytest.mark.parametrize("source", ["f2", "f4", "f8"])
@pytest.mark.parametrize("result", ["f2", "f4", "c8", "i1", "u1", "i4", "i8", "u8"])
def test_cast_warns_as_in_numpy(source, result, target):
    with np.errstate(over="ignore"):
        edges = np.array([7e4, -3e9, 3e9, 2.0**31, -(2.0**31), 2.0**63, -(2.0**63), -1e19, 2e19]).astype(source)
    values = [*special_values(np.dtype(source)), *edges]
    assert_same_texts(lambda x: (x * 1).astype(result), [(value,) for value in values], [np.ones(LENGTH, source)])


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u8"])
@pytest.mark.parametrize("expression", ["a + b", "a - b", "a * b", "-a", "abs(a)", "a // b", "a % b", "a / b"])
def test_integer_scalars_warn_where_arrays_wrap_in_silence(expression, dtype):
    f = eval(f"lambda x, y: (lambda a, b: {expression})(x.max(), y.max())")
    clean = [np.full(LENGTH, value, dtype) for value in ((0, 1) if expression != "a - b" else (1, 1))]
    assert_same_texts(f, itertools.product(special_values(np.dtype(dtype)), repeat=2), clean)
