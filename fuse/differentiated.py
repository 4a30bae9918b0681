"""The callables that the transformations return, and how a differentiated one searches its compiled paths."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from fuse.ir.call import Refusal, Trace
from fuse.ir.graph import Line
from fuse.ir.program import Failure, Report
from fuse.ir.warn import only_warning
from fuse.jitted import Jitted, is_described_by_code
from fuse.method import Method
from fuse.runtime.dispatcher import MISSED
from fuse.runtime.loader import LLVM_LOCK
from fuse.runtime.variant import Note, Variant
from fuse.tracer.decorated import Decorated
from fuse.tracer.history import History

Function = Callable[..., Any]

_IS_SEARCHING: ContextVar[bool] = ContextVar("is_searching", default=False)


class Transformed(Jitted[..., Any]):
    """A compiled call of a function in `fuse.transformed`, which the tracer has its own version of."""

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], history: History) -> Trace | Refusal:
        from fuse.tracer.trace import trace

        # Whatever the size, a compiled call beats the other ways that there are.
        traced = trace(self.__wrapped__, args, kwargs, history, "patient")
        return replace(traced, is_local=False) if isinstance(traced, Refusal) else traced

    def _session(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Live mode would cut the function where a transformation needs it whole."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else Method(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        call = self.__wrapped__
        assert isinstance(call, functools.partial)
        return self.__qualname__ if self._is_named() else (wrap, (type(self), self.__name__, call.func, *call.args))

    def __repr__(self) -> str:
        return f"fuse.{self.__name__}"


class Differentiated(Transformed):
    """NumPy cannot answer for it. It has a variant for each path through the function, and else traces for one call."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._function = self._once

    def _is_switched_off(self) -> bool:
        return False

    def _disable(self, reason: str) -> None:
        self._function = self._once
        super()._disable(reason)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], history: History) -> Trace | Refusal:
        from fuse.tracer.present import GUESSING, Guessing

        token = GUESSING.set(guessing := Guessing())
        try:
            traced = super()._trace(args, kwargs, history)
        finally:
            GUESSING.reset(token)
        if isinstance(traced, Trace):
            return traced
        # Another path through the function, or other data, may be free of the cause.
        return _unfused(traced, lasting=traced.lasting and not guessing.has_guessed and not traced.is_error)

    def _once(self, /, *args: Any, **kwargs: Any) -> Any:
        from fuse.tracer import effects, trace  # noqa: F401 (which loads the tracer)

        call = self.__wrapped__
        line = line_of(call.args[0] if isinstance(call, functools.partial) else args[0])
        token = _IS_SEARCHING.set(False)
        try:
            return effects.run_once(call, args, kwargs, line)
        finally:
            _IS_SEARCHING.reset(token)

    def _tried(self, variant: Variant, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The variant's answer, or `MISSED` if it is for other arguments or another path."""
        token = _IS_SEARCHING.set(True)
        try:
            return self.run_variant(variant, args, kwargs)
        finally:
            _IS_SEARCHING.reset(token)

    def miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._may_trace():
            with LLVM_LOCK:
                made = self._variant(args, kwargs)
        else:
            made = _unfused(Refusal((), "it needs a new trace too often", self._line))
        if isinstance(made, Variant):
            with only_warning():
                result = self._tried(made, args, kwargs)
            if result is not MISSED:
                self.add_variant(made, len(args), tuple(kwargs))
                return result
            made = _unfused(Refusal((), "a check on the data failed", self._line))
        self.last_variant, self._last_note = None, Note(made)
        if made.lasting:
            self._add_refusal(args, kwargs, made)
        return self._once(*args, **kwargs)

    def abandoned(self, args: tuple[Any, ...], kwargs: dict[str, Any], cause: Failure | None) -> Any:
        if _IS_SEARCHING.get():
            return MISSED
        if cause is None:
            with only_warning():
                return self(*args, **kwargs)
        if isinstance(cause, Report):
            return self._once(*args, **kwargs)
        failed = self.last_variant
        for entry in self._entries:
            if entry.variant is not failed and (entry.positional, entry.keywords) == (len(args), tuple(kwargs)):
                result = self._tried(entry.variant, args, kwargs)
                if result is not MISSED:
                    # The next call probably takes the same path.
                    self._entries = (entry, *(other for other in self._entries if other is not entry))
                    return result
        return self.miss(args, kwargs)


def _unfused(refusal: Refusal, lasting: bool = False) -> Refusal:
    """As `explain` should give it: Python runs the function on stand-ins, which is live mode without its kernels."""
    reason = f"{refusal.reason}, so the call is traced anew and its gradient is not fused"
    return replace(refusal, reason=reason, is_local=True, is_error=False, lasting=lasting)


def code_of(function: Any) -> Any:
    while isinstance(function, functools.partial | Decorated) and not hasattr(function, "__code__"):
        function = function.func if isinstance(function, functools.partial) else function.__wrapped__
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)


def line_of(function: Any) -> Line:
    """Where the function is defined if it is the user's, else the line that called it."""
    if (code := code_of(function)) and os.path.dirname(code.co_filename) != os.path.dirname(__file__):
        return Line(code.co_filename, code.co_firstlineno)
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("fuse."):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


def wrap(kind: type[Transformed], name: str, call: Function, function: Function, *options: Any) -> Transformed:
    wrapper = functools.partial(call, function, *options)
    functools.update_wrapper(wrapper, function, updated=())
    # Its code gives `explain` and errors the user's names and line.
    vars(wrapper).update({"__code__": code} if (code := code_of(function)) else {}, __name__=name)
    if is_described_by_code(function):
        vars(wrapper).update({key: getattr(function, key, None) for key in ("__defaults__", "__kwdefaults__")})
    return kind(wrapper)
