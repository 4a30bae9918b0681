"""Keeps the handling of rare operands off the usual path: a cheap test for them, and their code out of line."""

from collections.abc import Callable

import numpy as np

from fuse.codegen.builder import U32, Value


def _halves(x: Value) -> tuple[Value, Value]:
    return x.shuffle(range(x.lanes // 2)), x.shuffle(range(x.lanes // 2, x.lanes))


def _is_wide(x: Value) -> bool:
    return x.lanes * x.dtype.itemsize > x.function.target.vector_bytes


def any_outside(x: Value, low: float, high: float) -> Value:
    """Whether any lane is NaN, negative or not from `low` up to `high`, judged by its upper 32 bits."""
    words = x.dtype.itemsize // 4
    first, stop = (int(np.array([bound], x.dtype).view(U32)[-1]) for bound in (low, high))
    offsets = x.bitcast(U32, x.lanes * words)
    offsets = offsets - first if first else offsets
    while _is_wide(offsets):
        offsets, others = _halves(offsets)
        offsets = offsets.intrinsic("umax", others)
    upper = offsets if words == 1 else offsets.shuffle(range(1, offsets.lanes, 2))
    return (upper >= stop - first).any()


def outlined(formula: Callable[[Value], Value], x: Value) -> Value:
    """`formula(x)` as calls of a function for one register, which a module compiles once."""
    if _is_wide(x):
        low, high = (outlined(formula, half) for half in _halves(x))
        return low.shuffle(range(x.lanes), high)
    module, name = x.function.module, f"{formula.__name__}.{x.mangled}"
    if name not in module.functions:
        function = module.function(name, x.dtype, [x.dtype], x.lanes)
        function.linkage = "internal"
        function.ret(formula(function.params[0]))
    return x.function.call(name, x.dtype, [x], x.lanes)
