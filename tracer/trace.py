"""Traces one call of a function into a graph with guards, or says why it must run in NumPy."""

import time
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from fuse.ir.call import Argument, Refusal, Trace
from fuse.ir.graph import Graph, Line
from fuse.tracer import functions, membrane  # noqa: F401 (importing the functions registers them)
from fuse.tracer.history import History
from fuse.tracer.inputs import collect_writes, guard_overlap
from fuse.tracer.loops import check_finished
from fuse.tracer.outside import Outside
from fuse.tracer.proxy import target_of
from fuse.tracer.recording import ACTIVE, Abandon, Recording, UserGlobals, attempt, describe, retry
from fuse.tracer.results import Results
from fuse.tracer.trips import Sites

__all__ = ["History", "trace"]


def trace(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], history: History
) -> Trace | Refusal:
    """Nothing outside changes, and no effect happens. An exception from here is a fault in the tracer."""
    code = getattr(function, "__code__", None)
    line = Line(code.co_filename, code.co_firstlineno) if code else Line()
    sites: Sites = {}
    started, first = time.thread_time(), None
    while True:
        recording = Recording(history, line, sites, started)
        traced = _attempt(recording, function, args, kwargs)
        if traced:
            return traced
        if not recording.is_retried:
            assert recording.refusal
            first = first or recording.refusal
            # The refusal may be due to a loop's values being symbolic.
            rolled = [recording.scope.site] if recording.scope.site else list(recording.counters.values())
            if not rolled:
                cause = recording.refusal if recording.is_error else first
                return Refusal(tuple(recording.guards.values()), *cause, is_error=recording.is_error)
            for site in rolled:
                site.unroll()


def _attempt(
    recording: Recording, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Trace | None:
    token = ACTIVE.set(recording)
    try:
        with np.errstate(all="ignore"):
            traced = _record(recording, function, args, kwargs)
        if recording.refusal is None and not recording.is_retried:
            return traced
    except Abandon:
        pass
    except Exception as error:
        line = _blame(error, recording.locate())
        if line is None and recording.refusal is None and not recording.is_retried:
            raise
        recording.is_error |= recording.refusal is None
        recording.refusal = recording.refusal or (describe(error), line or Line())
    finally:
        ACTIVE.reset(token)
        _release(recording)
    return None


def _record(recording: Recording, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trace:
    given = [membrane.admit(value, Argument(k)) for k, value in enumerate((*args, *kwargs.values()))]
    callee = membrane.admit_constant(function)
    returned = attempt(callee, *given[: len(args)], **dict(zip(kwargs, given[len(args) :])))
    if recording.scope.site:
        retry(recording.scope.site, unroll=True)  # A loop was left early.
    results = Results(returned)
    graph = Graph(tuple(results.outputs), collect_writes(), tuple(recording.scope.checks))
    guard_overlap(graph)
    if recording.compares_identity:
        membrane.guard_distinct()
    traced = Trace(tuple(recording.guards.values()), tuple(recording.inputs), graph, results.source)
    check_finished(traced)
    return traced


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
