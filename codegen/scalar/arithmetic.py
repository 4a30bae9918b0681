"""NumPy's operations on floats whose results are exact or correctly rounded."""

import math
import operator
from collections.abc import Callable

import numpy as np

from fuse.codegen.builder import F32, I32, Value
from fuse.codegen.scalar import floats
from fuse.codegen.scalar.casts import F16, cast
from fuse.codegen.scalar.floats import absolute, at_least, at_most, bits, choose, copysign, floor, isnan, limits
from fuse.codegen.scalar.pairs import residual
from fuse.codegen.scalar.rarities import any_outside, halves, is_wide
from fuse.ir.ops import MODERATE


def _divide(a: Value, b: Value) -> Value:
    if b.constant is not None:
        mantissa, exponent = math.frexp(b.constant)
        if abs(mantissa) == 0.5 and abs(exponent) < -limits(b).minexp:
            return a * (1 / float(b.constant))
    return a / b


def _moderate_reciprocal(x: Value) -> Value:
    return ((absolute(x) > 1 / MODERATE) & (absolute(x) < MODERATE)).select(1 / x, math.nan)


def _quotient(a: Value, b: Value, reciprocal: Value) -> Value:
    """`a / b`. Half of a wide vector is multiplied instead, and one correction of that gives the same bits."""
    if not is_wide(a):
        return a / b
    (a, other_a), (b, other_b), (reciprocal, _) = map(halves, (a, b, reciprocal))
    guess, divided = a * reciprocal, other_a / other_b
    corrected = floats.corrected_quotient(a, b, guess, reciprocal)
    is_rare = any_outside(absolute(guess), MODERATE**-2, MODERATE**2)
    return a.function.replace_when(is_rare, [corrected], lambda: [a / b])[0].shuffle(range(2 * a.lanes), divided)


def _extreme(relation: str, a: Value, b: Value) -> Value:
    """NaN if either is. Of two zeros it is `b`, as in NumPy on x86."""
    if a.function.target.keeps_nans:
        return a.intrinsic("maximum" if relation == ">" else "minimum", b)
    # x86's instruction gives its second operand for a tie or a NaN, so most constants need nothing more.
    for known, other in (a, b), (b, a):
        if known.constant is not None and abs(known.constant) > 0:
            return known.compare(relation, other).select(known, other)
    if b.constant == 0:
        return a.compare("<=" if relation == ">" else ">=", b).select(b, a)
    return a.eq(a).select(a.compare(relation, b).select(a, b), a)


def _sign(x: Value) -> Value:
    return (absolute(x) > 0).select(copysign(1, x), absolute(x))


def _fmod(a: Value, b: Value) -> Value:
    """Long division of the mantissas, as many bits at a time as keep every step exact."""
    size, modulus = absolute(a), absolute(b)
    divides = (size >= modulus) & (modulus > 0) & (size < math.inf)
    (dividend, top), (divisor, bottom) = floats.decompose(size, 1), floats.decompose(modulus, 1)

    def step(left: Value, gap: Value) -> list[Value]:
        shift = at_most(gap, 22)
        left = left * floats.power_of_two(shift)
        left = residual(-floats.rint(left / divisor), divisor, left)
        return [(left < 0).select(left + divisor, left), gap - shift]

    # Starting one bit early makes equal exponents take a step too.
    start = [dividend * 0.5, divides.select(top - bottom + 1, 0)]
    left = a.function.loop(start, lambda _, gap: (gap > 0).any(), step)[0]
    return divides.select(copysign(floats.scale(left, bottom), a), (size < modulus).select(a, math.nan))


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's algorithm, which NumPy follows rounding for rounding."""
    left = _fmod(a, b)
    quotient = (a - left) / b
    rounded_up = left.ne(0) & ((b < 0) ^ (left < 0))
    quotient = rounded_up.select(quotient - 1, quotient)
    whole = floor(quotient)
    whole = (quotient - whole > 0.5).select(whole + 1, whole)
    ratio = a / b
    whole = b.eq(0).select(ratio, quotient.eq(0).select(copysign(0, ratio), whole))
    return whole, left.eq(0).select(copysign(0, b), rounded_up.select(left + b, left))


def widen(x: Value) -> Value:
    """A float16 as the float32 that NumPy computes with; any other value as it is."""
    return cast(x, F32) if x.dtype == F16 else x


def nextafter(x: Value, goal: Value) -> Value:
    """Also for float16, whose neighbours are not those of its float32."""
    a, b, word = widen(x), widen(goal), bits(x)
    least = bits(goal) & 1 << 8 * x.dtype.itemsize - 1 | 1
    moved = a.eq(0).select(least, word + choose((a < b) ^ (a < 0), 1, -1, word)).bitcast(x.dtype)
    # Between equals C gives the goal, but some NumPys' float16 gives the start: they differ for zeros.
    keeps_start = x.dtype == F16 and np.signbit(np.nextafter(np.float16(-0.0), np.float16(0.0)))
    return (isnan(a) | isnan(b)).select(math.nan, a.eq(b).select(x if keeps_start else goal, moved))


def spacing(x: Value) -> Value:
    """NumPy steps away from zero, except that a float16 always steps up."""
    a = widen(x)
    goal = x.like(math.inf) if x.dtype == F16 else choose(a < 0, -math.inf, math.inf, x)
    return cast(floats.isinf(a).select(math.nan, widen(nextafter(x, goal)) - a), x.dtype)


ARITHMETIC_OPS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "multiply_add": floats.fma,
    "divide": _divide,
    "moderate_reciprocal": _moderate_reciprocal,
    "quotient": _quotient,
    "negative": operator.neg,
    "absolute": absolute,
    "sqrt": floats.sqrt,
    "sign": _sign,
    "copysign": copysign,
    "signbit": floats.signbit,
    "isnan": isnan,
    "isinf": floats.isinf,
    "isfinite": floats.isfinite,
    "floor": floor,
    "ceil": floats.ceil,
    "trunc": floats.trunc,
    "rint": floats.rint,
    "maximum": lambda a, b: _extreme(">", a, b),
    "minimum": lambda a, b: _extreme("<", a, b),
    "fmax": lambda a, b: isnan(a).select(b, at_least(a, b)),
    "fmin": lambda a, b: isnan(a).select(b, at_most(a, b)),
    "fmod": _fmod,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "ldexp": lambda x, n: floats.ldexp(x, n.to(x.dtype)),
    "mantissa": lambda x: floats.frexp(x)[0],
    "exponent": lambda x: floats.frexp(x)[1].to(I32),
}
