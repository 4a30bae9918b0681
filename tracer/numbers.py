"""Python numbers that may differ in the next call. Their arithmetic is replayed by Python itself."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fuse.ir.call import Binds, Equals, HasType, Source
from fuse.ir.graph import Node
from fuse.ir.index import Expr, Index, counters, hint, terms
from fuse.ir.ops import INT64, DType
from fuse.tracer import sizes
from fuse.tracer.call_sites import watched_cast
from fuse.tracer.recording import attempt, builder, current, refuse, reject

PYTHON_NUMBERS = (bool, int, float, complex)

MAX_SIZE = 2**40
"""Larger ints are left to Python, and never become index expressions."""

_POLYNOMIAL = (operator.add, operator.sub, operator.mul, operator.neg)
_MAX_DEPTH = 32
"""A chain of arithmetic is cut by a guard this often, so that nothing recurses far along it."""

_SIZE_TESTS: dict[Any, Callable[[Index, Index], bool]] = {
    operator.ge: sizes.at_least,
    operator.le: lambda a, b: sizes.at_least(b, a),
    operator.gt: lambda a, b: sizes.at_least(a, b + 1),
    operator.lt: lambda a, b: sizes.at_least(b, a + 1),
    operator.eq: sizes.equal,
    operator.ne: lambda a, b: not sizes.equal(a, b),
}


class Traced:
    """Something that the traced function sees only through a proxy."""

    proxy: Any = None

    @property
    def kind(self) -> type:
        """The type that the untraced function would see."""
        raise NotImplementedError


class Number(Traced):
    """An int, float or complex whose type is guarded and whose value is not."""

    def __init__(self, value: Any, source: Source, size: Index | None = None) -> None:
        self.value, self.source, self.size = value, source, size
        self.formula: tuple[Callable[..., Any], tuple[Any, ...]] | None = None
        self.depth = 0

    @property
    def kind(self) -> type:
        return type(self.value)


def from_size(size: Index) -> Number | int:
    return Number(hint(size), current().size(size), size) if isinstance(size, Expr) else size


def is_number(value: Any) -> bool:
    return type(value) in PYTHON_NUMBERS or isinstance(value, Number)


def varies_with_trip(value: Any) -> bool:
    return isinstance(value, Number) and value.size is not None and bool(counters(value.size))


def kind_of(value: Any) -> type:
    return value.kind if isinstance(value, Traced) else type(value)


def with_source(value: Any) -> tuple[Any, Source]:
    return (value.value, value.source) if isinstance(value, Number) else (value, current().held(value))


def pin(number: Any) -> Any:
    """The plain value, which later calls must match."""
    if not isinstance(number, Number):
        return number
    if number.size is not None:
        return sizes.pin(number.size)
    current().guard(Equals(number.source, number.value))
    return number.value


def pin_until_changed(number: Any) -> Any:
    """The plain value, unless an earlier trace saw another one here."""
    if isinstance(number, Number) and current().history.has_changed(current().place(number.source), number.value):
        return number
    return pin(number)


def compute(function: Callable[..., Any], *args: Any) -> Any:
    """Apply a pure function to numbers. Any result but a number, a truth value for one, is guarded."""
    if not any(isinstance(arg, Number) for arg in args):
        return attempt(function, *args)
    known = [arg.size if isinstance(arg, Number) else arg if type(arg) is int else None for arg in args]
    if any(map(varies_with_trip, args)) and all(kind_of(arg) is int for arg in args):
        # Python cannot replay what differs from trip to trip. A cycle, as in `k % every`, needs a fixed length.
        is_cycle = function is operator.mod and known[1] is None
        known = list(map(as_size, (args[0], pin(args[1])) if is_cycle else args))
    if None not in known and (answer := _compute_size(function, known)) is not None:
        return from_size(answer)
    value, source = current().evaluate(function, *map(with_source, args))
    if type(value) is tuple:
        current().guard(HasType(source, tuple))
        return tuple(compute(operator.getitem, Number(value, source), k) for k in range(len(value)))
    if type(value) not in (int, float, complex):
        return pin(Number(value, source))
    result = Number(value, source)
    result.depth = 1 + max(arg.depth for arg in args if isinstance(arg, Number))
    # Anything else may raise or change type, as may mixing in an int too large for a float.
    if function in _POLYNOMIAL and result.depth < _MAX_DEPTH:
        result.formula = function, args
        if all(arg.kind is result.kind for arg in args if isinstance(arg, Number)):
            return result
    else:
        result.depth = 0
    current().guard(HasType(source, type(value)))
    return result


def _compute_size(function: Callable[..., Any], args: list[Any]) -> Index | None:
    if function in _SIZE_TESTS:
        return _SIZE_TESTS[function](*args)
    divides = function in (operator.floordiv, operator.mod) and sizes.at_least(args[1], 1)
    if function in _POLYNOMIAL or divides:
        size: Index = function(*args)
        parts = (size, *args, *(coefficient for _, coefficient in terms(size)))
        if all(abs(hint(part)) < MAX_SIZE for part in parts) and len(str(size)) < 200:
            _limit_growth(size)
            return size
    return None


def _limit_growth(size: Index) -> None:
    """Sizes are computed in 64 bits and Python's ints are not, so large products must stay near their hints."""
    for monomial, coefficient in terms(size):
        if len(monomial) > 1 or abs(coefficient) > 2**20:
            for atom in monomial:
                sizes.at_least(max(abs(hint(atom.expr)), 1) << 20 // len(monomial), sizes.magnitude(atom.expr))


def as_size(number: Any) -> Index:
    """An int as an index expression, in which it becomes a symbol if it is not made of symbols already."""
    if not isinstance(number, Number):
        return int(number)
    if number.size is None and number.formula:
        number.size = _compute_size(number.formula[0], [as_size(arg) for arg in number.formula[1]])
    if number.size is None:
        if abs(number.value) >= 2**31:
            return int(pin(number))
        sign = -1 if number.value < 0 else 1
        source = number.source if sign > 0 else current().apply(operator.neg, number.source)
        symbol = current().symbol(source, abs(number.value), 0)
        current().guard(Binds(source, symbol))
        number.size = symbol.expr * sign
    return number.size


def fits(number: Any, dtype: DType) -> bool:
    limits = np.iinfo(dtype)
    if isinstance(number, Number) and number.size is not None and dtype.itemsize == 8:
        return limits.min < 0 or sizes.at_least(number.size, 0)
    return bool(compute(operator.ge, number, limits.min) and compute(operator.le, number, limits.max))


def as_node(number: Any, dtype: DType) -> Node:
    """A Python number converted as NumPy converts it: an int that does not fit is an error."""
    if not isinstance(number, Number):
        value = attempt(np.array, number, dtype)
        is_overflow = dtype.kind in "fc" and not np.isfinite(value)
        wide = (
            builder().constant(number, np.dtype(complex if type(number) is complex else float)) if is_overflow else None
        )
        return watched_cast(wide, dtype, is_own_call=True) if wide else builder().constant(value)
    if number.kind is complex and dtype.kind != "c":
        refuse(f"converts a complex number to {dtype}")
    if dtype.kind in "iu":
        number = number if number.kind is int else compute(int, number)
        if not fits(number, dtype):
            reject(f"a Python integer is out of bounds for {dtype}")
    if number.size is not None:
        return watched_cast(builder().iota((), number.size), dtype, is_own_call=True)
    value, source = with_source(number)
    carrier = dtype if dtype.kind in "iu" else np.dtype(complex if number.kind is complex else float)
    if number.kind is not float:
        value, source = current().evaluate(float if carrier.kind == "f" else carrier.type, (value, source))
    node = current().scope.imported(current().scalar_input(value, source, carrier))
    return watched_cast(node, dtype, is_own_call=True)


def default_dtype(number: Any) -> DType:
    """The dtype of an array made from the number alone."""
    kind = kind_of(number)
    if kind is int and not fits(number, INT64):
        refuse("makes an array from an integer of more than 64 bits")
    return np.dtype(kind)
