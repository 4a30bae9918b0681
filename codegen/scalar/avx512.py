"""The AVX-512 instructions that LLVM does not select by itself, at any number of lanes."""

from collections.abc import Callable, Sequence

import numpy as np

from fuse.codegen.builder import I32, Value

_CURRENT_ROUNDING = 4


def is_available(x: Value) -> bool:
    return "avx512vl" in x.function.target.features


def _by_register(emit: Callable[..., Value], args: Sequence[Value], least_bytes: int = 16) -> Value:
    """`emit(*args)`, with the operands padded or cut to the size of a register."""
    lanes, itemsize = args[0].lanes, args[0].dtype.itemsize
    if lanes * itemsize < least_bytes:
        return emit(*(arg.shuffle([k % lanes for k in range(least_bytes // itemsize)]) for arg in args)).shuffle(
            range(lanes)
        )
    if lanes * itemsize <= 64:
        return emit(*args)
    halves = (range(lanes // 2), range(lanes // 2, lanes))
    low, high = (_by_register(emit, [arg.shuffle(half) for arg in args]) for half in halves)
    return low.shuffle(range(lanes), high)


def _unmasked(name: str, args: Sequence[Value], *immediates: int) -> Value:
    def emit(*parts: Value) -> Value:
        x, constant = parts[0], parts[0].function.constant
        width = 8 * x.dtype.itemsize * x.lanes
        every_lane = constant(-1, np.dtype("i2" if x.lanes == 16 else "i1"))
        operands = [*parts, *(constant(k, I32) for k in immediates), x.like(0), every_lane]
        operands += [constant(_CURRENT_ROUNDING, I32)] * (width == 512)
        suffix = "ps" if x.dtype.itemsize == 4 else "pd"
        return x.function.call(f"llvm.x86.avx512.mask.{name}.{suffix}.{width}", x.dtype, operands, x.lanes)

    return _by_register(emit, args)


def scale(x: Value, n: Value) -> Value:
    """`x * 2**floor(n)`."""
    return _unmasked("scalef", [x, n])


def exponent(x: Value) -> Value:
    """`floor(log2(abs(x)))`, which is infinite at zero and infinity."""
    return _unmasked("getexp", [x])


def mantissa(x: Value) -> Value:
    """`x` scaled into [0.75, 1.5); 1 at zero and infinity, and NaN below zero."""
    return _unmasked("getmant", [x], 0b1111)


def larger_size(a: Value, b: Value) -> Value:
    """`max(abs(a), abs(b))`, in which a NaN counts only if both are."""
    return _unmasked("range", [a, b], 0b1011)


def lookup(table: Sequence[float], index: Value) -> Value:
    """The entries of a table of 32 float32s that the low five bits of `index` choose."""

    def emit(part: Value) -> Value:
        low, high = (part.function.vector(half, part.dtype) for half in (table[:16], table[16:]))
        return part.function.call("llvm.x86.avx512.vpermi2var.ps.512", part.dtype, [low, part.bitcast(I32), high], 16)

    return _by_register(emit, [index], least_bytes=64)
