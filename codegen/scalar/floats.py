"""What formulas over float32 and float64 are made of: signs, rounding, exponents and polynomials."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fuse.codegen.builder import Operand, Value
from fuse.codegen.scalar import avx512
from fuse.codegen.scalar.lockstep import in_step, is_paced
from fuse.ir.ops import BOOL

_LONG_CHAIN, _LONGEST_CHAIN, _LONGEST_PACED_CHAIN = 6, 8, 13
"""In coefficients."""


def limits(x: Value) -> "np.finfo[Any]":
    return np.finfo(x.dtype)


def bits(x: Value) -> Value:
    return x.bitcast(np.dtype(f"i{x.dtype.itemsize}"))


def choose(condition: Value, then: float, otherwise: float, like: Value) -> Value:
    return condition.select(like.like(then), otherwise)


def absolute(x: Value) -> Value:
    return x.intrinsic("fabs")


def sqrt(x: Value) -> Value:
    return x.intrinsic("sqrt")


def copysign(magnitude: Operand, sign: Value) -> Value:
    return sign.like(magnitude).intrinsic("copysign", sign)


def flip_sign(x: Value, sign: Value) -> Value:
    """`x`, negated where the top bit of `sign` is set."""
    return (bits(x) ^ (bits(sign) & 1 << 8 * x.dtype.itemsize - 1)).bitcast(x.dtype)


def signbit(x: Value) -> Value:
    return bits(x) < 0


def isnan(x: Value) -> Value:
    return x.function.emit(BOOL, x.lanes, f"fcmp uno {x}, {x.ref}")


def isinf(x: Value) -> Value:
    return absolute(x).eq(math.inf)


def isfinite(x: Value) -> Value:
    return absolute(x) < math.inf


def at_most(x: Value, bound: Operand) -> Value:
    """One instruction. A NaN in `x` stays and a NaN bound is ignored, as in `at_least`."""
    return (x > bound).select(bound, x)


def at_least(x: Value, bound: Operand) -> Value:
    return (x < bound).select(bound, x)


def clamp(x: Value, bound: float) -> Value:
    return at_most(at_least(x, -bound), bound)


def fma(a: Value, b: Operand, c: Operand) -> Value:
    """`a * b + c`, rounded once if the target can and otherwise twice."""
    return a.intrinsic("fma", b, c) if a.function.target.has_fma else a * b + c


def corrected_quotient(a: Value, b: Operand, guess: Value, reciprocal: Operand) -> Value:
    """The rounded `a / b` from `guess = a * reciprocal`, by Markstein's step. If `b > 0`, a zero keeps its sign."""
    return fma(-fma(guess, b, -a), reciprocal, guess)


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
        total = in_step(total) if len(coefficients) >= _LONG_CHAIN else total
    return total


def polynomial(x: Value, table: Mapping[int, Sequence[float]]) -> Value:
    coefficients = table[x.dtype.itemsize]
    if len(coefficients) <= (_LONGEST_PACED_CHAIN if is_paced(x) else _LONGEST_CHAIN):
        return horner(x, coefficients)
    # Two chains halve the latency. The constant term goes in last, so that the sum rounds only once at full size.
    square = x * x
    rest = fma(horner(square, coefficients[2::2]), x, horner(square, coefficients[1::2]))
    return fma(rest, x, coefficients[0])


def rounder(x: Value) -> float:
    """Adding this rounds a small number to an integer, which the low bits of the sum then hold."""
    return 1.5 * 2.0 ** limits(x).nmant


def _can_round(x: Value) -> bool:
    return bool(x.function.target.features & {"sse4.1", "neon"})


def rint(x: Value) -> Value:
    if _can_round(x):
        return x.intrinsic("roundeven")
    size, whole = absolute(x), 2.0 ** limits(x).nmant
    return (size < whole).select(copysign(size + whole - whole, x), x)


def floor(x: Value) -> Value:
    if _can_round(x):
        return x.intrinsic("floor")
    nearest = rint(x)
    return nearest - choose(nearest > x, 1, 0, x)


def ceil(x: Value) -> Value:
    return x.intrinsic("ceil") if _can_round(x) else -floor(-x)


def trunc(x: Value) -> Value:
    return x.intrinsic("trunc") if _can_round(x) else copysign(floor(absolute(x)), x)


def power_of_two(n: Value) -> Value:
    """For a whole float `n` among the exponents of normal numbers."""
    if avx512.is_available(n):
        return avx512.scale(n.like(1), n)
    return (bits(n + (rounder(n) + limits(n).maxexp - 1)) << limits(n).nmant).bitcast(n.dtype)


def scale(x: Value, n: Value) -> Value:
    """`x * 2**n`, rounded once, for `x` near 1 and a whole float `n` up to 1.5 times the largest exponent."""
    if avx512.is_available(x):
        return avx512.scale(x, n)
    # Two factors, each with half of a twice-biased exponent, reach past the range of one.
    info = limits(x)
    both = (n + (rounder(n) + 2 * (info.maxexp - 1))).bitcast(np.dtype(f"u{x.dtype.itemsize}"))
    half = both >> 1
    return x * (half << info.nmant).bitcast(x.dtype) * (both - half << info.nmant).bitcast(x.dtype)


def decompose(x: Value, low: float) -> tuple[Value, Value]:
    """The `m` in [low, 2 * low) and the whole float `e` with `x = m * 2**e`, for positive finite `x`."""
    info = limits(x)
    subnormal = x < float(info.smallest_normal)
    mantissa, exponent = decompose_normal(subnormal.select(x * 2.0**info.nmant, x), low)
    return mantissa, exponent - choose(subnormal, info.nmant, 0, x)


def decompose_normal(x: Value, low: float) -> tuple[Value, Value]:
    """With a biased exponent, it needs no signed shift and no conversion, which AVX2 lacks for 64 bits."""
    info, unsigned = limits(x), np.dtype(f"u{x.dtype.itemsize}")
    start, one, whole = (int(x.dtype.type(value).view(unsigned)) for value in (low, 1, 2.0**info.nmant))
    moved = x.bitcast(unsigned) + (one - start)
    mantissa = ((moved & (1 << info.nmant) - 1) + start).bitcast(x.dtype)
    return mantissa, (moved >> info.nmant | whole).bitcast(x.dtype) - (2.0**info.nmant + info.maxexp - 1)


def is_regular(x: Value) -> Value:
    """Whether `x` is finite and not zero."""
    return isfinite(x) & x.ne(0)


def frexp(x: Value) -> tuple[Value, Value]:
    """As in C, but the exponent is a float."""
    mantissa, exponent = decompose(absolute(x), 0.5)
    regular = is_regular(x)
    return regular.select(copysign(mantissa, x), x), regular.select(exponent, 0)


def ldexp(x: Value, n: Value) -> Value:
    """`x * 2**n` for any `x` and any finite whole float `n`."""
    if avx512.is_available(x):
        return avx512.scale(x, n)
    mantissa, exponent = frexp(x)
    return scale(mantissa, clamp(exponent + n, 1.5 * limits(x).maxexp))
