"""Turns what the traced function returned into the graph's outputs and a recipe for the real result."""

import operator
from collections import Counter
from typing import Any

import numpy as np

from fuse.ir.call import Apply, Computed, Held, Size, Source, pack
from fuse.ir.graph import Output
from fuse.ir.index import Expr
from fuse.tracer.array import Array, Measured, Selection
from fuse.tracer.identity import SHARED_INTS
from fuse.tracer.layout import is_packed, stride_order
from fuse.tracer.membrane import PLAIN, is_bare_tuple
from fuse.tracer.numbers import Number, kind_of
from fuse.tracer.outside import Instance, Outside
from fuse.tracer.proxy import target_of
from fuse.tracer.recording import current, refuse

_REBUILT = (np.dtype, Expr, Number, Outside, Measured, Array, Instance)


def _instance(kind: type, names: tuple[str, ...], *values: Any) -> Any:
    instance = kind.__new__(kind)  # type: ignore[call-overload]
    for name, value in zip(names, values):
        object.__setattr__(instance, name, value)
    return instance


def _parts(value: Any) -> list[Any]:
    if type(value) is dict:
        return list(value.items())
    if type(value) is slice:
        return [value.start, value.stop, value.step]
    if isinstance(value, Instance):
        return list(value.fields.values())
    return list(value) if type(value) in (list, set) or is_bare_tuple(type(value)) else []


def _has_own_identity(stand_in: Any) -> bool:
    """Whether a stand-in is a copy that was made for one source, so that the caller must get the original."""
    if isinstance(stand_in, tuple | str | bytes):
        return len(stand_in) > (0 if isinstance(stand_in, tuple) else 1)
    return type(stand_in) in (range, slice) or (type(stand_in) is int and stand_in not in SHARED_INTS)


class Results:
    def __init__(self, result: Any) -> None:
        if reason := objection_to_returning(result):
            refuse(reason)
        self.outputs: list[Output] = []
        # Objects are kept beside their sources so that no id is used twice.
        self._sources: dict[int, tuple[Any, Source]] = {
            id(found.stand_in): (found.stand_in, found.source)
            for found in current().found.values()
            if _has_own_identity(found.stand_in)
        }
        self._viewers = Counter(a.buffer.owner for a in _all_in(result) if isinstance(a, Array))
        self.source = self._source(result)

    def _source(self, value: Any) -> Source:
        value = target_of(value)
        if id(value) not in self._sources:
            self._sources[id(value)] = value, self._build(value)
        return self._sources[id(value)][1]

    def _build(self, value: Any) -> Source:
        kind = type(value)
        if kind in PLAIN or isinstance(value, np.dtype):
            return Held(value)
        if kind is Expr:
            return Size(value)
        if isinstance(value, Number | Outside):
            return value.source
        if isinstance(value, Measured):
            return Apply(float, (self._source(value.array),))
        if isinstance(value, Array):
            return self._array(value)
        parts = tuple(map(self._source, _parts(value)))
        if kind in (tuple, slice):
            return Apply(pack if kind is tuple else slice, parts)
        if kind in (list, dict):
            return Apply(kind, (Apply(pack, parts),))
        if is_bare_tuple(kind):
            return Apply(kind, parts)
        return Apply(_instance, (Held(value.kind), Held(tuple(value.fields)), *parts))

    def _array(self, a: Array) -> Source:
        buffer = a.buffer.owner
        if a.origin and not buffer.source and self._viewers[a.buffer] == 1 and _covers_buffer(a):
            output = self._output(Output(a.node, stride_order(a)))
            return _view(output) if _is_users_view(a) else output
        views = []
        while a.origin and id(a) not in self._sources:
            views.append((a, a.origin))
            a = a.origin.parent
        if id(a) not in self._sources:
            base = buffer.source or self._output(Output(buffer.contents(), buffer.order))
            is_item = a.scalar and not buffer.source
            self._sources[id(a)] = a, Apply(operator.getitem, (base, Held(()))) if is_item else base
            if a.is_view:
                self._sources[id(a)] = a, _view(base)
        source = self._sources[id(a)][1]
        for view, origin in reversed(views):
            source = Apply(origin.function, (source, *map(self._source, origin.args)))
            self._sources[id(view)] = view, source
        return source

    def _output(self, output: Output) -> Source:
        self.outputs.append(output)
        return Computed(len(self.outputs) - 1)


def _view(source: Source) -> Source:
    return Apply(np.ndarray.view, (source,))


def _is_users_view(a: Array) -> bool:
    """Whether NumPy's is a view as well. The tracer's functions also take views, of arrays that the user never sees."""
    while a.origin and not a.is_view:
        a = a.origin.parent
        if a.proxy is not None:
            return True
    return a.is_view


def _covers_buffer(a: Array) -> bool:
    """Whether a view is just its buffer reshaped or transposed."""
    whole = Array(a.buffer, a.dtype, ())
    return a.writeable and not a.lens and a.size == whole.size and is_packed(a, stride_order(a))


def objection_to_returning(result: Any) -> str | None:
    for value in _all_in(result):
        if isinstance(value, Selection):
            return "the size of an array depends on a boolean mask"
        # Not a set: its order depends on how it was built.
        is_container = type(value) in (list, dict, slice) or is_bare_tuple(type(value))
        if not (is_container or type(value) in PLAIN or isinstance(value, _REBUILT)):
            return f"keeps a {kind_of(value).__name__}"
    return None


def objects_in(result: Any) -> list[Outside | Instance]:
    return [value for value in _all_in(result) if isinstance(value, Outside | Instance)]


def holds_outside(result: Any) -> bool:
    return any(isinstance(value, Outside) for value in _all_in(result))


def _all_in(result: Any) -> list[Any]:
    seen: dict[int, Any] = {}
    pending = [result]
    while pending:
        value = target_of(pending.pop())
        if id(value) not in seen:
            seen[id(value)] = value
            pending.extend(_parts(value))
    return list(seen.values())
