"""Joining arrays and splitting them."""

import itertools
from typing import Any

import numpy as np

from fuse.tracer import sizes
from fuse.tracer.array import Array, fresh
from fuse.tracer.dispatch import implements
from fuse.tracer.functions.indexing import ALL
from fuse.tracer.functions.views import at_least, expand_dims, ravel
from fuse.tracer.layout import miniature, order_of
from fuse.tracer.operands import as_array, as_axis, as_dtype, as_int, as_items, convert, is_weak, replaced
from fuse.tracer.recording import attempt, builder, refuse, reject


@implements(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    items = as_items(arrays)
    if not items or any(map(is_weak, items)):
        refuse("joins nothing, or Python numbers")
    parts = [ravel(item) if axis is None else as_array(item) for item in items]
    first, axis = parts[0], as_axis(0 if axis is None else axis, parts[0].ndim)
    shapes = [replaced(first.shape, axis, part.shape[axis]) if part.ndim == first.ndim else () for part in parts]
    if not all(shape and sizes.same_shape(part.shape, shape) for part, shape in zip(parts, shapes)):
        reject("joins arrays whose shapes do not match")
    example = attempt(
        np.concatenate, list(map(miniature, parts)), axis, dtype=dtype and as_dtype(dtype), casting=casting
    )
    nodes = [builder().broadcast(convert(part, as_dtype(example.dtype)), shape) for part, shape in zip(parts, shapes)]
    return fresh(builder().concat(nodes, axis), order_of(example))


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Array:
    return concatenate([expand_dims(item, as_int(axis)) for item in as_items(arrays)], axis, dtype=dtype)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Array:
    return concatenate([at_least(2, item) for item in as_items(tup)], dtype=dtype)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Array:
    parts = [at_least(1, item) for item in as_items(tup)]
    return concatenate(parts, int(any(part.ndim > 1 for part in parts)), dtype=dtype)


@implements(np.dstack)
def dstack(tup: Any) -> Array:
    return concatenate([at_least(3, item) for item in as_items(tup)], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Array:
    parts = [at_least(1, item) for item in as_items(tup)]
    return concatenate([part[:, None] if part.ndim == 1 else part for part in parts], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Array:
    return concatenate([as_array(arr), as_array(values)], axis)


def along(a: Array, axis: int, start: Any = None, stop: Any = None) -> Array:
    return a[(ALL,) * axis + (slice(start, stop),)]


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    a = as_array(ary)
    axis = as_axis(axis, a.ndim)
    if as_array(indices_or_sections).shape:
        cuts = as_items(indices_or_sections)
    else:
        count = as_int(indices_or_sections)
        if count < 1:
            reject("splits an array into no parts")
        extra = sizes.pin(a.shape[axis] % count)
        cuts = [k * (a.shape[axis] // count) + min(k, extra) for k in range(1, count)]
    return [along(a, axis, start, stop) for start, stop in itertools.pairwise([None, *cuts, None])]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    parts = array_split(ary, indices_or_sections, axis)
    first, last = (part.shape[as_int(axis)] for part in (parts[0], parts[-1]))
    if not as_array(indices_or_sections).shape and not (isinstance(ary, Array) and sizes.equal(first, last)):
        reject("splits a list, or splits an array into unequal parts")
    return parts


implements(np.hsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, int(as_array(ary).ndim > 1)))
implements(np.vsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, -max(as_array(ary).ndim, 2)))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))


@implements(np.unstack)
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Array, ...]:
    a = as_array(x)
    axis = as_axis(axis, a.ndim)
    return tuple(a[(ALL,) * axis + (k,)] for k in range(sizes.pin(a.shape[axis])))
