"""Finds the lanes in which an op raises one of NumPy's floating-point events, from its operands and its result.

The rule for floats is IEEE 754's: a NaN made from numbers is invalid, and an infinity made from finite numbers is a
division by zero at a pole and an overflow elsewhere.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np

from fuse.codegen.builder import I32, I64, U32, U64, Value
from fuse.codegen.scalar import complex_arithmetic
from fuse.codegen.scalar.arithmetic import widen
from fuse.codegen.scalar.floats import absolute, isinf, isnan
from fuse.codegen.scalar.number import Complex, Number, parts_of
from fuse.codegen.scalar.rarities import halves
from fuse.ir.events import NOTICE, ORDERINGS, PLAIN_COMPLEX_FUNCTIONS, Event
from fuse.ir.ops import BOOL, DType, UserOp


def raising(event: Event, op: str, args: Sequence[Number], result: Number) -> Value:
    """The event is one that the op can raise. The operands of a fold may be many, and wider than its result."""
    if op == NOTICE:
        return parts_of(args[0])[0]
    if isinstance(op, UserOp):
        return _made(isnan, args[:-1], result) | _made(is_not_finite, args[:-1], result)
    if op == "cast":
        return _of_cast(args[0], result)
    if complexes := [arg for arg in args if isinstance(arg, Complex)]:
        return _of_complex(event, op, complexes, result)
    assert isinstance(result, Value)
    reals = [part for arg in args for part in parts_of(arg)]
    return _of_floats(event, op, reals, result) if result.dtype.kind == "f" else _of_integers(event, op, reals, result)


def shows_in_result(op: str, source: DType, result: DType) -> bool:
    """Whether each of the op's events leaves a result that is not finite."""
    is_plain = source.kind != "c" or op in ("add", "subtract", "multiply", "cast")
    return is_plain and result.kind in "fc" and op not in (NOTICE, "logaddexp", "logaddexp2")


def is_not_finite(x: Value) -> Value:
    """One quiet comparison: unlike `<`, it raises no flag for a NaN."""
    return x.function.emit(BOOL, x.lanes, f"fcmp ueq {absolute(x)}, {x.like(math.inf).ref}")


def _either(tests: Iterable[Value]) -> Value:
    return reduce(operator.or_, tests)


def _anywhere(test: Callable[[Value], Value], values: Iterable[Number], lanes: int) -> Value:
    """For each of so many lanes, whether the test holds of something that is folded into it."""

    def narrowed(x: Value) -> Value:
        if x.dtype.kind != "f":
            return x.function.constant(False, BOOL, lanes)
        if lanes == 1 or x.lanes == 1:
            return test(widen(x)).any().splat(lanes)
        return test(widen(x)) if x.lanes == lanes else _either(map(narrowed, halves(x)))

    return _either(narrowed(part) for value in values for part in parts_of(value))


def _made(test: Callable[[Value], Value], args: Sequence[Number], result: Number) -> Value:
    """Where the test holds of the result and of no operand."""
    lanes = parts_of(result)[0].lanes
    if test is isnan and len(args) == 2 and all(isinstance(x, Value) and x.lanes == lanes for x in args):
        a, b = (widen(parts_of(x)[0]) for x in args)
        if a.type == b.type and a.dtype.kind == "f":
            return _anywhere(test, [result], lanes) & a.function.emit(BOOL, lanes, f"fcmp ord {a}, {b.ref}")
    return _anywhere(test, [result], lanes) & ~_anywhere(test, args, lanes)


def _of_floats(event: Event, op: str, args: Sequence[Value], result: Value) -> Value:
    a, b = widen(args[0]), widen(args[-1])
    if op in ("logaddexp", "logaddexp2"):
        # NumPy compares the two, and then takes their difference.
        return isnan(a) | isnan(b) if event == Event.INVALID else _made(is_not_finite, args, a - b)
    if event == Event.INVALID:
        invalid = is_not_finite(a) if op == "spacing" and result.dtype.itemsize == 2 else _made(isnan, args, result)
        # NumPy goes on to round a quotient that has overflowed; float16's overflows only afterwards.
        is_rounded = op == "floor_divide" and result.dtype.itemsize > 2
        return invalid | _of_floats(Event.OVERFLOW, op, args, result) if is_rounded else invalid
    if op in ("add", "subtract", "multiply"):
        return _made(is_not_finite, args, result)  # Several steps of a sum can overflow both ways, and leave a NaN.
    infinite = isinf(widen(result)) & ~_anywhere(is_not_finite, args[:1] if op == "nextafter" else args, result.lanes)
    if op not in ("divide", "floor_divide", "power"):
        return infinite
    at_pole = (a if op == "power" else b).eq(0)
    return infinite & (at_pole if event == Event.DIVIDE else ~at_pole)


def _of_cast(x: Number, result: Number) -> Value:
    if not isinstance(result, Value) or result.dtype.kind == "f":
        return _either(_made(is_not_finite, [part], narrow) for part, narrow in zip(parts_of(x), parts_of(result)))
    assert isinstance(x, Value)
    # C converts through a signed type, and warns only of what that cannot hold.
    x, through = widen(x), np.iinfo(I64 if result.dtype.itemsize == 8 else I32)
    top = np.iinfo(result.dtype).max if result.dtype in (U32, U64) else through.max
    is_above = x > through.min - 1 if x.dtype.type(through.min - 1) < through.min else x >= through.min
    return ~(is_above & (x < top + 1))


def _of_integers(event: Event, op: str, args: Sequence[Value], result: Value) -> Value:
    a, b, is_signed = args[0], args[-1], result.dtype.kind == "i"
    least = int(np.iinfo(result.dtype).min)
    match op:
        case "add":
            return ((a ^ result) & (b ^ result)) < 0 if is_signed else result < a
        case "subtract":
            return ((a ^ b) & (a ^ result)) < 0 if is_signed else a < b
        case "multiply":
            return a.overflows_times(b)
        case "negative" | "absolute":
            return a.eq(least) if is_signed else a.ne(0)
    return b.eq(0) if event == Event.DIVIDE else a.eq(least) & b.eq(-1)


def _of_complex(event: Event, op: str, args: Sequence[Complex], result: Number) -> Value:
    a, b = args[0], args[-1]
    if op in ORDERINGS:
        return isnan(a.real) | isnan(b.real) | a.real.eq(b.real) & (isnan(a.imag) | isnan(b.imag))
    assert isinstance(result, Complex)
    if op in ("add", "subtract"):
        return _either(_of_floats(event, op, parts, part) for parts, part in zip(zip(*args), result))
    if op == "multiply":
        steps = []
        for first, second, part in ((b.real, b.imag, result.real), (b.imag, b.real, result.imag)):
            product = a.imag * second
            steps += [([a.imag, second], product), ([a.real, first, product], part)]
        return _either(_of_floats(event, op, *step) for step in steps)
    return _of_complex_division(event, a, b) if op == "divide" else _of_complex_function(event, op, args, result)


def _of_complex_function(event: Event, op: str, args: Sequence[Complex], result: Complex) -> Value:
    """C leaves most flags open for operands that are not finite, but a plainly missing value raises none."""
    is_finite = ~_anywhere(is_not_finite, args, result.real.lanes)
    is_amiss, has_nan = _anywhere(is_not_finite, [result], result.real.lanes), complex_arithmetic.isnan(result)
    if event != Event.UNSURE:
        return is_finite & is_amiss & ~has_nan
    is_missing = _either(isnan(z.real) & (z.imag.eq(0) | isnan(z.imag)) for z in args)
    return ~is_missing & (~is_finite | (has_nan if op in PLAIN_COMPLEX_FUNCTIONS else is_amiss))


def _of_complex_division(event: Event, a: Complex, b: Complex) -> Value:
    """The steps of Smith's method, or for a divisor of zero, two real divisions."""
    is_zero, found = complex_arithmetic.is_zero(b), list[Value]()

    def step(op: str, x: Value, y: Value) -> Value:
        value = {"add": x.__add__, "multiply": x.__mul__, "divide": x.__truediv__}[op](y)
        if op == "divide" or event != Event.DIVIDE:
            found.append(_of_floats(event, op, [x, y], value))
        return value

    wide = absolute(b.real) >= absolute(b.imag)
    larger, smaller = complex_arithmetic.where(wide, b, Complex(b.imag, b.real))
    first, second = complex_arithmetic.where(wide, a, Complex(a.imag, a.real))
    ratio = step("divide", smaller, larger)
    inverse = step("divide", ratio.like(1), step("add", larger, step("multiply", smaller, ratio)))
    step("multiply", step("add", first, step("multiply", second, ratio)), inverse)
    step("multiply", step("add", second, -step("multiply", first, ratio)), inverse)
    usual = _either(found) | complex_arithmetic.isnan(b) if event == Event.INVALID else _either(found)
    by_zero = _either(_of_floats(event, "divide", [part, b.real], part / b.real) for part in a)
    return is_zero.select(by_zero, usual)
