"""Trigonometric functions and their inverses."""

from fractions import Fraction

from fuse.codegen.builder import Value
from fuse.codegen.scalar import quadrants
from fuse.codegen.scalar.coefficients import ASIN, ATAN, COS, COT, PI, SIN
from fuse.codegen.scalar.floats import (
    absolute,
    at_least,
    at_most,
    bits,
    choose,
    copysign,
    flip_sign,
    fma,
    limits,
    polynomial,
    sqrt,
)
from fuse.codegen.scalar.pairs import ordered_sum, split_constant, where
from fuse.codegen.scalar.rarities import any_above


def _sine_and_cosine(r: Value) -> tuple[Value, Value]:
    square = r * r
    return fma(square * r, polynomial(square, SIN), r), fma(square, polynomial(square, COS), 1)


def _bit_as_sign(quadrant: Value, bit: int) -> Value:
    return quadrant << 8 * quadrant.dtype.itemsize - 1 - bit


def _turned(quadrant: Value, sine: Value, cosine: Value, sign: Value | None = None) -> Value:
    """The sine of an angle that is `quadrant` quarter turns larger, negated if `sign` is negative."""
    flip = _bit_as_sign(quadrant, 1)
    return flip_sign((quadrant & 1).ne(0).select(cosine, sine), flip if sign is None else flip ^ bits(sign))


def sin(x: Value) -> Value:
    quadrant, r = quadrants.reduce(absolute(x))
    return _turned(quadrant, *_sine_and_cosine(r), x)


def cos(x: Value) -> Value:
    quadrant, r = quadrants.reduce(absolute(x))
    return _turned(quadrant + 1, *_sine_and_cosine(r))


def sin_and_cos(x: Value) -> tuple[Value, Value]:
    quadrant, r = quadrants.reduce(absolute(x))
    both = _sine_and_cosine(r)
    return _turned(quadrant, *both, x), _turned(quadrant + 1, *both)


def tan(x: Value) -> Value:
    """`r` over `r cot r`, or in odd quadrants the negated inverse."""
    quadrant, r = quadrants.reduce_to_pair(absolute(x))
    square = r.high * r.high
    r_cot_r = ordered_sum(x.like(1), square * polynomial(square, COT))
    odd = (quadrant & 1).ne(0)
    ratio = where(odd, r_cot_r, r) / where(odd, r, r_cot_r)
    return flip_sign(ratio.rounded(), _bit_as_sign(quadrant, 0) ^ bits(x))


def _arctan_of_ratio(smaller: Value, larger: Value, eighths: Value) -> Value:
    """`eighths * π/4 + atan(smaller / larger)`, where the sum of the two sizes does not overflow."""
    # Past this ratio the angle is measured from the diagonal. The difference is then exact.
    steep = smaller >= larger * 0.55
    t = (smaller - steep.select(larger, 0)) / (larger + steep.select(smaller, 0))
    square = t * t
    eighths += choose(steep, 1, 0, t)
    high, low = split_constant(PI / 4, t, spare_bits=2)
    return fma(eighths, high, t + fma(square * t, polynomial(square, ATAN), eighths * low))


def arctan2(y: Value, x: Value) -> Value:
    height, width, bound = absolute(y), absolute(x), float(limits(x).max) / 2
    # A NaN in either stays in one of the two.
    sizes = [at_most(height, width), at_least(at_least(width, height), float(limits(x).smallest_subnormal))]

    def halved() -> list[Value]:
        """Two infinities have the ratio 1."""
        are_equal, is_huge = sizes[0].eq(sizes[1]), sizes[1] > bound
        return [are_equal.select(1, is_huge.select(size * 0.5, size)) for size in sizes]

    smaller, larger = x.function.replace_when(any_above(sizes[1], bound), sizes, halved)
    # Measured from the nearest axis, the angle may come out negated; the sign of y replaces its sign anyway.
    two = copysign(2, x)
    return copysign(_arctan_of_ratio(smaller, larger, (height > width).select(-two, two - 2)), y)


def arctan(x: Value) -> Value:
    size = absolute(x)
    tall = size > 1
    return copysign(_arctan_of_ratio(tall.select(1, size), tall.select(size, 1), choose(tall, -2, 0, x)), x)


def _arcsin_parts(x: Value) -> tuple[Value, Value, Value]:
    """Whether `|x| > 1/2`, and two terms that add up to `acos |x|` if so and otherwise to `asin |x|`."""
    size = absolute(x)
    outer = size > 0.5
    square = outer.select(fma(size, -0.5, 0.5), size * size)
    head = outer.select(sqrt(square * 4), size)
    return outer, head, head * square * polynomial(square, ASIN)


def _subtract_from_right_angles(k: Value, head: Value, tail: Value) -> Value:
    """`k π/2 - head - tail`. Taking π/2 as 1.5 and a rest makes the difference exact where it cancels."""
    return fma(k, 1.5, -head) + fma(k, float(PI / 2 - Fraction(3, 2)), -tail)


def arcsin(x: Value) -> Value:
    outer, head, tail = _arcsin_parts(x)
    return copysign(_subtract_from_right_angles(choose(outer, 1, 0, x), head, tail), x)


def arccos(x: Value) -> Value:
    outer, head, tail = _arcsin_parts(x)
    one = copysign(1, x)
    return absolute(_subtract_from_right_angles(outer.select(1 - one, one), head, tail))
