"""Keeps the handling of rare operands off the usual path: a cheap test for them, and their code out of line."""

from collections.abc import Callable

import numpy as np

from fuse.codegen.builder import I32, U32, Value


def halves(x: Value) -> tuple[Value, Value]:
    return x.shuffle(range(x.lanes // 2)), x.shuffle(range(x.lanes // 2, x.lanes))


def is_wide(x: Value) -> bool:
    return x.lanes * x.dtype.itemsize > x.function.target.vector_bytes


def _upper_word(number: float, like: Value) -> int:
    return int(np.array([number], like.dtype).view(U32)[-1])


def _any_reaches(words: Value, per_lane: int, bound: int) -> Value:
    while is_wide(words):
        words, others = halves(words)
        words = words.intrinsic("umax" if words.dtype == U32 else "smax", others)
    return ((words if per_lane == 1 else words.shuffle(range(1, words.lanes, 2))) >= bound).any()


def any_outside(x: Value, low: float, high: float) -> Value:
    """Whether any lane is NaN, negative or not from `low` up to `high`, judged by its upper 32 bits."""
    per_lane, first = x.dtype.itemsize // 4, _upper_word(low, x)
    words = x.bitcast(U32, x.lanes * per_lane)
    return _any_reaches(words - first if first else words, per_lane, _upper_word(high, x) - first)


def any_above(x: Value, bound: float) -> Value:
    """Whether any lane reaches a positive bound, judged likewise. A NaN may or may not."""
    per_lane = x.dtype.itemsize // 4
    return _any_reaches(x.bitcast(I32, x.lanes * per_lane), per_lane, _upper_word(bound, x))


def outlined(formula: Callable[[Value], Value], x: Value) -> Value:
    """`formula(x)` as calls of a function for one register, which a module compiles once."""
    if is_wide(x):
        low, high = (outlined(formula, half) for half in halves(x))
        return low.shuffle(range(x.lanes), high)
    module, name = x.function.module, f"{formula.__name__}.{x.mangled}"
    if name not in module.functions:
        function = module.function(name, x.dtype, [x.dtype], x.lanes)
        function.linkage = "internal"
        function.ret(formula(function.params[0]))
    return x.function.call(name, x.dtype, [x], x.lanes)
