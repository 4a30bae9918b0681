"""Copies whose elements come from computed positions: rolls, repeats and pads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fuse.ir.graph import Node
from fuse.ir.index import Index, clamp, piecewise, positions
from fuse.tracer import sizes
from fuse.tracer.array import Array, fresh
from fuse.tracer.dispatch import call, implements
from fuse.tracer.functions.views import ravel, reshaped, with_axis
from fuse.tracer.known import constant_value
from fuse.tracer.layout import named_order
from fuse.tracer.operands import (
    MISSING,
    as_array,
    as_axis,
    as_index,
    as_items,
    as_ndarray,
    as_shape,
    assigned,
    one_or_many,
    replaced,
)
from fuse.tracer.recording import attempt, builder, refuse, reject


def _remapped(node: Node, axis: int, length: Index, source: Callable[[Index], Index]) -> Node:
    """The node with an axis of a new length, at whose position `i` is the old element `source(i)`."""
    shape = replaced(node.shape, axis, length)
    if 0 in shape:
        return builder().empty(shape, node.dtype)
    at = positions(shape)
    return builder().view(node, shape, replaced(at, axis, source(at[axis])))


def _rolled(node: Node, axis: int, shift: Index) -> Node:
    length = node.shape[axis]
    if length == 0:
        return node
    if not sizes.at_least(length, sizes.magnitude(shift)):
        shift = shift % length
    shift = shift if sizes.at_least(shift, 0) else shift + length
    return _remapped(node, axis, length, lambda i: piecewise(i - shift, i - shift, i - shift + length))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    a = as_ndarray(a)
    if axis is None:
        return reshaped(roll(ravel(a), shift, 0), a.shape)
    shifts, axes = one_or_many(shift), one_or_many(axis)
    count = max(len(shifts), len(axes))
    if not {len(shifts), len(axes)} <= {1, count}:
        reject("rolls with shifts that do not match its axes")
    node = a.node
    for k in range(count):
        node = _rolled(node, as_axis(axes[k % len(axes)], a.ndim), as_index(shifts[k % len(shifts)]))
    return fresh(node, named_order("K", a.ndim, a))


@implements(np.repeat, method="repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    a, axis = with_axis(a, axis)
    if isinstance(repeats, Array | list | tuple) and as_array(repeats).shape:
        if (counts := constant_value(as_array(repeats))) is None:
            refuse("the size of repeat's result depends on data")
        origins = attempt(np.repeat, np.arange(sizes.pin(a.shape[axis])), counts)
        taken: Array = call(np.take, a, origins, axis)
        return taken
    (count,) = as_shape([repeats])
    return fresh(_remapped(a.node, axis, a.shape[axis] * count, lambda i: i // count))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Array:
    a, counts = as_ndarray(A), as_shape(reps)
    a = a[(None,) * (len(counts) - a.ndim) + (...,)]
    if all(count == 1 for count in counts):
        return fresh(a.node, named_order("K", a.ndim, a))
    if 0 in a.shape:
        # NumPy only reshapes an empty array.
        tiled: Array = call(
            np.reshape, a, tuple(n * k for n, k in zip(a.shape, (1,) * (a.ndim - len(counts)) + counts))
        )
        return tiled
    node = a.node
    for axis, count in enumerate(counts, a.ndim - len(counts)):
        node = _remapped(node, axis, a.shape[axis] * count, _modulo(a.shape[axis]))
    return fresh(node)


def _modulo(length: Index) -> Callable[[Index], Index]:
    return lambda i: i % length


def _mirrored(i: Index, n: Index, repeat_edge: int) -> Index:
    return piecewise(i, piecewise(n - 1 - i, i, 2 * n - 2 + repeat_edge - i), -i - repeat_edge)


_PAD_SOURCES: dict[str, Callable[[Index, Index], Index]] = {
    "edge": clamp,
    "wrap": lambda i, n: piecewise(i, piecewise(n - 1 - i, i, i - n), i + n),
    "reflect": lambda i, n: _mirrored(i, n, 0),
    "symmetric": lambda i, n: _mirrored(i, n, 1),
}
"""By mode, where position `i` of an axis of length `n` is read from, for `i` less than `n` beyond either end."""


def _pairs(value: Any, ndim: int) -> list[tuple[Any, Any]]:
    """A value before and after each axis, from any of the forms that `np.pad` takes."""
    shape = as_array(value).shape
    rows = [one_or_many(row) for row in as_items(value)] if len(shape) == 2 else [one_or_many(value)]
    if len(shape) > 2 or len(rows) not in (1, ndim) or len(rows[0]) not in (1, 2):
        refuse("pads with widths or values that do not match the axes")
    return [(row[0], row[-1]) for row in rows] * (ndim // len(rows))


def _padded(node: Node, axis: int, widths: Any, mode: str, values: Any) -> Node:
    (before, after), length = as_shape(widths), node.shape[axis]
    if mode == "constant":
        fills = [assigned(as_array(value)[()], node.dtype) for value in values]
        first, last = (builder().broadcast(f, replaced(node.shape, axis, n)) for f, n in zip(fills, (before, after)))
        return builder().concat([first, node, last], axis)
    if length == 0 or (
        mode != "edge" and not (sizes.at_least(length - 1, before) and sizes.at_least(length - 1, after))
    ):
        refuse("pads by more than the length of an axis")
    return _remapped(node, axis, before + length + after, lambda i: _PAD_SOURCES[mode](i - before, length))


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = MISSING) -> Array:
    a = as_array(array)
    if not a.shape or (mode != "constant" and (mode not in tuple(_PAD_SOURCES) or constant_values is not MISSING)):
        refuse("pads a scalar, or in a mode that is not traced")
    node, values = a.node, _pairs(0 if constant_values is MISSING else constant_values, a.ndim)
    for axis, widths in enumerate(_pairs(pad_width, a.ndim)):
        node = _padded(node, axis, widths, mode, values[axis])
    return fresh(node, named_order("A", a.ndim, a))
