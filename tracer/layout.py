"""Memory order: what NumPy would choose, mostly learned by asking it about miniature arrays."""

from collections.abc import Sequence
from functools import cmp_to_key
from typing import Any

import numpy as np

from fuse.ir import ops
from fuse.ir.index import Index, Shape, dense_strides, hint
from fuse.tracer.array import Array, Order
from fuse.tracer.recording import refuse
from fuse.tracer.sizes import at_least, equal, magnitude


def c_order(ndim: int) -> Order:
    return tuple(range(ndim))


def order_of(real: Any) -> Order:
    """The order of a real array's axes."""
    if real.flags.c_contiguous:
        return c_order(real.ndim)
    return tuple(sorted(range(real.ndim), key=lambda axis: -abs(real.strides[axis])))


def is_packed(a: Array, order: Sequence[int]) -> bool:
    dense = dense_strides(a.shape, order)
    return 0 in a.shape or all(n == 1 or equal(s, d) for n, s, d in zip(a.shape, a.strides, dense))


def is_contiguous(a: Array, letter: str = "C") -> bool:
    return is_packed(a, c_order(a.ndim)[:: 1 if letter == "C" else -1])


def stride_order(a: Array) -> Order:
    """The axes by falling stride. Those of length 1, whose strides mean nothing, keep their places."""
    steps = {axis: magnitude(a.strides[axis]) for axis in range(a.ndim) if a.shape[axis] != 1}

    def compare(first: int, second: int) -> int:
        return 0 if at_least(steps[second], steps[first]) else -1

    moved = iter(sorted(steps, key=cmp_to_key(compare)))
    return tuple(next(moved) if axis in steps else axis for axis in range(a.ndim))


def named_order(letter: Any, ndim: int, like: Array | None = None) -> Order:
    """The order that "C", "F" or, given an array to follow, "A" or "K" stands for."""
    if type(letter) is not str or letter not in (("C", "F", "A", "K") if like else ("C", "F")):
        refuse("asks for an unknown memory order")
    if like and letter == "K" and 0 not in like.shape:
        return stride_order(like)
    if like and letter == "A" and not is_contiguous(like) and is_contiguous(like, "F"):
        letter = "F"
    return c_order(ndim)[:: -1 if letter == "F" else 1]


def miniature(a: Array, dtype: Any = None) -> ops.Array:
    """Zeros with at most two elements an axis, which NumPy takes to be laid out as `a` is."""
    shape = tuple(min(hint(length), 2) for length in a.shape)
    dtype = np.dtype(dtype or a.dtype)
    if 0 in shape and (a.buffer.source or 0 not in a.buffer.shape):
        # Only a new empty array has no strides; those of any other still count in a join.
        filled = Array(a.buffer, dtype, a.strides)
        filled.shape = tuple(length or 2 for length in shape)
        return miniature(filled)[tuple(map(slice, shape))]
    if is_contiguous(a):
        return np.zeros(shape, dtype)
    order = stride_order(a)
    strides, step, spread = [0] * a.ndim, 1, 1 if is_packed(a, order) else 2
    inner: Index = 0
    for axis in reversed(order):
        if shape[axis] > 1 and a.strides[axis] != 0:
            stride = magnitude(a.strides[axis])
            step *= spread if inner == 0 else 1 if equal(stride, inner) else 2
            strides[axis], inner = step * dtype.itemsize, stride
    return np.ndarray(shape, dtype, np.zeros(1 + step * a.ndim, dtype), 0, strides)


def elementwise_order(operands: Sequence[Array], ndim: int) -> Order:
    """The order of a ufunc's result."""
    deciding = [a for a in operands if a.ndim > 1]
    if all(is_contiguous(a) for a in deciding):
        return c_order(ndim)
    iterator = np.nditer([*(miniature(a, bool) for a in deciding), None], ["zerosize_ok"])
    order = order_of(iterator.operands[-1])
    added = ndim - len(order)
    return (*range(added), *(axis + added for axis in order))


def reshaped_strides(a: Array, shape: Shape) -> Shape | None:
    """The strides of a view with the same elements in C order, or None if NumPy would have to copy."""
    if is_contiguous(a):
        return dense_strides(shape)
    old = [(length, stride) for length, stride in zip(a.shape, a.strides) if length != 1]
    strides: list[Index] = []
    left: Index = 1
    used: Index = 1
    step: Index = 1
    for length in reversed(shape):
        if length != 1 and equal(used, left):
            (left, step), used = old.pop(), 1
        strides.append(step * used)
        used = used * length
        while not at_least(left, used):
            outer, stride = old.pop()
            if not equal(stride, step * left):
                return None
            left = left * outer
    return tuple(strides[::-1])
