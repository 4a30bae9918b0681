"""Calls a copy of a Python function whose globals, closure and defaults come through the membrane."""

import builtins
import operator
from collections.abc import Sequence
from types import CellType, FunctionType
from typing import Any

from fuse.ir.call import Equals, Held, Is, Source
from fuse.tracer import membrane
from fuse.tracer.bytecode import scan
from fuse.tracer.recording import Abandon, UserGlobals, attempt, current, reject


class Globals(UserGlobals):
    """Admits each global or builtin when it is first loaded. `source` is of the function, if that may be another."""

    def __init__(self, real: dict[str, Any], source: Source | None = None) -> None:
        super().__init__(__builtins__={})
        self.real, self._source = real, source

    def __missing__(self, name: str) -> Any:
        recording = current()
        space, key = recording.held(self.real), recording.held(name)
        if self._source and not isinstance(self._source, Held):
            _guard_attribute(self._source, "__globals__", self.real)
        if name in self.real:
            value = membrane.admit(self.real[name], recording.apply(operator.getitem, space, key))
        else:
            recording.guard(Equals(recording.apply(operator.contains, space, key), False))
            fallback = self.real.get("__builtins__", builtins)
            fallback = fallback if type(fallback) is dict else vars(fallback)
            if name not in fallback:
                reject(f"raises NameError: {name} is not defined")
            value = membrane.admit_entry(fallback, name)
        self[name] = value
        return value


def _guard_attribute(source: Source, name: str, value: Any) -> None:
    recording = current()
    recording.guard(Is(recording.apply(getattr, source, recording.held(name)), recording.held(value)))


def call_clone(function: FunctionType, source: Source, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The function is guarded by its code and by what it reads, so one that is made anew for each call matches."""
    recording, code = current(), function.__code__
    _guard_attribute(source, "__code__", code)
    stripped, obstacle, compares_identity = scan(code)
    if obstacle:
        recording.refusal = recording.refusal or obstacle
        raise Abandon
    recording.compares_identity |= compares_identity

    def read(attribute: str, key: Any) -> tuple[Any, Source]:
        holder = recording.evaluate(getattr, (function, source), (attribute, recording.held(attribute)))
        return recording.evaluate(operator.getitem, holder, (key, recording.held(key)))

    cells = []
    for position, cell in enumerate(function.__closure__ or ()):
        found = (cell, recording.held(cell)) if isinstance(source, Held) else read("__closure__", position)
        contents = recording.evaluate(getattr, found, ("cell_contents", recording.held("cell_contents")))
        cells.append(CellType(membrane.admit(*contents)))

    # Only the defaults that this call needs are read.
    count, names = code.co_argcount, code.co_varnames
    given = set(kwargs).difference(names[: code.co_posonlyargcount])
    defaults = tuple(
        None if names[k] in given else membrane.admit(*read("__defaults__", k - count)) for k in range(len(args), count)
    )
    clone = FunctionType(stripped, Globals(function.__globals__, source), function.__name__, defaults, tuple(cells))
    keywords = names[count : count + code.co_kwonlyargcount]
    clone.__kwdefaults__ = {
        name: membrane.admit(*read("__kwdefaults__", name)) for name in keywords if name not in given
    }
    return attempt(clone, *args, **kwargs)
