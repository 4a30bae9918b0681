"""The operations that have one right answer give NumPy's bits, on every target and at every width."""

from collections.abc import Iterator

import numpy as np
import pytest

from fuse.ir.ops import BOOL, DTYPES, OPS, SPECIAL_COSTS, Array, DType, evaluate
from tests.codegen.scalar.accuracy import FUNCTIONS
from tests.codegen.scalar.harness import TARGETS, loops, run, run_all, runnable_target
from tests.codegen.scalar.samples import edges, operands

REAL = [dtype for dtype in DTYPES if dtype.kind != "c"]
EXTREMA = ["maximum", "minimum", "fmax", "fmin"]
INEXACT = {*FUNCTIONS, *SPECIAL_COSTS, "multiply_add"}
INEXACT_FOR_COMPLEX = {*INEXACT, "multiply", "divide", "sqrt", "absolute", "sign"}

pytestmark = pytest.mark.parametrize("name", TARGETS)


def assert_same(actual: Array, expected: Array, args: list[Array], what: object, zero_signs: bool = True) -> None:
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if zero_signs and actual.dtype.kind in "fc":
        for part in np.real, np.imag:
            same &= np.isnan(part(expected)) | (np.signbit(part(actual)) == np.signbit(part(expected)))
    k = same.argmin()
    assert same.all(), f"{what} of {[arg[k] if arg.ndim else arg for arg in args]} is {actual[k]}, not {expected[k]}"


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exact_ops_match_numpy(name: str, dtype: DType) -> None:
    inexact = {"f": INEXACT, "c": INEXACT_FOR_COMPLEX}.get(dtype.kind, set())
    calls = [(op, operands(types), result) for op in OPS if op not in inexact for types, result in loops(op, dtype)]
    expected = [evaluate(*call) for call in calls]
    for lanes in 1, 8:
        for (op, args, _), actual, goal in zip(calls, run_all(calls, runnable_target(name), lanes), expected):
            # Which of two zeros is the larger varies with the loop that NumPy picks.
            assert_same(actual, goal, args, op, zero_signs=op not in EXTREMA)


def _convertible(source: DType, dtype: DType) -> Array:
    (x,) = operands([source])
    if source.kind in "fc" and dtype.kind in "iu":
        info, whole = np.iinfo(dtype), np.trunc(x.real.astype(np.longdouble))
        return x[(whole >= info.min) & (whole <= info.max)]
    return x


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts_match_numpy(name: str, source: DType) -> None:
    calls = [("cast", [_convertible(source, dtype)], dtype) for dtype in DTYPES]
    if source in REAL and source != BOOL:
        calls += [("bitcast", operands([source]), d) for d in REAL if d.itemsize == source.itemsize and d != BOOL]
    for lanes in 1, 8:
        for call, actual in zip(calls, run_all(calls, runnable_target(name), lanes)):
            assert_same(actual, evaluate(*call), call[1], (call[0], call[2]))


def test_casts_out_of_range_give_one_value_at_every_width(name: str) -> None:
    calls = [("cast", operands([np.dtype(source)]), dtype) for source in "fd" for dtype in REAL if dtype.kind in "iu"]
    scalars, vectors = (run_all(calls, runnable_target(name), lanes) for lanes in (1, 16))
    for call, scalar, vector in zip(calls, scalars, vectors):
        assert_same(vector, scalar, call[1], call[2])


def test_float16_rounds_once_at_every_tie(name: str) -> None:
    target, half = runnable_target(name), np.dtype("f2")
    every = np.arange(1 << 16, dtype="u2").view(half)
    assert_same(run("cast", [every], np.dtype("f4"), target, 16), every.astype("f4"), [every], "widening")
    finite = np.append(every[:0x7C00].astype("f8"), 65536)
    for dtype in "f4", "f8":
        ties = ((finite[1:] + finite[:-1]) / 2).astype(dtype)
        x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), -ties])
        assert_same(run("cast", [x], half, target, 16), evaluate("cast", [x], half), [x], "narrowing")


def _with_constants(dtype: DType) -> Iterator[tuple[str, list[Array], DType]]:
    (x,) = operands([dtype])
    if dtype.kind == "f":
        ops, info = ["divide", "maximum", "minimum"], np.finfo(dtype)
        constants = np.array([0, -4, 3, 0.5, info.smallest_subnormal, 2.0 ** (info.maxexp - 1), np.inf, np.nan], dtype)
    else:
        ops = ["floor_divide", "remainder", "fmod", "power", "left_shift", "right_shift"]
        constants = np.unique(np.append(np.array([0, 1, 4, 7, -1, -3, -4]).astype(dtype), edges(dtype)[-2:]))
    for op in ops:
        for constant in constants:
            yield op, [x, constant], dtype
        yield op, [constants[2], x], dtype


@pytest.mark.parametrize("dtype", [*map(np.dtype, ["i1", "u2", "i4", "i8", "u8", "f2", "f4", "f8"])], ids=str)
def test_constant_operands_change_no_result(name: str, dtype: DType) -> None:
    calls = list(_with_constants(dtype))
    for call, actual in zip(calls, run_all(calls, runnable_target(name), 4)):
        assert_same(actual, evaluate(*call), call[1], call[0], zero_signs=call[0] not in EXTREMA)


@pytest.mark.parametrize("dtype", [*map(np.dtype, ["f2", "f4", "f8", "c8", "c16"])], ids=str)
def test_multiply_add_is_exact_when_nothing_rounds(name: str, dtype: DType) -> None:
    whole = np.random.default_rng(0).integers(-20, 20, (2, 3, 100))
    args = list((whole[0] + 1j * whole[1] if dtype.kind == "c" else whole[0]).astype(dtype))
    actual = run("multiply_add", args, dtype, runnable_target(name), 4)
    np.testing.assert_array_equal(actual, args[0] * args[1] + args[2])
