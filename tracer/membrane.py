"""The boundary of a trace: what stands for each value inside the traced function, and what guards it."""

import enum
import itertools
import operator
import os
import sys
from collections import namedtuple
from types import (
    BuiltinFunctionType,
    FunctionType,
    GeneratorType,
    MethodDescriptorType,
    ModuleType,
    NoneType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from fuse.ir.call import Equals, HasType, Held, Is, Source
from fuse.ir.index import Expr
from fuse.tracer import identity, outside, proxy
from fuse.tracer.inputs import admit_array, admit_scalar
from fuse.tracer.numbers import Number, Traced, from_size
from fuse.tracer.operands import from_real, is_supported
from fuse.tracer.recording import Found, current, refuse
from fuse.tracer.vectorized import is_vectorized

_SINGLETONS = (NoneType, bool, type(...), type(NotImplemented))
_TEXT: tuple[type, ...] = (str, bytes)
PLAIN = (*_SINGLETONS, *_TEXT, int, float, complex, range)
"""Immutable types that the traced function handles directly."""

_STANDARD_FILES = (os.path.dirname(enum.__file__), "<frozen")
_BY_IDENTITY = (type, ModuleType, np.ufunc, type(np.sum), enum.Enum, MethodDescriptorType, WrapperDescriptorType)
_NAMED_TUPLE_NAMES = {*vars(namedtuple("Empty", "")), *"__annotations__ __orig_bases__ __firstlineno__".split()}  # noqa: SIM905


def is_foreign(function: Any) -> bool:
    """Whether a value is a function that is not traced into: native, or from a library that soon calls native code."""
    if type(function) is FunctionType:
        package = str(function.__globals__.get("__name__")).partition(".")[0]
        is_standard = package in sys.stdlib_module_names and function.__code__.co_filename.startswith(_STANDARD_FILES)
        return is_standard or package in ("numpy", "scipy", "numba", "fuse")
    if type(function) is BuiltinFunctionType:
        return isinstance(function.__self__, ModuleType | NoneType)
    return is_vectorized(function)


def is_bare_tuple(kind: type) -> bool:
    """Whether a type is `tuple`, or a named tuple with no code of its own that could run untraced."""
    if kind.__bases__ != (tuple,) or not hasattr(kind, "_fields"):
        return kind is tuple
    return set(vars(kind)) <= {*_NAMED_TUPLE_NAMES, *kind._fields, "__static_attributes__"}


def admit(value: Any, source: Source) -> Any:
    """What the traced function sees of an object from outside, guarded so that it stays true."""
    recording = current()
    if source not in recording.found:
        recording.check_limits()
        first = recording.found_by_id.get(id(value))
        if first:
            if not (isinstance(source, Held) and isinstance(first.source, Held)):
                recording.guard(Is(source, first.source))
            return first.stand_in
        found = recording.found[source] = Found(value, source, _stand_in(value, source))
        if type(value) not in PLAIN and not isinstance(value, np.generic):
            recording.found_by_id[id(value)] = found
    return recording.found[source].stand_in


def admit_entry(space: dict[str, Any], name: str) -> Any:
    """Admit a library's attribute or a builtin as a constant, for as long as nobody replaces it."""
    recording, value = current(), space[name]
    recording.guard(Is(recording.entry(space, name), Held(value)))
    return admit_constant(value)


def admit_constant(value: Any) -> Any:
    """Admit an object that is the same in every call."""
    if type(value) in PLAIN or isinstance(value, np.generic):
        return lift(value)
    return admit(value, current().held(value))


def _stand_in(value: Any, source: Source) -> Any:
    recording, kind = current(), type(value)
    if kind is np.ndarray:
        return lift(admit_array(value, source))
    if issubclass(kind, np.generic) and is_supported(value.dtype) and kind is value.dtype.type:
        return lift(admit_scalar(value, source))
    if kind in _SINGLETONS or issubclass(kind, _BY_IDENTITY) or is_foreign(value):
        if not isinstance(source, Held):
            recording.guard(Is(source, recording.held(value)))
        return value if kind in _SINGLETONS else lift(outside.Outside(value, recording.held(value)))
    if kind in _TEXT or issubclass(kind, np.dtype):
        if not isinstance(source, Held):
            recording.guard(Equals(source, value))
        return _own_copy(value, source) if kind in _TEXT else lift(outside.Outside(value, recording.held(value)))
    if kind is int and not recording.history.has_changed(recording.place(source), value):
        recording.guard(Equals(source, value))
        return _own_copy(value, source)
    if not isinstance(source, Held):
        recording.guard(HasType(source, kind))
    if kind in (int, float, complex):
        return lift(Number(value, source))
    if kind in (slice, range):
        parts = [admit(*read(getattr, value, source, name)) for name in ("start", "stop", "step")]
        return kind(*parts)
    if is_bare_tuple(kind):
        return tuple.__new__(kind, items_of(value, source))
    if issubclass(kind, np.ndarray | np.generic):
        refuse(f"uses a {kind.__name__}")
    return lift(outside.Outside(value, source))


def _own_copy(value: Any, source: Source) -> Any:
    """An equal int or string that is a new object, so that it can be traced back to its source."""
    if isinstance(source, Held):
        return value
    return value + 1 - 1 if type(value) is int else value[:1] + value[1:]


def read(function: Any, value: Any, source: Source, *args: Any) -> tuple[Any, Source]:
    """The result of a read without effects, whose further arguments are constants, and its source."""
    return current().evaluate(function, (value, source), *((arg, current().held(arg)) for arg in args))


def ask(function: Any, value: Any, source: Source, *args: Any) -> Any:
    """The plain result of such a read, which later calls must match."""
    answer, answer_source = read(function, value, source, *args)
    current().guard(Equals(answer_source, answer))
    return answer


def items_of(sequence: Any, source: Source) -> list[Any]:
    return [admit(*read(operator.getitem, sequence, source, k)) for k in range(ask(len, sequence, source))]


def guard_distinct() -> None:
    """For code that uses `is`: objects that have different stand-ins must be different objects."""
    recording = current()
    by_type: dict[type, list[Found]] = {}
    for found in recording.found.values():
        if not (
            issubclass(type(found.value), (*_SINGLETONS, *identity.BY_VALUE, *_BY_IDENTITY)) or is_foreign(found.value)
        ):
            by_type.setdefault(type(found.value), []).append(found)
    for group in by_type.values():
        for first, second in itertools.combinations(group, 2):
            recording.guard(Is(first.source, second.source, first.value is second.value))
            recording.check_limits()


def lift(value: Any) -> Any:
    """What the traced function sees of a value that the tracer computed."""
    if isinstance(value, Traced):
        if value.proxy is None:
            value.proxy = proxy.Proxy(value)
        return value.proxy
    kind = type(value)
    if kind in PLAIN or kind is proxy.Proxy:
        return value
    if kind is Expr:
        return lift(from_size(value))
    if kind is list:
        return list(map(lift, value))
    if kind is GeneratorType:
        return map(lift, value)
    if isinstance(value, tuple):
        return tuple.__new__(kind, map(lift, value))
    if kind is slice:
        return slice(*map(lift, (value.start, value.stop, value.step)))
    return lift(from_real(value)) if isinstance(value, np.ndarray | np.generic) else admit_constant(value)


def lower(value: Any) -> Any:
    """What the tracer's NumPy functions see of a value in the traced function."""
    kind = type(value)
    if kind is proxy.Proxy:
        target = proxy.target_of(value)
        if not isinstance(target, outside.Outside):
            return target
        if target.kind is list:
            return lower(target.contents())
        return target.value if target.is_constant else target
    if kind is list:
        return list(map(lower, value))
    if isinstance(value, tuple):
        return tuple(map(lower, value))
    return slice(*map(lower, (value.start, value.stop, value.step))) if kind is slice else value
