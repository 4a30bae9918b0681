"""Means, variances and norms."""

import operator
from typing import Any

import numpy as np

from fuse.ir.index import product
from fuse.ir.ops import DType
from fuse.tracer import externs, numbers, sizes
from fuse.tracer.array import Array, computed, fresh, require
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
    return computed(builder().cast(a.node, dtype), like.buffer.order)


@implements(np.mean, method="mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True) -> Array:
    a, axis, where = unselected(a, axis, keepdims, where)
    result, working = _types(a, dtype)
    total = sum_(a, axis, working, keepdims=keepdims, where=where)
    return _laid_out_as(total, total / _count(a, axis, keepdims, where, working), result)


@implements(np.var, method="var")
def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False, where: Any = True
) -> Array:
    a, axis, where = unselected(a, axis, keepdims, where)
    (result, working), axes = _types(a, dtype), as_axes(axis, a.ndim)
    if not is_weak(ddof) or not axes:
        refuse("takes a variance over no axes, or with an unusual ddof")
    a = cast(a, working)
    parts = [real(a), imag(a)] if working.kind == "c" else [a]
    like = sum_(parts[0], axis, keepdims=keepdims, where=where)
    if where is True:
        nodes = [builder().reduce("deviance", part.node, axes) for part in parts]
        sums = [fresh(with_kept_axes(node, a.shape, axes, keepdims)) for node in nodes]
    else:
        centred = [part - mean(part, axes, keepdims=True, where=where) for part in parts]
        sums = [sum_(part * part, axes, keepdims=keepdims, where=where) for part in centred]
    freedom = call(operator.sub, _count(a, axes, keepdims, where, working), ddof)
    freedom = (
        call(np.maximum, freedom, 0) if isinstance(freedom, Array) else 0 if call(operator.le, freedom, 0) else freedom
    )
    return _laid_out_as(like, sum(sums[1:], sums[0]) / freedom, np.finfo(result).dtype)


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
    return mean(a, axis, dtype, keepdims=keepdims, where=present)


@implements(np.nanvar)
def nanvar(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Array:
    a, present = _with_numbers(a)
    spread = var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=present)
    if present is True:
        return spread
    return _laid_out_as(spread, choose(sum_(present, axis, keepdims=keepdims) > ddof, spread, np.nan), spread.dtype)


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
    return sum_(call(np.multiply, a, w, dtype=dtype), axis, keepdims=keepdims) / total


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    a, order = as_array(x), numbers.pin(ord)
    a, axes = call(np.asarray, a, inexact(a.dtype)), as_axes(axis, a.ndim)
    is_vector = len(axes) == 1 and type(order) in (int, float)
    is_euclidean = order is None and (axis is None or len(axes) in (1, 2))
    if is_euclidean or (order == "fro" and len(axes) == 2) or (is_vector and order == 2):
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
