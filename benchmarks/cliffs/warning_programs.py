"""Functions of two matrices that make NumPy warn in every call."""

import numpy as np

from benchmarks.engines import Array


def guarded_log(x: Array, y: Array) -> Array:
    return np.where(x > 0, np.log(x), 0)


def guarded_ratio(x: Array, y: Array) -> Array:
    return np.where(y != 0, x / y, 0) * 2 + x


def root_then_polynomial(x: Array, y: Array) -> Array:
    r = np.sqrt(x)
    return (r * y + x) * r - y * y


def saturated_sigmoid(x: Array, y: Array) -> Array:
    return 1 / (1 + np.exp(-1000 * x))


def entropy_of_rows(x: Array, y: Array) -> Array:
    return -np.nansum(y * np.log(y), axis=1)


def ratio_and_back(x: Array, y: Array) -> Array:
    ratio = x / y
    ratio *= y
    ratio += x
    return ratio.max(axis=0)


def product_of_logs(x: Array, y: Array) -> Array:
    return np.log(y) @ x[:64].T


WARNING = (
    guarded_log,
    guarded_ratio,
    root_then_polynomial,
    saturated_sigmoid,
    entropy_of_rows,
    ratio_and_back,
    product_of_logs,
)
"""Half of `x` is negative, and a tenth of `y` is zero."""
