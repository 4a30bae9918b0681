"""Bounds the size of floats that are made of integers and constants, so that a division can be done by multiplying."""

import itertools
import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fuse.codegen.builder import Value
from fuse.codegen.scalar.floats import corrected_quotient, fma
from fuse.ir import loops
from fuse.ir.ops import DType

_MODERATE = 2.0**60
"""Within this factor of 1, not even the rounding error of a float32 product is subnormal."""


class Magnitude(NamedTuple):
    """Of a value that is finite, when it is not zero."""

    least: float
    greatest: float


class Magnitudes:
    def __init__(self) -> None:
        self._known: dict[loops.Value, Magnitude] = {}

    def _of(self, value: loops.Value) -> Magnitude | None:
        if isinstance(value, loops.Literal) and not value.value.shape and value.dtype.kind == "f":
            size = abs(float(value.value))
            return Magnitude(size, size) if 1 / _MODERATE < size < _MODERATE else None
        return self._known.get(value)

    def note(self, step: loops.Operation) -> None:
        if step.dtype.kind != "f" or step.dtype.itemsize < 4:
            return
        a, b = self._of(step.args[0]), self._of(step.args[-1])
        if step.op == "cast" and step.args[0].dtype.kind in "biu":
            found = Magnitude(1, 256.0 ** step.args[0].dtype.itemsize)
        elif a and b and step.op in ("add", "subtract"):
            found = Magnitude(min(a.least, b.least) * float(np.finfo(step.dtype).epsneg), a.greatest + b.greatest)
        elif a and b and step.op == "multiply":
            found = Magnitude(a.least * b.least, a.greatest * b.greatest)
        elif a and b and step.op == "divide" and isinstance(step.args[1], loops.Literal):
            found = Magnitude(a.least / b.least, a.greatest / b.least)
        else:
            return
        if found.least > 1 / _MODERATE and found.greatest < _MODERATE:
            self._known[step] = found

    def is_easy_division(self, step: loops.Operation) -> bool:
        if step.op != "divide" or step not in self._known:
            return False
        divisor = step.args[1]
        return isinstance(divisor, loops.Literal) and math.frexp(divisor.value)[0] > 0.5


def divide_by_constant(a: Value, divisor: float) -> Value:
    """A reciprocal in two parts gives the rounded quotient for most divisors, and one correction does for all."""
    if parts := _exact_reciprocal(divisor, a.dtype):
        return fma(a, parts[0], a * parts[1])
    reciprocal = float(1 / a.dtype.type(divisor))
    return corrected_quotient(a, divisor, a * reciprocal, reciprocal)


def _exact_reciprocal(divisor: float, dtype: DType) -> tuple[float, float] | None:
    """The two parts, unless some dividend would round the wrong way. Both are positive, so a zero keeps its sign."""
    digits, reciprocal = np.finfo(dtype).nmant + 1, 1 / Fraction(divisor)
    high = _rounded(reciprocal, digits, math.floor)
    low = _rounded(reciprocal - high, digits)
    for x in _near_ties(divisor, digits):
        if _rounded(x * high + _rounded(x * low, digits), digits) != _rounded(x * reciprocal, digits):
            return None
    return float(high), float(low)


def _near_ties(divisor: float, digits: int) -> Iterator[int]:
    """The mantissas whose quotient is within the two parts' error, `4 * 4**-digits` of it, of a tie.

    With mantissas x and y, the distance is `k / (y * 2**shift)` for a whole k that is `x * 2**shift` modulo y.
    """
    mantissa = int(math.ldexp(math.frexp(divisor)[0], digits))
    twos, least = mantissa & -mantissa, 1 << digits - 1
    odd, most = mantissa // twos, 8 // twos
    for shift, k in itertools.product((digits, digits + 1), range(-most, most + 1)):
        if k:
            x = k * pow(2**shift // twos, -1, odd)
            yield from range(least + (x - least) % odd, 2 * least, odd)


def _rounded(x: Fraction, digits: int, to_whole: Callable[[Fraction], int] = round) -> Fraction:
    exponent = x.numerator.bit_length() - x.denominator.bit_length()
    unit = Fraction(2) ** (exponent + (x >= Fraction(2) ** exponent) - digits)
    return to_whole(x / unit) * unit
