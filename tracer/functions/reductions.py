"""Folds and scans. NumPy, asked about a miniature of the operand, gives each result's dtype and order."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fuse.ir import ops
from fuse.ir.builder import uniform_value
from fuse.ir.graph import Input, Node
from fuse.ir.index import Shape, hint, product
from fuse.ir.ops import BOOL, OPS, DType
from fuse.ir.stage import is_ordered
from fuse.tracer import externs
from fuse.tracer.array import Array, Selection, computed, fresh, require
from fuse.tracer.call_sites import fold_sites, noted, only_where, reported_as, watched, watched_cast, with_notice
from fuse.tracer.dispatch import IMPLEMENTATIONS, call, implements
from fuse.tracer.functions.ufuncs import LOGICAL, is_op, widened
from fuse.tracer.functions.views import at_least, imag, real, reshaped, with_axis
from fuse.tracer.layout import is_contiguous, miniature, named_order, order_of, stride_order
from fuse.tracer.operands import (
    MISSING,
    as_array,
    as_axes,
    as_axis,
    as_dtype,
    as_flag,
    as_ndarray,
    assigned,
    broadcast_into,
    convert,
)
from fuse.tracer.recording import attempt, builder, refuse, reject
from fuse.transforms.views import transposed

LONG_MASK, LONG_ROW = 1 << 16, 512

_SEQUENTIAL = (np.subtract, np.divide, np.logaddexp, np.logaddexp2, np.hypot, np.gcd)
"""Scanned like the ops that have an identity, but never reordered."""


def kept_shape(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))


def with_kept_axes(node: Node, shape: Shape, axes: tuple[int, ...], keepdims: Any) -> Node:
    """The fold of an array of `shape`, with an axis of length 1 for each of `axes` if `keepdims`."""
    return reshaped(fresh(node), kept_shape(shape, axes)).node if as_flag(keepdims) else node


def unselected(a: Any, axis: Any, keepdims: Any, where: Any) -> tuple[Array, Any, Any]:
    """The array, axes and `where` for a fold over an array, or over a selection by a boolean mask."""
    if not isinstance(a, Selection):
        return as_array(a), axis, where
    ndim = a.values.ndim - len(a.masked_axes) + 1
    is_supported = axis is None or (ndim <= 2 and as_axes(axis, ndim) == (a.masked_axes.start,))
    if where is not True or keepdims is not False or not is_supported:
        refuse("the size of an array depends on a boolean mask")
    return a.values, None if axis is None else tuple(a.masked_axes), fresh(a.mask)


def _lenient(axis: Any, a: Array) -> Any:
    """A scalar may be folded along its first or last axis, though it has none."""
    return None if not a.shape and type(axis) is int and axis in (0, -1) else axis


def _combiner(ufunc: np.ufunc, dtype: DType) -> str | None:
    """The op by which the ufunc's results may be folded in any order."""
    ufunc = LOGICAL.get(ufunc, ufunc)
    if dtype.kind in "biu" and ufunc in (np.fmax, np.fmin):
        return "maximum" if ufunc is np.fmax else "minimum"
    return ufunc.__name__ if is_op(ufunc) and OPS[ufunc.__name__].identity else None


@implements(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = MISSING,
    where: Any = True,
) -> Any:
    a, axis, where = unselected(array, axis, keepdims, where)
    if isinstance(axis, list | Array) and as_array(axis).shape:
        refuse("gives a reduction its axes in something other than a tuple")
    axes, combiner = as_axes(_lenient(axis, a), a.ndim), _combiner(ufunc, as_dtype(dtype or a.dtype))
    options: dict[str, Any] = {"axis": axes, "dtype": dtype and as_dtype(dtype), "keepdims": as_flag(keepdims)}
    if isinstance(array, Selection) and ufunc.identity is None and initial is MISSING:
        require(reduce(np.logical_or, where, None), "reduces an empty selection")
        options["initial"] = 0
    if combiner is None:
        extra = {"where": where} if initial is MISSING else {"where": where, "initial": initial}
        return externs.call(ufunc.reduce, a, **options, **extra)
    if where is not True:
        where = as_array(where)
        options["where"] = miniature(where)
    if initial is not MISSING:
        options["initial"] = 0
    example = attempt(ufunc.reduce, miniature(a), **options)
    result = as_dtype(example.dtype)
    if not axes and combiner == "add" and initial is MISSING:
        initial = 0  # Even a sum of one term starts from zero, and so is never -0.
    start = None if initial is MISSING else assigned(as_array(initial, result), result)
    if start and start.shape:
        refuse("starts a reduction from an array")
    if start and combiner == "add" and result.kind in "fc":
        _check_not_negative_zero(start)
    with reported_as("reduce"):
        node = _folded(combiner, a, axes, result, None if where is True else broadcast_into(where.node, a.shape), start)
    return computed(with_kept_axes(node, a.shape, axes, keepdims), order_of(example))


def _check_not_negative_zero(start: Node) -> None:
    """A fold starts from +0, which would lose that sign in a sum of zeros."""
    for part in [real(fresh(start)), imag(fresh(start))][: 1 + (start.dtype.kind == "c")]:
        is_other = call(np.not_equal, part, 0) | ~call(np.signbit, part)
        if uniform_value(is_other.node) is np.False_:
            refuse("starts a sum from -0")
        require(is_other, "starts a sum from -0")


def _folded(op: str, a: Array, axes: Sequence[int], result: DType, mask: Node | None, start: Node | None) -> Node:
    graph, working = builder(), widened(result) if op in ("add", "multiply") else result
    with only_where(mask):
        node = graph.cast(convert(a, result), working)
    if mask:
        node = graph.map("where", [mask, node, graph.full(a.shape, ops.identity(op, working), working)])
    start = start and graph.cast(start, working)
    if axes and is_ordered(op, working):
        node, axes, start = (
            _in_a_row(node, [k for k in stride_order(a) if k in axes], start),
            [a.ndim - len(axes)],
            None,
        )
    if axes:
        node = noted(graph.reduce(op, node, axes, fold_sites(op, working, "reduce")))
    return watched_cast(watched(op, [graph.broadcast(start, node.shape), node]) if start else node, result)


def _in_a_row(node: Node, axes: Sequence[int], start: Node | None) -> Node:
    """The operands of a fold along one last axis, in the order in which NumPy takes them."""
    graph, kept = builder(), [axis for axis in range(len(node.shape)) if axis not in axes]
    outer = tuple(node.shape[axis] for axis in kept)
    rows = graph.reshape(transposed(graph, node, [*kept, *axes]), (*outer, product(node.shape[k] for k in axes)))
    return graph.concat([graph.broadcast(start, (*outer, 1)), rows], len(outer)) if start else rows


@implements(np.sum, method="sum")
def sum_(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, initial: Any = MISSING, where: Any = True
) -> Any:
    return reduce(np.add, a, axis, dtype, keepdims=keepdims, initial=initial, where=where)


@implements(np.prod, method="prod")
def prod(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, initial: Any = MISSING, where: Any = True
) -> Any:
    return reduce(np.multiply, a, axis, dtype, keepdims=keepdims, initial=initial, where=where)


def _fold(
    ufunc: np.ufunc, a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = MISSING, where: Any = True
) -> Any:
    is_whole = axis is None and initial is MISSING and where is True and isinstance(a, Array)
    if ufunc in LOGICAL and is_whole and _is_long_mask(a, range(a.ndim)):
        return externs.call(np.any if ufunc is np.logical_or else np.all, a, keepdims=keepdims)
    return reduce(ufunc, a, axis, keepdims=keepdims, initial=initial, where=where)


implements(np.max, np.amax, method="max")(functools.partial(_fold, np.maximum))
implements(np.min, np.amin, method="min")(functools.partial(_fold, np.minimum))
implements(np.any, method="any")(functools.partial(_fold, np.logical_or))
implements(np.all, method="all")(functools.partial(_fold, np.logical_and))


def _ignoring_nan_extreme(ufunc: np.ufunc, a: Any, axis: Any = None, **options: Any) -> Any:
    if not options.keys() <= {"keepdims", "initial", "where"}:
        refuse("takes an extreme with an unknown option")
    best = _fold(ufunc, a, axis, **options)
    if best.dtype.kind not in "fc":
        return best
    node = with_notice(best.node, call(np.isnan, best).node, "All-NaN slice encountered")
    return computed(node, best.buffer.order)


implements(np.nanmax)(functools.partial(_ignoring_nan_extreme, np.fmax))
implements(np.nanmin)(functools.partial(_ignoring_nan_extreme, np.fmin))


def _is_long_mask(a: Array, axes: Sequence[int]) -> bool:
    """Booleans from outside leave nothing to fuse, and NumPy stops at the first that decides or counts whole words."""
    is_given = a.dtype == BOOL and isinstance(a.node, Input) and is_contiguous(a)
    is_long = hint(a.size) >= LONG_MASK and hint(product(a.shape[k] for k in axes)) >= LONG_ROW
    return is_given and is_long and a.ndim - 1 in axes


def _without_copy(search: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's argmax and argmin first copy an array that is read-only, as an extern's own view of its operand is."""

    @functools.wraps(search)
    def run(view: Any, axis: Any, keepdims: Any) -> Any:
        with suppress(ValueError):
            view.flags.writeable = True
        return getattr(view, search.__name__)(axis, keepdims=keepdims)

    return run


def _position(name: str, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(a)
    axes = as_axes(None if _lenient(axis, a) is None else as_axis(axis, a.ndim), a.ndim)
    if any(a.shape[k] == 0 for k in axes):
        reject(f"takes the {name} of nothing")
    if _is_long_mask(a, axes):
        return externs.call(_without_copy(getattr(np, name)), a, axis, keepdims=keepdims)
    if a.dtype.kind == "c":
        best = call(np.max if name == "argmax" else np.min, a, axes, keepdims=True)
        a, name = call(np.equal, a, best) | call(np.isnan, a), "argmax"
    return computed(with_kept_axes(builder().reduce(name, a.node, axes), a.shape, axes, keepdims))


for _name in ("argmax", "argmin"):
    implements(getattr(np, _name), method=_name)(functools.partial(_position, _name))


@implements(np.ufunc.accumulate)
def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    a, dtype = as_array(array), dtype and as_dtype(dtype)
    axis, combiner = (
        as_axis(axis, a.ndim),
        ufunc.__name__ if ufunc in _SEQUENTIAL else _combiner(ufunc, dtype or a.dtype),
    )
    if combiner is None:
        return externs.call(ufunc.accumulate, a, axis, dtype)
    example = attempt(ufunc.accumulate, miniature(a), axis, dtype)
    with reported_as("accumulate"):
        node = convert(a, as_dtype(example.dtype))
        node = builder().scan(combiner, node, axis, fold_sites(combiner, node.dtype, "accumulate"))
    return fresh(noted(node), order_of(example))


def _cumulative(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return accumulate(ufunc, *with_axis(at_least(1, a), axis), dtype)


implements(np.cumsum, method="cumsum")(functools.partial(_cumulative, np.add))
implements(np.cumprod, method="cumprod")(functools.partial(_cumulative, np.multiply))


@implements(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, /, *, dtype: Any = None) -> Any:
    first, second = as_ndarray(a), as_ndarray(b)
    return call(ufunc, reshaped(first, first.shape + (1,) * second.ndim), second, dtype=dtype)


def _ignoring_nan(function: Any, unit: int, a: Any, *args: Any, **kwargs: Any) -> Any:
    a = as_array(a)
    if a.dtype.kind in "fc":
        a = fresh(call(np.where, call(np.isnan, a), unit, a).node, named_order("K", a.ndim, a))
    return call(function, a, *args, **kwargs)


for _name, _unit in [("sum", 0), ("prod", 1), ("cumsum", 0), ("cumprod", 1)]:
    IMPLEMENTATIONS[getattr(np, f"nan{_name}")] = functools.partial(_ignoring_nan, getattr(np, _name), _unit)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if axis is None and not keepdims and _is_long_mask(a := as_array(a), range(a.ndim)):
        return externs.call(np.count_nonzero, a)
    return sum_(call(np.ndarray.astype, a, BOOL), axis, np.intp, keepdims=keepdims)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _fold(np.maximum, a, axis, keepdims=keepdims) - _fold(np.minimum, a, axis, keepdims=keepdims)
