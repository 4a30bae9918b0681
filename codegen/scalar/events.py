"""Finds the lanes in which an op raises each of NumPy's floating-point events, from its operands and its result.

The rule for floats is IEEE 754's: a NaN made from numbers is invalid, and an infinity made from finite numbers is a
division by zero at a pole and an overflow elsewhere.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce

import numpy as np

from fuse.codegen.builder import I32, I64, U32, U64, Value
from fuse.codegen.scalar import complex_arithmetic
from fuse.codegen.scalar.arithmetic import widen
from fuse.codegen.scalar.floats import absolute, isinf, isnan
from fuse.codegen.scalar.number import Complex, Number, parts_of
from fuse.codegen.scalar.rarities import halves
from fuse.ir.events import NOTICE, Event
from fuse.ir.ops import DType, UserOp

Findings = Iterator[tuple[Event, Value]]
"""Events, each with lanes that raise it."""

_POLES = ("log", "log2", "log10", "log1p", "arctanh")
"""Their only way from a finite number to an infinity."""
_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")


def findings(op: str, args: Sequence[Number], result: Number) -> Findings:
    """The operands of a fold may be many, and wider than its result."""
    reals = [widen(arg) for arg in args if isinstance(arg, Value)]
    if op == NOTICE:
        yield Event.NOTICE, reals[0]
    elif isinstance(op, UserOp):
        yield Event.UNSURE, _is_worse(args[:-1], result)
    elif op == "cast":
        yield from _of_cast(args[0], result)
    elif len(reals) < len(args):
        yield from _of_complex(op, [arg for arg in args if isinstance(arg, Complex)], result)
    elif isinstance(result, Value) and result.dtype.kind == "f":
        yield from _of_floats(op, reals, widen(result), result.dtype)
    elif isinstance(result, Value):
        yield from _of_integers(op, reals, result)


def shows_in_result(op: str, source: DType, result: DType) -> bool:
    """Whether each of the op's events leaves a result that is not finite."""
    is_plain = source.kind != "c" or op in ("add", "subtract", "multiply", "cast")
    return is_plain and result.kind in "fc" and op not in (NOTICE, "logaddexp", "logaddexp2")


def is_not_finite(x: Value) -> Value:
    """One quiet comparison: unlike `<`, it raises no flag for a NaN."""
    return x.function.emit(np.dtype(bool), x.lanes, f"fcmp ueq {absolute(x)}, {x.like(math.inf).ref}")


def _anywhere(test: Callable[[Value], Value], values: Iterable[Number], lanes: int) -> Value:
    """For each of so many lanes, whether the test holds of something that is folded into it."""

    def narrowed(x: Value) -> Value:
        if x.dtype.kind != "f":
            return x.function.constant(False, np.dtype(bool), lanes)
        if lanes == 1 or x.lanes == 1:
            return test(widen(x)).any().splat(lanes)
        return test(widen(x)) if x.lanes == lanes else operator.or_(*map(narrowed, halves(x)))

    return reduce(operator.or_, (narrowed(part) for value in values for part in parts_of(value)))


def _made(test: Callable[[Value], Value], args: Sequence[Number], result: Number) -> Value:
    """Where the test holds of the result and of no operand."""
    lanes = parts_of(result)[0].lanes
    return _anywhere(test, [result], lanes) & ~_anywhere(test, args, lanes)


def _is_worse(args: Sequence[Number], result: Number) -> Value:
    return _made(isnan, args, result) | _made(is_not_finite, args, result)


def _of_arithmetic(args: Sequence[Value], result: Value) -> Findings:
    # Several steps of a sum can overflow both ways, and leave a NaN.
    yield Event.OVERFLOW, _made(is_not_finite, args, result)
    yield Event.INVALID, _made(isnan, args, result)


def _of_floats(op: str, args: Sequence[Value], result: Value, dtype: DType) -> Findings:
    if op in ("add", "subtract", "multiply"):
        yield from _of_arithmetic(args, result)
        return
    if op in ("logaddexp", "logaddexp2"):
        # NumPy compares the two, and then takes their difference.
        yield Event.INVALID, isnan(args[0]) | isnan(args[1])
        yield Event.OVERFLOW, _made(is_not_finite, args, args[0] - args[1])
        return
    infinite = isinf(result) & ~_anywhere(is_not_finite, args[:1] if op == "nextafter" else args, result.lanes)
    invalid = is_not_finite(args[0]) if op == "spacing" and dtype.itemsize == 2 else _made(isnan, args, result)
    if op in ("divide", "floor_divide", "power"):
        at_pole = args[0 if op == "power" else 1].eq(0)
        yield Event.DIVIDE, infinite & at_pole
        yield Event.OVERFLOW, infinite & ~at_pole
        # NumPy goes on to round a quotient that has overflowed; float16's overflows only afterwards.
        is_rounded = op == "floor_divide" and dtype.itemsize > 2
        yield Event.INVALID, invalid | infinite & ~at_pole if is_rounded else invalid
    else:
        yield Event.DIVIDE if op in _POLES else Event.OVERFLOW, infinite
        yield Event.INVALID, invalid


def _of_cast(x: Number, result: Number) -> Findings:
    if not isinstance(result, Value) or result.dtype.kind == "f":
        for part, narrow in zip(parts_of(x), parts_of(result)):
            yield Event.OVERFLOW, _made(is_not_finite, [part], narrow)
        return
    assert isinstance(x, Value)
    # C converts through a signed type, and warns only of what that cannot hold.
    x, through = widen(x), np.iinfo(I64 if result.dtype.itemsize == 8 else I32)
    top = np.iinfo(result.dtype).max if result.dtype in (U32, U64) else through.max
    is_above = x > through.min - 1 if x.dtype.type(through.min - 1) < through.min else x >= through.min
    yield Event.INVALID, ~(is_above & (x < top + 1))


def _of_integers(op: str, args: Sequence[Value], result: Value) -> Findings:
    a, b, is_signed = args[0], args[-1], result.dtype.kind == "i"
    least = int(np.iinfo(result.dtype).min)
    match op:
        case "floor_divide" | "remainder" | "fmod":
            yield Event.DIVIDE, b.eq(0)
            yield Event.OVERFLOW, a.eq(least) & b.eq(-1)
        case "add":
            yield Event.OVERFLOW, ((a ^ result) & (b ^ result)) < 0 if is_signed else result < a
        case "subtract":
            yield Event.OVERFLOW, ((a ^ b) & (a ^ result)) < 0 if is_signed else a < b
        case "multiply":
            yield Event.OVERFLOW, a.overflows_times(b)
        case "negative" | "absolute" if is_signed:
            yield Event.OVERFLOW, a.eq(least)
        case "negative":
            yield Event.OVERFLOW, a.ne(0)


def _of_complex(op: str, args: Sequence[Complex], result: Number) -> Findings:
    a, b = args[0], args[-1]
    if op in _ORDERINGS:
        is_unordered = isnan(a.imag) | isnan(b.imag)
        yield Event.INVALID, isnan(a.real) | isnan(b.real) | a.real.eq(b.real) & is_unordered
        return
    assert isinstance(result, Complex)
    if op in ("add", "subtract"):
        for parts, part in zip(zip(*args), result):
            yield from _of_arithmetic(parts, part)
    elif op == "multiply":
        for first, second, part in ((b.real, b.imag, result.real), (b.imag, b.real, result.imag)):
            yield from _of_arithmetic([a.imag, second], product := a.imag * second)
            yield from _of_arithmetic([a.real, first, product], part)
    elif op == "divide":
        yield from _of_complex_division(a, b)
    else:
        yield from _of_complex_function(op, args, result)


def _of_complex_function(op: str, args: Sequence[Complex], result: Complex) -> Findings:
    """C leaves most flags open for operands that are not finite, but a plainly missing value raises none."""
    lanes = result.real.lanes
    is_finite = ~_anywhere(is_not_finite, args, lanes)
    is_missing = reduce(operator.or_, (isnan(z.real) & (z.imag.eq(0) | isnan(z.imag)) for z in args))
    is_amiss = _anywhere(is_not_finite, [result], lanes)
    if op in (*_POLES[:-1], "exp", "sinh", "cosh", "sin", "cos"):
        has_nan = complex_arithmetic.isnan(result)
        yield Event.DIVIDE if op in _POLES else Event.OVERFLOW, is_finite & is_amiss & ~has_nan
        is_amiss = has_nan
    yield Event.UNSURE, ~is_missing & (~is_finite | is_amiss)


def _of_complex_division(a: Complex, b: Complex) -> Findings:
    """The steps of Smith's method, or for a divisor of zero, two real divisions."""
    is_zero, found = complex_arithmetic.is_zero(b), list[tuple[Event, Value]]()

    def step(op: str, x: Value, y: Value) -> Value:
        value = {"add": x.__add__, "multiply": x.__mul__, "divide": x.__truediv__}[op](y)
        found.extend(_of_floats(op, [x, y], value, value.dtype))
        return value

    wide = absolute(b.real) >= absolute(b.imag)
    larger, smaller = complex_arithmetic.where(wide, b, Complex(b.imag, b.real))
    first, second = complex_arithmetic.where(wide, a, Complex(a.imag, a.real))
    ratio = step("divide", smaller, larger)
    inverse = step("divide", ratio.like(1), step("add", larger, step("multiply", smaller, ratio)))
    step("multiply", step("add", first, step("multiply", second, ratio)), inverse)
    step("multiply", step("add", second, -step("multiply", first, ratio)), inverse)
    yield Event.INVALID, complex_arithmetic.isnan(b)
    yield from ((event, lanes & ~is_zero) for event, lanes in found)
    for part in a:
        yield Event.DIVIDE, is_zero & part.ne(0) & ~is_not_finite(part)
        yield Event.INVALID, is_zero & part.eq(0)
