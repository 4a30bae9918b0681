"""Judges an engine's results against a float64 run, relative to the error that NumPy itself makes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.engines import Array, Function, outputs

# Losing 8 bits more than NumPy admits another order of summation and cheaper elementary functions, but neither a
# wrong element nor a narrower type.
SLACK = 256


class Reference:
    """What one call should return."""

    def __init__(self, function: Function, args: Sequence[Array]) -> None:
        def run(precision: type[np.floating[Any]] | None) -> list[Array]:
            cast = [_cast(arg, precision) if precision else arg for arg in args]
            return [np.asarray(output) for output in outputs(function(*cast))]

        self.expected = [_Expected(*runs) for runs in zip(run(None), run(np.float32), run(np.float64))]

    def mismatch(self, results: Sequence[Array]) -> str | None:
        """Why the results are wrong, or None if they are right."""
        if len(results) != len(self.expected):
            return f"{len(results)} outputs, expected {len(self.expected)}"
        for k, (result, expected) in enumerate(zip(results, self.expected)):
            if reason := expected.mismatch(result):
                return f"output {k} {reason}"
        return None


class _Expected:
    """One output, from NumPy's runs in the workload's own precision, in float32 and in float64."""

    def __init__(self, own: Array, single: Array, double: Array) -> None:
        self.dtype = own.dtype
        self.values, self.tolerance = own, 0.0
        if own.dtype.kind in "fc":
            # In units of eps, rounding error depends on the problem and hardly on the precision. So the float32 run
            # also tells NumPy's error in float64, for which there is no portable wider type to measure against.
            error = max(_distance(single, double) / float(np.finfo(np.float32).eps), float(np.abs(double).max()))
            info = np.finfo(own.dtype)
            slack = min(SLACK, 2 ** (info.nmant // 2))  # float16 has too few bits to lose 8
            self.values, self.tolerance = double, slack * error * float(info.eps)

    def mismatch(self, result: Array) -> str | None:
        if (result.dtype, result.shape) != (self.dtype, self.values.shape):
            return f"is {result.dtype}{list(result.shape)}, expected {self.dtype}{list(self.values.shape)}"
        error = _distance(result, self.values)
        return None if error <= self.tolerance else f"is off by {error:.2g}, allowed {self.tolerance:.2g}"


def _cast(array: Array, precision: type[np.floating[Any]]) -> Array:
    if array.dtype.kind == "c":
        return array.astype(np.result_type(precision, np.complex64), copy=False)
    return array.astype(precision, copy=False) if array.dtype.kind == "f" else array


def _distance(a: Array, b: Array) -> float:
    """The largest difference; NaN if either holds one."""
    return float(np.abs(np.subtract(a, b, dtype=np.result_type(a, b, np.float64))).max())
