"""Subscripts: slices are views, index arrays are gathers and scatters, and boolean masks are selects."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fuse.ir.graph import Constant, Node, View
from fuse.ir.index import Index, Shape, bounds, ceil_div, positions
from fuse.ir.ops import BOOL, INT64
from fuse.tracer import numbers, sizes
from fuse.tracer.array import Array, Origin, Selection, computed, fresh, require
from fuse.tracer.dispatch import call, implements
from fuse.tracer.functions.ufuncs import cast, is_op, select
from fuse.tracer.functions.views import ravel
from fuse.tracer.known import constant_value, known_number
from fuse.tracer.layout import miniature, order_of, stride_order
from fuse.tracer.operands import (
    as_array,
    as_axis,
    as_index,
    as_int,
    assigned,
    broadcast_into,
    common_dtype,
    convert,
    from_real,
    is_weak,
    operand,
    replaced,
)
from fuse.tracer.recording import attempt, builder, refuse

ALL = slice(None)


def _parse(a: Array, key: Any) -> list[Any]:
    """The items of a subscript, as None, slices, Ellipsis, integers and arrays; there is always an Ellipsis."""
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
        if item is None or item is ... or type(item) is slice:
            items.append(item)
        elif type(item) is bool:
            items += [from_real(np.array(item))]
        elif isinstance(item, Array | list | tuple | range | Selection):
            items += _parse_array(item)
        else:
            items.append(as_index(item))
    if sum(item is ... for item in items) > 1 or sum(map(_axes_used, items)) > a.ndim:
        refuse("has too many indices")
    return items


def _parse_array(item: Any) -> list[Any]:
    index = as_array(item)
    if 0 in index.shape and not isinstance(item, Array):
        index = cast(index, INT64)
    if index.dtype.kind not in "biu":
        refuse(f"indexes with an array of {index.dtype}")
    if index.scalar and index.dtype != BOOL and (number := known_number(index)) is not None:
        return [numbers.as_size(number)]
    return [index]


def _axes_used(item: Any) -> int:
    return item.ndim if _is_mask(item) else int(item is not None and item is not ...)


def _is_mask(item: Any) -> bool:
    return isinstance(item, Array) and item.dtype == BOOL


def _expanded(a: Array, items: Sequence[Any]) -> list[Any]:
    """The items with a slice for each axis that the Ellipsis, or the end, stands for."""
    at = next((k for k, item in enumerate(items) if item is ...), len(items))
    return [*items[:at], *[ALL] * (a.ndim - sum(map(_axes_used, items))), *items[at + 1 :]]


def _wrapped(index: Index, length: Index) -> Index:
    return index if sizes.at_least(index, 0) else index + length


def _sliced(part: slice, length: Index) -> tuple[Index, int, Index, slice]:
    """The start, step and length of a slice, and the slice itself with plain or symbolic ints."""
    start, stop = (None if end is None else as_index(end) for end in (part.start, part.stop))
    step = 1 if part.step is None else as_int(part.step)
    if step == 0:
        refuse("slices with a step of 0")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(end: Index | None, default: Index) -> Index:
        if end is None:
            return default
        end = _wrapped(end, length)
        return low if not sizes.at_least(end, low) else end if sizes.at_least(high, end) else high

    first, last = clamped(start, low if step > 0 else high), clamped(stop, high if step > 0 else low)
    count = ceil_div(last - first if step > 0 else first - last, abs(step))
    return first, step, sizes.length(count), slice(start, stop, step)


def _basic(a: Array, items: Sequence[Any]) -> Array:
    """The view for expanded items, none of which is an array."""
    shape: list[Index] = []
    strides: list[Index] = []
    moves: list[tuple[Index, int, int]] = []
    key, axes = [], iter(zip(a.shape, a.strides))
    for item in items:
        length, stride = (1, 0) if item is None else next(axes)
        if item is None:
            shape, strides = [*shape, 1], [*strides, 0]
        elif type(item) is slice:
            start, step, count, item = _sliced(item, length)
            moves.append((start, step, len(shape)))
            shape, strides = [*shape, count], [*strides, stride * step]
        else:
            position = _wrapped(item, length)
            if not (sizes.at_least(position, 0) and sizes.at_least(length, position + 1)):
                refuse("an index is out of bounds")
            moves.append((position, 0, 0))
        key.append(item)
    at = positions(shape)
    index = [start + step * at[axis] if step else start for start, step, axis in moves]
    return a.view(tuple(shape), index, tuple(strides), Origin(operator.getitem, a, ((*key, ...),)))


def in_range(index: Array, length: Index) -> Node:
    """The int64 positions that an index array means, with a check of its bounds where they are not known."""
    node = convert(index, INT64)
    if 0 in node.shape:
        return node
    formula, table = builder().index_of(node), node.args[0] if isinstance(node, View) else node
    span = None if formula is None else bounds(formula)
    if isinstance(table, Constant) and formula is None:
        span = int(table.value.min()), int(table.value.max())
    if span and sizes.at_least(span[0], 0) and sizes.at_least(length, span[1] + 1):
        return node
    if length == 0:
        refuse("indexes an empty axis")
    given = fresh(node)
    wrapped = call(np.where, given < 0, given + length, given)
    is_valid = (wrapped >= 0) & (wrapped < length)
    require(is_valid, "an index is out of bounds")
    safe: Array = call(np.where, is_valid, wrapped, 0)
    return safe.node


class _Picked(NamedTuple):
    """The elements that a subscript with index arrays picks from a view."""

    view: Array
    shape: Shape
    indices: list[Node]


def _without_masks(a: Array, items: Sequence[Any]) -> tuple[Array, list[Any]]:
    """Expanded items in which each mask is replaced by the positions that it selects, and each None by an axis."""
    shaping: list[Any] = []
    plain: list[Any] = []
    lengths = iter(a.shape)
    for item in _expanded(a, items):
        covered = tuple(next(lengths) for _ in range(_axes_used(item)))
        shaping += [ALL] * len(covered) or [None]
        if not _is_mask(item):
            plain.append(ALL if item is None else item)
            continue
        mask = constant_value(item)
        if mask is None or not sizes.same_shape(item.shape, covered):
            refuse("the size of an array depends on a boolean mask")
        plain += map(from_real, np.nonzero(np.atleast_1d(mask)))
    return _basic(a, shaping), plain


def _pick(a: Array, items: Sequence[Any]) -> _Picked:
    advanced = [k for k, item in enumerate(items) if not (item is None or item is ... or type(item) is slice)]
    is_adjacent = advanced[-1] - advanced[0] < len(advanced)
    a, items = _without_masks(a, items)
    view = _basic(a, [item if type(item) is slice else ALL for item in items])
    arrays = {k: in_range(as_array(item), view.shape[k]) for k, item in enumerate(items) if type(item) is not slice}
    common = sizes.broadcast_shapes([node.shape for node in arrays.values()])
    kept = [k for k in range(view.ndim) if k not in arrays]
    first = min(arrays) if is_adjacent else 0
    shape = (*(view.shape[k] for k in kept[:first]), *common, *(view.shape[k] for k in kept[first:]))
    at = positions(shape)
    end = first + len(common)
    indices = {k: builder().view(node, shape, at[end - len(node.shape) : end]) for k, node in arrays.items()}
    indices.update((k, builder().iota(shape, position)) for k, position in zip(kept, at[:first] + at[end:]))
    return _Picked(view, shape, [indices[k] for k in range(view.ndim)])


def _masked(a: Array, items: Sequence[Any]) -> tuple[Array, Node, range] | None:
    """For one mask that depends on data among slices: the sliced view, the mask in its shape, and the mask's axes."""
    arrays = [item for item in items if isinstance(item, Array)]
    if len(arrays) > 1 or not _is_mask(arrays[0]) or not arrays[0].shape or constant_value(arrays[0]) is not None:
        return None
    mask, items = arrays[0], _expanded(a, items)
    place = items.index(mask)
    view = _basic(a, [*items[:place], *[ALL] * mask.ndim, *items[place + 1 :]])
    first = sum(item is None or type(item) is slice for item in items[:place])
    axes = range(first, first + mask.ndim)
    if not sizes.same_shape(mask.shape, view.shape[first : axes.stop]):
        refuse("a boolean mask does not match the axes that it indexes")
    if view.ndim > mask.ndim and any(not (item is None or item is mask or type(item) is slice) for item in items):
        refuse("mixes a boolean mask with both integers and slices")
    return view, builder().view(mask.node, view.shape, positions(view.shape)[first : axes.stop]), axes


def _miniature_item(item: Any) -> Any:
    if isinstance(item, Array):
        return miniature(item, np.intp)
    return item if item is ... else ALL if type(item) is slice else 0


@implements(operator.getitem)
def getitem(a: Any, key: Any) -> Any:
    if not isinstance(a, Array):
        refuse(f"indexes a {'selection by a boolean mask' if isinstance(a, Selection) else 'number'}")
    a = fresh(a.node) if a.scalar else a
    items = _parse(a, key)
    has_ellipsis = any(item is ... for item in items)
    arrays = [item for item in items if isinstance(item, Array)]
    if not arrays:
        view = _basic(a, _expanded(a, items))
        return view if view.shape or has_ellipsis else computed(view.node)
    if masked := _masked(a, items):
        return Selection(fresh(masked[0].node), masked[1], masked[2])
    view, shape, indices = _pick(a, items)
    node = builder().gather(view.node, indices)
    if not shape and not has_ellipsis:
        return computed(node)
    if all(not index.shape and index.dtype != BOOL for index in arrays):
        return _at_computed_position(a, items, node)
    return fresh(node, _gathered_order(a, items, view) if len(shape) > 1 else None)


def _gathered_order(a: Array, items: Sequence[Any], view: Array) -> tuple[int, ...] | None:
    plain = _without_masks(a, items)[1]
    key = [_miniature_item(item) for item in plain]
    advanced = [k for k, item in enumerate(items) if not (item is None or item is ... or type(item) is slice)]
    if any(item is ... for item in items[advanced[0] : advanced[-1]]):
        # Even an Ellipsis that stands for no axes separates the indices around it.
        key.insert(next(k for k, item in enumerate(plain) if type(item) is not slice) + 1, ...)
    return None if 0 in view.shape else order_of(attempt(operator.getitem, miniature(view), tuple(key)))


def _at_computed_position(a: Array, items: Sequence[Any], node: Node) -> Array:
    """NumPy gives a view here. A copy serves for as long as it is only read and the array does not change."""
    like = _basic(a, _expanded(a, [0 if isinstance(item, Array) else item for item in items]))
    copy = fresh(node, stride_order(like))
    copy.strides, copy.writeable = like.strides, False
    copy.buffer.copied_from = a.buffer.copied_from or (a.buffer, a.buffer.version)
    return copy


def _fitted(value: Any, a: Array, shape: Shape) -> Node:
    """A value as assignment converts and stretches it."""
    if is_weak(value := operand(value) if not isinstance(value, list | tuple) else value):
        return builder().broadcast(convert(value, a.dtype), shape)
    array = as_array(value, a.dtype)
    node = assigned(array, a.dtype)
    extra = max(array.ndim - len(shape), 0)
    if extra and shape and isinstance(value, Array) and all(length == 1 for length in node.shape[:extra]):
        node = builder().reshape(node, node.shape[extra:])
    return broadcast_into(node, shape)


def assign(target: Array, value: Any) -> None:
    target.check_writeable()
    place = (target.buffer, target.region, target.lens, target.dtype)
    # `a[k] += b` ends by storing a view into itself.
    if not isinstance(value, Array) or place != (value.buffer, value.region, value.lens, value.dtype):
        target.store(_fitted(value, target, target.shape))
    else:
        target.buffer.version += 1


def _scatter(picked: _Picked, value: Node, combiner: str | None = None) -> None:
    view, shape, indices = picked
    view.check_writeable()
    if view.lens:
        refuse("scatters into a view of another dtype")
    if view.region:
        same = dict(zip(positions(view.shape), indices))
        indices = [
            builder().iota(shape, part)
            if isinstance(part, int)
            else same.get(part) or builder().gather(builder().iota(view.shape, part), indices)
            for part in view.region[1]
        ]
    view.buffer.scatter(indices, value, combiner)


@implements(operator.setitem)
def setitem(a: Any, key: Any, value: Any) -> None:
    if not isinstance(a, Array) or a.scalar:
        refuse("assigns into something other than an array")
    items = _parse(a, key)
    if not any(isinstance(item, Array) for item in items):
        assign(_basic(a, _expanded(a, items)), value)
    elif masked := _masked(a, items):
        view, mask, axes = masked
        if isinstance(value, Selection) and value.matches(Selection(view, mask, axes)):
            node = convert(value.values, a.dtype)
        else:
            node = _fitted(value, a, view.shape[axes.stop :])
        view.store(select(mask, node, view))
    else:
        picked = _pick(a, items)
        _scatter(picked, _fitted(value, a, picked.shape))


@implements(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> None:
    value = as_array(b)
    if not isinstance(a, Array) or ufunc not in (np.add, np.subtract, np.multiply, np.maximum, np.minimum):
        refuse(f"calls {ufunc.__name__}.at")
    # With a wider operand, each step is computed in the wider type and then rounded.
    is_exact = a.dtype.kind in "iu" and value.dtype.kind in "biu" and ufunc not in (np.maximum, np.minimum)
    loop = common_dtype([a, value])
    if (loop != a.dtype and not (is_exact and loop.kind != "f")) or (ufunc is np.subtract and a.dtype == BOOL):
        if not (is_weak(b) and a.dtype == np.float32 and type(b) in (int, float) and np.float32(b).item() == b):
            refuse(f"calls {ufunc.__name__}.at with an operand of a wider type")
    items = _parse(a, indices)
    if not any(isinstance(item, Array) for item in items):
        refuse(f"calls {ufunc.__name__}.at without an index array")
    picked, value = _pick(a, items), cast(value, a.dtype)
    assert is_op(ufunc)
    if ufunc is np.subtract:
        ufunc, value = np.add, -value
    _scatter(picked, broadcast_into(value.node, picked.shape), ufunc.__name__)


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    """Traced for a `minlength` that holds every value; a call with a larger value runs in NumPy."""
    bins, length = as_array(x), sizes.length(as_index(minlength))
    if bins.ndim != 1 or not np.can_cast(bins.dtype, np.intp) or length == 0 or 0 in bins.shape:
        refuse("the size of bincount's result depends on data")
    bins = cast(bins, INT64)
    amounts = as_array(1) if weights is None else cast(as_array(weights), np.dtype(float))
    if weights is not None and not sizes.same_shape(amounts.shape, bins.shape):
        refuse("bincount's weights do not match its values")
    require(bins >= 0, "bincount has a negative value")
    counts = fresh(builder().full((length,), 0, amounts.dtype))
    at(np.add, counts, bins, amounts)
    return counts


@implements(np.take, method="take")
def take(a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Array:
    a, index = ravel(a) if axis is None else as_array(a), as_array(indices)
    axis = as_axis(axis or 0, a.ndim)
    if index.dtype.kind not in "iu" or mode not in ("raise", "wrap", "clip") or a.shape[axis] == 0:
        refuse("takes with unusual indices")
    index, length = cast(index, INT64), a.shape[axis]
    if mode != "raise":
        index = index % length if mode == "wrap" else call(np.clip, index, 0, length - 1)
    return computed(a[(ALL,) * axis + (index,)].node)


def _along_axis(a: Array, indices: Any, axis: Any) -> tuple[Array, ...]:
    index, axis = as_array(indices), as_axis(axis, a.ndim)
    if index.ndim != a.ndim or index.dtype.kind not in "iu":
        refuse("the indices along an axis do not match the array")
    shapes = [replaced((1,) * a.ndim, k, length) for k, length in enumerate(a.shape)]
    return replaced([fresh(builder().iota(shape, positions(shape)[k])) for k, shape in enumerate(shapes)], axis, index)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    a = ravel(arr) if axis is None else as_array(arr)
    return a[_along_axis(a, indices, axis or 0)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    setitem(arr, _along_axis(as_array(arr), indices, axis), values)


@implements(method="fill")
def fill(a: Any, value: Any) -> None:
    if not is_weak(value) and as_array(value).shape:
        refuse("fills an array with a sequence")
    setitem(a, ..., value)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, Array):
        refuse("copies into something other than an array")
    value, mask = operand(src), as_array(where)
    example = miniature(value).ravel()[:0] if isinstance(value, Array) else numbers.kind_of(value)()
    attempt(np.copyto, np.empty(0, dst.dtype), example, casting, np.empty(0, mask.dtype))
    dst.store(select(mask.node, _fitted(value, dst, dst.shape), dst))


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    if not isinstance(a, Array) or a.ndim != 2:
        refuse("fills the diagonal of something other than a matrix")
    steps = call(np.arange, a.shape[sizes.at_least(*a.shape)])
    a[steps, steps] = val if is_weak(val) else ravel(val)
