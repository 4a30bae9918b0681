"""Answers one call of a differentiated function with a trace that is not kept, doing its effects for real.

Whatever the tracer refuses is done on real values instead, unless a differentiated value goes into it.
"""

import gc
import math
import operator
import sys
import traceback
import warnings
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from fuse.ir import graph as g
from fuse.ir.call import Apply, Guard, Source
from fuse.tracer import membrane, outside, proxy
from fuse.tracer.array import Array, Measured
from fuse.tracer.history import History
from fuse.tracer.inputs import collect_writes, guard_overlap
from fuse.tracer.layout import stride_order
from fuse.tracer.marks import differentiated_among
from fuse.tracer.numbers import Number, Traced
from fuse.tracer.present import Passing, is_passing, value_of
from fuse.tracer.recording import ACTIVE, Abandon, Found, UserGlobals, builder, current, refuse, reject
from fuse.transforms.errors import TransformError

_SINKS = (print, warnings.warn, str, repr, format, np.array2string, np.array_str, np.array_repr)
_STEPS = (bool, int, round, operator.index, math.floor, math.ceil, math.trunc)
"""Their derivative is zero."""


class _Forgetful(History):
    def has_changed(self, place: Hashable, value: object) -> bool:
        return False


class _Once(Passing):
    def check_limits(self) -> None:
        """There is no other way to answer the call."""

    def guard(self, guard: Guard) -> None:
        """No later call uses the trace."""

    def apply(self, function: Callable[..., Any], *args: Source) -> Source:
        """An effect may have changed what was read before, so no two reads are the same."""
        return Apply(function, args)


def run_once(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], line: g.Line) -> Any:
    token = ACTIVE.set(_Once(_Forgetful(), line, {}, math.inf))
    try:
        with np.errstate(all="ignore"):
            named = {name: _admitted(value) for name, value in kwargs.items()}
            result = _admitted(function)(*map(_admitted, args), **named)
            arrays = _Reals(is_result=True)
            real = arrays.of(result)
            outputs = tuple(g.Output(node, ()) for node in arrays.nodes)
            guard_overlap(g.Graph(outputs, collect_writes()))
            _write_back()
            return real
    except Abandon:
        raise failure() from None
    except TransformError as error:
        raise error.with_traceback(None) from None  # It names the line; the frames are nearly all the tracer's.
    finally:
        ACTIVE.reset(token)


def failure() -> TransformError:
    """The error for the refusal that has ended the trace."""
    refusal = current().refusal
    assert refusal
    return TransformError(f"cannot be differentiated: {refusal[0]}", refusal[1])


def _admitted(value: Any) -> Any:
    return value if isinstance(value, BaseException) else membrane.admit(value, current().held(value))


def attribute(target: Traced, name: str, read: Callable[[], Any]) -> Any:
    """A method of an array is done for real as one call, so that a change to the array is seen."""
    owner, member = membrane.lift(target), getattr(target.kind, name, None)
    if not is_passing() or not isinstance(target, Array) or not callable(member):
        return tried(read, getattr, (owner, name))
    return membrane.lift(outside.Method(lambda *a, **kw: tried(lambda: read()(*a, **kw), member, (owner, *a), kw)))


def tried(traced: Callable[[], Any], function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Any:
    """The result of `traced` or, if a passing trace refuses that, of the real call that it stands for."""
    if not is_passing():
        return traced()
    recording = current()
    try:
        result = traced()
        while recording.scope.checks:
            check, _ = recording.scope.checks.popitem()
            outcome = value_of(check)
            if not isinstance(check, g.Extern | g.Repeat) and not outcome:
                reject("fails a check on its data")
        return result
    except Abandon as abandon:
        recording.scope.checks.clear()
        error = failure()
        if any(isinstance(frame.f_globals, UserGlobals) for frame, _ in traceback.walk_tb(abandon.__traceback__)):
            raise error from None  # Part of the function has run, and must not run again.
    is_error, recording.refusal, recording.is_error = recording.is_error, None, False
    return _for_real(function, args, kwargs or {}, error, is_error)


def _for_real(function: Any, args: Sequence[Any], kwargs: dict[str, Any], error: TransformError, is_error: bool) -> Any:
    reals, is_conversion = _Reals(), function is float and _is_formatting()
    try:
        function, args, kwargs = reals.of((function, tuple(args), dict(kwargs)))
    except Abandon:
        raise error from None
    is_lost = (
        not is_conversion
        and not _is_harmless(function, args)
        and _carries_derivative(reals.nodes, (function, args, kwargs))
    )
    if is_lost and not is_error:
        raise error
    _write_back()
    result = function(*args, **kwargs)
    if is_lost and not isinstance(result, BaseException):
        raise error
    reals.take_changes()
    return result if is_conversion or (function in _STEPS and type(result) in (bool, int)) else _admitted(result)


def _is_formatting() -> bool:
    """Whether a plain float is wanted by an instruction of the user's, which can only be `%` on a string."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, proxy.__name__):
        frame = frame.f_back
    return isinstance(frame.f_globals, UserGlobals)


def _carries_derivative(nodes: list[g.Node], root: Any) -> bool:
    """Whether one of the nodes is differentiated, or the real object holds a value that is."""
    targets = {key: proxy.target_of(found.stand_in) for key, found in current().found_by_id.items()}
    arrays = {key: t.array if isinstance(t, Measured) else t for key, t in targets.items()}
    escaped = {key: a.node for key, a in arrays.items() if isinstance(a, Array)}
    active = differentiated_among([*nodes, *escaped.values()])
    wanted = {key for key, node in escaped.items() if node in active}
    pending, seen = [root] if wanted else [], set()
    while pending:
        value = pending.pop()
        if id(value) not in seen and not isinstance(value, type | ModuleType | FunctionType):
            seen.add(id(value))
            pending += gc.get_referents(value)
    return not (active.isdisjoint(nodes) and seen.isdisjoint(wanted))


def _is_harmless(function: Any, args: Sequence[Any]) -> bool:
    """Whether a value that is passed can come back only as its own stand-in, if at all."""
    if function in (setattr, operator.setitem):
        is_plain = outside.class_member(type(args[0]), "__setattr__") is vars(object)["__setattr__"]
        return is_plain if function is setattr else type(args[0]) in (dict, list)
    is_append = type(getattr(function, "__self__", None)) is list and function.__name__ == "append"
    return is_append or function in (*_SINKS, *_STEPS) or getattr(function, "__module__", None) == "logging"


def _differ(first: Any, second: Any) -> bool:
    return bool(first.tobytes() != second.tobytes())


def _write_back() -> None:
    """Bring the arrays from outside up to date, after taking the copies that the graph reads."""
    for buffer, real in current().buffers:
        assert buffer.input
        value_of(buffer.input)
        if buffer.version and _differ(contents := value_of(buffer.contents()), real):
            real[...] = contents


class _Reals:
    """Real objects for values of the traced function."""

    def __init__(self, is_result: bool = False) -> None:
        self.nodes: list[g.Node] = []
        self._is_result = is_result
        self._copies: list[tuple[Array, Any]] = []
        self._containers: list[tuple[Any, Any, list[Any]]] = []
        """Each list or dict, with its real copy and what that held at first."""

    def of(self, value: Any) -> Any:
        target = proxy.target_of(value)
        if isinstance(target, Number | outside.Outside):
            return target.value
        if isinstance(target, Array | Measured):
            real = self._array(target) if isinstance(target, Array) else float(self._array(target.array))
            # If it is kept outside and read again, it must still carry its derivative.
            recording = current()
            recording.found_by_id.setdefault(id(real), Found(real, recording.held(real), value))
            return real
        if isinstance(target, outside.Instance) and self._is_result:
            made = target.kind.__new__(target.kind)  # type: ignore[call-overload]
            for name, field in target.fields.items():
                object.__setattr__(made, name, self.of(field))
            return made
        if issubclass(type(value), tuple):
            return tuple.__new__(type(value), map(self.of, value))
        if type(value) in (list, dict):
            real = list(map(self.of, value)) if type(value) is list else {self.of(k): self.of(value[k]) for k in value}
            self._containers.append((value, real, _items(real)))
            return real
        if type(value) is slice:
            return slice(*map(self.of, (value.start, value.stop, value.step)))
        is_users = type(value) is FunctionType and isinstance(value.__globals__, UserGlobals)
        if isinstance(target, Traced) or is_users or not (type(value) in membrane.PLAIN or callable(value)):
            refuse(f"lets a {target.kind.__name__ if isinstance(target, Traced) else type(value).__name__} escape")
        return value

    def _array(self, a: Array) -> Any:
        self.nodes.append(a.node)
        whole = next((real for buffer, real in current().buffers if buffer is a.buffer and not a.origin), None)
        if whole is not None:
            return whole
        order = stride_order(a)
        copy = np.asarray(value_of(a.node)).transpose(order).copy().transpose(np.argsort(order).tolist())
        self._copies.append((a, copy))
        return copy[()] if a.scalar else copy

    def take_changes(self) -> None:
        """Let the traced function see what real code did to the real objects."""
        for buffer, real in list(current().buffers):
            if _differ(value_of(buffer.contents()), real):
                buffer.store(None, builder().constant(real))
        for (a, copy), before in zip(self._copies, [value_of(a.node) for a, _ in self._copies]):
            if _differ(before, copy) and not a.buffer.source:
                a.store(builder().constant(copy))
        for ours, real, before in self._containers:
            if list(map(id, before)) != list(map(id, _items(real))):
                ours.clear()
                if type(real) is list:
                    ours += map(_admitted, real)
                else:
                    ours |= {key: _admitted(item) for key, item in real.items()}


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else list(container)
