"""Functions that make arrays, copy them or change their dtype."""

import functools
import math
import operator
from typing import Any

import numpy as np

from fuse.ir import ops
from fuse.ir.index import Index, ceil_div, hint, positions
from fuse.ir.ops import INT64, DType
from fuse.tracer import numbers, sizes
from fuse.tracer.array import Array, computed, fresh, require
from fuse.tracer.call_sites import reported_as
from fuse.tracer.dispatch import IMPLEMENTATIONS, call, implements
from fuse.tracer.functions.ufuncs import cast
from fuse.tracer.functions.views import broadcast_to, diagonal, ravel, reshaped
from fuse.tracer.known import as_number
from fuse.tracer.layout import is_contiguous, named_order
from fuse.tracer.numbers import Traced, compute, kind_of
from fuse.tracer.operands import (
    as_array,
    as_dtype,
    as_flag,
    as_index,
    as_ndarray,
    as_shape,
    broadcast_into,
    common_dtype,
    convert,
    is_weak,
    operand,
    replaced,
)
from fuse.tracer.recording import attempt, builder, refuse, reject


@implements(np.empty)
def empty(shape: Any, dtype: Any = None, order: Any = "C") -> Array:
    lengths = as_shape(shape)
    return fresh(builder().empty(lengths, as_dtype(dtype)), named_order(order, len(lengths)))


@implements(np.empty_like)
def empty_like(prototype: Any, /, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Array:
    like = as_array(prototype)
    lengths = like.shape if shape is None else as_shape(shape)
    node = builder().empty(lengths, like.dtype if dtype is None else as_dtype(dtype))
    if len(lengths) != like.ndim:
        return fresh(node, named_order("C" if order == "K" else order, len(lengths)))
    if lengths != like.shape and 1 in like.shape and not is_contiguous(like):
        refuse("takes its memory order from an axis of length 1")
    return fresh(node, named_order(order, like.ndim, like))


def _filled(a: Array, value: Any) -> Array:
    value = operand(value)
    if kind_of(value) is float and a.dtype.kind in "iu":
        value = as_array(value)
    a.store(broadcast_into(convert(value, a.dtype), a.shape))
    return a


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Array:
    return _filled(empty(shape, as_array(fill_value).dtype if dtype is None else dtype, order), fill_value)


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Array:
    return _filled(empty_like(a, dtype, order, shape=shape), fill_value)


implements(np.zeros)(lambda shape, dtype=None, order="C": _filled(empty(shape, dtype, order), 0))
implements(np.ones)(lambda shape, dtype=None, order="C": _filled(empty(shape, dtype, order), 1))
implements(np.zeros_like)(lambda a, dtype=None, order="K", *, shape=None: full_like(a, 0, dtype, order, shape=shape))
implements(np.ones_like)(lambda a, dtype=None, order="K", *, shape=None: full_like(a, 1, dtype, order, shape=shape))


@implements(method="astype")
def astype(value: Any, /, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: Any = True) -> Array:
    a, dtype = as_array(value), as_dtype(dtype)
    if not attempt(np.can_cast, a.dtype, dtype, casting):
        reject(f"cannot cast {a.dtype} to {dtype} by the rule {casting}")
    if not as_flag(copy) and dtype == a.dtype and (order == "K" or (order in ("C", "F") and is_contiguous(a, order))):
        return a
    if not copy and order == "A":
        refuse("may or may not copy in order A")
    return fresh(convert(a, dtype), named_order(order, a.ndim, a), a.scalar)


implements(np.astype)(lambda x, dtype, /, *, copy=True: astype(x, dtype, copy=copy))


@implements(np.array)
def array(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: Any = 0) -> Array:
    dtype = None if dtype is None else as_dtype(dtype)
    a = as_ndarray(as_array(object, dtype))
    result = astype(
        a,
        a.dtype if dtype is None else dtype,
        "K" if order is None else order,
        copy=bool(copy is not None and as_flag(copy)),
    )
    if copy is not None and not copy and result is not object:
        reject("cannot avoid a copy")
    missing = as_index(ndmin) - result.ndim
    return result[(None,) * sizes.pin(missing)] if sizes.at_least(missing, 1) else result


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Array:
    return array(a, dtype, copy=copy, order=order)


implements(np.ascontiguousarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
implements(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))
implements(np.copy)(lambda a, order="K": array(a, order=order))
implements(method="copy")(lambda a, order="C": astype(a, as_array(a).dtype, order))


def _scalar(dtype: DType, value: Any = 0, /) -> Array:
    a = asarray(value, dtype)
    return a if a.shape else computed(a.node)


for _dtype in ops.DTYPES:
    IMPLEMENTATIONS[_dtype.type] = functools.partial(_scalar, _dtype)
for _describe in (np.dtype, np.finfo, np.iinfo):
    IMPLEMENTATIONS[_describe] = lambda dtype, /, *, _describe=_describe: attempt(_describe, as_dtype(dtype))


@implements(np.result_type)
def result_type(first: Any, *others: Any) -> DType:
    return common_dtype([v if isinstance(v, Array) or is_weak(v) else empty((), v) for v in (first, *others)])


@implements(np.isscalar)
def isscalar(element: Any) -> bool:
    if isinstance(element, Traced) and not isinstance(element, Array) and not is_weak(element):
        refuse("asks whether an object is a scalar")
    return element.scalar if isinstance(element, Array) else is_weak(element) or np.isscalar(element)


def iota(length: Index, start: Index = 0, step: int = 1) -> Array:
    return fresh(builder().iota((length,), start + step * positions((length,))[0]))


@implements(np.arange)
def arange(first: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    given = [operand(value) for value in ((0, first, step) if stop is None else (first, stop, step))]
    if any(isinstance(v, Array) and v.dtype not in (INT64, np.float64) for v in given) or complex in map(
        kind_of, given
    ):
        refuse("makes a range from unusual types")
    start, stop, step = (as_number(v) if isinstance(v, Array) else v for v in given)
    natural = common_dtype([as_array(value) for value in (0, start, stop, step)])
    dtype = natural if dtype is None else as_dtype(dtype)
    if natural == INT64:
        start, stop, step = as_index(start), as_index(stop), numbers.pin(step)
        if step == 0 or max(abs(hint(end)) for end in (start, stop)) >= 2**53:
            refuse("makes a range with no step, or of huge numbers")
        count = sizes.length(ceil_div(stop - start if step > 0 else start - stop, abs(step)))
        if dtype == INT64:
            return iota(count, start, int(step))
        start = numbers.from_size(start)
    else:
        if (length := numbers.pin(compute(range_length, start, stop, step))) < 0:
            reject("makes a range whose length is not finite")
        count = sizes.length(as_index(length))
    if dtype.kind in "bc" or dtype == np.float16:
        refuse(f"makes a range of {dtype}")
    # NumPy converts the first two values, and steps by their difference.
    origin, second = _scalar(dtype, start), _scalar(dtype, compute(operator.add, start, step))
    with reported_as(None):
        values: Array = origin + cast(iota(count), dtype) * (second - origin)
    if dtype.kind == "f" and not (natural == INT64 and type(start) is int and start == 0):
        values = call(np.where, iota(count) > 1, values, call(np.where, iota(count) > 0, second, origin))
    return values


def range_length(start: float, stop: float, step: float) -> int:
    """A span so short that its ratio to the step is zero still holds its start. -1 if there is no length."""
    ratio = (stop - start) / step if step else math.nan
    if not math.isfinite(ratio):
        return -1
    return int(math.copysign(1, ratio) > 0) if ratio == 0 and stop != start else max(0, math.ceil(ratio))


@implements(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, retstep: Any = False, dtype: Any = None
) -> Any:
    ends, (count,) = [operand(start), operand(stop)], as_shape([num])
    working = common_dtype([*ends, 1.0])
    first, last = (fresh(convert(end, working)) for end in ends)
    intervals = count - as_flag(endpoint)
    if first.shape or last.shape or working.kind == "c" or not sizes.at_least(intervals, 1):
        refuse("calls linspace on arrays, or for fewer than two points")
    steps, step = cast(iota(count), working), (last - first) / intervals
    # NumPy takes another route when the step underflows.
    require(call(np.not_equal, step, 0) | call(np.equal, first, last), "linspace's step underflows")
    values = steps * step + first
    if endpoint:
        values = call(np.where, iota(count) < intervals, values, last)
    if dtype is not None:
        values = cast(call(np.floor, values) if as_dtype(dtype).kind in "iu" else values, as_dtype(dtype))
    return (values, step) if as_flag(retstep) else values


def _below_diagonal(rows: Any, columns: Any, k: Any) -> Array:
    """How far each position of a matrix lies below diagonal number `k`."""
    shape = as_shape([rows, rows if columns is None else columns])
    row, column = positions(shape)
    return fresh(builder().iota(shape, row - column + as_index(k)))


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    return cast(call(np.equal, _below_diagonal(N, M, k), 0), as_dtype(dtype))


implements(np.identity)(lambda n, dtype=None: eye(n, dtype=dtype))


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    return cast(_below_diagonal(N, M, k) >= 0, as_dtype(dtype))


def _triangle(m: Any, k: Any, upper: bool) -> Any:
    a = as_array(m) if as_array(m).shape else refuse("takes a triangle of a scalar")
    depth = _below_diagonal(a.shape[-2:][0], a.shape[-1], k)
    return call(np.where, depth <= 0 if upper else depth >= 0, a, a.dtype.type(0))


implements(np.tril)(lambda m, k=0: _triangle(m, k, upper=False))
implements(np.triu)(lambda m, k=0: _triangle(m, k, upper=True))


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Array:
    a, k = as_array(v), sizes.pin(as_index(k))
    if a.ndim != 1:
        return diagonal(a, k) if a.ndim == 2 else refuse("takes the diagonal of something other than a matrix")
    matrix = full((a.shape[0] + abs(k),) * 2, 0, a.dtype)
    matrix[iota(a.shape[0], max(-k, 0)), iota(a.shape[0], max(k, 0))] = a
    return matrix


@implements(np.meshgrid)
def meshgrid(*xi: Any, sparse: Any = False, indexing: Any = "xy") -> tuple[Array, ...]:
    vectors = [ravel(x) for x in xi]
    if indexing not in ("xy", "ij") or not vectors:
        refuse("makes a grid with unknown indexing")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [reshaped(v, replaced((1,) * len(xi), axis, v.size)) for v, axis in zip(vectors, axes)]
    shape = sizes.broadcast_shapes([line.shape for line in lines])
    return tuple(fresh((line if as_flag(sparse) else broadcast_to(line, shape)).node) for line in lines)


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int) -> Any:
    grids = meshgrid(*map(iota, as_shape(dimensions)), indexing="ij")
    return cast(call(np.stack, grids), as_dtype(dtype))


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Array, ...]:
    vectors = [as_array(arg) for arg in args]
    if any(v.ndim != 1 or v.dtype.kind not in "iu" for v in vectors):
        refuse("calls ix_ on something other than vectors of integers")
    return tuple(reshaped(v, replaced((1,) * len(args), k, v.size)) for k, v in enumerate(vectors))
