"""Subscripts: slices are views, index arrays are gathers and scatters, and boolean masks are selects."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fuse.ir.graph import Constant, Node, View
from fuse.ir.index import Expr, Index, Shape, bounds, ceil_div, hint, positions
from fuse.ir.ops import BOOL, INT64
from fuse.tracer import numbers, sizes
from fuse.tracer.array import Array, Buffer, Order, Origin, Region, Selection, computed, fresh, require
from fuse.tracer.call_sites import only_where, scattered
from fuse.tracer.dispatch import call, implements
from fuse.tracer.functions.ufuncs import cast, select
from fuse.tracer.known import constant_value, known_number
from fuse.tracer.layout import elementwise_order, miniature, order_of, stride_order
from fuse.tracer.operands import (
    as_array,
    as_index,
    as_int,
    assigned,
    broadcast_into,
    convert,
    from_real,
    is_weak,
    operand,
)
from fuse.tracer.recording import attempt, builder, refuse, reject

ALL = slice(None)
MAX_AXES = 63


def parse(a: Array, key: Any) -> list[Any]:
    """The items of a subscript, as None, slices, Ellipsis, integers and arrays."""
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
        if item is None or item is ... or type(item) is slice:
            items.append(item)
        elif type(item) is bool:
            items.append(from_real(np.array(item)))
        elif isinstance(item, Array | list | tuple | range | Selection):
            items.append(_parse_array(item))
        else:
            items.append(as_index(item))
    if sum(item is ... for item in items) > 1 or sum(map(_axes_used, items)) > a.ndim:
        reject("has too many indices")
    if len(items) + sum(item.ndim for item in items if isinstance(item, Array)) + a.ndim > MAX_AXES:
        refuse("indexes near NumPy's limit on axes")
    return items


def _parse_array(item: Any) -> Array | Index:
    index = as_array(item)
    if 0 in index.shape and not isinstance(item, Array):
        index = cast(index, INT64)
    if index.dtype.kind not in "biu":
        reject(f"indexes with an array of {index.dtype}")
    if index.scalar and index.dtype != BOOL and (number := known_number(index)) is not None:
        return numbers.as_size(number)
    return index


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
        reject("slices with a step of 0")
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
                reject("an index is out of bounds")
            moves.append((position, 0, 0))
        key.append(item)
    at = positions(shape)
    index = [start + step * at[axis] if step else start for start, step, axis in moves]
    return a.view(tuple(shape), index, tuple(strides), Origin(operator.getitem, a, ((*key, ...),)))


def _in_range(index: Array, length: Index) -> Node:
    """The int64 positions that an index array means, with a check of its bounds where they are not known."""
    node = convert(index, INT64)
    formula, table = builder().index_of(node), node.args[0] if isinstance(node, View) else node
    span = None if formula is None else bounds(formula)
    if isinstance(table, Constant) and formula is None:
        span = int(table.value.min()), int(table.value.max())
    if span and sizes.at_least(span[0], 0) and sizes.at_least(length, span[1] + 1):
        return node
    if length == 0:
        reject("indexes an empty axis")
    is_short = hint(length) < 2**31 and sizes.at_least(2**31 - 1, length)
    narrow = np.dtype(np.uint32 if is_short else np.uint64)
    unsigned = narrow if index.dtype.itemsize <= 4 else np.dtype(np.uint64)
    given, size = fresh(convert(index, unsigned)), fresh(builder().cast(builder().iota((), length), unsigned))
    # Read as unsigned, a negative index is huge until the length is added, and every bad one stays too large.
    is_signed = index.dtype.kind == "i" or index.dtype.itemsize == 8
    wrapped = call(np.minimum, given, given + size) if is_signed else given
    is_valid = wrapped < size
    require(is_valid, "an index is out of bounds")
    return builder().cast(convert(call(np.where, is_valid, wrapped, 0), narrow), INT64)


class Picked(NamedTuple):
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


def pick(a: Array, items: Sequence[Any]) -> Picked:
    advanced = [k for k, item in enumerate(items) if not (item is None or item is ... or type(item) is slice)]
    is_adjacent = advanced[-1] - advanced[0] < len(advanced)
    a, items = _without_masks(a, items)
    view = _basic(a, [item if type(item) is slice else ALL for item in items])
    given = {k: as_array(item) for k, item in enumerate(items) if type(item) is not slice}
    common = sizes.broadcast_shapes([index.shape for index in given.values()])
    # If the index arrays broadcast to nothing, NumPy does not check them.
    arrays = {
        k: convert(i, INT64) if i.shape and 0 in common else _in_range(i, view.shape[k]) for k, i in given.items()
    }
    kept = [k for k in range(view.ndim) if k not in arrays]
    first = min(arrays) if is_adjacent else 0
    shape = (*(view.shape[k] for k in kept[:first]), *common, *(view.shape[k] for k in kept[first:]))
    at = positions(shape)
    end = first + len(common)
    indices = {k: builder().view(node, shape, at[end - len(node.shape) : end]) for k, node in arrays.items()}
    indices.update((k, builder().iota(shape, position)) for k, position in zip(kept, at[:first] + at[end:]))
    return Picked(view, shape, [indices[k] for k in range(view.ndim)])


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
        reject("a boolean mask does not match the axes that it indexes")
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
    items = parse(a, key)
    has_ellipsis = any(item is ... for item in items)
    arrays = [item for item in items if isinstance(item, Array)]
    if not arrays:
        view = _basic(a, _expanded(a, items))
        return view if view.shape or has_ellipsis else computed(view.node)
    if masked := _masked(a, items):
        return Selection(fresh(masked[0].node), masked[1], masked[2])
    view, shape, indices = pick(a, items)
    node = builder().gather(view.node, indices)
    if not shape and not has_ellipsis:
        return computed(node)
    if all(not index.shape and index.dtype != BOOL for index in arrays):
        return _at_computed_position(a, items)
    return fresh(node, _gathered_order(a, items, view) if len(shape) > 1 else None)


def _gathered_order(a: Array, items: Sequence[Any], view: Array) -> tuple[int, ...] | None:
    plain = _without_masks(a, items)[1]
    key = [_miniature_item(item) for item in plain]
    advanced = [k for k, item in enumerate(items) if not (item is None or item is ... or type(item) is slice)]
    if any(item is ... for item in items[advanced[0] : advanced[-1]]):
        # Even an Ellipsis that stands for no axes separates the indices around it.
        key.insert(next(k for k, item in enumerate(plain) if type(item) is not slice) + 1, ...)
    return None if 0 in view.shape else order_of(attempt(operator.getitem, miniature(view), tuple(key)))


class _Excerpt(Buffer):
    """The part of an array at positions that depend on data: each read is a gather from it, each store a scatter."""

    def __init__(self, parent: Array, key: Sequence[Any], order: Order) -> None:
        self._parent, self._key = parent, key
        super().__init__(self.contents(), order)

    @property
    def owner(self) -> Buffer:
        return self._parent.buffer.owner

    def contents(self) -> Node:
        picked = pick(self._parent, self._key)
        return builder().gather(picked.view.node, picked.indices)

    def load(self, region: Region) -> Node:
        return builder().view(self.contents(), *region) if region else self.contents()

    def store(self, region: Region, value: Node) -> None:
        scatter(pick(self._parent, self._key), builder().store(self.contents(), region[1], value) if region else value)

    def scatter(self, indices: Sequence[Node], value: Node, combiner: str | None) -> None:
        self.store(None, scattered(self.contents(), indices, value, combiner))


def _at_computed_position(a: Array, items: Sequence[Any]) -> Array:
    """NumPy scalars index as ints do, giving a view; an array without axes gives a copy of that view."""
    items = _expanded(a, items)
    parent = _basic(a, [ALL if isinstance(item, Array) else item for item in items])
    key = [item if isinstance(item, Array) else ALL for item in items if not isinstance(item, int | Expr)]
    like = _basic(parent, [ALL if item is ALL else 0 for item in key])
    part = Array(_Excerpt(parent, key, stride_order(like)), a.dtype, like.strides)
    part.writeable, part.origin = a.writeable, Origin(operator.getitem, parent, ((*key, ...),))
    return (
        part if all(item.scalar for item in items if isinstance(item, Array)) else fresh(part.node, part.buffer.order)
    )


def fitted(value: Any, a: Array, shape: Shape) -> Node:
    """A value as assignment converts and stretches it."""
    if is_weak(value := operand(value) if not isinstance(value, list | tuple) else value):
        return builder().broadcast(convert(value, a.dtype), shape)
    array = as_array(value, a.dtype)
    node = assigned(array, a.dtype)
    extra = max(array.ndim - len(shape), 0)
    if extra and shape and isinstance(value, Array) and all(length == 1 for length in node.shape[:extra]):
        node = builder().reshape(node, node.shape[extra:])
    return broadcast_into(node, shape)


def _assign(target: Array, value: Any) -> None:
    target.check_writeable()
    place = (target.buffer, target.region, target.lens, target.dtype)
    # `a[k] += b` ends by storing a view into itself.
    if not isinstance(value, Array) or place != (value.buffer, value.region, value.lens, value.dtype):
        target.store(fitted(value, target, target.shape))
    else:
        target.buffer.version += 1


def scatter(picked: Picked, value: Node, combiner: str | None = None) -> None:
    view, shape, indices = picked
    view.check_writeable()
    if view.lens:
        view.store(scattered(view.node, indices, value, combiner))
        return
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
    items = parse(a, key)
    if not any(isinstance(item, Array) for item in items):
        _assign(_basic(a, _expanded(a, items)), value)
    elif masked := _masked(a, items):
        view, mask, axes = masked
        if isinstance(value, Selection) and value.matches(Selection(view, mask, axes)):
            with only_where(mask):
                node = convert(value.values, a.dtype)
        elif _spans_mask(value, view.ndim - axes.stop):
            refuse("the size of an array depends on a boolean mask")
        else:
            node = fitted(value, a, view.shape[axes.stop :])
        view.store(select(mask, node, view))
    else:
        picked = pick(a, items)
        scatter(*_in_numpys_order(picked, fitted(value, a, picked.shape), [*items, value]))


def _spans_mask(value: Any, trailing: int) -> bool:
    return isinstance(value, Array) and any(length != 1 for length in value.shape[: max(0, value.ndim - trailing)])


def _along_long_axes(a: Array, shape: Shape) -> Array:
    """The layout of the array when it is broadcast to the shape, without the axes of length 1."""
    steps = [0] * len(shape) + [0 if length == 1 else stride for length, stride in zip(a.shape, a.strides)]
    kept = [(length, step) for length, step in zip(shape, steps[len(steps) - len(shape) :]) if length != 1]
    layout = Array(a.buffer, a.dtype, tuple(step for _, step in kept))
    layout.shape = tuple(length for length, _ in kept)
    return layout


def _in_numpys_order(picked: Picked, node: Node, operands: Sequence[Any]) -> tuple[Picked, Node]:
    """The last of several stores to one element wins. Without slices, NumPy follows its operands through memory."""
    *items, value = operands
    indices, ndim = [item for item in items if isinstance(item, Array)], len(picked.shape)
    if not isinstance(value, Array) or any(map(_is_mask, indices)):
        return picked, node
    common, long = sizes.broadcast_shapes([a.shape for a in indices]), [k for k in range(ndim) if picked.shape[k] != 1]
    if 0 in picked.shape or len(long) != sum(length != 1 for length in common):
        return picked, node
    arrays = [*(_along_long_axes(a, common) for a in indices), _along_long_axes(value, picked.shape)]
    order = [long[k] for k in elementwise_order(arrays, len(long))]
    shape = tuple(picked.shape[axis] for axis in order)
    index = [positions(shape)[order.index(axis)] if axis in long else 0 for axis in range(ndim)]
    for k, axis in enumerate(long if len(common) > 1 or len(indices) > 1 else ()):
        steps = [a.strides[k] for a in arrays if a.strides[k] != 0]
        if steps and not any(sizes.at_least(step, 0) for step in steps):
            index[axis] = picked.shape[axis] - 1 - index[axis]
    node, *moved = (builder().view(part, shape, index) for part in (node, *picked.indices))
    return Picked(picked.view, shape, moved), node
