"""Complex arithmetic and functions are accurate in the norm, with NumPy's special values and branch cuts."""

import numpy as np
import pytest

from fuse.ir.ops import OPS, Array, DType, evaluate
from tests.codegen.scalar.accuracy import FUNCTIONS, wider
from tests.codegen.scalar.harness import TARGETS, loops, run, runnable_target
from tests.codegen.scalar.samples import edges, grid, operands, to_complex

UNARY = [op for op in ["sqrt", "sign", "absolute", *FUNCTIONS] if op != "power" and loops(op, np.dtype("c8"))]
COMPOSED = {"exp2", "expm1", "sign"}
"""NumPy's formulas for these, which we follow, lose digits to huge or tiny operands."""

pytestmark = [
    pytest.mark.parametrize("name", TARGETS),
    pytest.mark.parametrize("dtype", [*map(np.dtype, "FD")], ids=str),
    pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="the reference needs a wider long double"),
]


def everyday(dtype: DType, seed: int, count: int = 3000) -> Array:
    rng = np.random.default_rng(seed)
    return to_complex(*(rng.uniform(-1, 1, (2, count)) * 2.0 ** rng.integers(-12, 3, (2, count)))).astype(dtype)


def assert_close(op: str, args: list[Array], actual: Array, eps: float | Array) -> None:
    """Finite parts are within `eps` of the norm, and the others are the same."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        wide = [np.asarray(arg, wider(arg.dtype)) for arg in args]
        exact = OPS[op].reference(*wide)
        if op == "log1p":  # NumPy adds 1 first, which loses the digits of a small operand.
            (z,) = wide
            exact.real = np.where(np.abs(z) < 0.5, np.log1p(z.real * (2 + z.real) + z.imag**2) / 2, exact.real)
        rounded = exact.astype(actual.dtype)
        norm = np.hypot(*(np.where(np.isfinite(part), part, 0) for part in (exact.real, exact.imag)))
        tolerance = eps * info.eps * np.maximum(norm, info.smallest_normal)
        good = np.ones(len(actual), bool)
        for part in np.real, np.imag:
            same = (part(actual) == part(rounded)) | (np.isnan(part(actual)) & np.isnan(part(rounded)))
            good &= same | (np.abs(part(actual) - part(exact)) <= tolerance)
    wrong = [([arg[k] if arg.ndim else arg for arg in args], actual[k], rounded[k]) for k in np.flatnonzero(~good)[:6]]
    assert not wrong, f"{op}: {wrong}"


@pytest.mark.parametrize("op", UNARY)
def test_functions(name: str, dtype: DType, op: str) -> None:
    ((_, result),) = loops(op, dtype)
    circle = np.exp(1j * np.linspace(-4, 4, 500)).astype(dtype)
    extremes = [*operands([dtype]), to_complex(*grid([edges(np.finfo(dtype).dtype)] * 2))]
    z = np.concatenate([edges(dtype), everyday(dtype, 0), circle, *extremes * (op not in COMPOSED)])
    actual = run(op, [z], result, runnable_target(name), 4)
    assert_close(op, [z], actual, 4)
    # The sign of a zero picks the side of a later branch cut.
    finite = np.flatnonzero(np.isfinite(edges(dtype)))
    for part in np.real, np.imag:
        expected = part(evaluate(op, [z[finite]], result))
        wrong = (np.signbit(part(actual[finite])) != np.signbit(expected)) & ~np.isnan(expected)
        assert not wrong.any(), z[finite][wrong]


@pytest.mark.parametrize("op", ["multiply", "divide"])
def test_products_and_quotients(name: str, dtype: DType, op: str) -> None:
    args = [np.append(column, everyday(dtype, seed)) for seed, column in enumerate(grid([edges(dtype)] * 2))]
    assert_close(op, args, run(op, args, dtype, runnable_target(name), 4), 4)


def test_power(name: str, dtype: DType) -> None:
    target = runnable_target(name)
    z, w = everyday(dtype, 0), everyday(dtype, 1)
    w[::3] = np.rint(w.real[::3] * 2)
    # As in NumPy, the exponent magnifies the error of the logarithm or of each factor.
    assert_close("power", [z, w], run("power", [z, w], dtype, target, 4), 4 + 2 * np.abs(w) * (1 + np.abs(np.log(z))))
    exponents = np.array([0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 1j, 1 + 1j, np.nan], dtype)
    args = grid([edges(dtype), exponents])
    assert_close("power", args, run("power", args, dtype, target, 4), 4)
    for exponent in exponents[[0, 2, 5, 7]]:
        args = [edges(dtype), exponent]
        assert_close("power", args, run("power", args, dtype, target, 1), 4)
