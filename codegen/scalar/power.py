"""Powers and roots of floats."""

import math

from fuse.codegen.builder import F32, F64, Value
from fuse.codegen.scalar import logarithm
from fuse.codegen.scalar.exponential import exp, exp_of_pair
from fuse.codegen.scalar.floats import (
    absolute,
    at_least,
    choose,
    copysign,
    floor,
    fma,
    is_regular,
    isinf,
    isnan,
    limits,
    power_of_two,
    rint,
    signbit,
    sqrt,
)
from fuse.codegen.scalar.integers import repeated_product
from fuse.codegen.scalar.pairs import Pair
from fuse.codegen.scalar.rarities import any_outside

_FEW_ROUNDINGS = {-3, -2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2, 2.5, 3, 4}
"""The exponents for which the errors of `_by_products` add up to less than 3 ULP."""
_MOST_FACTORS = 64


def _by_products(x: Value, exponent: float) -> Value:
    """For a whole or half exponent other than zero."""
    whole, half = divmod(abs(exponent), 1)

    def formula(is_extreme: bool) -> Value:
        factors = [sqrt(x.eq(-math.inf).select(math.inf, x) if is_extreme else x)] if half else []
        numerator, count = x.like(1), int(whole)
        if exponent < -1:
            # Scaling one factor keeps the divisor normal for as long as the quotient is finite and not zero.
            numerator = choose(absolute(x) > 1, 2.0 ** -(limits(x).nmant + 2), 4, x) if is_extreme else numerator
            factors, count = [*factors, x * numerator if is_extreme else x], count - 1
        if count:
            factors.append(repeated_product(x, count))
        result = math.prod(factors[1:], start=factors[0])
        result = numerator / result if exponent < 0 else result
        return absolute(result) if half and is_extreme else result

    if exponent >= -1:
        return formula(is_extreme=True)
    bound = 2.0 ** ((limits(x).maxexp - limits(x).nmant - 8) // -exponent)
    is_rare = any_outside(x if half else absolute(x), 1 / bound, bound)
    return x.function.replace_when(is_rare, [formula(is_extreme=False)], lambda: [formula(is_extreme=True)])[0]


def _constant_power(x: Value, exponent: float) -> Value | None:
    if exponent == 0:
        return x.like(1)
    if exponent in _FEW_ROUNDINGS:
        return _by_products(x, exponent)
    if abs(exponent) > _MOST_FACTORS or exponent % 0.5 != 0:
        return None
    if x.dtype == F32:
        return _by_products(x.to(F64), exponent).to(F32)
    if exponent > 0 and exponent.is_integer() and x.function.target.has_fma:
        result = repeated_product(Pair(x, x.like(0)), int(exponent))
        return is_regular(result.high).select(result.rounded(), result.high)
    return None


def power(x: Value, y: Value) -> Value:
    if y.constant is not None and (known := _constant_power(x, float(y.dtype.type(y.constant)))):
        return known
    size = absolute(x)
    usual = exp_of_pair(logarithm.half_log_as_pair(*logarithm.reduce(size)) * (y + y))

    def with_special_cases() -> list[Value]:
        extreme = size.eq(0) | size.eq(math.inf)
        result = (extreme & ~isnan(y)).select(choose((size > 1) ^ (y < 0), math.inf, 0, x), usual)
        result = (y.eq(0) | x.eq(1) | size.eq(1) & ~isnan(y)).select(1, result)
        whole = rint(y).eq(y)
        odd = whole & rint(y * 0.5).ne(y * 0.5)
        return [((x < 0) & ~extreme & ~whole).select(math.nan, (signbit(x) & odd).select(-result, result))]

    return x.function.replace_when((~(x > 0) | isnan(usual)).any(), [usual], with_special_cases)[0]


def cbrt(x: Value) -> Value:
    m, e = logarithm.reduce(absolute(x))
    third = floor(fma(e, 1 / 3, 1 / 6))
    cube = m * power_of_two(fma(third, -3, e))
    root = exp(logarithm.log(cube) * (1 / 3))
    # One step of Newton's method makes the roots of exact cubes exact.
    excess = repeated_product(Pair(root, x.like(0)), 3)
    root = root - (excess.high - cube + excess.low) / (root * root * 3)
    return is_regular(x).select(copysign(root * power_of_two(third), x), x)


def safe_exponent(a: Value, b: Value) -> Value:
    """An even `n` for which `2**n` times the larger of the two sizes has a square of full precision."""
    larger, half = at_least(absolute(a), absolute(b)), limits(a).maxexp * 3 // 8
    return (larger > 2.0**half).select(-2 * half, choose(larger < 2.0**-half, 2 * half, 0, a))


def hypot(a: Value, b: Value) -> Value:
    def with_scaling() -> list[Value]:
        n = safe_exponent(a, b)
        factor = power_of_two(n)
        x, y = a * factor, b * factor
        return [(isinf(a) | isinf(b)).select(math.inf, sqrt(fma(x, x, y * y)) * power_of_two(-n))]

    square, bound = fma(a, a, b * b), 4.0 ** (limits(a).maxexp * 3 // 8 - 1)
    return a.function.replace_when(any_outside(square, 1 / bound, bound), [sqrt(square)], with_scaling)[0]
