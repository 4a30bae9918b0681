"""Functions that read or write at given positions, or in place."""

from typing import Any

import numpy as np

from fuse.ir.index import positions
from fuse.ir.ops import BOOL, INT64
from fuse.tracer import externs, numbers, sizes
from fuse.tracer.array import Array, computed, fresh, require
from fuse.tracer.call_sites import only_where, reported_as
from fuse.tracer.dispatch import call, implements
from fuse.tracer.functions.indexing import ALL, fitted, parse, pick, scatter, setitem
from fuse.tracer.functions.ufuncs import cast, select
from fuse.tracer.functions.views import ravel, with_axis
from fuse.tracer.layout import miniature
from fuse.tracer.operands import (
    as_array,
    as_axis,
    as_index,
    as_ndarray,
    broadcast_into,
    common_dtype,
    is_weak,
    operand,
    replaced,
)
from fuse.tracer.recording import attempt, builder, refuse, reject


@implements(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, /, *others: Any) -> None:
    if not isinstance(a, Array) or a.scalar:
        refuse(f"calls {ufunc.__name__}.at on something other than an array")
    items = parse(a, indices)
    if len(others) != 1 or not _combines(ufunc, a, others[0]) or not any(isinstance(item, Array) for item in items):
        externs.update(f"{ufunc.__name__}.at", ufunc.at, a, indices, *others)
        return
    picked, value = pick(a, items), cast(as_array(others[0]), a.dtype)
    # NumPy has a faster loop for a vector with operands of its own type, and names only that after the ufunc.
    is_direct = a.ndim == 1 and as_array(others[0]).dtype == a.dtype and as_array(others[0]).ndim <= 1
    with reported_as(ufunc.__name__ if is_direct else "at"):
        combiner, value = ("add", -value) if ufunc is np.subtract else (ufunc.__name__, value)
        scatter(picked, broadcast_into(value.node, picked.shape), combiner)


def _combines(ufunc: np.ufunc, a: Array, b: Any) -> bool:
    """Whether a scatter in the array's own dtype gives what `ufunc.at` does."""
    if ufunc not in (np.add, np.multiply, np.maximum, np.minimum) and (ufunc is not np.subtract or a.dtype == BOOL):
        return False
    # With a wider operand each step is computed in the wider type, which only matters if it then rounds or compares.
    loop = common_dtype([a, as_array(b)])
    wraps = a.dtype.kind in "iu" and loop.kind in "iu" and ufunc not in (np.maximum, np.minimum)
    is_representable = a.dtype == np.float32 and type(b) in (int, float) and np.float32(b).item() == b
    return loop == a.dtype or wraps or is_representable


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    """Traced for a `minlength` that holds every value; a call with a larger value runs in NumPy."""
    bins, length = as_array(x), sizes.length(as_index(minlength))
    if bins.ndim != 1 or not np.can_cast(bins.dtype, np.intp) or length == 0 or 0 in bins.shape:
        refuse("the size of bincount's result depends on data")
    bins = cast(bins, INT64)
    amounts = as_array(1) if weights is None else cast(as_array(weights), np.dtype(float))
    if weights is not None and not sizes.same_shape(amounts.shape, bins.shape):
        reject("bincount's weights do not match its values")
    require(bins >= 0, "bincount has a negative value")
    counts = fresh(builder().full((length,), 0, amounts.dtype))
    with reported_as(None):
        at(np.add, counts, bins, amounts)
    return counts


@implements(np.take, method="take")
def take(a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Array:
    (a, axis), index = with_axis(a, axis), as_array(indices)
    if index.dtype.kind not in "iu" or mode not in ("raise", "wrap", "clip"):
        refuse("takes with unusual indices")
    index, length = cast(index, INT64), a.shape[axis]
    if length == 0 and 0 not in index.shape:
        refuse("takes from an empty axis")
    if 0 in a.shape[:axis]:
        mode = "clip"  # NumPy never gets to check an index.
    if mode != "raise" and length != 0:
        index = index % length if mode == "wrap" else call(np.clip, index, 0, length - 1)
    return computed(a[(ALL,) * axis + (index,)].node)


def _along_axis(a: Array, indices: Any, axis: Any) -> tuple[Array, ...]:
    index, axis = as_array(indices), as_axis(axis, a.ndim)
    if index.ndim != a.ndim or index.dtype.kind not in "iu":
        reject("the indices along an axis do not match the array")
    shapes = [replaced((1,) * a.ndim, k, length) for k, length in enumerate(a.shape)]
    return replaced([fresh(builder().iota(shape, positions(shape)[k])) for k, shape in enumerate(shapes)], axis, index)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    a, axis = with_axis(arr, axis)
    return a[_along_axis(a, indices, axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    setitem(arr, _along_axis(as_array(arr), indices, axis), values)


@implements(method="sort")
def sort_in_place(a: Any, *args: Any, **kwargs: Any) -> None:
    if None in (*args[:1], kwargs.get("axis", -1)):
        refuse("sorts in place along no axis")
    setitem(a, ..., externs.call(np.sort, a, *args, **kwargs))


@implements(method="fill")
def fill(a: Any, value: Any) -> None:
    if not is_weak(value) and as_array(value).shape:
        refuse("fills an array with a sequence")
    setitem(as_ndarray(a), ..., value)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, Array):
        refuse("copies into something other than an array")
    value, mask = operand(src), as_array(where)
    example = miniature(value).ravel()[:0] if isinstance(value, Array) else numbers.kind_of(value)()
    attempt(np.copyto, np.empty(0, dst.dtype), example, casting, np.empty(0, mask.dtype))
    value = value if is_weak(value) else as_ndarray(value)
    with only_where(broadcast_into(mask.node, dst.shape)):
        dst.store(select(mask.node, fitted(value, dst, dst.shape), dst))


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    if not isinstance(a, Array) or a.ndim < 2:
        reject("fills the diagonal of something with fewer than two axes")
    length = a.shape[sizes.at_least(*a.shape[:2])]
    if (
        a.ndim > 2
        or wrap is not False
        or not (is_weak(val) or sizes.equal(as_array(val).size, length) or not as_array(val).shape)
    ):
        externs.update("fill_diagonal", np.fill_diagonal, a, val, wrap)
    else:
        steps = call(np.arange, length)
        a[steps, steps] = val if is_weak(val) else ravel(val)
