"""Elementwise functions that are not ufuncs."""

import cmath
import operator
from typing import Any

import numpy as np

from fuse.ir.ops import BOOL, DType
from fuse.tracer import numbers
from fuse.tracer.array import Array, Selection, computed, fresh, require
from fuse.tracer.call_sites import ignoring
from fuse.tracer.dispatch import call, implements
from fuse.tracer.functions.creation import astype
from fuse.tracer.functions.ufuncs import cast, on_selections, primitive
from fuse.tracer.functions.views import imag, real
from fuse.tracer.layout import elementwise_order, miniature, order_of
from fuse.tracer.marks import marks
from fuse.tracer.numbers import kind_of
from fuse.tracer.operands import MISSING, as_array, as_flag, as_int, as_items, common_dtype, convert, operand
from fuse.tracer.recording import attempt, builder, refuse
from fuse.tracer.sizes import broadcast_shapes


@implements(np.where)
def where(condition: Any, x: Any, y: Any, /) -> Array:
    mask, choices = as_array(condition), [operand(x), operand(y)]
    dtype = common_dtype(choices)
    arrays = [a for a in (mask, *choices) if isinstance(a, Array)]
    for k, choice in enumerate(choices):
        if kind_of(choice) is int and dtype.kind in "iu" and not numbers.fits(choice, dtype):
            # Whether it wraps or raises depends on NumPy's version.
            choices[k] = as_array(attempt(np.where, True, numbers.pin(choice), dtype.type(0)))
    shape = broadcast_shapes([a.shape for a in arrays])
    nodes = [builder().broadcast(node, shape) for node in (convert(mask, BOOL), *(convert(c, dtype) for c in choices))]
    return fresh(builder().map("where", nodes), elementwise_order(arrays, len(shape)))


def _unwrapped(a: Array) -> Array:
    return a if a.shape else computed(a.node)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    masks, choices = [as_array(c) for c in as_items(condlist)], [operand(c) for c in (*as_items(choicelist), default)]
    if not masks or len(masks) != len(choices) - 1 or any(mask.dtype != BOOL for mask in masks):
        refuse("calls select with conditions that are not boolean, or do not match the choices")
    dtype = common_dtype(choices)
    ints = [choice for choice in choices[:-1] if kind_of(choice) is int and dtype.kind in "iu"]
    if any(dtype.kind == "u" or not numbers.fits(choice, dtype) for choice in ints):
        refuse("calls select with Python ints that do not fit, or among unsigned choices")
    result = fresh(convert(choices[-1], dtype))
    for mask, choice in reversed(list(zip(masks, choices))):
        result = where(mask, fresh(convert(choice, dtype)), result)
    return fresh(result.node)


@implements(np.clip)
def clip_function(a: Any, a_min: Any = MISSING, a_max: Any = MISSING, **bounds: Any) -> Any:
    given = [bound for bound in (a_min, a_max) if bound is not MISSING]
    if given and (len(given) == 1 or bounds):
        refuse("calls clip with one bound, or with bounds under both names")
    return call(np.ndarray.clip, a, *given, **bounds)


@implements(method="clip")
def clip(a: Any, min: Any = None, max: Any = None) -> Any:
    low, high = min, max
    if isinstance(a, Selection):
        return on_selections(clip, (a, low, high))
    a = as_array(a)
    if a.dtype.kind in "iu":
        # A Python int beyond the type's range is no bound at all.
        limits = np.iinfo(a.dtype)
        low = None if kind_of(low) is int and numbers.compute(operator.le, low, limits.min) else low
        high = None if kind_of(high) is int and numbers.compute(operator.ge, high, limits.max) else high
    if low is None or high is None:
        ufunc, bound = (np.minimum, high) if low is None else (np.maximum, low)
        return call(np.positive, a) if bound is None else call(ufunc, a, bound)
    operands = [a, operand(low), operand(high)]
    dtype = common_dtype(operands)
    if dtype.kind == "c":
        refuse("clips complex numbers")
    x, least, most = (fresh(convert(value, dtype)) for value in operands)
    clipped = call(np.minimum, call(np.maximum, x, least), most)
    if dtype.char in "fd" and not (least.shape or most.shape):
        # Between scalar bounds NumPy keeps the sign of a zero. A derivative needs the first form, which shares ties.
        raised = where((x < least) | call(np.isnan, least), least, x)
        exact = where((raised > most) | call(np.isnan, most), most, raised)
        clipped = where(call(np.signbit, exact), -(0 - clipped), clipped + 0) if marks().differentiated else exact
    return computed(clipped.node, elementwise_order([v for v in operands if isinstance(v, Array)], clipped.ndim))


def _by_parts(a: Array, function: Any) -> Array:
    node = primitive("complex", function(real(a)), function(imag(a)), dtype=a.dtype).node
    return computed(node, elementwise_order([a], a.ndim))


@implements(np.round, np.around, method="round")
def round_(a: Any, decimals: Any = 0) -> Any:
    a, places = as_array(a), as_int(decimals)
    small = miniature(a)[()] if a.scalar else miniature(a)
    example = attempt(np.round, small, places)
    if example is small:
        return a
    if a.dtype == BOOL or abs(places) > 22:
        refuse("rounds booleans, or to very many places")
    scale = 10.0 ** abs(places)
    if a.dtype.kind == "c":
        rounded = _by_parts(a, lambda part: round_(part, places))
    elif places < 0:
        rounded = cast(call(np.rint, a / scale) * scale, a.dtype)
    elif a.dtype.kind == "f":
        rounded = call(np.rint, a * scale) / scale if places else call(np.rint, a)
    else:
        rounded = a
    return fresh(rounded.node, order_of(example), isinstance(example, np.generic))


implements(np.fix)(lambda x: call(np.trunc, x))
implements(method="conj conjugate")(lambda a: call(np.conjugate, a) if as_array(a).dtype.kind == "c" else a)
implements(np.isposinf)(lambda x: call(np.equal, _real_only(x), np.inf))
implements(np.isneginf)(lambda x: call(np.equal, _real_only(x), -np.inf))


def _real_only(x: Any) -> Array:
    return as_array(x) if as_array(x).dtype.kind != "c" else refuse("needs real numbers, and has complex ones")


@implements(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    a = as_array(x)
    if a.dtype.kind == "c":
        return _by_parts(astype(a, a.dtype), lambda part: nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf))
    result = astype(a, a.dtype)
    if a.dtype.kind == "f":
        result, limits = call(np.array, a), np.finfo(a.dtype)
        call(np.copyto, result, nan, where=call(np.isnan, a))
        call(np.copyto, result, limits.max if posinf is None else posinf, where=call(np.isposinf, a))
        call(np.copyto, result, limits.min if neginf is None else neginf, where=call(np.isneginf, a))
    return _unwrapped(result)


def inexact(dtype: DType) -> DType:
    return dtype if dtype.kind in "fc" else np.dtype(float)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    x, y = operand(a), operand(b)
    for tolerance in map(operand, (rtol, atol)):
        if not numbers.is_number(tolerance):
            require(call(np.isfinite, tolerance), "has a tolerance that is not finite")
        elif not numbers.compute(cmath.isfinite, tolerance):
            refuse("has a tolerance that is not finite, which NumPy warns of")
    if isinstance(y, Array):
        y = y if y.dtype.kind in "fc" else call(np.ndarray.astype, y, float)
    elif kind_of(y) in (int, bool):
        y = call(float, y)
    with ignoring("invalid"):
        tolerance = call(operator.add, operand(atol), call(operator.mul, operand(rtol), call(abs, y)))
        is_near = call(np.less_equal, call(abs, call(operator.sub, x, y)), tolerance) & call(np.isfinite, y)
    result = is_near | call(np.equal, x, y)
    return result | call(np.isnan, x) & call(np.isnan, y) if as_flag(equal_nan) else result


@implements(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    a = as_array(z)
    radians = call(np.arctan2, *((imag(a), real(a)) if a.dtype.kind == "c" else (0, a)))
    return radians * (180 / np.pi) if as_flag(deg) else radians


@implements(np.sinc)
def sinc(x: Any) -> Any:
    scaled = np.pi * as_array(x)
    y = where(scaled, scaled, np.finfo(scaled.dtype).eps)
    quotient = call(np.sin, y) / y
    if scaled.dtype.kind != "f" or not marks().differentiated:
        return quotient
    # Near 0 the terms of the quotient's derivatives cancel, and those of the Taylor series do not.
    is_near = abs(scaled) < 1
    near, series = where(is_near, scaled, 0), call(np.ones_like, scaled)
    for n in range(20, 0, -2):
        series = 1 - near * near * (1 / (n * (n + 1))) * series
    return _unwrapped(where(is_near, series, quotient))


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    a = as_array(x)
    result = call(np.zeros_like, a)
    for coefficient in as_items(as_array(p)):
        result = result * a + coefficient
    return result
