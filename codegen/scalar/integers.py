"""NumPy's operations on integers and booleans: they wrap, and never trap."""

import operator
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from fuse.codegen.builder import F32, F64, I32, I64, U8, Value
from fuse.codegen.scalar.pairs import Pair
from fuse.ir.ops import BOOL

Factor = TypeVar("Factor", Value, Pair)


def _is_signed(x: Value) -> bool:
    return x.dtype.kind == "i"


def _unsigned(x: Value) -> Value:
    return x.bitcast(np.dtype(f"u{x.dtype.itemsize}"))


def _maximum(a: Value, b: Value) -> Value:
    return a.intrinsic("smax" if _is_signed(a) else "umax", b)


def _minimum(a: Value, b: Value) -> Value:
    return a.intrinsic("smin" if _is_signed(a) else "umin", b)


def _absolute(x: Value) -> Value:
    return _maximum(x, -x) if _is_signed(x) else x


def _sign(x: Value) -> Value:
    return _minimum(_maximum(x, x.like(-1)) if _is_signed(x) else x, x.like(1))


def _left_shift(x: Value, count: Value) -> Value:
    return (_unsigned(count) < 8 * x.dtype.itemsize).select(x << count, 0)


def _right_shift(x: Value, count: Value) -> Value:
    width, count = 8 * x.dtype.itemsize, _unsigned(count)
    return x >> _minimum(count, count.like(width - 1)) if _is_signed(x) else (count < width).select(x >> count, 0)


def _truncated_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """C's quotient and remainder; both are 0 for a divisor of 0."""
    if b.constant is not None and b.constant not in (0, -1):
        quotient = a.quotient(b)
        return quotient, a - quotient * b
    # Dividing by 0 traps, and so does MIN / -1. In both cases the quotient is the product.
    trivial = _unsigned(b + 1) <= 1 if _is_signed(b) else b.eq(0)
    divisor = trivial.select(1, b)
    if a.dtype.itemsize == 8:
        quotient = a.quotient(divisor)
    else:
        # No vector unit divides integers, but a float with bits to spare truncates to the same quotient.
        real, whole = (F32, I32) if a.dtype.itemsize < 4 else (F64, I32 if _is_signed(a) else I64)
        quotient = (a.to(real) / divisor.to(real)).to(whole).to(a.dtype)
    return trivial.select(a * b, quotient), a - quotient * divisor


def _divmod(a: Value, b: Value) -> tuple[Value, Value]:
    if b.constant is not None and b.constant > 0 and int(b.constant).bit_count() == 1:
        return a >> int(b.constant).bit_length() - 1, a & int(b.constant) - 1
    if b.constant is not None and b.constant > 0 and _is_signed(a):
        # The complement of a negative dividend has the complement of its floored quotient.
        sign = a >> 8 * a.dtype.itemsize - 1
        quotient = _unsigned(a ^ sign).quotient(b.constant).bitcast(a.dtype) ^ sign
        return quotient, a - quotient * b
    quotient, remainder = _truncated_divmod(a, b)
    if not _is_signed(a):
        return quotient, remainder
    rounded_up = remainder.ne(0) & ((remainder ^ b) < 0)
    return rounded_up.select(quotient - 1, quotient), rounded_up.select(remainder + b, remainder)


def _gcd(a: Value, b: Value) -> Value:
    def step(x: Value, y: Value) -> list[Value]:
        return [y.eq(0).select(x, y), _truncated_divmod(x, y)[1]]

    start = [_unsigned(_absolute(a)), _unsigned(_absolute(b))]
    return a.function.loop(start, lambda _, y: y.ne(0).any(), step)[0].bitcast(a.dtype)


def repeated_product(x: Factor, count: int) -> Factor:
    """`x ** count` by squaring, for a positive count."""
    result = x
    for digit in f"{count:b}"[1:]:
        result = result * result * x if digit == "1" else result * result
    return result


def _power(base: Value, exponent: Value) -> Value:
    if exponent.constant is not None:
        return repeated_product(base, int(exponent.constant)) if exponent.constant > 0 else base.like(1)

    def step(result: Value, square: Value, left: Value) -> list[Value]:
        return [(left & 1).ne(0).select(result * square, result), square * square, left >> 1]

    start = [base.like(1), base, _maximum(exponent, exponent.like(0))]
    return base.function.loop(start, lambda *state: (state[2] > 0).any(), step)[0]


INTEGER_OPS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "multiply_add": lambda a, b, c: a * b + c,
    "negative": operator.neg,
    "absolute": _absolute,
    "sign": _sign,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "bitwise_count": lambda x: _absolute(x).intrinsic("ctpop").to(U8),
    "left_shift": _left_shift,
    "right_shift": _right_shift,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "fmod": lambda a, b: _truncated_divmod(a, b)[1],
    "gcd": _gcd,
    "power": _power,
    "isfinite": lambda x: x.function.constant(True, BOOL, x.lanes),
    **dict.fromkeys(["isnan", "isinf"], lambda x: x.function.constant(False, BOOL, x.lanes)),
    **dict.fromkeys(["maximum", "fmax"], _maximum),
    **dict.fromkeys(["minimum", "fmin"], _minimum),
    **dict.fromkeys(["floor", "ceil", "trunc"], lambda x: x),
}

BOOLEAN_OPS: dict[str, Callable[..., Value]] = {
    **INTEGER_OPS,
    "multiply_add": lambda a, b, c: a & b | c,
    **dict.fromkeys(("add", "maximum", "fmax"), INTEGER_OPS["bitwise_or"]),
    **dict.fromkeys(("multiply", "minimum", "fmin"), INTEGER_OPS["bitwise_and"]),
}
