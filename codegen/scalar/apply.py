"""Emits any operation of the op table, with NumPy's meaning, for operands of any type and number of lanes."""

from collections.abc import Callable, Sequence

import numpy as np

from fuse.codegen.builder import Value
from fuse.codegen.scalar import complex_arithmetic, exponential, logarithm, power, special, trigonometry
from fuse.codegen.scalar.arithmetic import ARITHMETIC_OPS, nextafter, spacing, widen
from fuse.codegen.scalar.casts import cast
from fuse.codegen.scalar.complex_functions import COMPLEX_FUNCTIONS
from fuse.codegen.scalar.integers import BOOLEAN_OPS, INTEGER_OPS
from fuse.codegen.scalar.number import Complex, Number
from fuse.codegen.scalar.user import apply_user
from fuse.ir.ops import BOOL, DType, UserOp

_RELATIONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}

_FLOAT_OPS: dict[str, Callable[..., Value]] = {
    **ARITHMETIC_OPS,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "arcsinh": logarithm.arcsinh,
    "arccosh": logarithm.arccosh,
    "arctanh": logarithm.arctanh,
    "logaddexp": logarithm.logaddexp,
    "logaddexp2": logarithm.logaddexp2,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "arcsin": trigonometry.arcsin,
    "arccos": trigonometry.arccos,
    "arctan": trigonometry.arctan,
    "arctan2": trigonometry.arctan2,
    "power": power.power,
    "cbrt": power.cbrt,
    "hypot": power.hypot,
    "erf": special.erf,
    "erfc": special.erfc,
    "ndtr": special.ndtr,
    "expit": special.expit,
    "logit": special.logit,
}

_OPS_BY_KIND = {"b": BOOLEAN_OPS, "i": INTEGER_OPS, "u": INTEGER_OPS, "f": _FLOAT_OPS}
_COMPLEX_OPS = {**complex_arithmetic.COMPLEX_ARITHMETIC_OPS, **COMPLEX_FUNCTIONS}


def apply(op: str, args: Sequence[Number], dtype: DType) -> Number:
    """Emit `op` into its operands' function. `dtype` is the type of the result."""
    if isinstance(op, UserOp):
        return apply_user(op, args, dtype)
    if op == "copy":
        return args[0]
    if op == "cast":
        return _cast(args[0], dtype)
    reals = [arg for arg in args if isinstance(arg, Value)]
    if len(reals) == len(args):
        return _apply_real(op, reals, dtype)
    if op in _RELATIONS:
        return complex_arithmetic.compare(_RELATIONS[op], *(arg for arg in args if isinstance(arg, Complex)))
    return _COMPLEX_OPS[op](*args)


def _cast(x: Number, dtype: DType) -> Number:
    if dtype.kind == "c":
        part = np.finfo(dtype).dtype
        real = cast(x.real if isinstance(x, Complex) else x, part)
        return Complex(real, cast(x.imag, part) if isinstance(x, Complex) else real.like(0))
    if isinstance(x, Complex):
        return x.real.ne(0) | x.imag.ne(0) if dtype == BOOL else cast(x.real, dtype)
    return cast(x, dtype)


def _apply_real(op: str, args: Sequence[Value], dtype: DType) -> Number:
    x = args[0]
    # These see a float16 as it is; the rest compute in float32.
    match op:
        case "real" | "conjugate":
            return x
        case "imag":
            return x.like(0)
        case "complex":
            return Complex(*map(widen, args))
        case "where":
            return x.select(args[1], args[2])
        case "bitcast":
            return _bitcast(x, dtype)
        case "nextafter":
            return nextafter(*args)
        case "spacing":
            return spacing(x)
    if op in _RELATIONS:
        return widen(x).compare(_RELATIONS[op], widen(args[1]))
    return cast(_OPS_BY_KIND[x.dtype.kind][op](*map(widen, args)), dtype)


def _bitcast(x: Value, dtype: DType) -> Value:
    """A boolean is one bit here and a byte in NumPy."""
    return x.to(dtype) if BOOL in (x.dtype, dtype) else x.bitcast(dtype, x.lanes * x.dtype.itemsize // dtype.itemsize)
