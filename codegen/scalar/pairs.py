"""Twice the precision of a float, as the unevaluated sum of two."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

from fuse.codegen.builder import Operand, Value
from fuse.codegen.scalar.floats import bits, fma, limits, sqrt


def split_constant(value: Fraction, like: Value, spare_bits: int = 0) -> tuple[float, float]:
    """A high and a low part. The high one's product with an integer of `spare_bits` bits is exact."""
    unit = Fraction(2) ** (math.frexp(value)[1] - limits(like).nmant - 1 + spare_bits)
    high = round(value / unit) * unit
    return float(high), float(value - high)


def _halves(x: Value) -> tuple[Value, Value]:
    high = (bits(x) & -1 << limits(x).nmant // 2 + 1).bitcast(x.dtype)
    return high, x - high


def product(a: Value, b: Operand) -> Pair:
    high = a * b
    if a.function.target.has_fma:
        return Pair(high, fma(a, b, -high))
    (a1, a2), (b1, b2) = _halves(a), _halves(a.like(b))
    return Pair(high, a1 * b1 - high + a1 * b2 + a2 * b1 + a2 * b2)


def residual(a: Value, b: Operand, c: Operand) -> Value:
    """`a * b + c`, accurate on any target even where the terms cancel."""
    if a.function.target.has_fma:
        return fma(a, b, c)
    exact = product(a, b)
    return exact.high + c + exact.low


def ordered_sum(larger: Value, smaller: Value) -> Pair:
    high = larger + smaller
    return Pair(high, larger - high + smaller)


def exact_sum(a: Value, b: Operand) -> Pair:
    high = a + b
    from_b = high - a
    return Pair(high, (a - (high - from_b)) + (b - from_b))


@dataclass(frozen=True)
class Pair:
    """The operations assume that nothing overflows or underflows."""

    high: Value
    low: Value

    def rounded(self) -> Value:
        return self.high + self.low

    def __add__(self, other: Operand) -> Pair:
        total = exact_sum(self.high, other)
        return ordered_sum(total.high, total.low + self.low)

    def __mul__(self, other: Pair | Value) -> Pair:
        if isinstance(other, Pair):
            most = self * other.high
            return Pair(most.high, fma(self.high, other.low, most.low))
        exact = product(self.high, other)
        return Pair(exact.high, fma(self.low, other, exact.low))

    def __truediv__(self, other: Pair) -> Pair:
        high = self.high / other.high
        left = fma(-high, other.low, residual(-high, other.high, self.high) + self.low)
        return Pair(high, left / other.high)

    def sqrt(self) -> Pair:
        high = sqrt(self.high)
        low = (residual(-high, high, self.high) + self.low) / (high + high)
        return Pair(high, high.eq(0).select(0, low))


def where(condition: Value, then: Pair, otherwise: Pair) -> Pair:
    return Pair(condition.select(then.high, otherwise.high), condition.select(then.low, otherwise.low))
