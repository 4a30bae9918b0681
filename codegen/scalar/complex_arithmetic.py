"""Arithmetic and order of complex numbers, by NumPy's formulas."""

import math
from collections.abc import Callable

from fuse.codegen.builder import Value
from fuse.codegen.scalar import floats
from fuse.codegen.scalar.floats import absolute, copysign, fma, isfinite, isinf
from fuse.codegen.scalar.number import Complex, Number
from fuse.codegen.scalar.power import hypot


def constant(value: complex, like: Complex) -> Complex:
    return Complex(like.real.like(value.real), like.real.like(value.imag))


def where(condition: Value, then: Complex, otherwise: Complex) -> Complex:
    return Complex(*map(condition.select, then, otherwise))


def is_zero(z: Complex) -> Value:
    return z.real.eq(0) & z.imag.eq(0)


def isnan(z: Complex) -> Value:
    return floats.isnan(z.real) | floats.isnan(z.imag)


def add(a: Complex, b: Complex) -> Complex:
    return Complex(a.real + b.real, a.imag + b.imag)


def multiply(a: Complex, b: Complex) -> Complex:
    return Complex(fma(a.real, b.real, -(a.imag * b.imag)), fma(a.real, b.imag, a.imag * b.real))


def divide(a: Complex, b: Complex) -> Complex:
    """Smith's method: dividing through by the larger part of `b` avoids its square."""
    wide = absolute(b.real) >= absolute(b.imag)
    larger, smaller = where(wide, b, Complex(b.imag, b.real))
    first, second = where(wide, a, Complex(a.imag, a.real))
    ratio = smaller / larger
    inverse = 1 / (larger + smaller * ratio)
    cross = first * ratio
    quotient = Complex((first + second * ratio) * inverse, wide.select(second - cross, cross - second) * inverse)
    return where(is_zero(b), Complex(a.real * math.inf, a.imag * math.inf), quotient)


def compare(relation: str, a: Complex, b: Complex) -> Value:
    """By the real parts and then the imaginary ones; a NaN in any part leaves the two unordered."""
    if relation == "!=":
        return ~compare("==", a, b)
    by_imag = a.real.eq(b.real) & a.imag.compare(relation, b.imag)
    if relation == "==":
        return by_imag
    return a.real.compare(relation[0], b.real) & ~isnan(Complex(a.imag, b.imag)) | by_imag


def _sign(z: Complex) -> Complex:
    size = hypot(*z)
    unit = where(size.eq(0), constant(0, z), Complex(z.real / size, z.imag / size))
    along_imag = Complex(size.like(0), floats.choose(z.imag > 0, 1, -1, size))
    along_axis = where(isinf(z.real), Complex(copysign(1, z.real), size.like(0)), along_imag)
    return where(isinf(size) & ~(isinf(z.real) & isinf(z.imag)), along_axis, unit)


COMPLEX_ARITHMETIC_OPS: dict[str, Callable[..., Number]] = {
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "where": where,
    "add": add,
    "subtract": lambda a, b: Complex(a.real - b.real, a.imag - b.imag),
    "multiply": multiply,
    "multiply_add": lambda a, b, c: add(multiply(a, b), c),
    "divide": divide,
    "negative": lambda z: Complex(-z.real, -z.imag),
    "conjugate": lambda z: Complex(z.real, -z.imag),
    "absolute": lambda z: hypot(*z),
    "sign": _sign,
    "rint": lambda z: Complex(*map(floats.rint, z)),
    "isnan": isnan,
    "isinf": lambda z: isinf(z.real) | isinf(z.imag),
    "isfinite": lambda z: isfinite(z.real) & isfinite(z.imag),
    "maximum": lambda a, b: where(isnan(a) | compare(">=", a, b), a, b),
    "minimum": lambda a, b: where(isnan(a) | compare("<=", a, b), a, b),
    "fmax": lambda a, b: where(isnan(b) | compare(">=", a, b), a, b),
    "fmin": lambda a, b: where(isnan(b) | compare("<=", a, b), a, b),
}
