"""Python's operators, conversions and `math`, on arrays and on numbers."""

import functools
import math
import operator
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from fuse.ir.index import hint
from fuse.tracer import numbers
from fuse.tracer.array import Array, Measured, Selection, require
from fuse.tracer.call_sites import SCALAR, reported_as
from fuse.tracer.dispatch import IMPLEMENTATIONS, call, implements
from fuse.tracer.functions.ufuncs import COMPARISONS, cast, settle_exponent
from fuse.tracer.known import as_number, known_number
from fuse.tracer.numbers import Number, compute, is_number, kind_of, varies_with_trip
from fuse.tracer.operands import as_array, as_items, common_dtype, is_weak
from fuse.tracer.present import can_guess
from fuse.tracer.recording import current, refuse, reject
from fuse.tracer.sizes import same_shape

FLOAT64 = np.dtype(np.float64)

_ARITHMETIC: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.matmul: np.matmul,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
}
_OPERATORS: dict[Any, np.ufunc] = {
    **_ARITHMETIC,
    **{python: ufunc for ufunc, python in COMPARISONS.items()},
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    abs: np.absolute,
    divmod: np.divmod,
}
_REFLECTIONS: dict[Any, Any] = {
    operator.lt: operator.gt,
    operator.le: operator.ge,
    operator.gt: operator.lt,
    operator.ge: operator.le,
}
"""A Python number leaves a comparison to the array, whose ufunc is then the one that warns."""
_POWER_SHORTCUTS: dict[Any, np.ufunc] = {(int, 2): np.square, (int, -1): np.reciprocal, (float, 0.5): np.sqrt}
_SQUARED_KINDS = "biu" if (np.ones(1, bool) ** 2).dtype == np.square(True).dtype else "iu"
"""Versions of NumPy differ on whether booleans take the shortcut, which shows in the result's dtype."""
_MATH_UFUNCS = {
    **{name: name for name in "sqrt exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh fabs hypot".split()},  # noqa: SIM905
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}


def _operate(function: Any, *operands: Any, out: Any = None) -> Any:
    # Python replays its arithmetic once a call, so a float that follows a loop's counter is computed by kernels.
    is_float = function is operator.truediv or float in map(kind_of, operands)
    if all(map(is_number, operands)) and not (is_float and any(map(varies_with_trip, operands))):
        return compute(function, *operands)
    if all(map(is_weak, operands)):
        return _on_measured(_OPERATORS[function], operands)
    first, last = operands[0], operands[-1]
    if kind_of(first) is complex and kind_of(last) is np.float64:
        # A float64 is a Python float too, so the complex number's own method answers.
        return compute(function, first, as_number(last))
    if function in _REFLECTIONS and is_weak(first):
        function, operands = _REFLECTIONS[function], (last, first)
    ufunc = _OPERATORS[function]
    if function is operator.pow and kind_of(first) is np.ndarray:
        ufunc, operands = _power_shortcut(first, settle_exponent(last))
    with reported_as(SCALAR + ufunc.__name__) if _is_scalar_arithmetic(operands) else nullcontext():
        return call(ufunc, *operands, *([] if out is None else [out]))


def _is_scalar_arithmetic(operands: Any) -> bool:
    """NumPy's scalars have operators of their own, which they use unless both operands must change type."""
    scalars = [a for a in operands if isinstance(a, Array) and a.scalar]
    if len(scalars) + sum(map(is_weak, operands)) < len(operands) or scalars[0].dtype.kind == "b":
        return False
    return common_dtype(operands) in [a.dtype for a in scalars]


def _power_shortcut(base: Array | Selection, exponent: Any) -> tuple[np.ufunc, tuple[Any, ...]]:
    """`**` on an array is another ufunc for a few Python exponents."""
    kind = (base if isinstance(base, Array) else base.values).dtype.kind
    ufunc = _POWER_SHORTCUTS.get((type(exponent), exponent)) if type(exponent) in (int, float) else None
    if ufunc and (kind in "fc" or (ufunc is np.square and kind in _SQUARED_KINDS)):
        return ufunc, (base,)
    return np.power, (base, exponent)


def _update(function: Any, target: Any, other: Any) -> Any:
    if kind_of(target) is not np.ndarray:
        return _operate(function, target, other)
    if function is not operator.matmul:
        return _operate(function, target, other, out=target)
    product = call(np.matmul, target, other)
    if as_array(other).ndim < 2 or not same_shape(product.shape, target.shape):
        refuse("multiplies in place by a matrix that changes the shape")
    call(np.copyto, target, product)
    return target


def _on_measured(ufunc: np.ufunc, operands: Any) -> Any:
    """Arithmetic on Python floats that come from arrays. Where Python might raise, the result is not finite."""
    is_test = ufunc in COMPARISONS
    if (
        (is_test and not can_guess())
        or ufunc.nout > 1
        or ufunc.nin != len(operands)
        or complex in map(kind_of, operands)
    ):
        refuse("Python needs the value of an array")
    with reported_as(None):
        result = call(ufunc, *(cast(as_array(value, FLOAT64), FLOAT64) for value in operands))
    if is_test:
        return as_number(result)
    if ufunc not in (np.add, np.subtract, np.multiply, np.negative, np.positive, np.absolute):
        require(call(np.isfinite, result), "Python's arithmetic may raise")
    return Measured(result)


def _math(function: Callable[..., Any], *args: Any) -> Any:
    if function in (math.floor, math.ceil, math.trunc) and any(
        isinstance(a, Array) and a.dtype.kind != "f" for a in args
    ):
        refuse(f"calls math.{function.__name__} on an array")
    kind = float if function.__name__ in _MATH_UFUNCS else None
    args = tuple(_to_python(kind, arg) if isinstance(arg, Array) else arg for arg in args)
    if all(map(is_number, args)) and not any(map(varies_with_trip, args)):
        return compute(function, *args)
    if function.__name__ not in _MATH_UFUNCS or not all(map(is_weak, args)):
        refuse(f"calls math.{function.__name__} on something other than known numbers")
    return _on_measured(getattr(np, _MATH_UFUNCS[function.__name__]), args)


def _to_python(kind: Any, value: Any) -> Any:
    """`kind(value)`, or the value as the Python number of its own kind."""
    real = value.array if isinstance(value, Measured) else value
    if kind in (bool, int) and isinstance(real, Array) and real.dtype.kind == "f" and can_guess():
        # The float differs in every call, and what Python makes of it seldom does.
        if kind is int:
            require(abs(real) < 2.0**63, "converts a float that is too large to an int")
        value = cast(real, np.dtype(kind))
    if isinstance(value, Array):
        if value.shape and kind is not bool:
            reject("converts an array with axes to a number")
        is_float = kind is float or (kind is None and value.dtype.kind == "f")
        if is_float and (value.dtype.kind == "c" or known_number(value) is None):
            return Measured(cast(value[()], FLOAT64))
        if kind is operator.index and value.dtype.kind == "b":
            refuse("uses a NumPy bool as an index")
        value = as_number(value)
    if kind in (None, kind_of(value)) or (kind is operator.index and kind_of(value) is int):
        return value
    if kind is float and varies_with_trip(value):
        return Measured(as_array(value, FLOAT64))
    if not is_number(value):
        refuse("Python needs the value of an array")
    return compute(operator.ne, value, 0) if kind is bool else compute(kind, value)


@implements(method="item")
def item(a: Any) -> Any:
    a = as_array(a)
    return _to_python(None, call(np.reshape, a, ()) if a.shape else a)


@implements(method="tolist")
def tolist(a: Any) -> Any:
    return [tolist(row) for row in as_items(a)] if as_array(a).shape else item(a)


@implements(iter)
def rows(a: Any) -> Any:
    """Each row is read only when it is reached, after whatever the loop has stored."""
    a = as_array(a)
    current().check_items(hint(call(len, a)))
    return (a[k] for k in range(numbers.pin(numbers.from_size(call(len, a)))))


@implements(reversed)
def reversed_rows(a: Any) -> Any:
    return rows(as_array(a)[::-1])


def _on_number(function: Callable[..., Any], value: Any, *args: Any) -> Any:
    if not isinstance(value, Number):
        refuse(f"applies {function.__name__} to an array")
    if function is round:
        return compute(function, value, *args)
    return function(numbers.pin(value), *args)


for _function in _OPERATORS:
    IMPLEMENTATIONS[_function] = functools.partial(_operate, _function)
for _function in _ARITHMETIC:
    IMPLEMENTATIONS[getattr(operator, f"i{_function.__name__.rstrip('_')}")] = functools.partial(_update, _function)
for _function in (bool, int, float, complex, operator.index):
    IMPLEMENTATIONS[_function] = functools.partial(_to_python, _function)
for _function in (hash, str, repr, format, round):
    IMPLEMENTATIONS[_function] = functools.partial(_on_number, _function)
for _function in vars(math).values():
    if callable(_function) and not isinstance(_function, type):
        IMPLEMENTATIONS[_function] = functools.partial(_math, _function)
