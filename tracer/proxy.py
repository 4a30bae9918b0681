"""The one stand-in that the traced function handles: it sends all that is done with it to the tracer."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fuse.tracer import calls, effects, identity, membrane, outside
from fuse.tracer.array import Array, Selection
from fuse.tracer.dispatch import IMPLEMENTATIONS
from fuse.tracer.marks import marks
from fuse.tracer.numbers import Number, Traced, compute, kind_of, pin
from fuse.tracer.operands import is_weak
from fuse.tracer.recording import current, refuse

BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
_OTHERS = "lt le gt ge eq ne neg pos invert getitem setitem delitem contains".split()  # noqa: SIM905
_CONVERSIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (bool, int, float, complex, len, hash, str, repr, format)},
    "index": operator.index,
}
"""Python insists on plain results from these."""


class Proxy:
    __slots__ = ("target",)

    def __init__(self, target: Traced) -> None:
        object.__setattr__(self, "target", target)
        if isinstance(target, Array):
            marks().buffers.add(target.buffer.owner)

    def __getattribute__(self, name: str) -> Any:
        # `isinstance` asks for the class; the traced function cannot.
        target = target_of(self)
        return Proxy if name == "__class__" else effects.attribute(target, name, lambda: attribute(target, name))

    def __setattr__(self, name: str, value: Any) -> None:
        effects.tried(lambda: _assign(target_of(self), name, value), setattr, (self, name, value))

    def __delattr__(self, name: str) -> None:
        effects.tried(lambda: refuse(f"deletes the attribute {name}"), delattr, (self, name))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        current().check_limits()
        return effects.tried(lambda: effects.call(target_of(self), args, kwargs), self, args, kwargs)


def target_of(value: Any) -> Any:
    """What a proxy stands for; any other value stands for itself."""
    return object.__getattribute__(value, "target") if type(value) is Proxy else value


def _assign(target: Traced, name: str, value: Any) -> None:
    if isinstance(target, outside.Instance | outside.Outside):
        target.assign(name, value)
    elif isinstance(target, Array) and name in ("real", "imag") and target.dtype.kind == "c":
        attribute(target, name)[...] = value
    else:
        refuse(f"assigns to the attribute {name} of a {target.kind.__name__}")


def attribute(target: Traced, name: str) -> Any:
    if isinstance(target, outside.Object):
        return target.attribute(name)
    member = getattr(target.kind, name, None)
    if isinstance(target, Number) and name in ("real", "imag"):
        return membrane.lift(compute(getattr, target, name))
    if isinstance(target, Number) and callable(member):
        return membrane.lift(outside.Method(lambda: membrane.lift(compute(operator.methodcaller(name), target))))
    member = member and getattr(np.ndarray, name, None)
    if not isinstance(target, Array | Selection) or not calls.is_traced(member):
        refuse(f"uses {target.kind.__name__}.{name}")
    if callable(member):
        return membrane.lift(outside.Method(lambda *args, **kwargs: calls.call_traced(member, (target, *args), kwargs)))
    return calls.call_traced(member, (target,), {})


def operate(name: str, function: Callable[..., Any], operands: tuple[Any, ...], reflected: bool = False) -> Any:
    """Apply the operator or builtin whose special method is `__name__`; the proxy is the first operand."""
    current().check_limits()
    first, *others = map(target_of, operands)
    if isinstance(first, outside.Object):
        return first.operate(name, function, operands[1:])
    if (
        name.lstrip("ir") == "mul"
        and first.kind is not np.ndarray
        and issubclass(kind_of(others[0]), list | tuple | str)
    ):
        return NotImplemented  # A sequence is being repeated.
    if is_weak(first) and others and name not in ("format", "round") and not all(map(_is_numeric, others)):
        return NotImplemented
    if function not in IMPLEMENTATIONS:
        refuse(f"applies {function.__name__} to a {first.kind.__name__}")
    if name == "hash" and isinstance(first, Number):
        return hash(outside.as_key(operands[0]))
    result = calls.call_traced(function, operands[::-1] if reflected else operands, {})
    if name == "eq" and result is False:
        identity.guard_unequal(first, others[0])
    return result


def _is_numeric(value: Any) -> bool:
    return is_weak(value) or isinstance(value, Array | Selection)


def _define(name: str, function: Callable[..., Any], reflected: bool = False) -> None:
    def traced(operands: tuple[Any, ...]) -> Any:
        result = operate(name, function, operands, reflected)
        return _plain(target_of(result)) if name in _CONVERSIONS and type(result) is Proxy else result

    def method(*operands: Any) -> Any:
        result = effects.tried(lambda: traced(operands), function, operands[::-1] if reflected else operands)
        return iter(result) if name in ("iter", "reversed") else result

    setattr(Proxy, f"__{name}__", method)


def _plain(target: Traced) -> Any:
    return pin(target) if isinstance(target, Number) else refuse("Python needs the value of an array")


for _name in BINARY:
    _define(_name, getattr(operator, f"__{_name}__"))
    _define(f"r{_name}", getattr(operator, f"__{_name}__"), reflected=True)
    _define(f"i{_name}", getattr(operator, f"__i{_name}__"))
for _name in _OTHERS:
    _define(_name, getattr(operator, _name))
for _name, _function in _CONVERSIONS.items():
    _define(_name, _function)
for _function in (abs, round, divmod, iter, next, reversed, math.floor, math.ceil, math.trunc):
    _define(_function.__name__, _function)
_define("rdivmod", divmod, reflected=True)
_define("enter", lambda manager: manager.__enter__())
_define("exit", lambda manager, *error: manager.__exit__(*error))
