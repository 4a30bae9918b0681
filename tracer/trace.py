"""Traces one call of a function into a graph with guards, or says why it must run in NumPy."""

import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from fuse.ir.call import Argument, Refusal, Trace
from fuse.ir.graph import Graph, Line
from fuse.tracer import functions, membrane  # noqa: F401 (importing the functions registers them)
from fuse.tracer.history import History
from fuse.tracer.inputs import collect_writes, guard_overlap
from fuse.tracer.outside import Outside
from fuse.tracer.proxy import target_of
from fuse.tracer.recording import ACTIVE, Abandon, Recording, UserGlobals, attempt, describe
from fuse.tracer.results import Results

__all__ = ["History", "trace"]


def trace(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], history: History
) -> Trace | Refusal:
    """Nothing outside changes, and no effect happens. An exception from here is a fault in the tracer."""
    code = getattr(function, "__code__", None)
    recording = Recording(history, Line(code.co_filename, code.co_firstlineno) if code else Line())
    token = ACTIVE.set(recording)
    try:
        with np.errstate(all="ignore"):
            traced = _record(recording, function, args, kwargs)
        if recording.refusal is None:
            return traced
    except Abandon:
        pass
    except Exception as error:
        line = _blame(error, recording.locate())
        if line is None and recording.refusal is None:
            raise
        recording.is_error |= recording.refusal is None
        recording.refusal = recording.refusal or (describe(error), line or Line())
    finally:
        ACTIVE.reset(token)
        _release(recording)
    assert recording.refusal
    return Refusal(tuple(recording.guards.values()), *recording.refusal, is_error=recording.is_error)


def _record(recording: Recording, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trace:
    given = [membrane.admit(value, Argument(k)) for k, value in enumerate((*args, *kwargs.values()))]
    callee = membrane.admit_constant(function)
    results = Results(attempt(callee, *given[: len(args)], **dict(zip(kwargs, given[len(args) :]))))
    graph = Graph(tuple(results.outputs), collect_writes(), tuple(recording.checks))
    guard_overlap(graph)
    if recording.compares_identity:
        membrane.guard_distinct()
    return Trace(tuple(recording.guards.values()), tuple(recording.inputs), graph, results.source)


def _blame(error: Exception, line: Line) -> Line | None:
    """The user's line that caused an exception, or None if the tracer's own code raised it."""
    is_users = False
    for frame, number in traceback.walk_tb(error.__traceback__):
        if isinstance(frame.f_globals, UserGlobals):
            is_users, line = True, Line(frame.f_code.co_filename, number)
        elif frame.f_globals.get("__name__", "").startswith("fuse."):
            is_users = frame.f_code is attempt.__code__
    return line if is_users or isinstance(error, RecursionError | MemoryError) else None


def _release(recording: Recording) -> None:
    """Let go of the caller's objects now: stand-ins refer to each other, and would hold them until a collection."""
    for found in recording.found.values():
        if isinstance(target := target_of(found.stand_in), Outside):
            target.value = None
    recording.found.clear()
    recording.found_by_id.clear()
    recording.buffers.clear()
