"""Answers one call of a differentiated function with a trace that is not kept, doing its effects for real.

Whatever the tracer refuses is done on real values instead, unless a differentiated value could go into it.
"""

import math
import operator
import sys
import traceback
import warnings
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from fuse.ir import graph as g
from fuse.ir.call import Apply, Guard, Source
from fuse.ir.warn import ambient_events, messages, only_warning
from fuse.tracer import calls, membrane, outside, proxy, reals, statements
from fuse.tracer.array import Array
from fuse.tracer.bytecode import scan
from fuse.tracer.call_sites import filtered
from fuse.tracer.history import History
from fuse.tracer.inputs import collect_writes, guard_overlap
from fuse.tracer.numbers import Traced
from fuse.tracer.present import Passing, forget_values, is_passing, present_events, value_of
from fuse.tracer.recording import ACTIVE, Abandon, UserGlobals, attempt, current, refuse, reject
from fuse.transforms.errors import TransformError

_SINKS = (print, warnings.warn, str, repr, format, np.array2string, np.array_str, np.array_repr)
_STEPS = (
    *(bool, int, len, round, operator.index, operator.is_, math.floor, math.ceil, math.trunc, math.isclose),
    *(np.allclose, np.array_equal, np.nonzero, np.flatnonzero, np.argwhere),
)
"""Their derivative is zero."""
_CONTAINERS = (list, dict, deque, defaultdict, OrderedDict)
_PLAIN_STORES = [vars(kind).get("__setattr__") for kind in (object, SimpleNamespace)]


class _Forgetful(History):
    def has_changed(self, place: Hashable, value: object) -> bool:
        return False


class _Once(Passing):
    def __init__(self, line: g.Line) -> None:
        super().__init__(_Forgetful(), line, {}, math.inf)
        self.namespaces = statements.Namespaces()
        self.escaped = reals.Escaped()
        self.error: TransformError | None = None
        """Kept here because a handler of the user's that swallowed it would leave a wrong gradient."""
        self.ambient = ambient_events()
        with only_warning():
            self._caller_errstate: Any = np.geterr()
        self._watched: dict[g.Node, None] = {}
        self._given: set[g.CallSite] = set()

    def note_sites(self, node: g.Node) -> None:
        self._watched[node] = None

    def warn(self) -> None:
        """Give the warnings of the ops traced since the last time."""
        nodes, self._watched = self._watched, {}
        for node in nodes:
            if isinstance(node, g.Extern):
                value_of(node)  # The first run gives the warnings that NumPy raises in Python.
        with filtered("ignore") if any(isinstance(node, g.Extern) for node in nodes) else nullcontext():
            heard = [entry for node in nodes for entry in present_events(node) if entry[0] not in self._given]
        self._given.update(site for node in nodes for site in node.sites)
        for message in messages(heard, self.ambient) or ():
            warnings.warn_explicit(*message)

    @contextmanager
    def users_errstate(self) -> Iterator[None]:
        """For a real call. That may enter or leave an `np.errstate`, which then governs the traced ops too."""
        with np.errstate(**self._caller_errstate | self.errstate):
            try:
                yield
            finally:
                with only_warning():
                    self.errstate = dict(np.geterr().items() - self._caller_errstate.items())

    def check_limits(self) -> None:
        """There is no other way to answer the call."""

    def guard(self, guard: Guard) -> None:
        """No later call uses the trace."""

    def apply(self, function: Callable[..., Any], *args: Source) -> Source:
        """An effect may have changed what was read before, so no two reads are the same."""
        return Apply(function, args)


def once() -> _Once:
    recording = current()
    assert isinstance(recording, _Once)
    return recording


def run_once(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], line: g.Line) -> Any:
    token = ACTIVE.set(_Once(line))
    try:
        with np.errstate(all="ignore"), refusals_as_errors():
            named = {name: reals.admitted(value) for name, value in kwargs.items()}
            try:
                result = reals.admitted(function)(*map(reals.admitted, args), **named)
            except BaseException as error:
                _finish(None if isinstance(error, Abandon) else error)
                raise
            return _finish(result)
    except TransformError as error:
        raise error.with_traceback(None) from None  # It names the line; the frames are nearly all the tracer's.
    finally:
        forget_values()
        ACTIVE.reset(token)


def _finish(outcome: Any) -> Any:
    """The real result or exception, once all that the function wrote has reached the caller."""
    recording, made = once(), reals.Reals(is_result=True)
    if recording.refusal:
        _lasting(failure())
    recording.namespaces.publish()
    real = made.of(outcome)
    made.finish_exceptions()
    guard_overlap(g.Graph(tuple(g.Output(node, ()) for node in made.nodes), collect_writes()))
    reals.write_back()
    if recording.error:
        raise recording.error
    return real


def failure() -> TransformError:
    """The error for the refusal that has ended the trace."""
    refusal = current().refusal
    assert refusal
    return TransformError(f"cannot be differentiated: {refusal[0]}", refusal[1])


def _lasting(error: TransformError) -> TransformError:
    recording = once()
    recording.error, recording.refusal, recording.is_error = recording.error or error, None, False
    return recording.error


@contextmanager
def refusals_as_errors() -> Iterator[None]:
    try:
        yield
    except Abandon:
        raise _lasting(failure()) from None


def attribute(target: Traced, name: str, read: Callable[[], Any]) -> Any:
    """A method of an array is done for real as one call, so that a change to the array is seen."""
    owner, member = membrane.lift(target), getattr(target.kind, name, None)
    if target.kind is ModuleType and is_passing():
        once().namespaces.publish()
    if isinstance(target, Array) and is_passing() and not hasattr(target.kind, name):
        raise AttributeError(f"'numpy.{target.kind.__name__}' object has no attribute {name!r}")
    if not is_passing() or not isinstance(target, Array) or not callable(member):
        return tried(read, getattr, (owner, name))
    return membrane.lift(outside.Method(lambda *a, **kw: tried(lambda: read()(*a, **kw), member, (owner, *a), kw)))


def call(target: Traced, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """As `calls.call`, but a passing trace makes its own copy of a Python function."""
    if not (is_passing() and isinstance(target, outside.Outside)):
        return calls.call(target, args, kwargs)
    function = target.value
    if function is next:
        return attempt(next, *args, **kwargs)  # A handler may be waiting for its StopIteration.
    if target.kind is type and membrane.is_foreign(function.__init__):
        refuse(f"calls {function.__name__}")  # Its methods need a real instance.
    is_python = target.kind is FunctionType and not membrane.is_foreign(function)
    # Libraries are full of imports and stores, and run best as they are.
    if not is_python or (scan(function.__code__).obstacle and _can_be_real(function, args, kwargs)):
        return calls.call(target, args, kwargs)
    return attempt(once().namespaces.copy(function), *args, **kwargs)


def _can_be_real(function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    recording, made = once(), reals.Reals()
    try:
        recording.namespaces.publish()
        return not made.carry_derivative(reals.exposed_by((function, made.of((tuple(args), kwargs)))))
    except Abandon:
        recording.refusal = None
        return False


def tried(traced: Callable[[], Any], function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Any:
    """The result of `traced` or, if a passing trace refuses that, of the real call that it stands for."""
    if not is_passing():
        return traced()
    recording = current()
    if recording.refusal:
        _lasting(failure())  # A handler of the user's is running, or has swallowed the refusal.
    try:
        result = traced()
        while recording.scope.checks:
            check, _ = recording.scope.checks.popitem()
            outcome = value_of(check)
            if not isinstance(check, g.Extern | g.Repeat) and not outcome:
                reject("fails a check on its data")
        once().warn()
        return reals.bare(result)
    except Abandon as abandon:
        recording.scope.checks.clear()
        error = once().error or failure()
        if any(isinstance(frame.f_globals, UserGlobals) for frame, _ in traceback.walk_tb(abandon.__traceback__)):
            raise _lasting(error) from None  # Part of the function has run, and must not run again.
    is_error, recording.refusal, recording.is_error = recording.is_error, None, False
    with refusals_as_errors():
        return _for_real(function, args, kwargs or {}, error, is_error)


def _for_real(function: Any, args: Sequence[Any], kwargs: dict[str, Any], error: TransformError, is_error: bool) -> Any:
    made, namespaces, is_conversion = reals.Reals(), once().namespaces, function is float and _is_formatting()
    published = namespaces.publish()
    try:
        function, args, kwargs = made.of((function, tuple(args), dict(kwargs)))
    except Abandon:
        raise _lasting(error) from None
    exposed = None if is_conversion or _is_harmless(function, args) else reals.exposed_by((function, args, kwargs))
    is_lost = exposed and made.carry_derivative(exposed)
    if is_lost and not is_error:
        raise _lasting(error)
    reals.write_back()
    try:
        with once().users_errstate():
            result = function(*args, **kwargs)
    finally:
        if exposed:
            reals.take_array_changes(exposed)
        made.take_changes()
        published.take_changes()
        namespaces.refresh()
    if is_lost:
        raise _lasting(error)
    is_plain = is_conversion or (function in _STEPS and type(result) in (bool, int))
    return result if is_plain else reals.admitted(result)


def _is_formatting() -> bool:
    """Whether a plain float is wanted by an instruction of the user's, which can only be `%` on a string."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, proxy.__name__):
        frame = frame.f_back
    return isinstance(frame.f_globals, UserGlobals)


def _is_harmless(function: Any, args: Sequence[Any]) -> bool:
    """Whether a value that is passed can come back only as its own stand-in, if at all."""
    if function is setattr:
        member = outside.class_member(type(args[0]), args[1])
        is_computed = hasattr(type(member), "__set__") and not isinstance(member, MemberDescriptorType)
        return not is_computed and outside.class_member(type(args[0]), "__setattr__") in _PLAIN_STORES
    if function is operator.setitem:
        return type(args[0]) in _CONTAINERS
    if function is operator.getitem and type(args[0]) in _CONTAINERS:
        return getattr(args[0], "default_factory", None) in (None, list, dict, int, float)
    if type(getattr(function, "__self__", None)) in _CONTAINERS:
        # What `extend` iterates over may be an array, whose rows would be new objects, or may run code.
        takes_items = function.__name__ in ("extend", "update") and all(type(a) in (*_CONTAINERS, tuple) for a in args)
        return takes_items or function.__name__ in ("append", "appendleft", "insert", "setdefault")
    return function in (*_SINKS, *_STEPS) or getattr(function, "__module__", None) == "logging"
