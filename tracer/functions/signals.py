"""Differences, integrals and short convolutions along an axis."""

import operator
from typing import Any

import numpy as np

from fuse.ir.index import hint
from fuse.ir.ops import BOOL
from fuse.tracer import externs, sizes
from fuse.tracer.array import Array, fresh, require
from fuse.tracer.call_sites import reported_as
from fuse.tracer.dispatch import call, implements
from fuse.tracer.functions.creation import astype
from fuse.tracer.functions.elementwise import inexact
from fuse.tracer.functions.joins import along, concatenate
from fuse.tracer.functions.products import matmul
from fuse.tracer.functions.rearranging import pad
from fuse.tracer.functions.reductions import sum_
from fuse.tracer.functions.views import broadcast_to, sliding_window_view
from fuse.tracer.layout import named_order
from fuse.tracer.operands import MISSING, as_array, as_axes, as_axis, as_int, operand, replaced
from fuse.tracer.recording import builder, refuse

MAX_TAPS = 32
"""NumPy's own dot product does as well on longer filters."""


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = MISSING, append: Any = MISSING) -> Any:
    a, times = as_array(a), as_int(n)
    axis = as_axis(axis, a.ndim)
    if times < 1:
        refuse("takes a difference of order less than 1")
    parts = [as_array(part) for part in (prepend, a, append) if part is not MISSING]
    if len(parts) > 1:
        a = concatenate([p if p.shape else broadcast_to(p, replaced(a.shape, axis, 1)) for p in parts], axis)
    for _ in range(times):
        a = call(np.not_equal if a.dtype == BOOL else np.subtract, along(a, axis, 1), along(a, axis, None, -1))
    return a


def _slope(before: Array, after: Array, step: Any) -> Any:
    """At an edge. That of a vector is a scalar to NumPy, whose warnings say so."""
    if before.ndim > 1:
        return (after - before) / step
    rise = call(operator.sub, after[0], before[0])
    return call(np.reshape, call(operator.truediv, rise, step), (1,))


@implements(np.gradient)
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    a = as_array(f)
    axes, steps = as_axes(axis, a.ndim), [operand(step) for step in spacings or (1.0,)]
    is_even = len(steps) in (1, len(axes)) and not any(isinstance(step, Array) and step.shape for step in steps)
    if not is_even or as_int(edge_order) != 1 or a.dtype == BOOL or any(a.shape[k] in (0, 1) for k in axes):
        return externs.call(np.gradient, a, *spacings, axis=axis, edge_order=edge_order)
    a, results = astype(a, inexact(a.dtype), copy=False), []
    for k, step in zip(axes, steps * len(axes)):
        first = _slope(along(a, k, 0, 1), along(a, k, 1, 2), step)
        inner = (along(a, k, 2) - along(a, k, None, -2)) / call(operator.mul, 2.0, step)
        last = _slope(along(a, k, -2, -1), along(a, k, -1), step)
        joined = concatenate([first, inner, last], k, dtype=a.dtype).node
        results.append(fresh(builder().broadcast(joined, a.shape), named_order("K", a.ndim, a)))
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    a = as_array(y)
    k = as_axis(axis, a.ndim)
    if x is not None and as_array(x).ndim not in (1, a.ndim):
        refuse("integrates over points whose rank is not that of the values")
    if x is not None:
        dx = diff(x)[(slice(None),) + (None,) * (a.ndim - 1 - k)] if as_array(x).ndim == 1 else diff(x, axis=axis)
    return sum_(operand(dx) * (along(a, k, 1) + along(a, k, None, -1)) / 2.0, k)


def _slide(function: Any, a: Any, v: Any, mode: Any) -> Any:
    signal, taps = as_array(a), as_array(v)
    is_short = (
        signal.ndim == taps.ndim == 1 and 0 < hint(taps.size) <= MAX_TAPS and sizes.at_least(signal.size, taps.size)
    )
    if not is_short or mode not in ("valid", "same", "full"):
        return externs.call(function, signal, taps, mode)
    count = sizes.pin(taps.size)
    widths = {"valid": (0, 0), "same": (count // 2, (count - 1) // 2), "full": (count - 1, count - 1)}[mode]
    if widths != (0, 0) and taps.dtype.kind in "fc":
        # NumPy leaves out the terms beyond the ends, and padding with zeros is the same only for finite taps.
        require(call(np.isfinite, taps), "convolves with taps that are not finite")
    taps = taps[::-1] if function is np.convolve else call(np.ndarray.conj, taps)
    with reported_as(None):
        return matmul(sliding_window_view(pad(signal, widths), count), taps)


implements(np.convolve)(lambda a, v, mode="full": _slide(np.convolve, a, v, mode))
implements(np.correlate)(lambda a, v, mode="valid": _slide(np.correlate, a, v, mode))
