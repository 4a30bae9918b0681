"""Decides whether the code that a frame goes on to run could read the frame's variables, as `DataFrame.query` does.

A segment need not compute a dead variable if nothing that the remaining steps can reach looks at frames.
"""

import builtins
import dis
import functools
import sys
from collections.abc import Callable, Collection
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fuse.ir.call import HasType, Held, Is, Source
from fuse.live.flow import Flow
from fuse.tracer import reach
from fuse.tracer.decorated import Decorated
from fuse.tracer.outside import stored_attribute
from fuse.tracer.recording import current

MAX_OBJECTS = 20_000
"""A search that meets more gives up, and the variables are kept."""

_INSPECTORS = {"inspect", "pdb", "bdb", "traceback"}
_NAMES = {
    *_INSPECTORS,
    *("_getframe", "_current_frames", "f_back", "f_locals", "breakpoint", "bmat", "r_", "c_"),
    # The usual readers count by name too, since their object may turn up in a container after the search.
    *("query", "eval", "evaluate", "re_evaluate"),
    # This reads no variable, but counts those that refer to its array.
    "resize",
}
_GUARDED_DEPTH = 3
"""Of attributes, as in `self.model.hook`."""
_FUNCTIONS = {id(f) for f in (sys._getframe, np.bmat, np.ndarray.resize, locals, eval, exec, breakpoint)}
_CONCATENATORS = (type(np.r_), type(np.c_))
"""Given a string, these look up the names in it."""
_WRAPPERS: dict[type, str] = {MethodType: "__func__", functools.partial: "func"}
_DATA = (np.ndarray, bool, int, float, complex, str, bytes)


def is_data(value: Any) -> bool:
    return type(value) in _DATA or issubclass(type(value), np.generic)


def may_be_read(
    flow: Flow, point: int, space: dict[str, Any], classes: list[type], objects: list[tuple[Any, Callable[[], Source]]]
) -> bool:
    """Whether the steps from `point` on may look at their frame, given the objects and classes that they start with.

    If not, the objects and the globals that the steps load are guarded.
    """
    steps = [flow.steps[p] for p in flow.ahead(point)]
    nested = [code for step in steps if isinstance(step.arg, CodeType) for code in reach.nested_code(step.arg)]
    named = [(s.name, s.arg[-1] if isinstance(s.arg, tuple) else s.arg) for s in steps if s.main.opcode in dis.hasname]
    names = {name for _, name in named}.union(*(code.co_names for code in nested))
    loaded = [name for action, name in named if action == "LOAD_GLOBAL"]
    if (
        names & _NAMES
        or any(action == "IMPORT_NAME" and not reach.is_library(name) for action, name in named)
        or any(map(_looks, nested))
        or any(name not in space and not hasattr(builtins, name) for name in loaded)
        or _reaches_inspector([*classes, *(value for value, _ in objects), *reach.named_globals(names, space)])
    ):
        return True
    for value, source in objects:
        _guard(value, source(), names, _GUARDED_DEPTH)
    for name in loaded:
        if name in space and not is_data(space[name]) and not _is_library_module(space[name]):
            _guard(space[name], current().entry(space, name), names, _GUARDED_DEPTH)
    return False


def _is_library_module(value: Any) -> bool:
    return type(value) is ModuleType and reach.is_library(value.__name__)


def _guard(value: Any, source: Source, names: set[str], depth: int) -> None:
    """Hold a value to the code that was searched: that of a function, or else that of its class and attributes."""
    recording, kind = current(), type(value)

    def attribute(name: str) -> Source:
        return recording.apply(getattr, source, recording.held(name))

    if not isinstance(source, Held):
        is_unique = issubclass(kind, type | ModuleType)
        recording.guard(Is(source, recording.held(value)) if is_unique else HasType(source, kind))
    if kind is FunctionType:
        recording.guard(Is(attribute("__code__"), recording.held(value.__code__)))
    elif kind in _WRAPPERS or issubclass(kind, Decorated):
        name = _WRAPPERS.get(kind, "__wrapped__")
        _guard(getattr(value, name), attribute(name), names, depth)
    elif depth and not _is_library_module(value):
        for name in sorted(names):
            if not is_data(stored := stored_attribute(value, name, default=0)):
                _guard(stored, attribute(name), names, depth - 1)


def _reaches_inspector(pending: list[Any]) -> bool:
    seen: dict[int, Any] = {}
    while pending:
        value = pending.pop()
        if id(value) in seen or is_data(value):
            continue
        seen[id(value)] = value
        if len(seen) > MAX_OBJECTS or _is_inspector(value):
            return True
        # A decorated function's variants are many objects, none of which the function can use.
        pending += [value.__wrapped__] if issubclass(type(value), Decorated) else reach.next_to(value)
    return False


def _is_inspector(value: Any) -> bool:
    if type(value) is FunctionType:
        module = str(value.__globals__.get("__name__"))
        if not reach.is_library(module):
            return any(map(_looks, reach.nested_code(value.__code__)))
        return module in _INSPECTORS or id(value) in _FUNCTIONS
    if type(value) is ModuleType:
        return value.__name__ in _INSPECTORS
    return id(value) in _FUNCTIONS or issubclass(type(value), _CONCATENATORS)


def _looks(code: CodeType) -> bool:
    """A module that the code imports counts, since it may not be there to search yet."""
    return not _NAMES.isdisjoint(code.co_names) or not all(map(reach.is_library, _imports(code)))


def _imports(code: CodeType) -> Collection[str]:
    if dis.opmap["IMPORT_NAME"] not in code.co_code[::2]:
        return ()
    return [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]
