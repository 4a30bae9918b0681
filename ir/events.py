"""The events that NumPy warns of, and which of them each scalar op can raise."""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuse.ir.ops import DType, UserOp


class Event(enum.IntFlag):
    """The first three are IEEE 754's exceptions, in the order in which NumPy reports them."""

    DIVIDE = 1
    OVERFLOW = 2
    INVALID = 4
    NOTICE = 8
    """A warning that one of NumPy's functions gives in Python, and that `np.errstate` does not govern."""
    UNSURE = 16
    """The values do not show what NumPy would say, so NumPy must answer the call."""


NO_EVENT = Event(0)
EXCEPTIONS = Event.DIVIDE | Event.OVERFLOW | Event.INVALID
SETTINGS = {"divide": Event.DIVIDE, "over": Event.OVERFLOW, "invalid": Event.INVALID}
"""By the keywords of `np.errstate`."""
PHRASES = {Event.DIVIDE: "divide by zero", Event.OVERFLOW: "overflow", Event.INVALID: "invalid value"}

NOTICE = "notice"
"""In place of an op: the site watches a `where` whose condition says whether to warn."""

_OF_FLOATS = {
    op: events
    for events, ops in {
        Event.OVERFLOW: "exp exp2 expm1 sinh cosh hypot ldexp nextafter spacing",
        Event.INVALID: "sqrt sin cos tan arcsin arccos arccosh remainder fmod",
        Event.OVERFLOW | Event.INVALID: "add subtract multiply logaddexp logaddexp2",
        Event.DIVIDE | Event.INVALID: "log log2 log10 log1p arctanh",
        EXCEPTIONS: "divide floor_divide power",
    }.items()
    for op in ops.split()
}
ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
PLAIN_COMPLEX_FUNCTIONS = {
    **dict.fromkeys(["exp", "sinh", "cosh", "sin", "cos"], Event.OVERFLOW),
    **dict.fromkeys(["log", "log2", "log10", "log1p"], Event.DIVIDE),
}
"""With the one event by which each makes an infinity from a finite number."""
_OF_COMPLEX = {
    **{op: _OF_FLOATS[op] for op in ("add", "subtract", "multiply", "divide")},
    **dict.fromkeys(ORDERINGS, Event.INVALID),
    **{op: event | Event.UNSURE for op, event in PLAIN_COMPLEX_FUNCTIONS.items()},
    **dict.fromkeys(["exp2", "expm1", "tan", "tanh", "sqrt", "power", "sign"], Event.UNSURE),
    **dict.fromkeys(["arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"], Event.UNSURE),
}
WRAPPING = ("add", "subtract", "multiply", "negative", "absolute")
"""On integer scalars, but not on arrays, NumPy warns when one of these overflows."""


def possible_events(op: str, source: DType, result: DType, constants: Sequence[Any], on_scalars: bool = False) -> Event:
    """`source` is the type of the first operand; `constants` has each operand's value, or None if it varies."""
    if isinstance(op, UserOp):
        return Event.UNSURE if result.kind in "fc" else NO_EVENT
    if op == "cast":
        return _of_cast(source, result)
    if source.kind == "c":
        return NO_EVENT if on_scalars and op in ORDERINGS else _OF_COMPLEX.get(op, NO_EVENT)
    if op == "spacing" and source.itemsize == 2:
        return Event.OVERFLOW | Event.INVALID
    if source.kind == "f":
        return _OF_FLOATS.get(op, NO_EVENT) & ~_ruled_out(op, source, constants)
    if op in ("floor_divide", "remainder", "fmod"):
        divisor = constants[-1]
        wraps = op == "floor_divide" and source.kind == "i" and (divisor is None or divisor == -1)
        return (NO_EVENT if divisor else Event.DIVIDE) | (Event.OVERFLOW if wraps else NO_EVENT)
    can_wrap = source.kind == "i" or (source.kind == "u" and op != "absolute")
    return Event.OVERFLOW if on_scalars and op in WRAPPING and can_wrap else NO_EVENT


def _of_cast(source: DType, result: DType) -> Event:
    if result.kind in "iu":
        return Event.INVALID if source.kind == "f" else NO_EVENT
    if "b" in (source.kind, result.kind):
        return NO_EVENT
    largest = np.iinfo(source).max if source.kind in "iu" else np.finfo(source).max
    return Event.OVERFLOW if float(largest) > float(np.finfo(result).max) else NO_EVENT


def _ruled_out(op: str, dtype: DType, constants: Sequence[Any]) -> Event:
    """What an operand that is a finite constant, and not zero, leaves impossible."""
    sizes = [abs(float(value)) if value is not None and np.isfinite(value) else 0.0 for value in constants]
    size, info = max(sizes), np.finfo(dtype)
    if op in ("add", "subtract") and any(value == 0 for value in constants):
        return EXCEPTIONS
    if not size:
        return NO_EVENT
    match op:
        case "add" | "subtract":
            return EXCEPTIONS if size < float(info.max) * float(info.eps) / 8 else Event.INVALID
        case "multiply":
            return EXCEPTIONS if size <= 1 else Event.INVALID
        case "divide" if sizes[1]:
            return EXCEPTIONS if sizes[1] >= 1 else Event.DIVIDE | Event.INVALID
        case "divide":
            return Event.INVALID
        case "power" if sizes[1]:
            no_pole = Event.DIVIDE if constants[1] > 0 else NO_EVENT
            return no_pole | (Event.INVALID if sizes[1].is_integer() else NO_EVENT)
    return NO_EVENT
