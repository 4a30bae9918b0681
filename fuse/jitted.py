"""The decorated function: traces and compiles when no known variant answers a call."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import time
import types
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, ParamSpec, Self, TypeVar, overload

from fuse.compiler import Cause, Compiler, describe_failure, describe_fault
from fuse.errors import CompilerWarning, FallbackError
from fuse.ir.call import Refusal, Trace
from fuse.ir.graph import Line
from fuse.ir.program import Failure
from fuse.method import Method
from fuse.profit import for_sizes_like_these, saving
from fuse.runtime.dispatcher import MAX_VARIANTS, MISSED, Dispatcher
from fuse.runtime.entry import TailCall
from fuse.runtime.loader import LLVM_LOCK
from fuse.runtime.platforms import unsupported
from fuse.runtime.variant import Note, Variant
from fuse.tracer.decorated import Decorated
from fuse.tracer.history import History
from fuse.tracer.libraries import replaced_attribute

if TYPE_CHECKING:
    from fuse.explain.explanation import Explanation
    from fuse.explain.profile import Profile
    from fuse.live.session import Session

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

FREE_TRACES, CALLS_PER_TRACE = 64, 1000
"""Once it has been traced this often, a function earns one more trace for so many calls."""
CALLS_PER_FAILURE = 20
"""A function that recovers from a failed run more often than once in so many calls goes to live mode."""
MAX_FAULTS = 32
"""After this many faults in the compiler, a function keeps the variants that it has and gets no more."""
MAX_LIVE_GUARDS = 8
TOLERATED_LOSS = 700
"""Nanoseconds a call."""


class Stats(NamedTuple):
    calls: int
    kernel_calls: int
    traces: int
    compilations: int
    cache_hits: int
    """Traces whose program was in the disk cache, and so was not compiled."""


def _forwarded(name: str) -> Any:
    """An attribute of the undecorated function, which `inspect` reads and a reloader may set."""
    return property(
        lambda self: getattr(self.__wrapped__, name), lambda self, value: setattr(self.__wrapped__, name, value)
    )


def is_described_by_code(function: object) -> bool:
    """Whether its `__code__` and defaults give the parameters that a caller passes."""
    return (
        hasattr(function, "__defaults__") and not inspect.ismethod(function) and not hasattr(function, "__signature__")
    )


class Jitted(Dispatcher, Decorated, Generic[P, R]):
    """What `fuse.jit` returns."""

    __name__: str
    __qualname__: str
    __code__, __defaults__, __kwdefaults__ = map(_forwarded, ("__code__", "__defaults__", "__kwdefaults__"))
    __globals__, __closure__ = map(_forwarded, ("__globals__", "__closure__"))

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    else:

        def __getattr__(self, name: str) -> Any:
            # Only where it is needed, since `inspect` does not evaluate the annotations in a `__signature__`.
            if name == "__signature__":
                with suppress(Exception):
                    if not is_described_by_code(self.__wrapped__):
                        return inspect.signature(self.__wrapped__)
            return object.__getattribute__(self, name)

    def __init__(self, function: Callable[P, R], strict: bool = False) -> None:
        super().__init__(function)
        self.__name__ = self.__qualname__ = type(function).__name__
        self.__annotations__ = {}  # Else those of this class show through.
        for name in functools.WRAPPER_ASSIGNMENTS:
            with suppress(Exception):  # A callable's own `__getattr__` may raise anything.
                setattr(self, name, getattr(function, name))
        # Another kind of callable has attributes of its own, which would go stale or hide ours.
        if isinstance(function, types.FunctionType):
            vars(self).update(vars(function))
        self.__wrapped__, self._strict, self._history = function, strict, History()
        self._compiler = Compiler(self.__name__, self._line, strict)
        self._sessions: dict[tuple[type, ...] | None, Session] = {}
        self._traces = self._failures = 0
        self._last_note: Note | None = None
        self._notes: deque[Note] = deque(maxlen=MAX_VARIANTS)
        self._disabled_by: str | None = None
        if self._is_switched_off():
            self._disable("FUSE_DISABLE is set")
        elif not replaced_attribute():
            self._check_platform()

    def _check_platform(self) -> None:
        if reason := _unsupported():
            self._disable(reason)
            if self._strict:
                self.__call__ = lambda *args, **kwargs: self._in_numpy(args, kwargs, self._line, reason)  # type: ignore[method-assign]
            else:
                _warn_once(reason, stacklevel=5)

    def _is_switched_off(self) -> bool:
        return os.environ.get("FUSE_DISABLE", "") not in ("", "0")

    def _disable(self, reason: str) -> None:
        self._disabled_by, self.__call__ = reason, self._function  # type: ignore[method-assign]

    def load(self) -> Callable[..., Any]:
        if replaced := replaced_attribute():
            # The runtime is built once for the process, so that waits. A strict function raises here.
            self._in_numpy((), {}, self._line, f"{replaced} has been replaced")
            return self._function
        self._check_platform()
        try:
            if not self._disabled_by:
                self.__call__ = self.native_call()  # type: ignore[method-assign]
        except Exception as fault:
            if self._strict:
                raise
            self._disable(describe_fault(fault))
            # The runtime is the whole process's, so every function will fail in the same way.
            _warn_once(describe_fault(fault), stacklevel=4)
        return self.__call__

    def stats(self) -> Stats:
        kernel_calls = self.kernel_calls + sum(session.kernel_calls for session in list(self._sessions.values()))
        compiler = self._compiler
        return Stats(self.counted_calls, kernel_calls, compiler.traces, compiler.compilations, compiler.cache_hits)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """What a call with these arguments would do, without doing it; with none, what the last call did."""
        with LLVM_LOCK:
            from fuse.explain.explanation import explanation  # It needs the whole compiler, which a call may not.

            note = None if args or kwargs else self.last_variant.note if self.last_variant else self._last_note
            if self._disabled_by:
                note = Note(Refusal((), self._disabled_by, self._line))
            elif note is None:
                traced = self._trace(args, kwargs, self._history.copy())
                note = self._compiler.note(traced, len(args), tuple(kwargs))._replace(types=_types(args, kwargs))
            return explanation(self.__name__, self.__wrapped__, note, list(self._notes), self._sessions.get(note.types))

    def profile(self, /, *args: P.args, **kwargs: P.kwargs) -> Profile:
        """Make this call, and report the time and bandwidth of each kernel."""
        with self._compiler.timing():
            start = time.perf_counter()
            result = self(*args, **kwargs)
            seconds = time.perf_counter() - start
        with LLVM_LOCK:
            from fuse.explain.profile import profile

            return profile(self.__wrapped__, list(self._compiler.variants), result, seconds)

    def miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if replaced := replaced_attribute():
            return self._in_numpy(args, kwargs, self._line, f"{replaced} has been replaced")
        known = self.variants
        with LLVM_LOCK:
            # Another thread may have compiled the very same while this one waited.
            made: Variant | Refusal | None = next(
                (v for v in self.variants if v not in known and _fits(v, args, kwargs)), None
            )
            is_ours = made is None
            made = made or self._added(args, kwargs)
        if isinstance(made, Refusal):
            return self._refused(args, kwargs, made)
        result = self.run_variant(made, args, kwargs)
        if result is not MISSED:
            return result
        if not is_ours:
            return self.miss(args, kwargs)
        return self._in_numpy(args, kwargs, self._line, "what it reads changed while it was being compiled")

    def _may_trace(self) -> bool:
        is_sound = self._compiler.faults < MAX_FAULTS
        return is_sound and self._traces < FREE_TRACES + self.counted_calls // CALLS_PER_TRACE

    def _added(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Variant | Refusal:
        made: Variant | Refusal = Refusal((), "it needs a new trace too often", self._line, is_local=True)
        if self._compiler.faults >= MAX_FAULTS:
            return Refusal((), "too many faults in fuse", self._line)
        if self._strict or self._may_trace():
            made = self._variant(args, kwargs)
        if isinstance(made, Variant):
            self.add_variant(made, len(args), tuple(kwargs))
        elif made.lasting:
            self._add_refusal(args, kwargs, made)
        return made

    def _add_refusal(self, args: tuple[Any, ...], kwargs: dict[str, Any], refusal: Refusal) -> None:
        session = self._session(args, kwargs) if refusal.is_local else None
        self._compiler.log_fallback(
            f"runs in {'live mode' if session else 'NumPy'}", Cause(refusal.line, refusal.reason)
        )
        if session or not self._strict:
            # Live mode is right for any call, and checks for itself what it relies on.
            is_brief = session and not refusal.is_error
            try:
                variant = Variant(replace(refusal, guards=refusal.guards[:MAX_LIVE_GUARDS]) if is_brief else refusal)
            except Exception as fault:
                self._compiler.excuse(fault)
                return
            variant.note = Note(refusal, types=_types(args, kwargs))
            if session:
                variant.run_instead(session.start)
            self.add_variant(variant, len(args), tuple(kwargs))

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], history: History) -> Trace | Refusal:
        from fuse.tracer.trace import trace  # A program that never calls the function does not wait for this.

        traced = trace(self.__wrapped__, args, kwargs, history, "patient" if self._strict else "call")
        if isinstance(traced, Trace) and not self._strict and saving(traced) < -TOLERATED_LOSS:
            return Refusal(for_sizes_like_these(traced.guards), "its arrays are too small to gain", self._line)
        return traced

    def _variant(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Variant | Refusal:
        self._traces += 1
        self._compiler.traces += 1
        traced: Trace | Refusal | None = None
        try:
            traced = self._trace(args, kwargs, self._history)
            made = traced if isinstance(traced, Refusal) else self._compiler.variant(traced, len(args), tuple(kwargs))
        except Exception as fault:
            reason = self._compiler.excuse(fault)
            return Refusal(traced.guards if traced else (), reason, self._line, lasting=traced is not None)
        self._notes.append(getattr(made, "note", None) or Note(traced, None, len(args), tuple(kwargs)))
        return made

    def abandoned(self, args: tuple[Any, ...], kwargs: dict[str, Any], cause: Failure | None) -> Any:
        if cause is None and not self._strict:
            # After `np.seterr(all="raise")` every call comes this way.
            self._last_note = self._errstate_note
            return TailCall(self.__wrapped__, *args, **kwargs)
        line, reason = describe_failure(cause, self._line)
        if cause is None:
            return self._in_numpy(args, kwargs, line, reason)
        variant, refusal = self.last_variant, Refusal((), reason, line, is_local=True)
        self.last_variant, self._last_note = None, Note(replace(refusal, is_local=False))
        result = self.__wrapped__(*args, **kwargs)
        # No error came out, so such calls are part of the program's life, and must not keep paying for a failed run.
        self._failures += 1
        if variant and variant.note and self._failures > self.counted_calls // CALLS_PER_FAILURE:
            with LLVM_LOCK:
                self.remove_variants(variant)
                self._add_refusal(args, kwargs, replace(refusal, guards=variant.note.traced.guards))
        return result

    @functools.cached_property
    def _errstate_note(self) -> Note:
        line, reason = describe_failure(None, self._line)
        return Note(Refusal((), reason, line))

    def _session(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Session | None:
        """Each mix of argument types learns its own breaks, since what one type needs would slow the others."""
        with LLVM_LOCK:
            try:
                from fuse.live.session import Session

                key = _types(args, kwargs)
                if key not in self._sessions and len(self._sessions) < MAX_VARIANTS:
                    self._sessions[key] = Session(self.__wrapped__, self._compiler)
                session = self._sessions.get(key)
                return session if session and session.is_possible else None
            except Exception as fault:
                self._compiler.excuse(fault)
                return None

    def _refused(self, args: tuple[Any, ...], kwargs: dict[str, Any], refusal: Refusal) -> Any:
        if session := refusal.is_local and self._session(args, kwargs):
            self.last_variant, self._last_note = None, Note(refusal, types=_types(args, kwargs))
            return TailCall(session.start(), *args, **kwargs)
        return self._in_numpy(args, kwargs, refusal.line, refusal.reason, refusal.is_error)

    def _in_numpy(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], line: Line, reason: str, is_error: bool = False
    ) -> Any:
        """Run the undecorated function. Even a strict one may, to raise NumPy's own error."""
        self.last_variant, self._last_note = None, Note(Refusal((), reason, line))
        if not self._strict:
            return TailCall(self.__wrapped__, *args, **kwargs)
        if is_error:
            self.__wrapped__(*args, **kwargs)
        raise FallbackError(f"{self.__name__} cannot be compiled, because of {line}: {reason}")

    @property
    def _line(self) -> Line:
        with suppress(Exception):
            return Line(self.__code__.co_filename, self.__code__.co_firstlineno)
        return Line()

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self: Jitted[Concatenate[Any, Q], R], instance: object, owner: type | None = None) -> Method[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(self.__wrapped__, "__get__")
        return Method(self, instance) if binds else self

    def __repr__(self) -> str:
        return f"fuse.jit({self.__wrapped__!r})"

    def _is_named(self) -> bool:
        """Whether its module and qualified name lead to it."""
        found: object = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            found = getattr(found, name, None)
        return found is self

    def __reduce__(self) -> str | tuple[Any, ...]:
        is_named = self._is_named()
        if is_named and self.__module__ != "__main__":
            return self.__qualname__
        # Another process may have another `__main__`, so the function goes along if the pickler can send it.
        return (
            Jitted,
            (self._portable if is_named else self.__wrapped__, self._strict),
            {"__qualname__": self.__qualname__},
        )

    @functools.cached_property
    def _portable(self) -> Callable[..., Any]:
        """A copy of the function that can be found by its name, which the decorator has taken from the original."""
        f = self.__wrapped__
        clone = types.FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__)
        clone.__kwdefaults__, clone.__qualname__ = f.__kwdefaults__, f"{self.__qualname__}._portable"
        return clone


def _types(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[type, ...]:
    return tuple(map(type, (*args, *kwargs.values())))


_unsupported = functools.cache(unsupported)
_warned: set[str] = set()


def _warn_once(reason: str, stacklevel: int) -> None:
    if reason not in _warned:
        _warned.add(reason)
        warnings.warn(f"{reason}, so decorated functions run in NumPy", CompilerWarning, stacklevel=stacklevel)


def _fits(variant: Variant, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    note = variant.note
    return bool(note and note.target and (note.positional, note.keywords) == (len(args), tuple(kwargs)))


@overload
def jit(function: Callable[P, R], /, *, strict: bool = False) -> Jitted[P, R]: ...
@overload
def jit(*, strict: bool = False) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(function: Callable[..., Any] | None = None, /, *, strict: bool = False) -> Any:
    """Compile a NumPy function into fused kernels when it is called.

    What cannot be compiled runs as plain NumPy, or with `strict=True` raises `FallbackError`.
    """
    if function is None:
        return functools.partial(jit, strict=strict)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(jit(function.__func__, strict=strict))
    if not callable(function):
        raise TypeError(f"fuse.jit takes a function, not {type(function).__name__}")
    return Jitted(function.__wrapped__ if isinstance(function, Decorated) else function, strict)
