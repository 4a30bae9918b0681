"""Means, variances and norms."""

import operator
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from fuse.ir.index import product
from fuse.ir.ops import DType
from fuse.tracer import externs, numbers, sizes
from fuse.tracer.array import Array, computed, fresh, require
from fuse.tracer.call_sites import (
    SCALAR,
    fold_sites,
    noted,
    only_where,
    reported_as,
    text_of,
    watched_cast,
    with_notice,
)
from fuse.tracer.dispatch import call, implements
from fuse.tracer.functions.elementwise import inexact
from fuse.tracer.functions.elementwise import where as choose
from fuse.tracer.functions.reductions import sum_, unselected, with_kept_axes
from fuse.tracer.functions.ufuncs import cast, widened
from fuse.tracer.functions.views import broadcast_to, diagonal, imag, moveaxis, real
from fuse.tracer.operands import as_array, as_axes, as_axis, as_dtype, is_weak
from fuse.tracer.recording import builder, refuse, reject


def _types(a: Array, dtype: Any) -> tuple[DType, DType]:
    """The dtype of a mean, and the one in which it is worked out."""
    result = inexact(a.dtype) if dtype is None else as_dtype(dtype)
    if result.kind not in "fc" or (result.kind == "c") != (a.dtype.kind == "c"):
        refuse(f"takes a mean of {a.dtype} in {result}")
    return result, widened(result)


def _count(a: Array, axis: Any, keepdims: Any, where: Any, dtype: DType) -> Any:
    if where is True:
        return numbers.from_size(product(a.shape[k] for k in as_axes(axis, a.ndim)))
    return cast(sum_(broadcast_to(where, a.shape), axis, keepdims=keepdims), np.finfo(dtype).dtype)


def _laid_out_as(like: Array, a: Array, dtype: DType) -> Array:
    return computed(watched_cast(a.node, dtype), like.buffer.order)


def _divided(total: Array, count: Any) -> Any:
    with reported_as(SCALAR + "divide" if total.scalar else "divide"):
        return total / count


def _positive(count: Any, complain: Callable[[], object]) -> Any:
    """The count, with the warning that `complain` gives if it is not positive throughout."""
    is_lacking = call(operator.le, count, 0)
    if not isinstance(count, Array):
        return refuse("takes a statistic of too few elements") if is_lacking else count
    return computed(with_notice(count.node, is_lacking.node, text_of(complain)), count.buffer.order)


def _no_mean() -> object:
    return np.empty(0).mean()


def _no_variance() -> object:
    return np.empty(0).var()


def _no_nanmean() -> object:
    return np.nanmean([np.nan])


def _no_nanvar() -> object:
    return np.nanvar([np.nan])


@implements(np.mean, method="mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True) -> Array:
    a, axis, where = unselected(a, axis, keepdims, where)
    result, working = _types(a, dtype)
    count = _positive(_count(a, axis, keepdims, where, working), _no_mean)
    total = sum_(a, axis, working, keepdims=keepdims, where=where)
    return _laid_out_as(total, _divided(total, count), result)


def _deviance(a: Array, axes: tuple[int, ...], keepdims: Any, where: Any, skips_nan: bool) -> Array:
    """The sum of squared distances from the mean, laid out as NumPy's."""
    parts = [real(a), imag(a)] if a.dtype.kind == "c" else [a]
    with reported_as(None):
        like = sum_(parts[0], axes, keepdims=keepdims, where=where)
    if where is True:
        steps = {"add": "reduce", "subtract": "subtract", "multiply": "square"}
        sites = [site for op, name in steps.items() for site in fold_sites(op, parts[0].dtype, name)]
        nodes = [noted(builder().reduce("deviance", part.node, axes, sites)) for part in parts]
        sums = [fresh(with_kept_axes(node, a.shape, axes, keepdims)) for node in nodes]
    else:
        sums = [_masked_deviance(part, axes, keepdims, where, skips_nan) for part in parts]
    return _laid_out_as(like, sum(sums[1:], sums[0]), like.dtype)


def _masked_deviance(a: Array, axes: tuple[int, ...], keepdims: Any, where: Any, skips_nan: bool) -> Any:
    total = sum_(a, axes, keepdims=True, where=where)
    with reported_as(None) if skips_nan else nullcontext():
        centre = total / _count(a, axes, True, where, a.dtype)
    with only_where(broadcast_to(where, a.shape).node):
        distance = a - centre
        squares = distance * distance if skips_nan else call(np.square, distance)
    return sum_(squares, axes, keepdims=keepdims, where=where)


def _variance(a: Array, axis: Any, dtype: Any, ddof: Any, keepdims: Any, where: Any, skips_nan: bool) -> Array:
    (result, working), axes = _types(a, dtype), as_axes(axis, a.ndim)
    if not is_weak(ddof) or not axes:
        refuse("takes a variance over no axes, or with an unusual ddof")
    a = cast(a, working)
    freedom = call(operator.sub, _count(a, axes, keepdims, where, working), ddof)
    if skips_nan:
        total, freedom = _deviance(a, axes, keepdims, where, skips_nan), _positive(freedom, _no_nanvar)
        with reported_as(None):
            spread = choose(freedom > 0, total / freedom, np.nan)
    else:
        freedom, total = _positive(freedom, _no_variance), _deviance(a, axes, keepdims, where, skips_nan)
        spread = _divided(total, call(np.maximum, freedom, 0) if isinstance(freedom, Array) else freedom)
    return _laid_out_as(total, spread, np.finfo(result).dtype)


@implements(np.var, method="var")
def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False, where: Any = True
) -> Array:
    a, axis, where = unselected(a, axis, keepdims, where)
    return _variance(a, axis, dtype, ddof, keepdims, where, skips_nan=False)


@implements(np.std, method="std")
def std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False, where: Any = True) -> Any:
    return call(np.sqrt, var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where))


def _with_numbers(a: Any) -> tuple[Array, Any]:
    """The array, laid out as the copy that NumPy works on, and where it is not NaN."""
    if as_array(a).dtype.kind not in "fc":
        return as_array(a), True
    copy = call(np.array, a)
    return copy, ~call(np.isnan, copy)


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Array:
    a, present = _with_numbers(a)
    if present is True:
        return mean(a, axis, dtype, keepdims=keepdims)
    result, working = _types(a, dtype)
    total = sum_(a, axis, working, keepdims=keepdims, where=present)
    count = _positive(_count(a, axis, keepdims, present, working), _no_nanmean)
    with reported_as(None):
        return _laid_out_as(total, total / count, result)


@implements(np.nanvar)
def nanvar(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Array:
    a, present = _with_numbers(a)
    return _variance(a, axis, dtype, ddof, keepdims, present, skips_nan=present is not True)


@implements(np.nanstd)
def nanstd(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return call(np.sqrt, nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(a)
    if weights is None:
        return mean(a, axis, keepdims=keepdims) if 0 not in a.shape else refuse("averages nothing")
    w = as_array(weights)
    if not sizes.same_shape(w.shape, a.shape):
        if w.ndim != 1 or axis is None or not sizes.equal(w.size, a.shape[as_axis(axis, a.ndim)]):
            reject("has weights that do not match the array")
        w = moveaxis(w[(None,) * (a.ndim - 1)], -1, axis)
    dtype = np.result_type(inexact(a.dtype), w.dtype)
    total = sum_(w, axis, dtype, keepdims=keepdims)
    require(call(np.not_equal, total, 0), "has weights that sum to zero")
    return _divided(sum_(call(np.multiply, a, w, dtype=dtype), axis, keepdims=keepdims), total)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    a, order = as_array(x), numbers.pin(ord)
    a, axes = call(np.asarray, a, inexact(a.dtype)), as_axes(axis, a.ndim)
    is_vector = len(axes) == 1 and type(order) in (int, float)
    is_euclidean = order is None and (axis is None or len(axes) in (1, 2))
    if is_euclidean or (order == "fro" and len(axes) == 2) or (is_vector and order == 2):
        with reported_as("dot") if axis is None else nullcontext():
            squares = real(a) * real(a) + imag(a) * imag(a) if a.dtype.kind == "c" else a * a
            return call(np.sqrt, sum_(squares, axes, keepdims=keepdims))
    if not is_vector or 0 in a.shape:
        return externs.call(np.linalg.norm, a, order, axis, keepdims)
    if order in (np.inf, -np.inf):
        return call(np.max if order > 0 else np.min, abs(a), axes, keepdims=keepdims)
    terms = cast(call(np.not_equal, a, 0), abs(a).dtype) if order == 0 else call(operator.pow, abs(a), order)
    total = sum_(terms, axes, keepdims=keepdims)
    return total if order in (0, 1) else call(operator.pow, total, np.reciprocal(order, dtype=total.dtype))


@implements(np.trace, method="trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return sum_(diagonal(a, offset, axis1, axis2), -1, dtype)
