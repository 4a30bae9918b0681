"""The decorated function: traces and compiles when no known variant answers a call."""

from __future__ import annotations

import functools
import os
import sys
import types
import warnings
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, ParamSpec, Self, TypeVar, overload

from fuse.errors import CompilerWarning, FallbackError
from fuse.ir.call import Refusal, Trace
from fuse.ir.graph import Line
from fuse.ir.program import Call, Check
from fuse.ir.target import current_target
from fuse.programs import program_for, within_plan
from fuse.runtime.dispatcher import MAX_VARIANTS, MISSED, Dispatcher
from fuse.runtime.loader import LLVM_LOCK
from fuse.runtime.variant import Note, Variant
from fuse.tracer.decorated import Decorated
from fuse.tracer.history import History

if TYPE_CHECKING:
    from fuse.explain import Explanation

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

FREE_TRACES, CALLS_PER_TRACE = 64, 1000
"""Once it has been traced this often, a function earns one more trace for so many calls."""


class Stats(NamedTuple):
    calls: int
    kernel_calls: int
    traces: int
    compilations: int
    cache_hits: int
    """Traces whose program was in the disk cache, and so was not compiled."""


class Jitted(Dispatcher, Decorated, Generic[P, R]):
    """What `fuse.jit` returns."""

    __name__: str
    __qualname__: str

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def __init__(self, function: Callable[P, R], strict: bool = False) -> None:
        super().__init__(function)
        self.__name__ = self.__qualname__ = type(function).__name__
        # Another kind of callable has attributes of its own, which would go stale or hide ours.
        functools.update_wrapper(self, function, updated=["__dict__"] * isinstance(function, types.FunctionType))
        self._strict, self._history = strict, History()
        self._traces = self._compilations = self._cache_hits = 0
        self._has_warned = False
        self._last_note: Note | None = None
        self._notes: deque[Note] = deque(maxlen=MAX_VARIANTS)
        self._is_disabled = os.environ.get("FUSE_DISABLE", "") not in ("", "0")
        if self._is_disabled:
            self.__call__ = function  # type: ignore[method-assign]

    def stats(self) -> Stats:
        return Stats(self.counted_calls, self.kernel_calls, self._traces, self._compilations, self._cache_hits)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """What a call with these arguments would do, without doing it; with none, what the last call did."""
        with LLVM_LOCK:
            from fuse.explain import explanation  # It needs the whole compiler, which a call may not.

            note = None if args or kwargs else self.last_variant.note if self.last_variant else self._last_note
            if self._is_disabled:
                note = Note(Refusal((), "FUSE_DISABLE is set", self._line))
            elif note is None:
                traced = self._trace(args, kwargs, self._history.copy())
                note = Note(traced, current_target(), len(args), tuple(kwargs))
            return explanation(self.__name__, self.__wrapped__, note, list(self._notes))

    def miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._strict and self._traces >= FREE_TRACES + self.counted_calls // CALLS_PER_TRACE:
            return self._in_numpy(args, kwargs, self._line, "it needs a new trace too often")
        known = self.variants
        with LLVM_LOCK:
            # Another thread may have compiled the very same while this one waited.
            made: Variant | Refusal | None = next(
                (v for v in self.variants if v not in known and _fits(v, args, kwargs)), None
            )
            is_ours = made is None
            made = made or self._added(args, kwargs)
        if isinstance(made, Refusal):
            return self._in_numpy(args, kwargs, made.line, made.reason, made.is_error)
        result = self.run_variant(made, args, kwargs)
        if result is not MISSED:
            return result
        if not is_ours:
            return self.miss(args, kwargs)
        return self._in_numpy(args, kwargs, self._line, "what it reads changed while it was being compiled")

    def _added(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Variant | Refusal:
        self._traces += 1
        made = self._variant(args, kwargs)
        if isinstance(made, Variant):
            self.add_variant(made, len(args), tuple(kwargs))
        elif made.lasting and not self._strict:
            variant = Variant(made)
            variant.note = Note(made)
            self.add_variant(variant, len(args), tuple(kwargs))
        return made

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], history: History) -> Trace | Refusal:
        from fuse.tracer.trace import trace  # A program that never calls the function does not wait for this.

        traced = trace(self.__wrapped__, args, kwargs, history)
        return traced if isinstance(traced, Refusal) else within_plan(traced)

    def _variant(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Variant | Refusal:
        target = current_target()
        traced: Trace | Refusal | None = None
        try:
            traced = self._trace(args, kwargs, self._history)
            self._notes.append(note := Note(traced, target, len(args), tuple(kwargs)))
            if isinstance(traced, Refusal):
                return traced
            program, is_new = program_for(traced.graph, target)
            variant = Variant(traced, program, target)
        except Exception as fault:
            if self._strict:
                raise
            reason = f"a fault in fuse ({type(fault).__name__}: {fault})"
            if not self._has_warned:
                self._has_warned = True
                warnings.warn_explicit(f"{self.__name__} runs in NumPy: {reason}", CompilerWarning, *self._line)
            return Refusal(traced.guards if traced else (), reason, self._line, lasting=traced is not None)
        self._compilations += is_new
        self._cache_hits += not is_new
        variant.note = note
        return variant

    def abandoned(self, args: tuple[Any, ...], kwargs: dict[str, Any], cause: Call | Check | None) -> Any:
        if cause is None:
            return self._in_numpy(args, kwargs, self._line, "np.errstate asks for floating-point errors to be handled")
        reason = f"{cause.name} raised an error" if isinstance(cause, Call) else "a check on the data failed"
        return self._in_numpy(args, kwargs, cause.line, reason, is_error=True)

    def _in_numpy(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], line: Line, reason: str, is_error: bool = False
    ) -> Any:
        """Run the undecorated function. Even a strict one may, to raise NumPy's own error."""
        self.last_variant, self._last_note = None, Note(Refusal((), reason, line))
        result = self.__wrapped__(*args, **kwargs) if is_error or not self._strict else None
        if self._strict:
            raise FallbackError(f"{self.__name__} cannot be compiled, because of {line}: {reason}")
        return result

    @property
    def _line(self) -> Line:
        code = getattr(self.__wrapped__, "__code__", None)
        return Line(code.co_filename, code.co_firstlineno) if code else Line()

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self: Jitted[Concatenate[Any, Q], R], instance: object, owner: type | None = None) -> Method[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(self.__wrapped__, "__get__")
        return Method(self, instance) if binds else self

    def __repr__(self) -> str:
        return f"fuse.jit({self.__wrapped__!r})"

    def __reduce__(self) -> str | tuple[Any, ...]:
        found: object = sys.modules.get(self.__module__)
        for name in self.__qualname__.split("."):
            found = getattr(found, name, None)
        is_named = found is self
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


def _fits(variant: Variant, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    note = variant.note
    return bool(note and note.target and (note.positional, note.keywords) == (len(args), tuple(kwargs)))


class Method(functools.partial[Any], Decorated, Generic[P, R]):
    """A decorated function bound to an object."""

    func: Jitted[..., R]

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        is_last_call = self.func.counted_calls and not args and not kwargs
        return self.func.explain(*(() if is_last_call else self.args), *args, **kwargs)

    def stats(self) -> Stats:
        return self.func.stats()

    @property
    def __self__(self) -> object:
        return self.args[0]

    @property
    def __wrapped__(self) -> Callable[..., R]:  # type: ignore[override]
        return types.MethodType(self.func.__wrapped__, self.__self__)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Method) and self.__wrapped__ == other.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.__self__, self.func.__name__)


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
