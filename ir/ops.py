"""The table of scalar operations: one row gives every pass an operation's meaning, cost and identity."""

import hashlib
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
DTYPES = tuple(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()))  # noqa: SIM905


@dataclass(frozen=True)
class Op:
    """An operation on single elements. Its operands have the types of one of NumPy's loops for it."""

    name: str
    reference: Callable[..., Any]
    cost: float
    """Roughly, instructions per vector of 32-bit elements."""
    identity: Callable[[DType], Any] | None = None
    """The start of a fold. An operation that has one may be folded in any order."""


def _extreme(sign: int) -> Callable[[DType], Any]:
    def identity(dtype: DType) -> Any:
        if dtype.kind in "iu":
            return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min
        return {"b": sign > 0, "f": sign * np.inf, "c": complex(sign * np.inf, sign * np.inf)}[dtype.kind]

    return identity


def _make_complex(real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast(real, imag).shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


_IDENTITIES: dict[str, Callable[[DType], Any]] = {
    **dict.fromkeys(["add", "bitwise_or", "bitwise_xor"], lambda _: 0),
    **dict.fromkeys(["fmax", "fmin"], lambda _: np.nan),
    "multiply": lambda _: 1,
    "bitwise_and": lambda dtype: ~dtype.type(0),
    "maximum": _extreme(-1),
    "minimum": _extreme(1),
}

_UFUNCS_BY_COST = {
    1: "add subtract multiply negative absolute conjugate bitwise_and bitwise_or bitwise_xor invert copysign signbit "
    "equal not_equal less less_equal greater greater_equal isnan isinf isfinite floor ceil trunc rint",
    2: "maximum minimum fmax fmin sign left_shift right_shift bitwise_count",
    8: "divide sqrt nextafter spacing ldexp",
    14: "exp exp2 log tanh",
    24: "expm1 log2 log10 log1p hypot sin cos arcsin arccos arctan",
    32: "tan sinh cosh arctan2 arctanh floor_divide remainder",
    60: "power arcsinh arccosh cbrt logaddexp logaddexp2 fmod gcd",
}

SPECIAL_COSTS = {"erf": 30, "erfc": 48, "ndtr": 48, "expit": 26, "logit": 36}
"""The ops that are ufuncs of `scipy.special`, for real floats."""


MODERATE = 2.0**30
"""With a divisor within this factor of 1, and a quotient within its square, no step of a division leaves the range."""


def _moderate_reciprocal(x: Array) -> Array:
    return np.where((abs(x) > 1 / MODERATE) & (abs(x) < MODERATE), 1 / x, np.nan)


def _from_scipy(name: str) -> Callable[[Array], Any]:
    """A graph has such an op only if the user's program has imported SciPy."""
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


OPS = {
    op.name: op
    for op in [
        *(
            Op(name, getattr(np, name), cost, _IDENTITIES.get(name))
            for cost, names in _UFUNCS_BY_COST.items()
            for name in names.split()
        ),
        *(Op(name, _from_scipy(name), cost) for name, cost in SPECIAL_COSTS.items()),
        Op("where", np.where, 1),
        Op("real", np.real, 0),
        Op("imag", np.imag, 0),
        Op("complex", _make_complex, 0),
        Op("mantissa", lambda x: np.frexp(x)[0], 6),
        Op("exponent", lambda x: np.frexp(x)[1], 6),
        # Only folds and the compiler's own formulas may use it: it rounds once or twice, as the target likes.
        Op("multiply_add", lambda a, b, c: a * b + c, 1),
        # A quotient is a division that is also given its divisor's moderate reciprocal.
        Op("moderate_reciprocal", _moderate_reciprocal, 8),
        Op("quotient", lambda a, b, _: a / b, 6),
        Op("copy", np.asarray, 0),
        Op("cast", np.asarray, 1),
        Op("bitcast", np.asarray, 0),
    ]
}


USER_FUNCTION = "scalar"


class UserOp(str):
    """An op that is not in the table: a user's pure scalar function, which reads as its name and differs by its code.

    Its operands are the function's, then a boolean; where that is false the function is not run, and the value is 0.
    `code` is LLVM text that defines `i32 USER_FUNCTION(ptr result, ptr unused, operands...)`.
    """

    code: str
    digest: str
    row: Op

    def __new__(cls, name: str, code: str, reference: Callable[..., Any], cost: float) -> Self:
        # No pass may take it for the table's op of the same name.
        op = super().__new__(cls, f"{name} (numba)" if name in OPS else name)
        op.code, op.digest, op.row = code, hashlib.sha256(code.encode()).hexdigest()[:32], Op(name, reference, cost)
        return op

    def __eq__(self, other: object) -> bool:
        return str.__eq__(self, other) is True and getattr(other, "digest", self.digest) == self.digest

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __repr__(self) -> str:
        """Cache keys are made of this."""
        return f"UserOp({str(self)!r}, {self.digest})"


def is_known(op: str) -> bool:
    return op in OPS or isinstance(op, UserOp)


def evaluate(op: str, args: Sequence[Any], dtype: DType) -> Array:
    """NumPy's value of the operation, as an array of `dtype`."""
    with np.errstate(all="ignore"):
        return evaluate_aloud(op, args, dtype)


def evaluate_aloud(op: str, args: Sequence[Any], dtype: DType) -> Array:
    """As `evaluate`, under the caller's `np.errstate`."""
    if op == "power" and dtype.kind == "i":
        # The tracer checks for negative exponents; the value there is arbitrary.
        args = [args[0], np.maximum(args[1], 0)]
    result = np.asarray((op.row if isinstance(op, UserOp) else OPS[op]).reference(*args))
    if result.dtype.kind == "c" and dtype.kind not in "cb" and op == "cast":
        result = result.real
    return result.view(dtype) if op == "bitcast" else result.astype(dtype, copy=False)


def as_tuple(result: Any) -> tuple[Any, ...]:
    """The arrays that an extern's function has returned."""
    return result if isinstance(result, tuple) else (result,)


def identity(op: str, dtype: DType) -> np.generic:
    start = OPS[op].identity
    assert start is not None, f"{op} cannot be folded"
    value: np.generic = dtype.type(start(dtype))
    return value


def cost(op: str, dtype: DType, constant: Any = None) -> float:
    """In the units of `Op.cost`. `dtype` is of the result, or a complex operand; `constant` is a known last one."""
    if isinstance(op, UserOp):
        # Fusion cuts a body by this cost, but a function that runs for long need not be long.
        return min(op.row.cost, max(_UFUNCS_BY_COST))
    if op == "absolute" and dtype.kind == "c":
        return cost("hypot", np.finfo(dtype).dtype)
    base = OPS[op].cost
    if constant is not None and dtype.kind in "iuf":
        if op == "divide" and abs(np.frexp(constant)[0]) == 0.5:
            base = 1
        elif op == "power" and abs(constant) <= 4 and 2 * constant % 1 == 0:
            base = 2 if constant > 0 and constant % 1 == 0 else 12
        elif op in ("floor_divide", "remainder", "fmod") and dtype.kind != "f":
            base = 8
    return base * (4 if dtype.kind == "c" else 1) * (1.5 if base > 3 and dtype.itemsize > 4 else 1)
