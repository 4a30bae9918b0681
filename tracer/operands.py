"""Turns the arguments of NumPy's functions into arrays, sizes, axes and dtypes, refusing what is none of these."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuse.ir import ops
from fuse.ir.graph import Node
from fuse.ir.index import Expr, Index, Shape
from fuse.ir.interpret_events import listening
from fuse.ir.ops import DType
from fuse.tracer import numbers, sizes
from fuse.tracer.array import Array, Measured, Selection, computed, fresh, require
from fuse.tracer.call_sites import watched_cast
from fuse.tracer.known import as_number
from fuse.tracer.layout import order_of
from fuse.tracer.numbers import PYTHON_NUMBERS, Number, Traced, is_number, kind_of
from fuse.tracer.recording import attempt, builder, refuse, reject

MISSING: Any = object()
"""The default of a parameter for which None means something."""


def as_dtype(value: Any) -> DType:
    if isinstance(value, Traced | list | tuple | dict):
        refuse(f"uses a {kind_of(value).__name__} as a dtype")
    dtype: DType = attempt(np.dtype, value)
    if not is_supported(dtype) or dtype.metadata:
        refuse(f"uses dtype {dtype}")
    return dtype


def is_supported(dtype: DType) -> bool:
    """`longlong` equals `int64`, so nodes and guards cannot tell them apart, yet their scalars' types differ."""
    return dtype in ops.DTYPES and dtype.type is np.dtype(dtype.str).type


def from_real(real: Any) -> Array:
    """A constant with the value and layout of a real array or NumPy scalar."""
    as_dtype(real.dtype)
    return fresh(builder().constant(real), order_of(real), scalar=isinstance(real, np.generic))


def is_weak(value: Any) -> bool:
    """Whether the value is a Python number, which takes its precision from the arrays that it meets."""
    return is_number(value) or isinstance(value, Measured)


def operand(value: Any) -> Any:
    """An array or a Python number."""
    if isinstance(value, Array) or is_weak(value):
        return value
    return numbers.from_size(value) if isinstance(value, Expr) else as_array(value)


def as_array(value: Any, dtype: DType | None = None) -> Array:
    """The array itself, or a new one; `dtype` is for the Python numbers and sequences that it is made from."""
    if isinstance(value, Array):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return from_real(value)
    if isinstance(value, Expr) or is_weak(value):
        value = operand(value)
        return fresh(convert(value, numbers.default_dtype(value) if dtype is None else dtype))
    if isinstance(value, Selection):
        refuse("the size of an array depends on a boolean mask")
    if not isinstance(value, list | tuple | range):
        refuse(f"uses a {kind_of(value).__name__} as an array")
    if _is_plain(value):
        with listening() as heard:
            real = attempt(np.array, value, dtype)
        return from_real(real) if not heard else refuse(f"converts numbers that {dtype} cannot hold")
    parts = [as_array(item, dtype) for item in value]
    if not all(sizes.same_shape(part.shape, parts[0].shape) for part in parts):
        reject("makes an array from sequences of different lengths")
    dtype = np.result_type(*{part.dtype for part in parts}) if dtype is None else dtype
    rows = [builder().broadcast(assigned(part, dtype), (1, *parts[0].shape)) for part in parts]
    return fresh(builder().concat(rows, 0))


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return type(value) in PYTHON_NUMBERS or type(value) is range


def as_ndarray(value: Any) -> Array:
    """As `np.asarray`: a NumPy scalar becomes a new array with no axes."""
    a = as_array(value)
    return fresh(a.node) if a.scalar else a


def convert(value: Any, dtype: DType, is_own_call: bool = False) -> Node:
    """The node for an array or a Python number, cast to `dtype`."""
    if isinstance(value, Measured):
        if dtype.kind in "fc":
            return watched_cast(value.array.node, dtype, is_own_call=True)
        return assigned(value.array, dtype, checked="iu")
    if not isinstance(value, Array):
        return numbers.as_node(value, dtype)
    if value.dtype.kind == "c" and dtype.kind not in "cb":
        refuse("discards the imaginary part of a complex array")
    return watched_cast(value.node, dtype, is_own_call)


def assigned(a: Array, dtype: DType, checked: str = "i") -> Node:
    """A cast as by assignment, in which NumPy may reject a scalar that the `checked` kinds of integer cannot hold."""
    if a.scalar and dtype.kind in checked and a.dtype.kind != "c" and not np.can_cast(a.dtype, dtype):
        wide, limits = computed(builder().cast(a.node, np.dtype(float))), np.iinfo(dtype)
        require((wide > limits.min - 1.0) & (wide < limits.max + 1.0), f"a scalar is out of bounds for {dtype}")
    return convert(a, dtype)


def broadcast_into(node: Node, shape: Shape) -> Node:
    """The node stretched to the shape of a destination, which itself cannot stretch."""
    if node.shape == shape:
        return node
    if not sizes.same_shape(sizes.broadcast_shapes([shape, node.shape]), shape):
        reject(f"shape {sizes.show(node.shape)} does not broadcast to {sizes.show(shape)}")
    return builder().broadcast(node, shape)


def as_index(value: Any) -> Index:
    """An integer, which may be symbolic."""
    if type(value) is int or isinstance(value, Expr):
        return value
    if isinstance(value, Array) and value.dtype.kind in "iu" and not value.shape:
        value = as_number(value)
    if kind_of(value) is not int:
        refuse(f"uses a {kind_of(value).__name__} as an integer")
    return numbers.as_size(value)


def as_int(value: Any) -> int:
    return int(numbers.pin(value)) if isinstance(value, Number) and value.kind is int else sizes.pin(as_index(value))


def as_flag(value: Any) -> bool:
    if type(value) not in (bool, int) or abs(value) >= 2**31:
        refuse(f"uses a {kind_of(value).__name__} as a flag")
    return bool(value)


def as_items(value: Any) -> list[Any]:
    """The items of a sequence, or the rows of an array."""
    if isinstance(value, Array) and value.shape:
        return [value[k] for k in range(sizes.pin(value.shape[0]))]
    if not isinstance(value, list | tuple | range):
        refuse(f"uses a {kind_of(value).__name__} as a sequence")
    return list(value)


def one_or_many(value: Any) -> list[Any]:
    is_sequence = isinstance(value, list | tuple | range) or (isinstance(value, Array) and value.shape)
    return as_items(value) if is_sequence else [value]


def as_shape(value: Any) -> Shape:
    lengths = [as_index(item) for item in one_or_many(value)]
    if not all(sizes.at_least(length, 0) for length in lengths):
        reject("makes an array of negative size")
    return tuple(map(sizes.length, lengths))


def as_axis(value: Any, ndim: int) -> int:
    axis = as_int(value)
    if not -ndim <= axis < ndim:
        reject(f"axis {axis} is out of bounds for an array of {ndim} dimensions")
    return axis % ndim


def as_axes(value: Any, ndim: int) -> tuple[int, ...]:
    """Distinct axes, in the order given; None is all of them."""
    axes = tuple(range(ndim) if value is None else (as_axis(item, ndim) for item in one_or_many(value)))
    if len(set(axes)) < len(axes):
        reject("names an axis twice")
    return axes


def common_dtype(values: Sequence[Any]) -> DType:
    """The promotion of arrays and Python numbers."""
    return as_dtype(np.result_type(*(v.dtype if isinstance(v, Array) else kind_of(v)() for v in values)))


def replaced(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])
