"""The real elementary functions keep their error bounds, and a lane's result depends on nothing but its operands."""

import math
from fractions import Fraction

import numpy as np
import pytest
from mpmath import mp

from fuse.ir.ops import DType
from tests.codegen.scalar.accuracy import FUNCTIONS, samples, ulp_errors, wider
from tests.codegen.scalar.harness import TARGETS, run, run_all, runnable_target
from tests.codegen.scalar.samples import operands

F16, F32, F64 = map(np.dtype, "efd")
EXTENDED = pytest.mark.skipif(np.finfo(wider(F64)).nmant < 63, reason="the reference needs a wider long double")
PRECISIONS = pytest.mark.parametrize("dtype", [F32, pytest.param(F64, marks=EXTENDED)], ids=str)

pytestmark = pytest.mark.parametrize("name", TARGETS)


def assert_within(bound: float, op: str, args: list[np.ndarray], actual: np.ndarray) -> None:
    errors = ulp_errors(op, args, actual)
    k = errors.argmax()
    assert errors[k] <= bound, f"{op}{[arg[k] if arg.ndim else arg for arg in args]} is {errors[k]} ULP off"


@PRECISIONS
@pytest.mark.parametrize("op", FUNCTIONS)
def test_error_is_within_the_bound_and_the_same_for_scalars(name: str, op: str, dtype: DType) -> None:
    target, args = runnable_target(name), samples(op, dtype, 3000)
    actual = run(op, args, dtype, target, 16)
    assert_within(3 if op == "power" else 2, op, args, actual)
    np.testing.assert_array_equal(run(op, args, dtype, target, 1), actual)


def test_float16_is_rounded_from_float32(name: str) -> None:
    calls = [(op, samples(op, F16, 500), F16) for op in FUNCTIONS]
    for (op, args, _), actual in zip(calls, run_all(calls, runnable_target(name), 4)):
        assert_within(0.501, op, args, actual)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_results_are_the_same_at_every_width(name: str, dtype: DType) -> None:
    ops = {"exp": 1, "log": 1, "tanh": 1, "sin": 1, "power": 2, "fmod": 2}
    calls = [(op, operands([dtype] * arity), dtype) for op, arity in ops.items()]
    scalars = run_all(calls, runnable_target(name), 1)
    for lanes in 2, 4, 8, 32, 64:
        for actual, expected in zip(run_all(calls, runnable_target(name), lanes), scalars):
            assert actual[~np.isnan(expected)].tobytes() == expected[~np.isnan(expected)].tobytes()
            assert np.isnan(actual[np.isnan(expected)]).all()


@PRECISIONS
def test_constant_exponents_keep_the_bound(name: str, dtype: DType) -> None:
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    calls = []
    for exponent in [*np.arange(-4, 0.5, 0.5), *np.arange(1, 5.5, 0.5), 12, -13, 63, 65, 1 / 3, np.inf, np.nan]:
        with np.errstate(all="ignore"):
            # Bases whose powers are about to overflow or underflow.
            ends = rng.choice([info.minexp - info.nmant, info.minexp, info.maxexp], 3000) + rng.uniform(-4, 4, 3000)
            x = np.concatenate([*operands([dtype]), np.exp2(ends / exponent).astype(dtype)])
        calls.append(("power", [x, dtype.type(exponent)], dtype))
    for (op, args, _), actual in zip(calls, run_all(calls, runnable_target(name), 4)):
        assert_within(3, op, args, actual)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_whole_answers_are_exact(name: str, dtype: DType) -> None:
    n = np.arange(11, dtype=dtype)
    exponents = np.arange(np.finfo(dtype).minexp - np.finfo(dtype).nmant, np.finfo(dtype).maxexp)
    twos, tens = np.ldexp(dtype.type(1), exponents), np.array([10**k for k in range(11)], dtype)
    bases, small = (part.ravel().astype(dtype) for part in np.mgrid[-12:13, 0:7])
    cases = [
        ("log2", [twos], exponents),
        ("exp2", [exponents.astype(dtype)], twos),
        ("log10", [tens], n),
        ("cbrt", [n * n * n], n),
        ("hypot", [3 * n, 4 * n], 5 * n),
        ("power", [bases, small], bases.astype(int) ** small.astype(int)),
        ("power", [np.full(len(twos), 2, dtype), exponents.astype(dtype)], twos),
        ("power", [np.full(11, 10, dtype), n], tens),
        ("power", [n * n, np.full(11, 0.5, dtype)], n),
        ("tanh", [n + 20], np.ones(11)),
        ("sin", [np.array([np.pi / 2], dtype)], [1]),
        ("arccos", [np.array([-1, 0, 1], dtype)], np.array([np.pi, np.pi / 2, 0], dtype)),
        ("arctan", [np.array([1, np.inf], dtype)], np.array([np.pi / 4, np.pi / 2], dtype)),
    ]
    results = run_all([(op, args, dtype) for op, args, _ in cases], runnable_target(name), 4)
    for (op, _, expected), actual in zip(cases, results):
        np.testing.assert_array_equal(actual, expected, err_msg=op)


@PRECISIONS
def test_angles_nearest_to_right_angles_keep_their_digits(name: str, dtype: DType) -> None:
    """The numerators of the continued fraction of π/2, in each binade, are the floats that cancel the most."""
    info, angles = np.finfo(dtype), []
    with mp.workprec(1300):
        two_over_pi = Fraction(int(2**1250 * 2 / mp.pi), 2**1250)
    for exponent in range(-info.nmant, info.maxexp - info.nmant - 1):
        rest, before, multiple = two_over_pi * Fraction(2) ** exponent % 1, 0, 1
        while rest and (following := int(1 / rest) * multiple + before) < 2 ** (info.nmant + 1):
            rest, before, multiple = 1 / rest % 1, multiple, following
        angles.append(math.ldexp(multiple, exponent))
    args = [np.array(angles, dtype)]
    for op in "sin", "cos", "tan":
        assert_within(2, op, args, run(op, args, dtype, runnable_target(name), 4))
