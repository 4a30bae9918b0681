"""Elementary functions of complex numbers, with the branch cuts and special values of C's Annex G."""

import math
from collections.abc import Callable

from fuse.codegen.builder import F64, I32, Value
from fuse.codegen.scalar import exponential, floats, logarithm
from fuse.codegen.scalar.complex_arithmetic import constant, divide, is_zero, multiply, where
from fuse.codegen.scalar.floats import absolute, choose, clamp, copysign, fma, isfinite, isinf, isnan, ldexp, limits
from fuse.codegen.scalar.number import Complex
from fuse.codegen.scalar.pairs import Pair, exact_sum, product
from fuse.codegen.scalar.power import hypot, safe_exponent
from fuse.codegen.scalar.trigonometry import arctan2, sin_and_cos

_LN2 = math.log(2)
_MOST_FACTORS = 99
"""NumPy multiplies out whole exponents up to this size."""


def _scaled(z: Complex, factor: Value | float) -> Complex:
    return Complex(z.real * factor, z.imag * factor)


def _swapped(function: Callable[[Complex], Complex]) -> Callable[[Complex], Complex]:
    """`f(iz) / i`, for an odd `f` that is real on the real axis."""
    return lambda z: Complex(*function(Complex(z.imag, z.real))[::-1])


def _sqrt(z: Complex) -> Complex:
    n = safe_exponent(*z)
    x, y = _scaled(z, floats.power_of_two(n))
    larger = floats.sqrt((absolute(x) + floats.sqrt(fma(x, x, y * y))) * 0.5) * floats.power_of_two(n * -0.5)
    larger = isinf(z.real).select(math.inf, larger)
    smaller = larger.eq(0).select(0, absolute(z.imag) / (larger + larger))
    real, imag = where(z.real < 0, Complex(smaller, larger), Complex(larger, smaller))
    return where(isinf(z.imag), Complex(x.like(math.inf), z.imag), Complex(real, copysign(imag, z.imag)))


def _exp(z: Complex) -> Complex:
    x, y = z
    sine, cosine = sin_and_cos(y)
    # The power of two goes on last: exp(x) may overflow where its product with a sine does not.
    m, n = exponential.exp_parts(clamp(x, 2 * exponential.saturation(x)))
    result = Complex(ldexp(m * cosine, n), y.eq(0).select(y, ldexp(m * sine, n)))
    limit = where(x < 0, Complex(x.like(0), copysign(0, y)), Complex(x, x.like(math.nan)))
    return where(isinf(x) & ~isfinite(y), limit, result)


def _expm1(z: Complex) -> Complex:
    sine, cosine = sin_and_cos(z.imag)
    half_sine, _ = sin_and_cos(z.imag * 0.5)
    return Complex(exponential.expm1(z.real) * cosine - half_sine * half_sine * 2, exponential.exp(z.real) * sine)


def _hyperbolic(z: Complex, odd: bool) -> Complex:
    """`sinh z` if `odd`, and otherwise `cosh z`."""
    x, y = z
    sine, cosine = sin_and_cos(y)
    sinh, cosh, n = exponential.sinh_and_cosh_parts(x)
    first, second = (sinh, cosh) if odd else (cosh, sinh)
    # A zero factor gives zero, even if the other factor is NaN.
    real = (first.eq(0) & isnan(cosine)).select(first, ldexp(first * cosine, n))
    imag = ldexp(second * sine, n)
    imag = ((second.eq(0) | y.eq(0)) & isnan(imag)).select(0, imag)
    return Complex((isinf(x) & isnan(cosine)).select(math.inf, real), imag)


def _tanh(z: Complex) -> Complex:
    x, y = z
    sine, cosine = sin_and_cos(y)
    sinh, cosh, n = exponential.sinh_and_cosh_parts(x)
    # Numerator and denominator are both divided by 4**n, so neither overflows.
    denominator = fma(sinh, sinh, ldexp(cosine * cosine, n * -2))
    real = (absolute(x) > limits(x).nmant // 2).select(copysign(1, x), sinh * cosh / denominator)
    real = (isnan(cosine) & ~isinf(x)).select(x.eq(0).select(x, math.nan), real)
    imag = ldexp(sine * cosine / denominator, n * -2)
    return Complex(real, (y.eq(0) | isinf(x) & isnan(cosine)).select(copysign(0, y), imag))


def _log_modulus(z: Complex, real_low: Value | None = None) -> Value:
    """The squares are summed as pairs: near the unit circle their leading digits cancel."""
    n = safe_exponent(*z)
    x, y = _scaled(z, floats.power_of_two(n))
    square, other = product(x, x), product(y, y)
    low = other.low if real_low is None else fma(x + x, real_low * floats.power_of_two(n), other.low)
    total = Pair(square.high, square.low + low) + other.high
    result = logarithm.log_of_pair(total, n * -2) * 0.5
    return (isinf(z.real) | isinf(z.imag)).select(math.inf, result)


def _log(z: Complex) -> Complex:
    return Complex(_log_modulus(z), arctan2(z.imag, z.real))


def _log1p(z: Complex) -> Complex:
    x = exact_sum(z.real, 1)
    return Complex(_log_modulus(Complex(x.high, z.imag), x.low), arctan2(z.imag, x.high))


def _is_far(z: Complex) -> Value:
    """Whether 1 is negligible beside `z`."""
    bound = 2.0 ** limits(z.real).nmant
    return (absolute(z.real) > bound) | (absolute(z.imag) > bound)


def _arcsin_parts(z: Complex) -> tuple[Value, Value]:
    """The real part of `sqrt(1 - z²)` and the size of the imaginary part of `asin z`, by Kahan's two roots."""
    x, y = z.real, absolute(z.imag)
    below, above = _sqrt(Complex(1 - x, y)), _sqrt(Complex(1 + x, y))
    far = _is_far(z)
    adjacent = far.select(y, fma(below.real, above.real, below.imag * above.imag))
    height = logarithm.arcsinh(fma(below.real, above.imag, below.imag * above.real))
    # On the imaginary axis any positive number gives the angle, which is known even if y is NaN.
    return x.eq(0).select(1, adjacent), far.select(_log_modulus(z) + _LN2, height)


def _arcsin(z: Complex) -> Complex:
    adjacent, height = _arcsin_parts(z)
    return Complex(arctan2(z.real, adjacent), copysign(height, z.imag))


def _arccos(z: Complex) -> Complex:
    adjacent, height = _arcsin_parts(z)
    return Complex(arctan2(adjacent, z.real), copysign(height, -z.imag))


def _arccosh(z: Complex) -> Complex:
    angle, height = _arccos(z)
    return Complex(absolute(height), isnan(z.imag).select(angle, copysign(angle, z.imag)))


def _arctanh(z: Complex) -> Complex:
    x, y = absolute(z.real), z.imag
    gap = 1 - x
    real = logarithm.log1p(x * 4 / fma(gap, gap, y * y)) * 0.25
    # Beside the pole, y² may underflow.
    beside_pole = gap.eq(0) & (absolute(y) < float(limits(y).eps))
    real = beside_pole.select((_LN2 - logarithm.log(absolute(y))) * 0.5, real)
    near = Complex(x.eq(0).select(0, real), arctan2(y + y, fma(gap, 1 + x, -(y * y))) * 0.5)
    half_size = hypot(x * 0.5, y * 0.5)
    real = isinf(half_size).select(0, x * 0.25 / half_size / half_size)
    far = Complex(real, (isnan(y) | isnan(half_size)).select(math.nan, copysign(math.pi / 2, y)))
    real, imag = where(_is_far(z), far, near)
    return Complex(copysign(real, z.real), imag)


def _whole_power(z: Complex, n: Value) -> Complex:
    """NumPy starts the product from 1, except for exponents of 1, 2 and 3; that matters to infinite parts."""

    def step(left: Value, empty: Value, *parts: Value) -> list[Value]:
        result, square, odd = Complex(*parts[:2]), Complex(*parts[2:]), (left & 1).ne(0)
        result = where(odd, where(empty, square, multiply(result, square)), result)
        return [left >> 1, empty & ~odd, *result, *multiply(square, square)]

    start = [absolute(n).to(I32), (n > 0) & (n < 4), *constant(1, z), *z]
    result = Complex(*n.function.loop(start, lambda left, *_: left.ne(0).any(), step)[2:4])
    return where(n < 0, divide(constant(1, z), result), result)


def _multiply_as_in_c(a: Complex, b: Complex) -> Complex:
    """An infinite factor makes the product infinite, even if its other part is NaN."""
    a_infinite, b_infinite = (isinf(z.real) | isinf(z.imag) for z in (a, b))

    def direction(z: Complex, infinite: Value) -> Complex:
        return Complex(*((infinite | isnan(x)).select(copysign(choose(isinf(x), 1, 0, x), x), x) for x in z))

    usual = multiply(a, b)
    recovered = _scaled(multiply(direction(a, a_infinite), direction(b, b_infinite)), math.inf)
    return where(isnan(usual.real) & isnan(usual.imag) & (a_infinite | b_infinite), recovered, usual)


def _power(z: Complex, w: Complex) -> Complex:
    dtype = z.real.dtype
    whole = w.imag.eq(0) & floats.rint(w.real).eq(w.real) & (absolute(w.real) <= _MOST_FACTORS)
    result = _whole_power(z, whole.select(w.real, 0))
    if not (w.imag.constant == 0 and w.real.constant in range(-_MOST_FACTORS, _MOST_FACTORS + 1)):
        # The exponent magnifies the logarithm's error, so complex64 borrows the digits of complex128.
        wide_z, wide_w = (Complex(x.to(F64), y.to(F64)) for x, y in (z, w))
        x, y = _exp(_multiply_as_in_c(wide_w, _log(wide_z)))
        result = where(whole, result, Complex(x.to(dtype), y.to(dtype)))
    of_zero = choose(w.real > 0, 0, math.nan, w.real)
    return where(is_zero(z) & ~is_zero(w), Complex(of_zero, of_zero), result)


COMPLEX_FUNCTIONS: dict[str, Callable[..., Complex]] = {
    "sqrt": _sqrt,
    "power": _power,
    "exp": _exp,
    "exp2": lambda z: _exp(_scaled(z, _LN2)),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: _scaled(_log(z), 1 / _LN2),
    "log10": lambda z: _scaled(_log(z), math.log10(math.e)),
    "log1p": _log1p,
    "sinh": lambda z: _hyperbolic(z, odd=True),
    "cosh": lambda z: _hyperbolic(z, odd=False),
    "tanh": _tanh,
    "sin": _swapped(lambda z: _hyperbolic(z, odd=True)),
    "cos": lambda z: _hyperbolic(Complex(-z.imag, z.real), odd=False),
    "tan": _swapped(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _swapped(_arctanh),
    "arcsinh": _swapped(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
}
