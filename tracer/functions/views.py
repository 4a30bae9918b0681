"""An array's attributes, and the functions that give views of it."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as real_sliding_window_view

from fuse.ir.builder import unravel
from fuse.ir.index import Index, Shape, dense_strides, dot, positions, product
from fuse.tracer import sizes
from fuse.tracer.array import Array, Origin, computed, fresh
from fuse.tracer.dispatch import IMPLEMENTATIONS, implements
from fuse.tracer.layout import c_order, is_contiguous, named_order, reshaped_strides
from fuse.tracer.operands import (
    as_array,
    as_axes,
    as_axis,
    as_dtype,
    as_index,
    as_int,
    as_ndarray,
    as_shape,
    broadcast_into,
    one_or_many,
    replaced,
)
from fuse.tracer.recording import builder, refuse, reject

implements(np.shape, method="shape")(lambda a: as_array(a).shape)
implements(np.ndim, method="ndim")(lambda a: as_array(a).ndim)
implements(method="dtype")(lambda a: as_array(a).dtype)
implements(method="itemsize")(lambda a: as_array(a).dtype.itemsize)
implements(method="nbytes")(lambda a: as_array(a).size * a.dtype.itemsize)
implements(np.iscomplexobj)(lambda x: as_array(x).dtype.kind == "c")
implements(np.isrealobj)(lambda x: as_array(x).dtype.kind != "c")


@implements(np.size, method="size")
def size(a: Any, axis: Any = None) -> Index:
    array = as_array(a)
    return array.size if axis is None else array.shape[as_axis(axis, array.ndim)]


@implements(len)
def length(a: Any) -> Index:
    return size(a, 0)


def permuted(a: Array, axes: Sequence[int]) -> Array:
    if a.scalar:
        return a
    shape = tuple(a.shape[axis] for axis in axes)
    index = [at for _, at in sorted(zip(axes, positions(shape)), key=operator.itemgetter(0))]
    return a.view(
        shape, index, tuple(a.strides[axis] for axis in axes), Origin(np.ndarray.transpose, a, (tuple(axes),))
    )


@implements(np.transpose, method="T")
def transpose(a: Any, axes: Any = None) -> Array:
    a = as_array(a)
    order = c_order(a.ndim)[::-1] if axes is None else as_axes(axes, a.ndim)
    return permuted(a, order) if len(order) == a.ndim else reject("transposes with too few axes")


@implements(method="transpose")
def transpose_method(a: Any, *axes: Any) -> Array:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    a = as_array(a)
    first, second = as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)
    return permuted(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@implements(np.matrix_transpose, np.linalg.matrix_transpose, method="mT")
def matrix_transpose(x: Any, /) -> Array:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    a = as_array(a)
    sources, destinations = (as_axes(one_or_many(axes), a.ndim) for axes in (source, destination))
    if len(sources) != len(destinations):
        reject("moves axes to a different number of places")
    moved, rest = dict(zip(destinations, sources)), (axis for axis in range(a.ndim) if axis not in sources)
    return permuted(a, [moved[axis] if axis in moved else next(rest) for axis in range(a.ndim)])


def reshaped(a: Array, shape: Shape) -> Array:
    """The elements in C order: a view if NumPy would give one."""
    if a.scalar:
        return computed(builder().reshape(a.node, shape))
    strides = reshaped_strides(a, shape)
    if strides is None:
        return fresh(builder().reshape(a.node, shape))
    return a.view(shape, _reshape_index(a.shape, shape), strides, Origin(np.ndarray.reshape, a, (shape,)))


def _reshape_index(old: Shape, new: Shape) -> Sequence[Index]:
    if 0 in new:
        return [0] * len(old)
    if [n for n in old if n != 1] == [n for n in new if n != 1]:
        kept = (at for at, n in zip(positions(new), new) if n != 1)
        return [0 if n == 1 else next(kept) for n in old]
    return unravel(dot(positions(new), dense_strides(new)), old)


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C") -> Array:
    a, lengths = as_array(a), [as_index(length) for length in one_or_many(shape)]
    unknown = [k for k, length in enumerate(lengths) if not sizes.at_least(length, 0)]
    if len(unknown) == 1:
        rest = product(replaced(lengths, unknown[0], 1))
        if sizes.at_least(rest, 1):
            lengths[unknown[0]] = a.size // rest
    new = as_shape(lengths)
    if not sizes.equal(product(new), a.size):
        reject(f"cannot reshape {sizes.show(a.shape)} to {sizes.show(new)}")
    if order == "C":
        return reshaped(a, new)
    return transpose(reshaped(transpose(a), new[::-1])) if order == "F" else refuse("reshapes in an unusual order")


@implements(method="reshape")
def reshape_method(a: Any, first: Any, /, *rest: Any, order: Any = "C") -> Array:
    return reshape(a, (first, *rest) if rest else first, order)


@implements(method="flatten")
def flatten(a: Any, order: Any = "C") -> Array:
    return fresh(ravel(a, order).node)


@implements(np.ravel, method="ravel")
def ravel(a: Any, order: Any = "C") -> Array:
    a = as_ndarray(a)
    if order == "K" and 0 not in a.shape and any(n != 1 and stride == 0 for n, stride in zip(a.shape, a.strides)):
        refuse("flattens a broadcast array in memory order")
    a = permuted(a, named_order(order, a.ndim, a))
    return reshaped(a, (a.size,)) if is_contiguous(a) else fresh(builder().reshape(a.node, (a.size,)))


def with_axis(a: Any, axis: Any) -> tuple[Array, int]:
    """An array and one of its axes; for None, the only axis of the flattened array."""
    return (ravel(a), 0) if axis is None else (as_array(a), as_axis(axis, as_array(a).ndim))


@implements(np.squeeze, method="squeeze")
def squeeze(a: Any, axis: Any = None) -> Array:
    a = as_array(a)
    axes = [k for k in as_axes(axis, a.ndim) if a.shape[k] == 1 or axis is not None]
    if any(a.shape[k] != 1 for k in axes):
        reject("squeezes an axis whose length is not 1")
    return reshaped(a, tuple(n for k, n in enumerate(a.shape) if k not in axes)) if axes else a


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    a, added = as_ndarray(a), one_or_many(axis)
    axes, lengths = as_axes(added, a.ndim + len(added)), iter(a.shape)
    return reshaped(a, tuple(1 if k in axes else next(lengths) for k in range(a.ndim + len(added))))


def at_least(ndim: int, value: Any) -> Array:
    a = as_ndarray(value)
    if a.ndim >= ndim:
        return a
    return at_least(2, a)[:, :, None] if ndim == 3 else reshaped(a, (1,) * (ndim - a.ndim) + a.shape)


for _ndim, _function in enumerate([np.atleast_1d, np.atleast_2d, np.atleast_3d], 1):
    IMPLEMENTATIONS[_function] = lambda *arrays, ndim=_ndim: (
        at_least(ndim, arrays[0]) if len(arrays) == 1 else tuple(at_least(ndim, a) for a in arrays)
    )


def _read_only(view: Array) -> Array:
    view.writeable = False
    return view


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Array:
    a, new = as_ndarray(array), as_shape(shape)
    broadcast_into(builder().empty(a.shape, a.dtype), new)
    added = len(new) - a.ndim
    index = [0 if n == 1 else at for n, at in zip(a.shape, positions(new)[added:])]
    strides = (0,) * added + tuple(0 if n == 1 else stride for n, stride in zip(a.shape, a.strides))
    return _read_only(a.view(new, index, strides, Origin(np.broadcast_to, a, (new,))))


def _broadcast_beside(a: Any, shape: tuple[int, ...]) -> Any:
    return np.broadcast_arrays(a, np.broadcast_to(0, shape))[0]


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    arrays = [as_ndarray(arg) for arg in args]
    shape = sizes.broadcast_shapes([a.shape for a in arrays])
    views = tuple(a if sizes.same_shape(a.shape, shape) else broadcast_to(a, shape) for a in arrays)
    for view, a in zip(views, arrays):
        if view is not a:
            view.origin = Origin(_broadcast_beside, a, (shape,))
    return views


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Array:
    a = as_array(m)
    axes = as_axes(axis, a.ndim)
    return a[tuple(slice(None, None, -1 if k in axes else 1) for k in range(a.ndim))]


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Array:
    a, turns = as_array(m), as_int(k) % 4
    plane = as_axes(axes, a.ndim)
    if len(plane) != 2:
        refuse("rotates in other than two axes")
    return swapaxes(flip(a, plane[turns == 1]), *plane) if turns % 2 else flip(a, plane if turns else ())


@implements(np.diagonal, method="diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    a, k = as_array(a), as_int(offset)
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    rows, columns = a.shape[-2] - max(-k, 0), a.shape[-1] - max(k, 0)
    shape = (*a.shape[:-2], sizes.length(columns if sizes.at_least(rows, columns) else rows))
    *outer, at = positions(shape)
    index, strides = (*outer, at + max(-k, 0), at + max(k, 0)), (*a.strides[:-2], a.strides[-2] + a.strides[-1])
    return _read_only(a.view(shape, index, strides, Origin(np.ndarray.diagonal, a, (k, -2, -1))))


@implements(real_sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Array:
    a, window = as_ndarray(x), as_shape(window_shape)
    axes = c_order(a.ndim) if axis is None else tuple(as_axis(k, a.ndim) for k in one_or_many(axis))
    lengths = list(a.shape)
    for k, width in zip(axes, window):
        lengths[k] = sizes.length(lengths[k] - width + 1)
    if len(axes) != len(window) or any(lengths[k] == 0 for k in axes):
        reject("asks for a window that does not fit")
    shape = (*lengths, *window)
    index = list(positions(shape))
    for k, offset in zip(axes, index[a.ndim :]):
        index[k] += offset
    strides, origin = (*a.strides, *(a.strides[k] for k in axes)), Origin(real_sliding_window_view, a, (window, axes))
    return _read_only(a.view(shape, index[: a.ndim], strides, origin))


def _through(op: str, a: Array, dtype: Any, strides: Shape, origin: Origin) -> Array:
    if a.scalar:
        return computed(builder().map(op, [a.node], dtype))
    if a.lens:
        refuse("views an array as another dtype twice over")
    view = a.view(a.shape, positions(a.shape), strides, origin)
    view.dtype, view.lens = dtype, (op, a.dtype)
    return view


def _part(name: str, a: Array) -> Array:
    dtype, strides = np.finfo(a.dtype).dtype, tuple(2 * stride for stride in a.strides)
    return _through(name, a, dtype, strides, Origin(getattr, a, (name,)))


@implements(np.real, method="real")
def real(val: Any) -> Array:
    a = val if isinstance(val, Array) else refuse("takes the real part of something other than an array")
    return _part("real", a) if a.dtype.kind == "c" else a


def _frozen(a: Any) -> Any:
    a.flags.writeable = False
    return a


@implements(np.imag, method="imag")
def imag(val: Any) -> Array:
    a = val if isinstance(val, Array) else refuse("takes the imaginary part of something other than an array")
    if a.dtype.kind == "c":
        return _part("imag", a)
    zeros = fresh(builder().full(a.shape, 0, a.dtype), named_order("A", a.ndim, a), a.scalar)
    return (
        zeros
        if a.scalar
        else _read_only(zeros.view(a.shape, positions(a.shape), zeros.strides, Origin(_frozen, zeros)))
    )


@implements(method="view")
def view(array: Any, /, dtype: Any = None) -> Array:
    a = as_array(array)
    new = a.dtype if dtype is None else as_dtype(dtype)
    if new == a.dtype:
        return a if a.scalar else a[...]
    if new.itemsize != a.dtype.itemsize or not {new.kind, a.dtype.kind} <= set("iuf"):
        refuse(f"views {a.dtype} as {new}")
    return _through("bitcast", a, new, a.strides, Origin(np.ndarray.view, a, (new,)))
