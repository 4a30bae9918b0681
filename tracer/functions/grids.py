"""The objects that NumPy subscripts rather than calls: `mgrid`, `ogrid`, `r_` and `c_`."""

import functools
import operator
from typing import Any

import numpy as np

from fuse.tracer import numbers
from fuse.tracer.array import Array
from fuse.tracer.dispatch import implements
from fuse.tracer.functions.creation import arange, iota, meshgrid, range_length
from fuse.tracer.functions.joins import column_stack, concatenate, stack
from fuse.tracer.functions.ufuncs import cast
from fuse.tracer.functions.views import at_least
from fuse.tracer.numbers import compute, is_number, kind_of
from fuse.tracer.operands import as_array, as_shape, common_dtype, operand
from fuse.tracer.recording import refuse


def _line(part: Any) -> Any:
    """The points of a slice. An imaginary step is their number, with both ends included."""
    if type(part) is not slice:
        refuse("makes a grid from something other than slices")
    start, stop, step = (
        operand(v if v is not None else d) for v, d in [(part.start, 0), (part.stop, ()), (part.step, 1)]
    )
    if not all(map(is_number, (start, stop, step))):
        refuse("makes a grid from something other than Python numbers")
    if {kind_of(start), kind_of(stop), kind_of(step)} == {int}:
        return arange(start, stop, step)
    if kind_of(step) is complex:
        count = int(abs(numbers.pin(step)))
        step = compute(operator.truediv, compute(operator.sub, stop, start), max(count - 1, 1))
    else:
        count = numbers.pin(compute(range_length, start, stop, step))
    return cast(iota(as_shape(count)[0]), np.dtype(float)) * step + start


def _grid(key: Any, sparse: bool) -> Any:
    if not isinstance(key, tuple):
        is_range = type(key) is slice and kind_of(key.step) is not complex
        return arange(key.start or 0, key.stop, 1 if key.step is None else key.step) if is_range else _line(key)
    lines = [_line(part) for part in key]
    dtype = common_dtype([0, *lines])
    grids = meshgrid(*(cast(line, dtype) for line in lines), sparse=sparse, indexing="ij")
    return grids if sparse else stack(grids)


def _pieces(key: Any) -> list[Array]:
    """The items of a subscript as arrays of their common dtype, in which Python numbers are weak."""
    items = [operand(item) for item in (key if isinstance(key, tuple) else (key,))]
    dtype = common_dtype(items) if items else refuse("joins nothing")
    return [at_least(1, cast(as_array(item, dtype), dtype)) for item in items]


def _columns(key: Any) -> Array:
    pieces = _pieces(key)
    return column_stack(pieces) if all(piece.ndim <= 2 for piece in pieces) else concatenate(pieces, -1)


implements((operator.getitem, np.mgrid))(functools.partial(_grid, sparse=False))
implements((operator.getitem, np.ogrid))(functools.partial(_grid, sparse=True))
implements((operator.getitem, np.r_))(lambda key: concatenate(_pieces(key)))
implements((operator.getitem, np.c_))(_columns)
