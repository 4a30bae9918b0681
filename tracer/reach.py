"""Which objects code that is not traced could fetch, starting from what it is given."""

import gc
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any
from weakref import ReferenceType

import numpy as np

_LIBRARIES = {*sys.stdlib_module_names, "numpy", "scipy", "numba", "fuse"}
"""Their own globals and classes hold nothing of the user's that they would compute with."""

_LOOKUPS = {"globals", "vars", "getattr", "eval", "exec", "__dict__"}
"""Code that uses one of these can read a variable without naming it."""


def reachable(root: Any) -> Iterator[Any]:
    pending, seen = [root], set()
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen.add(id(value))
            yield value
            pending += next_to(value)


def is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def next_to(value: Any) -> list[Any]:
    kind = type(value)
    if kind is FunctionType:
        named = [] if is_library(value.__globals__.get("__name__")) else _globals_of(value)
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value), *named]
    if issubclass(kind, ModuleType):
        return [] if is_library(value.__name__) else _variables(vars(value))
    if issubclass(kind, type):
        return [] if is_library(value.__module__) else [*vars(value).values(), *value.__bases__]
    if issubclass(kind, ReferenceType):
        return [ReferenceType.__call__(value), *gc.get_referents(value)]
    if kind is np.ndarray and value.dtype == object:
        return list(value.flat)
    return [] if kind in (FrameType, TracebackType) else gc.get_referents(value)


def _variables(space: dict[str, Any]) -> list[Any]:
    return [value for name, value in space.items() if not name.startswith("__")]


def _globals_of(function: FunctionType) -> list[Any]:
    names = {name for code in nested_code(function.__code__) for name in code.co_names}
    return named_globals(names, function.__globals__)


def named_globals(names: set[str], globals_: dict[str, Any]) -> list[Any]:
    """Those that code with these names may read, and the modules that it may import."""
    if names & _LOOKUPS:
        return [*_variables(globals_), *map(sys.modules.get, names)]
    found, spaces = [], [globals_, sys.modules]
    for space in spaces:
        for value in map(space.get, names):
            if type(value) is not ModuleType:
                found.append(value)
            elif not is_library(value.__name__) and all(vars(value) is not other for other in spaces):
                spaces.append(vars(value))
    return found


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)
