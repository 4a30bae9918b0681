"""The benchmark accepts another rounding of the right answer, and nothing else."""

import numpy as np
import pytest

from benchmarks.accuracy import Reference
from benchmarks.engines import outputs
from benchmarks.problem import Problem
from benchmarks.workloads import WORKLOADS


def solve(workload, precision=None):
    """A reference, and NumPy's results in their usual dtypes after computing in the given precision."""
    function, args = Problem(workload, "small").build()
    usual = outputs(function(*args))
    results = outputs(function(*(a.astype(precision) if precision and a.dtype.kind == "f" else a for a in args)))
    return Reference(function, args), [np.array(result, like.dtype) for result, like in zip(results, usual)]


@pytest.mark.parametrize("precision", [None, np.longdouble])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_numpy_and_more_accurate_results_are_accepted(workload, precision):
    reference, results = solve(workload, precision)
    assert reference.mismatch(results) is None


@pytest.mark.parametrize("workload", WORKLOADS)
def test_one_wrong_element_is_rejected(workload):
    reference, results = solve(workload)
    results[-1].flat[-1] += np.abs(results[-1]).max() / 500
    assert f"output {len(results) - 1} is off by" in reference.mismatch(results)


@pytest.mark.parametrize(("workload", "precision"), [("haversine", np.float32), ("softmax", np.float16)])
def test_computing_in_a_narrower_type_is_rejected(workload, precision):
    reference, results = solve(workload, precision)
    assert "is off by" in reference.mismatch(results)


def test_nan_is_rejected():
    reference, results = solve("softmax")
    results[0][0, 0] = np.nan
    assert "is off by nan" in reference.mismatch(results)


def test_integers_must_be_exact():
    reference, results = solve("nearest_centroid")
    results[0][0] += 1
    assert "output 0 is off by 1" in reference.mismatch(results)


def test_dtype_shape_and_number_of_outputs_must_match():
    reference, (result,) = solve("softmax")
    assert "expected float32[4, 1000]" in reference.mismatch([result.astype(np.float64)])
    assert "expected float32[4, 1000]" in reference.mismatch([result[None]])
    assert reference.mismatch([result, result]) == "2 outputs, expected 1"
