"""SciPy's special functions keep the error bound of the elementary ones, and reach their limits exactly."""

import numpy as np
import pytest

from fuse.ir.ops import evaluate
from tests.codegen.scalar.accuracy import SPECIAL, samples
from tests.codegen.scalar.harness import TARGETS, run, run_all, runnable_target
from tests.codegen.scalar.test_elementary import F32, F64, PRECISIONS, assert_within


@pytest.mark.parametrize("name", TARGETS)
@PRECISIONS
@pytest.mark.parametrize("op", SPECIAL)
def test_error_is_within_the_bound_and_the_same_for_scalars(name, op, dtype):
    target, args = runnable_target(name), samples(op, dtype, 20_000 if dtype == F32 else 600)
    actual = run(op, args, dtype, target, 16)
    assert_within(2, op, args, actual)
    np.testing.assert_array_equal(run(op, args, dtype, target, 1), actual)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_limits_and_centres_are_exact(name, dtype):
    ends = np.array([-np.inf, -1e30, -800, -0.0, 0, 40, 1e30, np.inf, np.nan], dtype)
    calls = [(op, [np.append(ends, dtype.type([0.5, 1])) if op == "logit" else ends], dtype) for op in SPECIAL]
    for call, actual in zip(calls, run_all(calls, runnable_target(name), 4)):
        np.testing.assert_array_equal(actual, evaluate(*call), err_msg=call[0])
