"""Logarithms and inverse hyperbolic functions, all from `log(m) = 2 atanh((m - 1) / (m + 1))` with `m` near 1."""

import math
from fractions import Fraction

from fuse.codegen.builder import Value
from fuse.codegen.scalar import avx512, pairs
from fuse.codegen.scalar.coefficients import ATANH, LN2, LN10, LOG
from fuse.codegen.scalar.exponential import exp_as_pair
from fuse.codegen.scalar.floats import (
    absolute,
    choose,
    copysign,
    decompose,
    decompose_normal,
    fma,
    isfinite,
    limits,
    polynomial,
)
from fuse.codegen.scalar.pairs import Pair, exact_sum, ordered_sum, product, residual, split_constant
from fuse.codegen.scalar.rarities import any_outside


def reduce(x: Value) -> tuple[Value, Value]:
    """`m` in [0.75, 1.5) and `e` with `x = m * 2**e`. The two carry the logarithm's special values."""
    if avx512.is_available(x):
        m = avx512.mantissa(x)
        return m, avx512.exponent(x) - avx512.exponent(m)

    def with_special_cases() -> list[Value]:
        m, e = decompose(x, 0.75)
        special = x.eq(0).select(-math.inf, (x < 0).select(math.nan, x))
        return [m, ((x > 0) & (x < math.inf)).select(e, special)]

    is_special = any_outside(x, float(limits(x).smallest_normal), math.inf)
    m, e = x.function.replace_when(is_special, decompose_normal(x, 0.75), with_special_cases)
    return m, e


def _series(m: Value) -> tuple[Value, Value, Value]:
    """An exact `f`, and `s` and `t` with `log(m) = f + s t`."""
    f = m - 1
    s = f / (m + 1)
    square = s * s
    return f, s, fma(square, polynomial(square, LOG), -f)


def _split(factor: Fraction, e: Value) -> tuple[float, float]:
    """Parts of a factor whose product with an exponent is exact."""
    return split_constant(factor, e, spare_bits=limits(e).nexp + 1)


def _add_octaves(e: Value, log_m: Value) -> Value:
    if e.function.target.has_fma:
        return fma(e, float(LN2), log_m)
    high, low = _split(LN2, e)
    return isfinite(e).select(e * high + (e * low + log_m), e)


def log(x: Value) -> Value:
    m, e = reduce(x)
    f, s, t = _series(m)
    return _add_octaves(e, fma(s, t, f))


def _log_in_base(x: Value, log_base: Fraction, low: Value | None = None) -> Value:
    """Rounds only once at full size, so that a power of the base gives a whole number."""
    m, e = reduce(x)
    f, s, t = _series(m)
    (factor, factor_low), (octave, octave_low) = split_constant(1 / log_base, x), _split(LN2 / log_base, x)
    linear = product(f, factor)
    head = ordered_sum(e * octave, linear.high)
    rest = fma(f, factor_low, fma(e, octave_low, head.low + linear.low))
    return isfinite(e).select(head.high + fma(s * t if low is None else fma(s, t, low / x), factor, rest), e)


def log2(x: Value) -> Value:
    return _log_in_base(x, LN2)


def log10(x: Value) -> Value:
    return _log_in_base(x, LN10)


def log_of_pair(x: Pair, doublings: Value | None = None) -> Value:
    """`log(x * 2**doublings)`."""
    m, e = reduce(x.high)
    f, s, t = _series(m)
    correction = isfinite(e).select(x.low / x.high, 0)
    return _add_octaves(e if doublings is None else e + doublings, f + fma(s, t, correction))


def log1p(x: Value) -> Value:
    return copysign(log_of_pair(ordered_sum(x.like(1), x)), x)


def half_log_as_pair(m: Value, e: Value) -> Pair:
    """`log(m * 2**e) / 2`, with as many extra bits as a power's exponent can magnify."""
    f, inverse = m - 1, 1 / (m + 1)
    s = f * inverse
    s_low = residual(-s, f, fma(s, -2, f)) * inverse
    square = product(s, s)
    cube, z = square * s, square.high
    third, third_low = split_constant(Fraction(1, 3), m)
    head = fma(cube.high, third, s)
    low = fma(s_low, fma(z, z + 1, 1), fma(cube.low, third, residual(cube.high, third, s - head)))
    high, octave_low = _split(LN2 / 2, e)
    total = ordered_sum(e * high, head)
    low = fma(e, octave_low, low + total.low)
    return ordered_sum(total.high, fma(cube.high, fma(z, polynomial(z, ATANH), third_low), low))


def _square_is_negligible(x: Value) -> float:
    """A size below which `1 + x * x` rounds to 1."""
    return 2.0 ** -(limits(x).nmant // 2 + 2)


def _log_of_sum_with_root(x: Value, offset: int) -> Value:
    """`log(x + sqrt(x * x + offset))`."""
    large = x > 1 / _square_is_negligible(x)
    total = (product(x, x) + offset).sqrt() + x
    return log_of_pair(pairs.where(large, Pair(x, x.like(0)), total), choose(large, 1, 0, x))


def arcsinh(x: Value) -> Value:
    size = absolute(x)
    return (size < _square_is_negligible(x)).select(x, copysign(_log_of_sum_with_root(size, 1), x))


def arccosh(x: Value) -> Value:
    return (x < 1).select(math.nan, _log_of_sum_with_root(x, -1))


def arctanh(x: Value) -> Value:
    size, one = absolute(x), x.like(1)
    ratio = ordered_sum(one, size) / ordered_sum(one, -size)
    return (size < _square_is_negligible(x)).select(x, copysign(log_of_pair(ratio) * 0.5, x))


def _log_of_sum_of_powers(a: Value, b: Value, log_base: Fraction) -> Value:
    larger, smaller = (a > b).select(a, b), (a > b).select(b, a)
    # Equal infinities have no difference to take.
    gap = pairs.where(a.eq(b), Pair(a.like(0), a.like(0)), exact_sum(smaller, -larger))
    if log_base == 1:
        return larger + log_of_pair(exp_as_pair(gap) + 1)
    total = exp_as_pair(gap * Pair(*map(a.like, split_constant(log_base, a)))) + 1
    return larger + _log_in_base(total.high, log_base, total.low)


def logaddexp(a: Value, b: Value) -> Value:
    return _log_of_sum_of_powers(a, b, Fraction(1))


def logaddexp2(a: Value, b: Value) -> Value:
    return _log_of_sum_of_powers(a, b, LN2)
