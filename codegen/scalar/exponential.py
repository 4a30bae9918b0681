"""Exponentials and hyperbolic functions, all from `x = n ln 2 + r` with a whole `n` and a small `r`."""

from fuse.codegen.builder import F32, Value
from fuse.codegen.scalar import avx512
from fuse.codegen.scalar.coefficients import COTH, EXP, EXP2, EXPM1, LN2
from fuse.codegen.scalar.floats import (
    absolute,
    at_least,
    at_most,
    bits,
    clamp,
    copysign,
    flip_sign,
    fma,
    horner,
    limits,
    polynomial,
    power_of_two,
    rounder,
    scale,
)
from fuse.codegen.scalar.pairs import Pair, split_constant
from fuse.codegen.scalar.rarities import any_above, outlined

_LN2 = float(LN2)


def saturation(x: Value) -> float:
    """A size past which `exp` is zero or infinite."""
    return float(limits(x).maxexp)


def _reduce(x: Value, bias: int = 0) -> tuple[Value, Value, float]:
    """`n`, an exact `r` and a small `c` with `x = n ln 2 + r + n c`."""
    high, low = split_constant(LN2, x, spare_bits=limits(x).nexp + 1)
    n = _octaves(x, bias) - (rounder(x) + bias)
    return n, fma(n, -high, x), -low


def _octaves(x: Value, bias: int) -> Value:
    """A float whose low bits hold `n + bias`."""
    return fma(x, 1 / _LN2, rounder(x) + bias)


def exp_parts(x: Value, low: Value | None = None, factor: float = 1, bias: int = 0) -> tuple[Value, Value]:
    """`m` near `factor` and a whole `n` with `factor * exp(x + low) = m * 2**n`, for `x` up to twice the saturation."""
    n, r, c = _reduce(x, bias)
    r = fma(n, c, r) if low is None else r + fma(n, c, low)
    scaled = {size: [factor * term for term in terms] for size, terms in EXP.items()}
    return fma(fma(polynomial(r, scaled), r, factor), r, factor), n


def _exp_anywhere(x: Value) -> Value:
    return scale(*exp_parts(clamp(x, saturation(x))))


def exp(x: Value) -> Value:
    """One power of two cannot span all results. It is shifted to reach zero, since masks and tails often go there."""
    if avx512.is_available(x):
        return _exp_anywhere(x)
    info = limits(x)
    shift = info.nmant + 2
    bias = info.maxexp - 1 + shift
    bounded = at_least(x, -_LN2 * bias)
    m, _ = exp_parts(bounded, factor=2.0**-shift, bias=bias)
    usual = m * (bits(_octaves(bounded, bias)) << info.nmant).bitcast(x.dtype)
    is_huge = any_above(x, _LN2 * (info.maxexp - 1 - shift))
    return x.function.replace_when(is_huge, [usual], lambda: [outlined(_exp_anywhere, x)])[0]


def _saturate(x: Pair) -> tuple[Value, Value]:
    bounded = clamp(x.high, saturation(x.high))
    return bounded, bounded.eq(x.high).select(x.low, 0)


def exp_of_pair(x: Pair) -> Value:
    return scale(*exp_parts(*_saturate(x)))


def unrounded_parts(x: Value, low: Value | None = None) -> tuple[Value, Value, Value]:
    """A whole `n`, an exact `r` and a smaller `t` with `exp(x + low) = (1 + r + t) * 2**n`."""
    n, exact, c = _reduce(x)
    excess = n * c if low is None else fma(n, c, low)
    r = exact + excess
    return n, exact, fma(r * r, polynomial(r, EXPM1), excess)


def exp_as_pair(x: Pair) -> Pair:
    n, r, t = unrounded_parts(*_saturate(x))
    m = Pair(r, t) + 1
    return Pair(scale(m.high, n), scale(m.low, n))


def exp2(x: Value) -> Value:
    x = clamp(x, 1.5 * limits(x).maxexp)
    n = x + rounder(x) - rounder(x)
    r = x - n
    return scale(fma(polynomial(r, EXP2), r, 1), n)


def negligible_exponent(x: Value) -> int:
    """An `n` for which `1 + 2**-n` and `1 - 2**-n` round to 1."""
    return limits(x).nmant + 4


def expm1(x: Value) -> Value:
    n, r, t = unrounded_parts(at_most(at_least(x, -_LN2 * negligible_exponent(x)), saturation(x)))
    # The terms that cancel are exact, and meet first.
    one = power_of_two(-at_most(n, negligible_exponent(x)))
    return copysign(scale(1 - one + r + t, n), x)


def sinh_and_cosh_parts(x: Value) -> tuple[Value, Value, Value]:
    """`s`, `c` and a whole `n` with `sinh x = s * 2**n` and `cosh x = c * 2**n`."""
    n, exact, excess = _reduce(at_most(absolute(x), 2 * saturation(x)))
    r = fma(n, excess, exact)
    square, coefficients = r * r, EXPM1[x.dtype.itemsize]
    even = square * horner(square, coefficients[::2])
    odd = fma(square * r, horner(square, coefficients[1::2]), n * excess)
    small = power_of_two(at_most(n, negligible_exponent(x)) * -2)
    # Each is a cosh r + b sinh r, with a and b one way round or the other.
    a, b = 1 - small, 1 + small
    s, c = fma(b, exact, a) + fma(a, even, b * odd), fma(a, exact, 1) + fma(b, even, fma(a, odd, small))
    return copysign(s, x), c, n - 1


def sinh(x: Value) -> Value:
    s, _, n = sinh_and_cosh_parts(x)
    return scale(s, at_most(n, 1.5 * limits(x).maxexp))


def cosh(x: Value) -> Value:
    _, c, n = sinh_and_cosh_parts(x)
    return scale(c, at_most(n, 1.5 * limits(x).maxexp))


def tanh(x: Value) -> Value:
    """`t + (1 - t²) r / (r coth r + t r)`, where `|x| = n ln 2 / 2 + r` and `t = (2**n - 1) / (2**n + 1)`."""
    step = _LN2 / 2
    size = at_most(absolute(x), step * negligible_exponent(x))
    # Rounding n down makes both terms positive, so nothing cancels.
    is_looked_up = x.dtype == F32 and avx512.is_available(x)
    offset = rounder(x) + (0 if is_looked_up else limits(x).maxexp - 1)
    shifted = fma(size - 0.499 * step, 1 / step, offset)
    n = shifted - offset
    r = fma(n, -step, size)
    if is_looked_up:
        t = avx512.lookup([(2**k - 1) / (2**k + 1) for k in range(32)], shifted)
    else:
        power = (bits(shifted) << limits(x).nmant).bitcast(x.dtype)
        t = (power - 1) / (power + 1)
    denominator = fma(fma(polynomial(r * r, COTH), r, t), r, 1)
    return flip_sign(fma(fma(-t, t, 1), r / denominator, t), x)
