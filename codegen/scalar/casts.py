"""Conversions between the real types."""

import numpy as np

from fuse.codegen.builder import F32, F64, I32, I64, U32, U64, Value
from fuse.codegen.scalar.floats import absolute, at_most, bits, flip_sign, isnan
from fuse.ir.ops import BOOL, DType

F16, I16 = np.dtype("f2"), np.dtype("i2")

_EXTRA_BITS = 13
"""Of a float32's mantissa over a float16's."""
_EXTRA_BIAS = 112


def _half_type(x: Value) -> str | None:
    """LLVM's own type for float16, if the target converts it without a library call."""
    if not x.function.target.features & {"f16c", "neon"}:
        return None
    return "half" if x.lanes == 1 else f"<{x.lanes} x half>"


def _from_half(x: Value) -> Value:
    emit = x.function.emit
    if x.constant is not None:
        return x.function.constant(float(np.float16(x.constant)), F32, x.lanes)
    if half := _half_type(x):
        native = emit(F16, x.lanes, f"bitcast {x} to {half}")
        return emit(F32, x.lanes, f"fpext {half} {native.ref} to {x.function.constant(0, F32, x.lanes).type}")
    word = bits(x).to(I32)
    size = word & 0x7FFF
    moved = size << _EXTRA_BITS
    finite = moved.bitcast(F32) * 2.0**_EXTRA_BIAS
    return flip_sign((size >= 0x7C00).select((moved | 0x7F800000).bitcast(F32), finite), word)


def _to_half(x: Value) -> Value:
    emit = x.function.emit
    if half := _half_type(x):
        native = emit(F16, x.lanes, f"fptrunc {x} to {half}")
        return emit(F16, x.lanes, f"bitcast {half} {native.ref} to {native.type}")
    size = at_most(absolute(x), 65536)
    word = bits(size)
    # Floats just above 0.5 are as far apart as subnormal float16s, so the addition does the rounding.
    subnormal = bits(size + 0.5) - bits(size.like(0.5))
    to_even = (word >> _EXTRA_BITS & 1) + ((1 << _EXTRA_BITS - 1) - 1 - (_EXTRA_BIAS << 23))
    rounded = (size < 2.0**-14).select(subnormal, word + to_even >> _EXTRA_BITS)
    return (isnan(x).select(0x7E00, rounded) | bits(x) >> 16 & 0x8000).to(I16).bitcast(F16)


def _round_to_odd(x: Value) -> Value:
    """A float32 that rounds to the same float16 as this float64: its last bit records any bits dropped."""
    dropped = (1 << 29) - 1
    word = bits(x)
    return ((word | (word & dropped) + dropped) & ~dropped).bitcast(F64).to(F32)


def _to_integer(x: Value, dtype: DType) -> Value:
    """Through a signed type, as C compilers for x86 do, so that small negative numbers wrap."""
    if dtype in (U32, U64):
        top = 1 << 8 * dtype.itemsize - 1
        large = x >= float(top)
        word = _to_integer(large.select(x - float(top), x), I64 if dtype == U64 else I32)
        return large.select(word ^ top, word).bitcast(dtype)
    word = x.to(I64 if dtype == I64 else I32)
    return x.function.emit(word.dtype, x.lanes, f"freeze {word}").to(dtype)


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if x.dtype == F16:
        return cast(_from_half(x), dtype)
    if dtype == F16:
        return _to_half(_round_to_odd(x) if x.dtype == F64 else cast(x, F32))
    if x.dtype.kind == "f" and dtype.kind in "iu":
        return _to_integer(x, dtype)
    if x.dtype == BOOL and dtype.kind == "f":
        return x.select(x.function.constant(1, dtype, x.lanes), 0)
    return x.to(dtype)
